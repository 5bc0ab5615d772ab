"""What ExecuTorch's WebGPU runtime refuses, and what it computes wrongly.

The rules follow the handlers and shaders in backends/webgpu/runtime of the commit that
each edition names.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.executorch import FAMILY, added_later, program_findings
from pytest_edgeconform.profiles.rule import RULES, VersionedProfile
from pytest_edgeconform.profiles.webgpu import (
    attention,
    boundary,
    elementwise,
    layers,
    movement,
    quantized,
    resize,
    sampling,
)
from pytest_edgeconform.profiles.webgpu.common import MIB, SHADER
from pytest_edgeconform.profiles.webgpu.rule import PREPACK, Call, Table, each, refused, unverified

DELEGATE = "VulkanBackend"

_UNREGISTERED = refused(
    "unregistered-op",
    "has no handler for it",
    "write it with ops that the runtime has; if no input decides it, use rewrites.fold_constants",
)
_UNJUDGED = unverified(
    "unjudged",
    "may run it, but the profile has no rules for that",
    "run the file on the real runtime, with a golden",
)


@refused(
    "symint-source",
    "reads sizes on the host, before any shader runs",
    "pass that tensor to the model as an input",
)
def _from_input(call: Call) -> str | bool:
    return call.arg(0) not in call.graph.inputs and "takes a size from a computed tensor"


_FAMILIES = (elementwise, movement, layers, sampling, attention, quantized)

#: The checks of each op. An edition's fact ``webgpu_ops`` says which ops that version has.
OPS: Table = {
    **{op: (*SHADER, *checks) for family in _FAMILIES for op, checks in family.TABLE.items()},
    **movement.COPIES,
    **dict.fromkeys([PREPACK, "sym_size.int", "add", "sub", "mul", "floordiv"], ()),
    **each("et_vk:select_as_symint", _from_input),
}


def _search(max_buffer_bytes: int, model: Model, edition: Edition) -> Iterator[Finding]:
    yield from program_findings(model, edition, [DELEGATE])
    for node in model.nodes(delegated=False):
        if node.delegate and node.delegate.id == DELEGATE:
            yield from _guarded(
                node, _delegate(node, node.delegate.graph, max_buffer_bytes, edition)
            )


def _delegate(
    call: Node, payload: Graph | None, max_buffer_bytes: int, edition: Edition
) -> Iterator[Finding]:
    if payload is None:
        yield _UNJUDGED.at(call, "has a payload that cannot be read")
        return
    yield from boundary.findings(call, payload, edition)
    registered = frozenset(edition.facts["webgpu_ops"])
    constants: dict[Tensor, Tensor] = {}
    for node in payload.nodes:
        if node.op == PREPACK or movement.copies(node):
            constants[node.outputs[0]] = constants.get(node.args[0], node.args[0])
        if node.op not in registered:
            later = added_later(edition, "webgpu_ops", node.op)
            since = f", and came only with ExecuTorch {later}" if later else ""
            yield _UNREGISTERED.at(node, f"is in the delegate{since}")
        elif node.op not in OPS:
            yield _UNJUDGED.at(node, "is in the delegate")
        else:
            view = Call(node, payload, constants, max_buffer_bytes, edition)
            yield from _guarded(node, _judge(view))
    yield from resize.findings(call, payload, edition)


def _guarded(node: Node, findings: Iterator[Finding]) -> Iterator[Finding]:
    """The rules take each op's schema for granted, which a damaged file need not follow."""
    try:
        yield from findings
    except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        yield _UNJUDGED.at(node, "has arguments that do not fit its schema")


def _judge(call: Call) -> Iterator[Finding]:
    for rule, test in OPS[call.node.op]:
        if call.edition.holds(rule.id) and (found := test(call)):
            yield rule.at(call.node, str(found))
            if rule.kind is Kind.REFUSED:
                return


def cure_of(name: str) -> tuple[str, str]:
    """The remedy and the rewrite of a rule, for the same fault where only a run shows it."""
    rule = RULES[f"webgpu.{name}"]
    return rule.remedy, rule.rewrite


def profile(settings: Mapping[str, Any]) -> VersionedProfile:
    search = partial(_search, settings["max_buffer_mib"] * MIB)
    return VersionedProfile("runtime profile", FAMILY, settings["version"], search)
