"""``edgeconform install``: puts runtimes in the cache. No other command downloads one."""

import sys
from argparse import Namespace

from pytest_edgeconform import backends, progress, versions
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.cli.output import CONFORMS, UNCHECKED, aside, complain, say
from pytest_edgeconform.cli.probes import Probe
from pytest_edgeconform.errors import EdgeError, UsageError
from pytest_edgeconform.runtimes import driver
from pytest_edgeconform.worker import vulkan


def run(args: Namespace) -> int:
    """The status is 2 if a backend still cannot run a probe afterwards."""
    status = CONFORMS
    with progress.listening(aside):
        for backend, asked in [_request(text) for text in args.backends]:
            try:
                _install(backend, asked)
            except EdgeError as error:
                complain(f"{backend.name}: {error}")
                status = UNCHECKED
    return status


def _request(text: str) -> tuple[Backend, str | None]:
    name, equals, version = text.partition("=")
    backend = backends.get(name)
    if backend.runtime is None:
        hint = backend.install_hint(backend.run_extra)
        raise UsageError(f"{backend.name} has no runtime that this command installs; run: {hint}")
    try:
        return backend, versions.parse(version.removeprefix("=").strip()) if equals else None
    except ValueError as error:
        raise UsageError(f"{text} is not BACKEND or BACKEND==VERSION: {error}") from None


def _install(backend: Backend, asked: str | None) -> None:
    assert backend.runtime
    with progress.step(f"installing {backend.runtime.title} {asked or ''}".rstrip()):
        version = backend.runtime.install(asked)
    if backend.vulkan and sys.platform == "linux" and not vulkan.has_own_driver():
        with progress.step("installing software Vulkan"):
            driver.install()
    say(f"{backend.name}: {backend.runtime.title} {version} is installed")
    say(f"  it runs {Probe(backend, backend.settings({'version': version})).run()}")
    if (default := backend.settings()["version"]) != version:
        say(f"  the default stays {default}; choose this one with the setting version={version}")
