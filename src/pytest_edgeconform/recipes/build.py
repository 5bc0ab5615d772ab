"""One variant on its way from upstream to loaded files."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Result
from pytest_edgeconform.recipes.files import Files
from pytest_edgeconform.recipes.modules import Modules
from pytest_edgeconform.recipes.runs import ProgramRunner, Runs
from pytest_edgeconform.recipes.steps import Workplace, result_for
from pytest_edgeconform.recipes.upstream import Upstream
from pytest_edgeconform.recipes.variant import Variant

if TYPE_CHECKING:
    pass


class Build:
    """The stages of one recipe on one backend. Each does its work once, when a check needs it.

    ``upstream`` is the untouched model, ``modules`` its rewritten and exported copies, ``files``
    the lowered programs, and ``runs`` those files in their runtime. Programs and samples are named
    as in the recipe. ``close`` ends every process that the build started.
    """

    def __init__(self, variant: Variant, workplace: Workplace | None = None) -> None:
        self.variant, self.workplace = variant, workplace or Workplace()
        self._exits = ExitStack()
        self.scratch = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="edge")))
        self.upstream = Upstream(variant, self.workplace, self.scratch)
        self._exits.callback(self.upstream.close)
        self.modules = Modules(variant, self.upstream)
        self.files = Files(self.modules, self.workplace, self.scratch)
        self.runs = Runs(self.files)
        self._exits.callback(self.files.close)
        self._exits.callback(self.runs.close)
        for name in variant.programs:
            # From here on the variant's programs are complete. A failure is raised again where a
            # check needs the program's inputs.
            with suppress(Exception):
                self.upstream.program(name)

    def close(self) -> None:
        self._exits.close()

    def __enter__(self) -> Build:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def runner(self, name: str, precision: str = "") -> ProgramRunner:
        """The file of the program ``name``, loaded at ``precision`` (default: the first)."""
        return self.runs.runner(name, precision)

    def result(self, check: str, name: str | None = None, case: str = "") -> Result:
        """An empty result about the program ``name``, for a check of your own to fill."""
        return result_for(self.variant, check, name, case)
