"""The standard tests, which a suite inherits."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pytest

from pytest_edgeconform.checks.findings import Level, Result
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.checks import ablation, causes, claims, files, goldens, shipped
from pytest_edgeconform.recipes.recipe import Recipe
from pytest_edgeconform.releases import staging
from pytest_edgeconform.session import CASE, cases
from pytest_edgeconform.session.cases import Case
from pytest_edgeconform.session.release import stage_release
from pytest_edgeconform.session.settings import Options
from pytest_edgeconform.session.snapshots import hold_manifest
from pytest_edgeconform.session.suites import Stage

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion

type Require = Callable[[Result], None]


def _for(listing: cases.Cases, stage: Stage = Stage.FILES) -> pytest.MarkDecorator:
    return pytest.mark.edge(cases=listing, stage=stage)


class ConformanceSuite:
    """Subclass it under a name that starts with ``Test``, and set ``recipe``."""

    pytestmark: ClassVar[list[pytest.MarkDecorator]] = [
        # Every test of a suite is then one that its release waits for.
        pytest.mark.usefixtures(CASE),
        # The converters' own, which a user can do nothing about.
        pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    ]

    recipe: ClassVar[Recipe]
    #: The folder of manifests and goldens. Default: ``snapshots`` in pytest's root folder.
    snapshots: ClassVar[Path | None] = None

    def write_references(self, build: Build, folder: Path) -> None:
        """Write what a release holds besides programs and tables. Override it to write more."""
        staging.write_references(build, folder / "reference")

    @_for(cases.rewrites, Stage.EAGER)
    def test_rewrite(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        assert edge_case.rewrite
        edge_require(
            claims.rewrite_alone(edge_build, edge_case.program, edge_case.rewrite, edge_case.sample)
        )

    @_for(cases.ports, Stage.EAGER)
    def test_upstream(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(claims.eager(edge_build, edge_case.program, edge_case.sample))

    @_for(cases.samples, Stage.EAGER)
    def test_exported(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(claims.exported(edge_build, edge_case.program, edge_case.sample))

    @_for(cases.programs)
    def test_contract(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(files.contract(edge_build, edge_case.program))

    @_for(cases.coverages)
    def test_coverage(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(edge_build.runs.artifact(edge_case.program).check_coverage(cost=True))

    @_for(cases.profiles)
    def test_rules(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        case = edge_case
        edge_require(files.rules(edge_build, case.program, case.precision, case.profile))

    @_for(cases.loads)
    def test_load(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(shipped.load(edge_build, edge_case.program, edge_case.precision))

    @_for(cases.runs)
    def test_shipped(
        self, edge_case: Case, edge_build: Build, edge_require: Require, edge_options: Options
    ) -> None:
        where, options = edge_case.run, edge_options
        result = shipped.shipped(edge_build, *where)
        if options.report:
            result.pictures += shipped.pictures(edge_build, *where)
        if options.reproducer and result.faulty:
            note = causes.save_reproducer(edge_build, *where, options.reproducer, result.findings)
            result.notes.append(note)
        edge_require(result)

    @_for(cases.pipelines)
    def test_pipeline(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(shipped.pipeline(edge_build, *edge_case.run))

    @_for(cases.goldens)
    def test_golden(
        self, edge_case: Case, edge_build: Build, edge_require: Require, edge_options: Options
    ) -> None:
        name, sample, precision = edge_case.run
        if edge_case.golden:
            edge_require(goldens.external(edge_build, name, precision, edge_case.golden))
            return
        folder = self._stored(edge_options) / "goldens" / edge_case.variant.upstream_name
        path = folder / name / f"{sample}.npz"
        if edge_options.record_goldens:
            goldens.record(edge_build, name, sample, path)
        edge_require(goldens.stored(edge_build, name, sample, precision, path))

    @_for(cases.loads)
    def test_repeat(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(shipped.repeat(edge_build, edge_case.program, edge_case.precision))

    @_for(cases.generations)
    def test_generated(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(shipped.generated(edge_build, edge_case.program, edge_case.precision))

    @_for(cases.audits)
    def test_fp16_range(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(causes.fp16_range(edge_build, edge_case.program, edge_case.sample))

    @_for(cases.repeated_exports)
    def test_reproducible(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        edge_require(files.reproducible(edge_build, edge_case.program))

    @_for(cases.manifests)
    def test_manifest(
        self,
        edge_build: Build,
        edge_require: Require,
        snapshot: SnapshotAssertion,
        edge_options: Options,
    ) -> None:
        variant, result = edge_build.variant, edge_build.result("manifest")
        path = self._stored(edge_options) / variant.backend.name / f"{variant.name}.json"
        result.level = Level.STATIC
        hold_manifest(result, snapshot, edge_build, path)
        edge_require(result)

    @_for(cases.ablations)
    def test_ablation(self, edge_case: Case, edge_build: Build, edge_require: Require) -> None:
        assert edge_case.rewrite
        edge_require(ablation.without(edge_build, edge_case.program, edge_case.rewrite))

    @_for(cases.releases, Stage.RELEASE)
    def test_release(
        self,
        edge_build: Build,
        request: pytest.FixtureRequest,
        tmp_path_factory: pytest.TempPathFactory,
    ) -> None:
        """Stage the files. They are published after the run, if every other test passed too."""
        folder = tmp_path_factory.mktemp("release")
        stage_release(request.node, edge_build, folder, self, ConformanceSuite)

    def _stored(self, options: Options) -> Path:
        return Path(self.snapshots or options.root / "snapshots", self.recipe.name)
