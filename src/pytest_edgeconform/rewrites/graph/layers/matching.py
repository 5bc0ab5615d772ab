"""What these rewrites share to find their calls, and to say which backends need them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import SymInt, Tensor, fx
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.rewrites.graph.base import Need, by_op
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.operands import LITERT_GPU, ONNX_GPU, WEBGPU

type Functions = Mapping[Any, Callable[..., Any]]
type When = Callable[[Graph], bool]

#: The width, height and depth of the largest texture that the WebGPU partitioner plans for.
TEXTURE = 16384, 16384, 2048


def _need(
    backends: Sequence[str],
    general: Sequence[str],
    why: str,
    when: When = lambda graph: True,
    rules: Sequence[str] = (),
    before: str = "",
) -> Need:
    """``general`` has the rules under which these backends report an op that they lack."""
    return Need(backends, why, rules or general, when, before)


_LITERT = "litert.unsupported-op", "litert.convert"
on_webgpu = partial(_need, WEBGPU, ["coverage.cpu-kernel", "webgpu.unregistered-op"])
on_executorch_cpu = partial(
    _need, ["xnnpack", "portable"], ["executorch.missing-kernel", "executorch.lowering"]
)
on_litert_gpu = partial(_need, LITERT_GPU, _LITERT)
on_litert_cpu = partial(_need, ["litert-cpu"], _LITERT)
on_onnx_gpu = partial(_need, ONNX_GPU, ["onnx.cpu-node", "onnx.export"])
on_onnx_cpu = partial(_need, ["onnx"], ["onnx.export"])


def shape_of(node: Any) -> tuple[int, ...]:
    """The shape of a node's tensor, or of the first of several."""
    return tuple(tree_leaves(node.meta["val"])[0].shape)


def is_fixed(values: Any) -> bool:
    """Whether no size among ``values`` is dynamic, and each tensor has elements."""
    leaves = tree_leaves(values)
    sizes = [size for leaf in leaves if isinstance(leaf, Tensor) for size in leaf.shape]
    return not any(isinstance(one, SymInt) for one in (*leaves, *sizes)) and all(sizes)


def varying(graph: Graph, *ops: Any) -> list[fx.Node]:
    """The calls of these ops that some input decides."""
    return [node for node in graph.calls(*ops) if not graph.is_constant(node)]


def calling(*ops: Any, such_that: Callable[..., Any] | None = None) -> When:
    """Whether a graph calls one of these ops. ``such_that`` takes the op's arguments."""

    def holds(node: fx.Node) -> bool:
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda one: one.meta["val"])
        return such_that is None or (is_fixed(args) and bool(such_that(*args, **kwargs)))

    return lambda graph: any(map(holds, varying(graph, *ops)))


def either(*conditions: When) -> When:
    return lambda graph: any(condition(graph) for condition in conditions)


def _by_op_if(test: Callable[[Any], bool], functions: Functions) -> Callable[[Graph], int]:
    def guarded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if test(args) else NotImplemented

    return by_op({op: partial(guarded, function) for op, function in functions.items()})


def _are_floats(values: Any) -> bool:
    return all(leaf.is_floating_point() for leaf in tree_leaves(values) if isinstance(leaf, Tensor))


#: As ``by_op``, for functions that need to know every size.
by_fixed_op = partial(_by_op_if, is_fixed)
#: As ``by_op``, for functions that hold for floats only.
by_float_op = partial(_by_op_if, _are_floats)


def first_only(function: Callable[..., Any]) -> Callable[[Graph, fx.Node], bool]:
    """Replaces a call whose further results, such as a pool's indices, are not used."""

    def listed(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs) if is_fixed(args) else NotImplemented
        return result if result is NotImplemented else [result]

    def replace(graph: Graph, node: fx.Node) -> bool:
        others = any(user.users and user.args[1] != 0 for user in node.users)
        return not others and graph.replace(node, listed)

    return replace


def by_first_result(functions: Functions) -> Callable[[Graph], int]:
    """As ``by_fixed_op``, for functions that give only the first of their op's results."""

    def change(graph: Graph) -> int:
        count = 0
        for op, function in functions.items():
            for node in varying(graph, op):
                if isinstance(node.meta["val"], Tensor):
                    count += is_fixed(node.meta["val"]) and graph.replace(node, function)
                else:
                    count += first_only(function)(graph, node)
        return count

    return change


def in_turn(*changes: Callable[[Graph], int]) -> Callable[[Graph], int]:
    return lambda graph: sum(change(graph) for change in changes)


def fits_texture(shape: Sequence[int]) -> bool:
    """Whether the WebGPU partitioner can hold this shape with four channels in each texel."""
    if len(shape) > 4:
        return False
    batch, channels, height, width = (1, 1, 1, 1, *shape)[-4:]
    extents = width, height, batch * math.ceil(channels / 4)
    return all(extent <= limit for extent, limit in zip(extents, TEXTURE, strict=True))
