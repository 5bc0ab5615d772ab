"""The first module at which a rewritten, exported or converted model leaves the eager one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree

from pytest_edgeconform.backends import plain
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.diagnosis.explain import attempt
from pytest_edgeconform.diagnosis.sketch import Sketch, ordered, unordered
from pytest_edgeconform.formats.graph import Model

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_GOAL = "find the first module that differs"


@dataclass
class _Call:
    """One call of a module: the ``turn``-th at that path."""

    path: str
    turn: int
    inputs: list[Sketch]
    outputs: list[Sketch] = field(default_factory=list)
    children: list[_Call] = field(default_factory=list)

    def descendants(self) -> Iterator[_Call]:
        for child in self.children:
            yield child
            yield from child.descendants()


@dataclass(frozen=True)
class _Gap:
    """How far a call's inputs and outputs are from those of the other run."""

    path: str
    before: float
    after: float
    children: list[_Gap]


def first_divergence(
    upstream: Callable[[], Any],
    rewritten: Callable[[], Any],
    upstream_model: nn.Module,
    rewritten_model: nn.Module,
) -> list[Finding]:
    """Compare two eager runs. Each function runs its model, on the same inputs. Never raises."""

    def diagnose() -> list[Finding]:
        theirs = _record(upstream, upstream_model, ordered).descendants()
        twins = {(call.path, call.turn): call for call in theirs}

        def measure(call: _Call) -> tuple[float, float] | None:
            twin = twins.get((call.path, call.turn))
            if twin is None or not call.outputs or len(call.outputs) != len(twin.outputs):
                return None
            before = max(map(Sketch.distance, call.inputs, twin.inputs), default=0)
            return before, max(map(Sketch.distance, call.outputs, twin.outputs))

        gaps = _gaps(_record(rewritten, rewritten_model, ordered), measure)
        return _blame(gaps, "upstream", floor=2e-6, ceiling=1e-4)

    return attempt(_GOAL, diagnose)


def export_divergence(
    program: torch.export.ExportedProgram,
    inputs: Sequence[Array],
    module: nn.Module,
    paths: Mapping[str, str],
) -> list[Finding]:
    """Compare an exported program with its module, whose parts ``paths`` renames. Never raises."""

    def diagnose() -> list[Finding]:
        seen: list[Sketch] = []
        graph = program.module(check_guards=False)
        observe(graph, inputs, lambda _, array: seen.append(unordered(array)))
        return _against_values(seen, inputs, module, paths)

    return attempt(_GOAL, diagnose)


def file_divergence(
    model: Model, inputs: Sequence[Array], method: str, module: nn.Module, paths: Mapping[str, str]
) -> list[Finding]:
    """Compare a file, evaluated on the CPU, with the module that it came from. Never raises."""

    def diagnose() -> Iterator[Finding]:
        arrays = (array for _, _, made in plain.steps(model, inputs, method) for array in made)
        seen = [unordered(a) for a in arrays if a is not None and a.dtype.kind == "f"]
        for finding in _against_values(seen, inputs, module, paths):
            path = finding.where[0]
            nodes = [node for node in model.nodes() if node.origin.module == path]
            yield replace(finding, nodes=tuple(node.id for node in nodes))

    return attempt(_GOAL, diagnose)


def observe(
    graph: fx.GraphModule, inputs: Sequence[Array], see: Callable[[fx.Node, Array], None]
) -> None:
    """Run a graph, and show ``see`` each floating-point tensor as it is made."""

    class Observer(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            if isinstance(value, torch.Tensor) and node.op != "get_attr":
                for array in _arrays(value):
                    see(node, array)
            return value

    with torch.no_grad():
        Observer(graph).run(*map(torch.tensor, inputs))


def _against_values(
    seen: Iterable[Sketch], inputs: Sequence[Array], module: nn.Module, paths: Mapping[str, str]
) -> list[Finding]:
    """Converters rename, fuse and transpose, so a module's result is looked for by its values."""
    by_size: dict[int, list[Sketch]] = {}
    for sketch in (*seen, *map(unordered, inputs)):
        by_size.setdefault(sketch.size, []).append(sketch)

    def nearest(sketch: Sketch) -> float:
        others = by_size.get(sketch.size, ())
        return min((other.distance(sketch) for other in others), default=math.inf)

    def measure(call: _Call) -> tuple[float, float] | None:
        # What has no tensor of its size was folded into a constant, or is not used.
        after = list(filter(math.isfinite, map(nearest, call.outputs)))
        before = max(filter(math.isfinite, map(nearest, call.inputs[:1])), default=0)
        return (before, max(after)) if after else None

    calls = _record(lambda: module(*map(torch.tensor, inputs)), module, unordered)
    for call in calls.descendants():
        call.path = paths.get(call.path, call.path)
    return _blame(_gaps(calls, measure), "the eager model", floor=3e-6, ceiling=1e-3)


def _arrays(value: Any) -> Iterator[Array]:
    for leaf in pytree.tree_leaves(value):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.numel():
            yield leaf.detach().float().numpy()


def _record(run: Callable[[], Any], model: nn.Module, sketch: Callable[[Array], Sketch]) -> _Call:
    """The tree of module calls that ``run`` makes, under one call that stands for the run."""
    stack, turns = [_Call("", -1, [])], Counter[str]()

    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        call = _Call(path, turns[path], list(map(sketch, _arrays((args, kwargs)))))
        turns[path] += 1
        stack[-1].children.append(call)
        stack.append(call)

    def leave(module: nn.Module, args: Any, result: Any) -> None:
        stack.pop().outputs = list(map(sketch, _arrays(result)))

    with ExitStack() as hooks, torch.no_grad():
        for path, module in model.named_modules():
            hook = partial(enter, path)
            hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        run()
    return stack[0]


def _gaps(parent: _Call, measure: Callable[[_Call], tuple[float, float] | None]) -> list[_Gap]:
    """A call that the other run has nothing to set against gives way to its children."""
    gaps: list[_Gap] = []
    for call in parent.children:
        children, measured = _gaps(call, measure), measure(call)
        gaps += [_Gap(call.path, *measured, children)] if measured else children
    return gaps


def _blame(gaps: list[_Gap], reference: str, *, floor: float, ceiling: float) -> list[Finding]:
    """Walk down from the outermost call that differs to the one where the difference starts.

    A difference counts from a hundredth of the largest, but not below rounding noise (``floor``).
    """
    worst = max((gap.after for gap in gaps), default=0)
    limit = min(max(worst / 100, floor), ceiling)
    culprit, detail = None, ""
    while first := _first_lasting(gaps, limit):
        if first.before > limit and (culprit is None or culprit.before <= limit):
            detail = f", in its own code before it calls {first.path}"
            culprit = culprit or replace(first, path="")
            break
        culprit, gaps = first, first.children
    if culprit is None:
        return []
    place = culprit.path or "the top module"
    size = f"by {culprit.after:.3g} of its RMS" if math.isfinite(culprit.after) else "in shape"
    message = f"the first module that leaves {reference} is {place}{detail}"
    return [
        Finding(Kind.CAUSE, "cause.first-module", f"{message}; it differs {size}", where=(place,))
    ]


def _first_lasting(gaps: list[_Gap], limit: float) -> _Gap | None:
    """A fold moves work between modules: one then differs, and a later one makes up for it."""
    first = None
    for gap in gaps:
        if gap.after > limit:
            first = first or gap
        elif gap.before > max(limit, 100 * gap.after):
            first = None
    return first
