"""One variant on its way from upstream to loaded files."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.recipes.files import Files
from pytest_edgeconform.recipes.modules import Modules
from pytest_edgeconform.recipes.runs import ProgramRunner, Runs
from pytest_edgeconform.recipes.steps import Workplace, result_for
from pytest_edgeconform.recipes.upstream import Upstream
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites import Rewrite


class Build:
    """The stages of one recipe on one backend. Each does its work once, when a check needs it.

    ``upstream`` is the untouched model, ``modules`` its rewritten and exported copies, ``files``
    the lowered programs, and ``runs`` those files in their runtime. Programs and samples are named
    as in the recipe. ``close`` ends every process that the build started.

    ``alike`` are builds of the same variant with other rewrites, which must outlive this one. What
    they load and export is not done again.
    """

    def __init__(
        self, variant: Variant, workplace: Workplace | None = None, alike: Sequence[Build] = ()
    ) -> None:
        self.variant, self.workplace = variant, workplace or Workplace()
        #: Whether a file's wrong numbers are diagnosed, which can take minutes.
        self.explains = True
        self._exits = ExitStack()
        self.scratch = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="edge")))
        same = [other for other in alike if _boundary(other.variant) == _boundary(variant)]
        if same:
            self.upstream: Upstream = same[0].upstream
        else:
            base = alike[0].upstream if alike else None
            self.upstream = Upstream(variant, self.workplace, self.scratch, base)
            self._exits.callback(self.upstream.close)
        self.modules: Modules = Modules(variant, self.upstream)
        for other in [one for one in same if _on_modules(one.variant) == _on_modules(variant)][:1]:
            self.modules.share_export(other.modules)
        self.files = Files(self.modules, self.workplace, self.scratch)
        self.runs = Runs(self.files)
        self._exits.callback(self.files.close)
        self._exits.callback(self.runs.close)
        for name in variant.programs:
            # From here on the variant's programs are complete. A failure is raised again where a
            # check needs the program's inputs.
            with suppress(Exception):
                variant.complete(self.upstream.program(name))

    def close(self) -> None:
        self._exits.close()

    def __enter__(self) -> Build:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def with_rewrites(self, rewrites: Sequence[Rewrite], alike: Sequence[Build] = ()) -> Build:
        """A new build that has ``rewrites`` in place of the recipe's. Close it before this one."""
        variant = replace(self.variant, recipe=replace(self.variant.recipe, rewrites=rewrites))
        return Build(variant, self.workplace, [self, *alike])

    def runner(self, name: str, precision: str = "") -> ProgramRunner:
        """The file of the program ``name``, loaded at ``precision`` (default: the first)."""
        return self.runs.runner(name, precision)

    def result(self, check: str, name: str | None = None, case: str = "") -> Result:
        """An empty result about the program ``name``, for a check of your own to fill."""
        return result_for(self.variant, check, name, case)


def _boundary(variant: Variant) -> list[bool]:
    return [variant.narrows(program) for program in variant.programs.values()]


def _on_modules(variant: Variant) -> list[list[Rewrite]]:
    return [variant.module_rewrites(program) for program in variant.programs.values()]
