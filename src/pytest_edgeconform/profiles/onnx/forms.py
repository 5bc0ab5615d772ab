"""Describes a node in words, so that it can be held against the probes of its op."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pytest_edgeconform.formats.graph import Node, Tensor

ANY_RANK = "rank=?"

#: These have other kernels for each rank.
_SPATIAL = re.compile("Conv|Pool|Resize|GridSample|(Batch|Instance)Normalization|DFT")
#: Attributes that are sizes or places, for which no kernel has a separate path.
_FREE = ("hidden_size", "blocksize", "num_outputs", "k", "seed", "to", "axis", "start", "end")
#: Attributes that are lists, with the entry that changes nothing.
_NEUTRAL = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}
_MOST_OPERANDS, _HIGHEST_RANK = 39, 8


class Form(NamedTuple):
    #: What a probe must have shown to work: ``ceil_mode=1``, ``input2``, ``input1:int64``.
    traits: frozenset[str]
    #: What else may tell a probe that failed from those that did not: ``float32``, ``rank=3``.
    context: frozenset[str]

    def has(self, words: list[str]) -> bool:
        """A rank that the file leaves open may be any."""
        own = self.traits | self.context
        return all(w in own or (w.startswith("rank=") and ANY_RANK in own) for w in words)


def main_type(node: Node) -> str:
    """The type that chooses the node's kernel. That of a cast is ``int64>float32``."""
    tensor = _main(node)
    if tensor is None:
        return "?"
    return f"{tensor.dtype}>{node.outputs[0].dtype}" if node.op == "Cast" else tensor.dtype


def form(node: Node, since: int, defaults: Mapping[str, Any]) -> Form:
    """``since`` is the opset of the op's definition. ``defaults`` fill in missing attributes."""
    rank = rank_of(node)
    traits = {*_operand_traits(node), *_value_traits(node), *attribute_traits(node, defaults)}
    context = {main_type(node), f"since={since}"}
    for name, value in {**defaults, **node.attributes}.items():
        if value is None and name in defaults:
            context.add(f"no-{name}")
        elif name == "axis" and isinstance(value, int):
            last = value == -1 or value + 1 == rank
            context.add("axis=last" if last else "axis=0" if value == 0 else "axis=inner")
    significant = _SPATIAL.search(node.op) or (rank or 0) > _HIGHEST_RANK
    (traits if significant else context).add(ANY_RANK if rank is None else f"rank={rank}")
    return Form(frozenset(traits), frozenset(context))


def attribute_traits(node: Node, defaults: Mapping[str, Any]) -> frozenset[str]:
    """The traits that can be told without inferring any type."""
    return frozenset(
        trait
        for name, value in {**defaults, **node.attributes}.items()
        if name not in _FREE and not name.startswith("node.")
        for trait in _attribute_traits(name, value)
    )


def rank_of(node: Node) -> int | None:
    """The rank of the node's data."""
    if kernel := node.attributes.get("kernel_shape"):
        return len(kernel) + 2
    tensor = operand(node, 1) if node.op.startswith("Conv") else _main(node)
    return tensor.rank if tensor else None


def operand(node: Node, position: int) -> Tensor | None:
    return node.inputs[position] if position < len(node.inputs) else None


def small_values(tensor: Tensor | None) -> list[Any] | None:
    """The values of a constant such as a list of axes, if the file stores it."""
    if tensor is None or tensor.load is None or (tensor.numel or 0) > 2 * _HIGHEST_RANK:
        return None
    values: list[Any] = tensor.load().reshape(-1).tolist()
    return values


def _main(node: Node) -> Tensor | None:
    return operand(node, node.op == "Where")


def _operand_traits(node: Node) -> Iterator[str]:
    main = _main(node)
    usual = {main.dtype, main.dtype.replace("float16", "float32")} if main else set()
    for position, tensor in enumerate(node.inputs):
        if tensor is None:
            continue
        if tensor.numel == 0:
            # An empty operand is how older opsets of Resize leave one out.
            yield from () if node.op == "Resize" and position else ("empty",)
        elif position:
            name = f"input{min(position, _MOST_OPERANDS)}"
            yield name if tensor.dtype in usual else f"{name}:{tensor.dtype}"
    yield from (f"output{min(at, _MOST_OPERANDS)}" for at in range(1, len(node.outputs)))


def _attribute_traits(name: str, value: Any) -> Iterator[str]:
    if name == "equation":
        terms = value.replace(" ", "").partition("->")[0].replace(".", "").split(",")
        yield from ("ellipsis",) * ("..." in value)
        yield from ("implicit",) * ("->" not in value)
        yield from ("diagonal",) * any(len(set(term)) < len(term) for term in terms)
    elif name in _NEUTRAL and isinstance(value, tuple):
        if any(entry != _NEUTRAL[name] for entry in value):
            yield name
        if name == "pads" and value[: len(value) // 2] != value[len(value) // 2 :]:
            yield "uneven-pads"
    elif isinstance(value, str):
        yield f"{name}={value}"
    elif isinstance(value, int):
        yield f"{name}={value}" if value < 2 else f"{name}>1"
    elif isinstance(value, tuple):
        yield name


def _value_traits(node: Node) -> Iterator[str]:
    """What the values and shapes of its operands ask of a kernel."""
    if node.op == "Resize":
        yield from _resize_traits(node)
    elif node.op == "Pad" and min(small_values(operand(node, 1)) or [0]) < 0:
        yield "negative-pads"
    elif node.op == "Slice" and (step := min(small_values(operand(node, 4)) or [1])) < 0:
        yield "steps-back" if step == -1 else "long-steps-back"
    elif node.op == "MatMul" and any(tensor and tensor.rank == 1 for tensor in node.inputs):
        yield "vector"
    elif node.op == "ConvTranspose" and (weight := operand(node, 1)) and weight.numel:
        channels, maps, *_ = map(int, (*(weight.shape or ()), 0, 0))
        if maps == 1 and 1 < node.attributes.get("group", 1) < channels:
            yield "groups-of-one-output"


def _resize_traits(node: Node) -> Iterator[str]:
    data, result = operand(node, 0), node.outputs[0]
    if any(axis < 0 for axis in node.attributes.get("axes") or ()):
        yield "negative-axes"
    if data and data.shape and result.shape:
        for axis, (old, new) in enumerate(zip(data.shape, result.shape, strict=False)):
            if isinstance(old, int) and isinstance(new, int) and old != new:
                yield from ("shrinks",) * (new < old)
                yield from ("outer-axes",) * (axis < 2)
                yield from ("fraction",) * bool(new % max(old, 1))
