"""Finds inputs on which a method runs: a second size of each dimension, and each flag both ways."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.conformance.generated import blame
from pytest_edgeconform.conformance.generated.inputs import draws, is_flag
from pytest_edgeconform.conformance.generated.sizes import Dimensions, Shapes, Sizes
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph, Model
from pytest_edgeconform.worker import WorkerDied

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The most sets of sizes that are tried for one dimension, or to find a first that runs.
_ATTEMPTS = 48


@dataclass
class Case:
    """Inputs that were tried, with their ``outputs``, or the ``refusal`` that they met."""

    label: str
    inputs: list[Array]
    outputs: list[Array] = field(default_factory=list)
    refusal: Sequence[Finding] = ()
    #: Whether its sizes are a guess at which axes of a ``.pte`` vary, which a runtime may refuse.
    guessed: bool = False

    def on(self, run: Callable[[Sequence[Array]], list[Array]]) -> Case:
        """These inputs, with what ``run`` makes of them. A crash counts as a refusal."""
        try:
            return replace(self, outputs=run(self.inputs), refusal=())
        except Refused as refusal:
            return replace(self, outputs=[], refusal=refusal.findings)
        except EdgeError as error:
            crashed = isinstance(error, WorkerDied) and re.search(r"signal (?!9\b)", str(error))
            kind = Kind.REFUSED if crashed else Kind.UNVERIFIED
            finding = Finding(kind, "generated.cannot-run", str(error).partition("; its log")[0])
            return replace(self, outputs=[], refusal=[finding])


class Search:
    """Tries inputs through ``run``. ``samples`` are the user's own, which need no second run.

    With ``fresh``, other values are tried at the first sample's sizes too.
    """

    def __init__(
        self, model: Model, graph: Graph, samples: Sequence[Sequence[Array]], fresh: bool = False
    ) -> None:
        self._model, self._graph, self._samples, self._fresh = model, graph, samples, fresh
        self._dimensions = Dimensions(graph)
        self._tried: dict[Shapes, Case] = {}
        self._run: Callable[[Sequence[Array]], list[Array]]
        #: The inputs that ran, and those that did not through no fault of their own.
        self.cases: list[Case] = []
        self.faults: list[tuple[Case, Finding]] = []
        self.notes: list[str] = []
        #: How many runs were made, those that led nowhere included.
        self.runs = 0

    @property
    def needed(self) -> bool:
        """Whether the samples leave anything untried."""
        return self._fresh or not self._samples or bool(self._unvaried() or self._flags())

    def explore(self, run: Callable[[Sequence[Array]], list[Array]]) -> None:
        self._run = run
        like = self._samples[0] if self._samples else self._begin()
        if like is None:
            return
        if self._fresh and self._samples:
            case = self._at(tuple(array.shape for array in like), None)
            self.cases += [] if case.refusal else [case]
        base, varied = self._dimensions.of(like), set[str]()
        for name in self._unvaried():
            if name not in varied:
                varied |= self._vary(base, name, like)
        if self._dimensions.bounded and self._unvaried() and not varied:
            self.notes.append(f"{self._graph.name} is dynamic, and ran at one size only")
        for place in self._flags():
            self._flip(like, place)

    def _unvaried(self) -> list[str]:
        sizes = [self._dimensions.of(sample) for sample in self._samples]
        names = self._dimensions.names
        same = [name for name in names if len({one.get(name) for one in sizes}) < 2]
        # Which axes of a .pte vary is unknown, so one that does is taken to be all that do.
        return [] if self._dimensions.bounded and same != names else same

    def _flags(self) -> list[int]:
        """The flags that have had one value only. With no sample, a lone integer may be one too."""
        return [
            place
            for place, tensor in enumerate(self._graph.inputs)
            if is_flag(tensor if self._samples else replace(tensor, dtype=_as_flag(tensor.dtype)))
            and len({bool(sample[place].item()) for sample in self._samples}) < 2
        ]

    def _begin(self) -> list[Array] | None:
        ran, failures = self._first_that_runs(self._dimensions.beginnings(), None)
        if ran:
            return ran.inputs
        if not failures:
            self.notes.append(f"{self._graph.name} was not run, as its inputs would be too large")
            return None
        # Where several dimensions are free, they may have to fit each other in some other way.
        free = set(self._dimensions.names) - set(self._dimensions.batches)
        tangled = len(free) > 1 and len(self._graph.inputs) > 1 and not self._dimensions.bounded
        self._fail(failures, "", excused=tangled, sized=bool(self._dimensions.names))
        return None

    def _vary(self, base: Sizes, name: str, like: Sequence[Array]) -> set[str]:
        """Run a second size of one dimension, and return the dimensions that changed for it."""
        ran, failures = self._first_that_runs(self._dimensions.variations(base, name), like)
        if ran:
            ran.guessed = self._dimensions.bounded
            return {
                dim for dim, size in self._dimensions.of(ran.inputs).items() if size != base[dim]
            }
        if failures and not self._dimensions.bounded:
            baked = (
                f"dimension {name} is declared dynamic, and the file runs only at {base[name]}, "
                f"of {len(failures) + 1} sets of sizes that were tried"
            )
            self._fail(failures, baked, excused=False, sized=True)
        return set()

    def _flip(self, like: Sequence[Array], place: int) -> None:
        inputs = list(like)
        inputs[place] = np.asarray(like[place] == 0, like[place].dtype)
        label = f"with input {io_names(self._graph.inputs)[place]} {inputs[place].item()}"
        case = self._attempt(Case(label, inputs))
        if case.refusal:
            # A branch may need its other inputs at other sizes, as one that reads a cache does.
            excused = bool(self._dimensions.names) or not is_flag(self._graph.inputs[place])
            self._fail([case], "", excused=excused, sized=False)
        else:
            self.cases.append(case)

    def _first_that_runs(
        self, candidates: Iterable[Sizes], like: Sequence[Array] | None
    ) -> tuple[Case | None, list[Case]]:
        failures: list[Case] = []
        for shapes in islice(dict.fromkeys(map(self._dimensions.shapes, candidates)), _ATTEMPTS):
            if shapes not in self._tried:
                self._tried[shapes] = self._at(shapes, like)
                self.cases += [] if self._tried[shapes].refusal else [self._tried[shapes]]
            if not self._tried[shapes].refusal:
                return self._tried[shapes], failures
            failures.append(self._tried[shapes])
        return None, failures

    def _at(self, shapes: Shapes, like: Sequence[Array] | None) -> Case:
        """The first draw that gives finite outputs; or else one that runs, or the first of all."""
        label = f"at {', '.join(str(list(shape)) for shape in shapes)}"
        tried: list[Case] = []
        for inputs in draws(self._graph, shapes, like):
            tried.append(case := self._attempt(Case(label * bool(self._dimensions.names), inputs)))
            finite = all(np.isfinite(a).all() for a in case.outputs if a.dtype.kind == "f")
            if finite and not case.refusal:
                return case
        return next((case for case in tried if not case.refusal), tried[0])

    def _attempt(self, case: Case) -> Case:
        self.runs += 1
        return case.on(self._run)

    def _fail(self, failures: Sequence[Case], baked: str, *, excused: bool, sized: bool) -> None:
        """Record a fault if one of these runs failed for a reason that is not its inputs."""
        model, graph = self._model, self._graph
        for case in () if excused else failures:
            if blame.values_may_be_at_fault(model, graph, case.refusal):
                continue
            if sized and blame.needs_its_size(model, graph, case.refusal):
                continue
            first = case.refusal[0]
            what = baked or f"{graph.name} loads, and cannot run"
            message = f"{what}\n{case.label or 'on generated inputs'}: {first.message}"
            if baked:
                remedy = "export it so that this size is not traced as a constant, or as fixed"
                fault = replace(first, rule="generated.baked-size", message=message, remedy=remedy)
            else:
                fault = replace(first, rule="generated.cannot-run", message=message)
            self.faults.append((case, fault))
            return
        case = failures[0]
        self.notes.append(
            f"{graph.name} did not run on generated inputs {case.label}".rstrip()
            + f", which may be their fault: {case.refusal[0].message.splitlines()[0]}"
        )


def _as_flag(dtype: str) -> str:
    return "bool" if dtype in ("int32", "int64") else dtype
