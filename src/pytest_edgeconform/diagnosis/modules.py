"""The first module at which a rewritten, exported or converted model leaves the eager one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pytest_edgeconform.backends import plain
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.diagnosis.attempts import attempt
from pytest_edgeconform.diagnosis.calls import Call, as_array, float_tensors, record
from pytest_edgeconform.diagnosis.matching import Values
from pytest_edgeconform.diagnosis.sketch import Sketch, ordered, unordered
from pytest_edgeconform.formats.graph import Model

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

_GOAL = "find the first module that differs"
#: The difference that is rounding noise, and the one that always counts; in float32 and below.
_NOISE, _COARSE_NOISE = (3e-6, 1e-3), (3e-3, 3e-2)


@dataclass(frozen=True)
class _Gap:
    """How far a call's inputs and outputs are from those of the other run."""

    path: str
    before: float
    after: float
    #: A module that the converter may have folded into this one.
    partner: str = ""
    children: Sequence[_Gap] = ()


def first_divergence(
    upstream: Callable[[], Any],
    rewritten: Callable[[], Any],
    upstream_model: nn.Module,
    rewritten_model: nn.Module,
) -> list[Finding]:
    """Compare two eager runs. Each function runs its model, on the same inputs. Never raises."""

    def diagnose() -> list[Finding]:
        theirs = record(upstream, upstream_model, ordered).descendants()
        twins = {(call.path, call.turn): call for call in theirs}

        def measure(call: Call) -> _Gap | None:
            twin = twins.get((call.path, call.turn))
            if twin is None or not call.outputs or len(call.outputs) != len(twin.outputs):
                return None
            before = max(map(Sketch.distance, call.inputs, twin.inputs, strict=False), default=0)
            return _Gap(
                call.path,
                before,
                max(map(Sketch.distance, call.outputs, twin.outputs, strict=False)),
            )

        gaps = _gaps(record(rewritten, rewritten_model, ordered), measure)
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
        values = Values(_NOISE[0])
        graph = program.module(check_guards=False)
        observe(graph, inputs, lambda _, array: values.add(array))
        return _against_values(values, inputs, module, paths, _NOISE)

    return attempt(_GOAL, diagnose)


def file_divergence(
    model: Model, inputs: Sequence[Array], method: str, module: nn.Module, paths: Mapping[str, str]
) -> list[Finding]:
    """Compare a file, evaluated on the CPU, with the module that it came from. Never raises."""

    def diagnose() -> Iterator[Finding]:
        types = {tensor.dtype for node in model.nodes() for tensor in node.tensors()}
        noise = _COARSE_NOISE if types & {"float16", "bfloat16", "int8", "int4"} else _NOISE
        values = Values(noise[0])
        values.add_steps(plain.steps(model, inputs, method))
        for finding in _against_values(values, inputs, module, paths, noise):
            path = finding.where[0]
            nodes = [node for node in model.nodes() if node.origin.module == path]
            yield replace(finding, nodes=tuple(node.id for node in nodes))

    return attempt(_GOAL, diagnose)


def observe(
    graph: fx.GraphModule, inputs: Sequence[Array], see: Callable[[fx.Node, Array], None]
) -> None:
    """Run a graph, and show ``see`` each floating-point tensor as it is made."""

    class Observer(fx.Interpreter):
        def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
            """A branch or a loop's body is a graph of its own, and is watched too."""
            value = super().get_attr(target, args, kwargs)
            return Observer(value).run if isinstance(value, fx.GraphModule) else value

        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            if isinstance(value, torch.Tensor) and node.op != "get_attr":
                for tensor in float_tensors(value):
                    see(node, as_array(tensor))
            return value

    with torch.no_grad():
        Observer(graph).run(*map(torch.tensor, inputs))


def _against_values(
    values: Values,
    inputs: Sequence[Array],
    module: nn.Module,
    paths: Mapping[str, str],
    noise: tuple[float, float],
) -> list[Finding]:
    for array in inputs:
        values.add(array)
    run = record(lambda: module(*map(torch.tensor, inputs)), module, unordered, values.returned)
    calls = list(run.descendants())
    for call in calls:
        call.path = paths.get(call.path, call.path)
    # A result with no tensor of its size was folded away, or is not used. But where that holds
    # for the model's own result, the calls after the last right one have another shape.
    reshaped = set()
    if calls and any(math.isinf(values.gap(result)) for result in calls[-1].outputs[:1]):
        for call in reversed(calls):
            if call.outputs and max(map(values.gap, call.outputs)) <= noise[1]:
                break
            reshaped.add(call)
    # A batch norm is folded into the layer before it, so either may be at fault.
    norms = {c.inputs[0]: c for c in calls if c.inputs and isinstance(c.module, _BatchNorm)}

    def measure(call: Call) -> _Gap | None:
        after = [g for g in map(values.gap, call.outputs) if math.isfinite(g) or call in reshaped]
        if not after:
            return None
        before = max(filter(math.isfinite, map(values.gap, call.inputs[:1])), default=0)
        partners = (*map(values.folded.get, call.inputs[:1]), *map(norms.get, call.outputs))
        partner = next((other.path for other in partners if other and not call.children), "")
        return _Gap(call.path, before, max(after), partner)

    return _blame(_gaps(run, measure), "the eager model", floor=noise[0], ceiling=noise[1])


def _gaps(parent: Call, measure: Callable[[Call], _Gap | None]) -> list[_Gap]:
    """A call that the other run has nothing to set against gives way to its children."""
    gaps: list[_Gap] = []
    for call in parent.children:
        children, measured = _gaps(call, measure), measure(call)
        gaps += [replace(measured, children=children)] if measured else children
    return gaps


def _blame(gaps: Sequence[_Gap], reference: str, *, floor: float, ceiling: float) -> list[Finding]:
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
    message = f"the first module that leaves {reference} is {place}{detail}; it differs {size}"
    if culprit.partner and not detail:
        message += f"\nif the converter folded {culprit.partner} into it, that may be at fault"
    return [Finding(Kind.CAUSE, "cause.first-module", message, where=(place,))]


def _first_lasting(gaps: Sequence[_Gap], limit: float) -> _Gap | None:
    """A fold moves work between modules: one then differs, and a later one makes up for it."""
    first = None
    for gap in gaps:
        if gap.after > limit:
            first = first or gap
        elif gap.before > max(limit, 100 * gap.after):
            first = None
    return first
