"""The means to say which backends need a rewrite, and for which graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import fx

from pytest_edgeconform.rewrites.graph.base import Need
from pytest_edgeconform.rewrites.graph.changes import Change
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.nodes import fixed_and_filled, varying

type When = Callable[[Graph], bool]


WEBGPU = ("webgpu",)
LITERT_GPU = ("litert-gpu", "litert-web")
ONNX_GPU = ("onnx-webgpu", "onnx-web")
GPUS = (*WEBGPU, *LITERT_GPU, *ONNX_GPU)
EXECUTORCH_CPU = ("xnnpack", "portable")
CPUS = (*EXECUTORCH_CPU, "litert-cpu", "onnx")

WEBGPU_LACKS = "coverage.cpu-kernel", "webgpu.unregistered-op"
_EXECUTORCH_LACKS = "executorch.missing-kernel", "executorch.lowering"
_LITERT_LACKS = "litert.unsupported-op", "litert.convert"
#: The rules under which a backend reports an op that it lacks, whichever op that is.
LACKING = (*WEBGPU_LACKS, *_EXECUTORCH_LACKS, *_LITERT_LACKS, "onnx.cpu-node")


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


#: Each makes a ``Need`` of these backends. With no ``rules``, it cures an op that they lack.
on_webgpu = partial(_need, WEBGPU, WEBGPU_LACKS)
on_executorch_cpu = partial(_need, EXECUTORCH_CPU, _EXECUTORCH_LACKS)
on_litert_gpu = partial(_need, LITERT_GPU, _LITERT_LACKS)
on_litert_cpu = partial(_need, ["litert-cpu"], _LITERT_LACKS)
on_onnx_gpu = partial(_need, ONNX_GPU, ["onnx.cpu-node", "onnx.export"])
on_onnx_cpu = partial(_need, ["onnx"], ["onnx.export"])


def any_call(test: Callable[[fx.Node], object], *ops: Any) -> When:
    """Whether some call of these ops, or of any, depends on an input and passes ``test``."""
    return lambda graph: any(map(test, varying(graph, *ops)))


def calling(*ops: Any, such_that: Callable[..., Any] | None = None) -> When:
    """As ``any_call``, where ``such_that`` takes the op's arguments, and only at fixed sizes."""

    def holds(node: fx.Node) -> bool:
        if such_that is None:
            return True
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda one: one.meta["val"])
        return fixed_and_filled(args) and bool(such_that(*args, **kwargs))

    return any_call(holds, *ops)


def would_change(change: Change, *ops: Any) -> When:
    """Whether ``change``, which replaces calls of these ops, matches in a copy of the graph."""
    return lambda graph: any(graph.calls(*ops)) and bool(change(graph.copy()))


def either(*conditions: When) -> When:
    """Whether one of these holds."""
    return lambda graph: any(condition(graph) for condition in conditions)
