"""Questions about the types and sizes of a call's tensors, which many rewrites ask."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from pytest_edgeconform.rewrites.graph.graph import Graph

WEBGPU = ("webgpu",)
LITERT_GPU = ("litert-gpu", "litert-web")
ONNX_GPU = ("onnx-webgpu", "onnx-web")
GPUS = (*WEBGPU, *LITERT_GPU, *ONNX_GPU)
EXECUTORCH_CPU = ("xnnpack", "portable")
CPUS = (*EXECUTORCH_CPU, "litert-cpu", "onnx")

#: The rules under which a backend reports an op that it lacks, whichever op that is.
LACKING = (
    *("coverage.cpu-kernel", "webgpu.unregistered-op", "executorch.missing-kernel"),
    *("executorch.lowering", "litert.unsupported-op", "litert.convert", "onnx.cpu-node"),
)

INTEGERS = frozenset({torch.int32, torch.int64})
#: float32 holds every integer below this.
WHOLE_FLOATS = 2**24


def dtype_of(value: object) -> torch.dtype | None:
    """The type of a node's tensor, or ``None`` for any other argument."""
    tensor = value.meta.get("val") if isinstance(value, fx.Node) else None
    return tensor.dtype if isinstance(tensor, Tensor) else None


def dtypes_at(node: fx.Node) -> set[torch.dtype]:
    """The types of the tensors that a call takes and gives."""
    return {dtype for each in (node, *node.all_input_nodes) if (dtype := dtype_of(each))}


def packet_of(node: fx.Node) -> Any:
    """The op of a call, without its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def is_pointwise(node: fx.Node) -> bool:
    """Whether each element of the call's result depends on the same place of its operands."""
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_fixed(*sizes: object) -> bool:
    """Whether none of these sizes is dynamic."""
    return all(isinstance(size, int) for size in sizes)


def any_call(test: Callable[[fx.Node], object], *ops: Any) -> Callable[[Graph], bool]:
    """A ``when``: some call of these ops, or of any, depends on an input and passes ``test``."""
    return lambda graph: any(not graph.is_constant(n) and test(n) for n in graph.calls(*ops))
