"""The backends by name: ours, and those that other packages register by entry point."""

import pkgutil
from typing import TYPE_CHECKING, cast

from pytest_edgeconform.errors import UsageError, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

    from pytest_edgeconform.backends.base import Backend

ENTRY_POINT_GROUP = "pytest_edgeconform.backends"

_BUILT_IN = {
    "webgpu": "executorch:WEBGPU",
    "xnnpack": "executorch:XNNPACK",
    "portable": "executorch:PORTABLE",
    "qnn": "qnn:QNN",
    "litert-gpu": "litert:GPU",
    "litert-cpu": "litert:CPU",
    "onnx": "onnx:CPU",
    "onnx-webgpu": "onnx:WEBGPU",
    "onnx-web": "web:ONNX",
    "litert-web": "web:LITERT",
}


def _registered() -> EntryPoints:
    # Imported late: scanning the environment takes longer than a static check.
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_registered().names)]))


def get(name: str) -> Backend:
    """The backend of that name, in any letter case."""
    key = name.strip().lower()
    if key in _BUILT_IN:
        return cast("Backend", pkgutil.resolve_name(f"{__name__}.{_BUILT_IN[key]}"))
    for entry in _registered():
        if entry.name.lower() == key:
            try:
                return cast("Backend", entry.load())
            except Exception as error:
                raise UsageError(f"backend {name} ({entry.value}) is broken: {error}") from error
    raise unknown("backend", name, names())
