"""``edgeconform doctor``: what each backend can do here, found by running a probe on it."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from pytest_edgeconform import backends, versions
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.cli.output import CONFORMS, UNCHECKED, say
from pytest_edgeconform.cli.probes import Probe
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.gate.entry import settings_for
from pytest_edgeconform.params import pairs
from pytest_edgeconform.profiles import editions

_DISTRIBUTION = "pytest-edgeconform"


def run(args: Namespace) -> int:
    """The status is 2 if a backend that was asked for by name cannot run."""
    chosen = [backends.get(name) for name in args.backend or backends.names()]
    given = settings_for(chosen, pairs(args.set, "--set"))
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    say(f"{_DISTRIBUTION} {metadata.version(_DISTRIBUTION)}, {python}")
    say("Static checks work for every backend.")
    status = CONFORMS
    for backend in chosen:
        say(f"\n{backend.name} (.{backend.format})")
        probes = [
            Probe(backend, backend.settings(one)) for one in versions.each(given[backend.name])
        ]
        for probe in probes:
            try:
                say(f"  run:   {probe.run()}")
            except EdgeError as error:
                say(f"  run:   no; {error}".replace("\n", "\n         "))
                status = UNCHECKED if args.backend else status
        lowered = any(probe.lowered for probe in probes)
        say(f"  lower: {'yes; it lowered the probe' if lowered else _packages(backend)}")
        if runtime := backend.runtime:
            here = ", ".join(runtime.installed(probes[0].settings)) or "none"
            known = ", ".join(editions.known(runtime.family)) if runtime.family else ""
            say(f"  {runtime.title}: {here} installed" + (known and f"; profiles for {known}"))
            say(f"  to add a version: edgeconform install {backend.name}[==VERSION]")
    return status


def _packages(backend: Backend) -> str:
    if missing := ", ".join(dict.fromkeys(_missing(backend))):
        return f"no; it needs {missing}: {backend.install_hint(backend.lower_extra)}"
    return "its packages are installed"


def _missing(backend: Backend) -> Iterator[str]:
    """The distributions that lowering needs and that are absent, or of another version."""
    own = next(iter(metadata.distributions(name=backend.package or _DISTRIBUTION)), None)
    for needed in map(Requirement, (own and own.requires) or ()):
        if needed.marker is None or not needed.marker.evaluate({"extra": backend.lower_extra}):
            continue
        found = [one.version for one in metadata.distributions(name=needed.name)]
        if not (found and needed.specifier.contains(found[0], prereleases=True)):
            yield f"{needed.name}{needed.specifier}"
