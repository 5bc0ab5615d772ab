"""Turns a serialized call into a Python function of its arguments."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from pytest_edgeconform.backends.executorch.reference import fused, quantized, sizes
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats import pte_ops
from pytest_edgeconform.formats.graph import Node, Tensor
from pytest_edgeconform.profiles.executorch import every_edition

Function = Callable[..., Any]

_ARITHMETIC: dict[str, Function] = {
    name: getattr(operator, name)
    for name in "add sub mul floordiv truediv mod neg eq ge gt le lt".split()  # noqa: SIM905
}
_PRIMITIVES: dict[str, Function] = _ARITHMETIC | {
    "ceil": math.ceil,
    "floor": math.floor,
    "pow": math.pow,
    "round": round,
    "trunc": math.trunc,
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_ite": lambda condition, one, other: one if condition else other,
}


def _same(value: Any, *ignored: Any) -> Any:
    """Every result is cast to the dtype that the file gives it, so this also serves as a cast."""
    return value


_FUNCTIONS: dict[str, Function] = {
    **_ARITHMETIC,
    **{f"executorch_prim.{name}.Scalar": function for name, function in _PRIMITIVES.items()},
    **fused.FUNCTIONS,
    **quantized.FUNCTIONS,
    "executorch_prim.floordiv.int": operator.floordiv,
    "executorch_prim.mod.int": operator.mod,
    "executorch_prim.et_view.default": torch.reshape,
    "sym_size.int": torch.Tensor.size,
    "aten.sym_size.int": torch.Tensor.size,
    "aten._to_copy.default": _same,
    "aten.alias_copy.default": _same,
    "aten.clone.default": _same,
    "dim_order_ops._clone_dim_order.default": _same,
    "dim_order_ops._to_dim_order_copy.default": _same,
    "dim_order_ops._empty_dim_order.default": lambda size, *ignored: torch.zeros(size),
    "et_vk.prepack.default": _same,
}
#: No op changes its inputs, so a view does for a copy.
_VIEWS = {
    "view_copy": "reshape",
    **{
        f"{name}_copy": name
        for name in ("expand", "permute", "select", "slice", "squeeze", "unsqueeze")
    },
    "split_with_sizes_copy": "split_with_sizes",
}
#: ATen ops that the WebGPU runtime has and the CPU kernels do not.
_DELEGATE_ONLY = ("hardswish", "ones_like", "permute", "silu", "zeros_like")
_RANDOM = {"aten.rand.default", "aten.randn.default"}
#: Arguments that say how to store the result. An out variant that has ``layout`` drops them all.
_OPTIONS = ("dtype", "layout", "device", "pin_memory")


@cache
def _aten_ops() -> frozenset[str]:
    """A file must not be able to call just any torch op."""
    kernels = {kernel for edition in every_edition() for kernel in edition.facts["kernels"]}
    ops = {pte_ops.spelling(kernel) for kernel in kernels}
    ops |= {f"aten.{name}.default" for name in _DELEGATE_ONLY}
    return frozenset(op for op in ops - _RANDOM if op.startswith("aten."))


def known(op: str) -> bool:
    return op in _FUNCTIONS or op in _aten_ops()


def require_known(nodes: Iterable[Node]) -> None:
    unknown = [node for node in nodes if not known(node.op)]
    if unknown:
        raise Refused(
            unverified(node, "unknown-op", f"the reference executor does not have {node.op}")
            for node in unknown
        )


def unverified(node: Node, rule: str, message: str) -> Finding:
    remedy = "check it on the real runtime; with an executor_runner, turn the repeat check off"
    return Finding(Kind.UNVERIFIED, f"reference.{rule}", message, remedy).at(node)


@contextmanager
def evaluating(current: Callable[[], Node]) -> Iterator[None]:
    """A call that torch rejects says nothing certain about the runtime."""
    try:
        yield
    except (RuntimeError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as e:
        node, reason = current(), str(e).partition("\n")[0]
        message = f"the reference executor cannot evaluate {node.op}: {reason}"
        raise Refused([unverified(node, "failed", message)]) from e


def dtype_of(tensor: Tensor) -> torch.dtype | None:
    """``None`` for a value that is not a tensor at run time."""
    if "scalar" in tensor.details or tensor.dtype == "symint":
        return None
    dtype: torch.dtype = getattr(torch, tensor.dtype)
    return dtype


def stored(tensor: Tensor, load: Callable[[], Any] | None) -> torch.Tensor:
    """A constant's values, or zeros for state that has none."""
    dtype = getattr(torch, tensor.dtype)
    if load is None:
        sizes.require_within_limit(tensor)
        return torch.zeros([int(size) for size in tensor.bounds or tensor.shape or ()], dtype=dtype)
    return torch.from_numpy(load()).view(dtype)


def bind(node: Node) -> tuple[Function, list[Any]]:
    """The node's function, and its arguments without the results."""
    on_cpu = "kernel" in node.attributes
    if node.op in _FUNCTIONS:
        out_variant = node.attributes.get("kernel", "").endswith("out")
        count = len(node.args) - 1 - (len(node.outputs) if out_variant else 0)
        return sizes.guarded(node, _FUNCTIONS[node.op], False), list(node.args[:count])

    _, name, overload = node.op.split(".")
    op = getattr(getattr(torch.ops.aten, name.removesuffix("_")), overload)
    parameters = op._schema.arguments
    options = {}
    dtype = dtype_of(node.outputs[0])
    if any(parameter.name == "dtype" for parameter in parameters):
        options["dtype"] = dtype
    if on_cpu and any(parameter.name == "layout" for parameter in parameters):
        parameters = [parameter for parameter in parameters if parameter.name not in _OPTIONS]
    whole = dtype is not None and not dtype.is_floating_point and dtype != torch.bool
    given = [
        (parameter, _coerced(value, str(parameter.type), whole))
        for parameter, value in zip(parameters, node.args, strict=False)
        if parameter.name not in (*_OPTIONS, "memory_format")
    ]
    count = sum(not parameter.kwarg_only for parameter, _ in given)
    keywords = [parameter.name for parameter, _ in given[count:]]
    if name in _VIEWS:
        op = getattr(getattr(torch.ops.aten, _VIEWS[name]), overload)

    def call(*values: Any) -> Any:
        return op(*values[:count], **dict(zip(keywords, values[count:], strict=True)), **options)

    function = sizes.guarded(
        node, call if keywords or options else op, torch.Tag.pointwise in op.tags
    )
    return function, [value for _, value in given]


def _coerced(value: Any, kind: str, whole_result: bool) -> Any:
    """ExecuTorch 1.5 stores ``1`` and ``1.0`` as one value, of the type that it met first."""
    if isinstance(value, list):
        return [_coerced(item, kind, whole_result) for item in value]
    wants_int = "int" in kind.lower() or (whole_result and "number" in kind)
    return int(value) if wants_int and isinstance(value, float) and value.is_integer() else value


def resolved(args: Iterable[Any], read: Callable[[Tensor], Any]) -> list[Any]:
    """Arguments with each tensor replaced by its present value."""
    return [
        read(arg)
        if isinstance(arg, Tensor)
        else resolved(arg, read)
        if isinstance(arg, list)
        else arg
        for arg in args
    ]


def results_of(node: Node, result: Any) -> Iterator[tuple[Tensor, Any]]:
    """Each output with its value, in the dtype that the file gives it."""
    values = result if isinstance(result, tuple | list) else (result,)
    for tensor, value in zip(node.outputs, values, strict=True):
        dtype = dtype_of(tensor)
        yield tensor, value if dtype is None or value.dtype == dtype else value.to(dtype)
