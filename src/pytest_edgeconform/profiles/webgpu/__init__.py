"""What ExecuTorch's WebGPU runtime refuses, and what it computes wrongly.

The rules follow the handlers and shaders in backends/webgpu/runtime of ``SOURCE``.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.profiles.executorch import program_findings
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

SOURCE = "pytorch/executorch at cff6f4dd, version 1.5.0"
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

#: Every op that the runtime registers.
OPS: Table = {
    **{op: (*SHADER, *checks) for family in _FAMILIES for op, checks in family.TABLE.items()},
    **movement.COPIES,
    **dict.fromkeys([PREPACK, "sym_size.int", "add", "sub", "mul", "floordiv"], ()),
    **each("et_vk:select_as_symint", _from_input),
    **each(
        "et_vk:adamw_step et_vk:fused_ce et_vk:linear_dW et_vk:linear_q4gsw_backward "
        "et_vk:q4gsw_requant",
        _UNJUDGED(lambda _: "is a training op"),
    ),
}


@dataclass(frozen=True)
class WebGpuProfile:
    max_buffer_mib: int
    title = "runtime profile 1.5"

    def findings(self, model: Model) -> list[Finding]:
        found = program_findings(model, [DELEGATE])
        for node in model.nodes(delegated=False):
            if node.delegate and node.delegate.id == DELEGATE:
                found += _guarded(node, self._delegate(node, node.delegate.graph))
        return found

    def _delegate(self, call: Node, payload: Graph | None) -> Iterator[Finding]:
        if payload is None:
            yield _UNJUDGED.at(call, "has a payload that cannot be read")
            return
        yield from boundary.findings(call, payload)
        constants: dict[Tensor, Tensor] = {}
        for node in payload.nodes:
            if node.op == PREPACK or movement.copies(node):
                constants[node.outputs[0]] = constants.get(node.args[0], node.args[0])
            view = Call(node, payload, constants, self.max_buffer_mib * MIB)
            yield from _guarded(node, _judge(view))
        yield from resize.findings(call, payload)


def _guarded(node: Node, findings: Iterator[Finding]) -> Iterator[Finding]:
    """The rules take each op's schema for granted, which a damaged file need not follow."""
    try:
        yield from findings
    except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        yield _UNJUDGED.at(node, "has arguments that do not fit its schema")


def _judge(call: Call) -> Iterator[Finding]:
    if call.node.op not in OPS:
        yield _UNREGISTERED.at(call.node, "is in the delegate")
    for rule, test in OPS.get(call.node.op, ()):
        if found := test(call):
            yield rule.at(call.node, str(found))
            if rule.kind is Kind.REFUSED:
                return


def profile(settings: Mapping[str, Any]) -> WebGpuProfile:
    return WebGpuProfile(settings["max_buffer_mib"])
