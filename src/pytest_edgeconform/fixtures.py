"""The fixtures. They last for a class, not a function, so that hypothesis accepts them."""

import copy
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_edgeconform.session import RUNNING

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from pytest_edgeconform.backends.artifact import Artifact
    from pytest_edgeconform.checks.findings import Result
    from pytest_edgeconform.recipes.build import Build
    from pytest_edgeconform.recipes.runs import ProgramRunner
    from pytest_edgeconform.session.cases import Case
    from pytest_edgeconform.session.settings import Options


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    token = RUNNING.set(item)
    try:
        return (yield)
    finally:
        RUNNING.reset(token)


@pytest.fixture(scope="class")
def edge_case(request: pytest.FixtureRequest) -> Case:
    """The variant, program, sample and precision that this test is run for."""
    case: Case = request.param
    return case


@pytest.fixture(scope="class")
def edge_options(pytestconfig: pytest.Config) -> Options:
    """The run's ``--edge-`` options, from the command line and the ini file."""
    from pytest_edgeconform.session.settings import options_of

    return options_of(pytestconfig)


@pytest.fixture(scope="class")
def edge_build(edge_case: Case, pytestconfig: pytest.Config) -> Build:
    """The recipe on one backend: upstream, the rewritten modules and the lowered files."""
    from pytest_edgeconform.session.suites import suites_of

    return suites_of(pytestconfig).build(edge_case.variant)


@pytest.fixture(scope="class")
def edge_snapshot(edge_build: Build) -> Path | None:
    """The folder of the pinned files, each verified; ``None`` for a recipe with no pin."""
    return edge_build.upstream.sources()["snapshot"]


@pytest.fixture(scope="class")
def edge_sample(edge_case: Case) -> Any:
    """Each of the program's samples, as a copy that the test may change."""
    variant = edge_case.variant
    sample = variant.samples(variant.program(edge_case.program))[edge_case.sample]
    try:
        return copy.deepcopy(sample)
    except TypeError, RuntimeError:  # It holds something like a lock or an open file.
        return sample


@pytest.fixture(scope="class")
def edge_program(edge_case: Case, edge_build: Build) -> ExportedProgram:
    """Each program's ``ExportedProgram``."""
    return edge_build.modules.exported(edge_case.program)


@pytest.fixture(scope="class")
def edge_artifact(edge_case: Case, edge_build: Build) -> Artifact:
    """Each program's lowered file; ``.model`` is its graph, and ``.model.path`` its place."""
    return edge_build.runs.artifact(edge_case.program, edge_case.precision)


@pytest.fixture(scope="class")
def edge_runner(edge_case: Case, edge_build: Build) -> ProgramRunner:
    """Each program's file, loaded: ``edge_runner(pixels=...)["logits"]``."""
    return edge_build.runner(edge_case.program, edge_case.precision)


@pytest.fixture(scope="class")
def edge_manifest(edge_build: Build) -> dict[str, Any]:
    """The manifest, as a release holds it."""
    from pytest_edgeconform.releases.manifest import manifest

    return manifest(edge_build)


@pytest.fixture(scope="class")
def edge_require(edge_case: Case, pytestconfig: pytest.Config) -> Callable[[Result], None]:
    """Puts a result in the summary and the reports, and fails the test unless it passed."""
    from pytest_edgeconform.session.results import require
    from pytest_edgeconform.session.suites import suites_of

    return lambda result: require(suites_of(pytestconfig).current, result)
