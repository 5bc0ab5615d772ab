"""Traces each node of a lowered file back to its module and line, without changing the bytes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir.backend.utils import WhyNoPartition
from torch import fx

from pytest_edgeconform.backends.origins import origin_of as place_of
from pytest_edgeconform.formats.graph import Graph, Node, Origin

_REASON = "edgeconform_reason"
_PLACE = ("nn_module_stack", "stack_trace")


def origin_of(node: fx.Node) -> Origin:
    """Its place in the model, and why a partitioner left it, if one said."""
    return replace(place_of(node), reason=str(node.meta.get(_REASON, "")))


def _nearest_place(node: fx.Node) -> Origin:
    """What a pass inserts, such as a prepack or a cast, has no place but that of a neighbour."""
    near = map(place_of, (node, *node.users, *node.all_input_nodes))
    return next(filter(str, near), Origin())


def note_reason(reporter: object, node: fx.Node, reason: str) -> None:
    """Stands in for the method with which a partitioner logs why it leaves a node."""
    node.meta[_REASON] = reason


@contextmanager
def tracking() -> Iterator[None]:
    """While lowering, keep partitioners' reasons, and give a fused node its original's place."""
    replace_uses = fx.Node.replace_all_uses_with

    def inherit(old: fx.Node, replace_with: fx.Node, *args: Any, **options: Any) -> Any:
        users = replace_uses(old, replace_with, *args, **options)
        if isinstance(replace_with, fx.Node) and replace_with.op == "call_function":
            for key in _PLACE:
                if key in old.meta:
                    replace_with.meta.setdefault(key, old.meta[key])
        return users

    with (
        patch.object(fx.Node, "replace_all_uses_with", inherit),
        patch.object(WhyNoPartition, "__call__", note_reason),
    ):
        yield


def origins(
    method: Graph, emitted: fx.GraphModule, reasons: Mapping[str, str]
) -> dict[str, Origin]:
    """Pair the nth call of each kernel in the file with its nth in the emitted graph."""
    calls: dict[str, deque[tuple[fx.GraphModule, fx.Node]]] = defaultdict(deque)
    for kernel, module, call in _calls(emitted):
        calls[kernel].append((module, call))
    found: dict[str, Origin] = {}
    for node in method.nodes:
        if not (queue := calls[node.attributes.get("kernel", "delegate")]):
            continue
        module, call = queue.popleft()
        if node.delegate:
            found |= _delegated(node, getattr(module, str(call.all_input_nodes[0].target)))
        else:
            reason = origin_of(call).reason or reasons.get(node.op, "")
            found[node.id] = replace(_nearest_place(call), reason=reason)
    return found


def _calls(module: fx.GraphModule) -> Iterator[tuple[str, fx.GraphModule, fx.Node]]:
    """Calls in the order in which they are emitted, those in branches included."""
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.executorch_call_delegate:
            yield "delegate", module, node
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            for source in node.all_input_nodes:
                branch = getattr(module, str(source.target), None)
                if source.op == "get_attr" and isinstance(branch, fx.GraphModule):
                    yield from _calls(branch)
        elif isinstance(node.target, torch._ops.OpOverload):
            yield node.target.name(), module, node


def _delegated(node: Node, lowered: Any) -> dict[str, Origin]:
    assert node.delegate
    calls = [call for call in lowered.original_module.graph.nodes if call.op == "call_function"]
    found = {node.id: place_of(calls[0])} if calls else {}
    by_handle = {call.meta.get("debug_handle"): call for call in calls}
    by_position = (lowered.meta or {}).get("debug_handle_map") or {}
    for position, inner in enumerate(node.delegate.graph.nodes if node.delegate.graph else ()):
        if isinstance(origin := by_position.get(position), Origin):
            found[inner.id] = origin
        elif (handle := inner.attributes.get("debug_handle")) and handle in by_handle:
            found[inner.id] = place_of(by_handle[handle])
    return found


class OriginMap:
    """Stands in for the Vulkan serializer's ``DelegateMappingBuilder``, and numbers nodes alike.

    The map that it builds travels beside the payload, and is not written to the file.
    """

    def __init__(self, generated_identifiers: bool) -> None:
        self._origins: dict[int, Origin] = {}

    def insert_delegate_mapping_entry(self, node: fx.Node) -> int:
        self._origins[len(self._origins)] = _nearest_place(node)
        return len(self._origins) - 1

    def get_delegate_mapping(self) -> dict[int, Origin]:
        return self._origins
