"""Evaluates a float XNNPACK payload with torch ops, to show the values that its runtime hides."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch.nn import functional

from pytest_edgeconform.backends.executorch.arrays import unpermuted
from pytest_edgeconform.backends.executorch.reference import calls
from pytest_edgeconform.backends.executorch.reference.method import Method
from pytest_edgeconform.backends.executorch.reference.payload import Observation, Payload
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.formats.xnnpack_operands import DEPTHWISE, TRANSPOSED
from pytest_edgeconform.profiles.editions import Edition

_Options = Mapping[str, Any]
#: A flag of a resize, one of a reduction, and a kind of node.
_ALIGN_CORNERS = 8
_KEEP_DIMS = 0x40
_TANH_GELU = 48


def _linear(options: _Options, x: Any, weight: Any, bias: Any) -> Any:
    return functional.linear(x, weight.T if options["transposed"] else weight, bias)


def _padded(options: _Options, x: Any, value: float = 0) -> Any:
    sides = [options[side] for side in ("left", "right", "top", "bottom")]
    return functional.pad(x, sides, value=value)


def _pair(options: _Options, prefix: str = "") -> tuple[int, int]:
    return options[f"{prefix}down"], options[f"{prefix}across"]


def _convolution(options: _Options, x: Any, weight: Any, bias: Any) -> Any:
    stride, dilation, groups = _pair(options), _pair(options, "gap_"), options["groups"]
    # Weights are [out, height, width, in], and depthwise ones [1, height, width, out].
    weight = weight.permute((3, 0, 1, 2) if options["kind"] == DEPTHWISE else (0, 3, 1, 2))
    if options["kind"] != TRANSPOSED:
        return functional.conv2d(_padded(options, x), weight, bias, stride, 0, dilation, groups)
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    padding, more = (options["top"], options["left"]), _pair(options, "more_")
    return functional.conv_transpose2d(x, weight, bias, stride, padding, more, groups, dilation)


def _max_pool(options: _Options, x: Any) -> Any:
    window, padded = (options["height"], options["width"]), _padded(options, x, -torch.inf)
    return functional.max_pool2d(padded, window, _pair(options), 0, _pair(options, "gap_"))


def _average_pool(options: _Options, x: Any) -> Any:
    """Padding does not count towards an average."""
    window = options["height"], options["width"]
    total, count = (
        functional.avg_pool2d(_padded(options, values), window, _pair(options))
        for values in (x, torch.ones_like(x))
    )
    return total / count


def _resize(options: _Options, x: Any) -> Any:
    size, corners = (options["height"], options["width"]), bool(options["flags"] & _ALIGN_CORNERS)
    return functional.interpolate(x, size, mode="bilinear", align_corners=corners)


def _pad(options: _Options, x: Any) -> Any:
    pairs = zip(options["before"][::-1], options["after"][::-1], strict=True)
    return functional.pad(x, [size for pair in pairs for size in pair], value=options["value"])


def _slice(options: _Options, x: Any) -> Any:
    extents = zip(options["offsets"], options["sizes"], strict=True)
    return x[tuple(slice(start, start + size if size else None) for start, size in extents)]


def _mean(options: _Options, x: Any) -> Any:
    """With no axes it is a global pool."""
    if "axes" not in options:
        return x.mean((-3, -2), keepdim=True)
    return x.mean(options["axes"], keepdim=bool(options["flags"] & _KEEP_DIMS))


def _depth_to_space(options: _Options, x: Any) -> Any:
    """Unlike in torch, the place within a block is the outer part of a channel's index."""
    block = options["block"]
    return x.unflatten(3, (block, block, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _on_images(function: Callable[..., Any]) -> Callable[..., Any]:
    """XNNPACK keeps the channels last, and torch wants them second."""
    return lambda options, x, *others: function(options, x.movedim(3, 1), *others).movedim(1, 3)


def _without_options(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda options, *operands: function(*operands)


_SAME_IN_TORCH = (
    "abs add ceil clone cos div exp floor hardswish log maximum minimum mul neg relu rsqrt "
    "sigmoid sin sqrt sub tanh"
)
#: By the middle word of the op's ATen name.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _without_options(getattr(torch.ops.aten, name)) for name in _SAME_IN_TORCH.split()},
    "_softmax": lambda _, x: x.softmax(-1),
    "avg_pool2d": _on_images(_average_pool),
    "bmm": lambda o, x, y: x @ (y.mT if o["transposed"] else y),
    "cat": lambda o, *parts: torch.cat(parts, o["axis"]),
    "clamp": lambda _, x: x,
    "constant_pad_nd": _pad,
    "convert": lambda _, x: x,
    "convolution": _on_images(_convolution),
    "depth_to_space_2d": _depth_to_space,
    "elu": lambda o, x: functional.elu(x, o["alpha"]),
    "gelu": lambda o, x: functional.gelu(
        x, approximate="tanh" if o["kind"] == _TANH_GELU else "none"
    ),
    "leaky_relu": lambda o, x: functional.leaky_relu(x, o["alpha"]),
    "linear": _linear,
    "max_pool2d": _on_images(_max_pool),
    "mean": _mean,
    "permute_copy": lambda o, x: x.permute(o["order"]),
    "pow": lambda _, x: x * x,
    "prelu": lambda _, x, slope: torch.where(x < 0, x * slope.flatten(), x),
    "slice_copy": _slice,
    "upsample_bilinear2d": _on_images(_resize),
    "view_copy": lambda o, x: x.reshape([size or -1 for size in o["shape"]]),
}


class XnnpackMethod(Method):
    """A method of a model from ``with_operands``, all of whose delegates are XNNPACK's."""

    def __init__(self, graph: Graph, edition: Edition) -> None:
        super().__init__(
            replace(graph, nodes=tuple(n for n in graph.nodes if not n.delegate)), edition
        )
        self._payloads = {
            node: cast("Payload", _XnnpackPayload(node, node.delegate.graph))
            for node in graph.nodes
            if node.delegate and node.delegate.graph
        }


class _XnnpackPayload:
    def __init__(self, call: Node, graph: Graph) -> None:
        self._call, self._nodes = call, graph.nodes
        self._last_use = {tensor: node for node in graph.nodes for tensor in node.tensors()}
        for node in graph.nodes:
            quantized = any(t.dtype not in ("float32", "float16") for t in node.tensors())
            if quantized or node.op.split(".")[1] not in _FUNCTIONS:
                message = f"only XNNPACK can evaluate {'a quantized ' * quantized}{node.op}"
                raise Refused([calls.unverified(node, "delegate", message)])
        self._inputs, self._outputs = (
            sorted(side, key=lambda tensor: tensor.details["argument"])
            for side in (graph.inputs, graph.outputs)
        )

    def trace(self, inputs: Sequence[Any]) -> Generator[Observation, None, list[Any]]:
        values: dict[Tensor, Any] = {}
        for outer, inner, value in zip(self._call.inputs, self._inputs, inputs, strict=True):
            values[inner] = value.permute(outer.dim_order) if outer and outer.dim_order else value
        for node in self._nodes:
            values |= {t: calls.stored(t, t.load) for t in node.tensors() if t.constant}
            operands = [values[tensor].float() if tensor else None for tensor in node.inputs]
            result = _FUNCTIONS[node.op.split(".")[1]](node.attributes, *operands)
            values.update(calls.results_of(node, result.clamp(*node.attributes["limits"])))
            yield node, values.__getitem__
            for tensor in set(node.tensors()).difference(self._outputs):
                if self._last_use[tensor] is node:
                    del values[tensor]
        return [
            unpermuted(values[inner], outer.dim_order) if outer.dim_order else values[inner]
            for outer, inner in zip(self._call.outputs, self._outputs, strict=True)
        ]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        steps = self.trace(inputs)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return list(end.value)
