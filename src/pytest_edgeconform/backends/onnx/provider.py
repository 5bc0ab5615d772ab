"""The version of the WebGPU provider, which is a package apart from ONNX Runtime."""

import sys

from pytest_edgeconform import versions
from pytest_edgeconform.backends.base import Settings
from pytest_edgeconform.backends.onnx import PROVIDER, RUNTIME
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.onnx import providers
from pytest_edgeconform.runtimes.wheels import version_in


def installed(settings: Settings) -> str | None:
    """The provider that a worker for these settings would load."""
    try:
        site = RUNTIME.site(settings["version"], "onnx-webgpu")
    except Unavailable:
        site = None
    return version_in([str(site), *sys.path] if site else sys.path, PROVIDER)


def require(settings: Settings) -> None:
    """Raises ``Unavailable`` unless the provider that would run is the one that the user ships."""
    asked, here = settings["provider"], installed(settings)
    if here is None and not asked:
        raise Unavailable(
            "ONNX Runtime's WebGPU provider is not installed; "
            f"install it with: edgeconform install onnx-webgpu=={settings['version']}"
        )
    if asked and not (here and versions.matches(here, asked)):
        only = f" (only {here})" if here else ""
        wanted = f"{asked}.*" if asked == versions.series(asked) else asked
        raise Unavailable(
            f"ONNX Runtime's WebGPU provider {asked} is not installed{only}; "
            f"install it with: pip install '{PROVIDER}=={wanted}'"
        )


def profile(settings: Settings) -> providers.ProviderProfile:
    shipped = settings["provider"] or installed(settings) or editions.known(providers.PROVIDERS)[-1]
    return providers.native(settings["version"], shipped)
