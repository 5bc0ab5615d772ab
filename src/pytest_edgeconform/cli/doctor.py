"""``edgeconform doctor``: what each backend can do here, found by running a probe on it."""

from __future__ import annotations

import platform
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.cli.output import CONFORMS, UNCHECKED, say
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import reader
from pytest_edgeconform.gate.entry import settings_for
from pytest_edgeconform.params import pairs

_DISTRIBUTION = "pytest-edgeconform"
#: Files that compute ``x * x + x``: one for each format, and for a backend that needs its own.
_PROBES = Path(__file__).with_name("probes")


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
        try:
            say(f"  run:   {_probe(backend, backend.settings(given[backend.name]))}")
        except EdgeError as error:
            say(f"  run:   no; {error}".replace("\n", "\n         "))
            status = UNCHECKED if args.backend else status
        missing = ", ".join(dict.fromkeys(_missing(backend)))
        advice = f"no; it needs {missing}: {backend.install_hint(backend.lower_extra)}"
        say(f"  lower: {advice if missing else 'its packages are installed'}")
    return status


def _probe(backend: Backend, settings: dict[str, object]) -> str:
    own = _PROBES / f"{backend.name}.{backend.format}"
    model = reader.read(own if own.exists() else own.with_stem("any"))
    x = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)
    with closing(Artifact(model, backend, settings, backend.policy)) as artifact:
        result, _ = artifact.check_outputs("probe", [x], {"y": x * x + x}, against="the answer")
    if not result.passed:
        raise EdgeError(result.describe())
    return f"at level {result.level}; {result.adapter}"


def _missing(backend: Backend) -> Iterator[str]:
    """The distributions that lowering needs and that are absent, or of another version."""
    own = next(iter(metadata.distributions(name=backend.package or _DISTRIBUTION)), None)
    for needed in map(Requirement, (own and own.requires) or ()):
        if needed.marker is None or not needed.marker.evaluate({"extra": backend.lower_extra}):
            continue
        found = [one.version for one in metadata.distributions(name=needed.name)]
        if not (found and needed.specifier.contains(found[0], prereleases=True)):
            yield f"{needed.name}{needed.specifier}"
