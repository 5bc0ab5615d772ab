"""The I/O contract: methods, and the order, names, shapes, dtypes and layouts of tensors."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.formats.binding import misfit
from pytest_edgeconform.formats.graph import Dim, Graph, Model, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    # What a .pte method takes or returns in place of a tensor, written ``int[]``.
    *("int", "float", "str", "none", "list"),
)
_SPEC = re.compile(r"(\w+)\s*\[([^\]]*)\]\s*(?:@([\d,\s]+))?")


@dataclass(frozen=True)
class Spec:
    """``float32[1,3,H,W]``, with ``@0,2,3,1`` after it for a layout that is not row-major."""

    dtype: str
    shape: tuple[Dim, ...]
    dim_order: tuple[int, ...] | None = None
    name: str | None = None

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> Spec:
        match = _SPEC.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a tensor spec such as float32[1,3,224,224]")
        dtype = match[1].lower()
        if dtype not in DTYPES or (dtype in ("int", "float") and match[2].strip()):
            raise unknown("dtype", match[1], set(DTYPES) - {dtype})
        dims = [dim.strip() for dim in match[2].split(",")] if match[2].strip() else []
        if not all(re.fullmatch(r"\d+|\?|[^\W\d].*", dim) for dim in dims):
            raise UsageError(f"{text!r} has a dimension that is not a size, a name or ?")
        order = tuple(map(int, re.findall(r"\d+", match[3] or "")))
        if order and sorted(order) != list(range(len(dims))):
            raise UsageError(f"the layout in {text!r} must list each dimension once")
        shape = tuple(int(dim) if dim.isdecimal() else dim for dim in dims)
        return cls(dtype, shape, order if list(order) != sorted(order) else None, name)

    def admits(self, array: Array) -> bool:
        return not misfit(array, Tensor("", self.dtype, self.shape))

    def __str__(self) -> str:
        return str(Tensor("", self.dtype, self.shape, self.dim_order))


def method_findings(model: Model, methods: Sequence[str]) -> list[Finding]:
    if sorted(model.methods) == sorted(methods):
        return []
    message = f"its methods are {sorted(model.methods)}, expected {sorted(methods)}"
    return [Finding(Kind.CONTRACT, "contract.methods", message)]


def io_findings(
    graph: Graph, inputs: Sequence[Spec] | None, outputs: Sequence[Spec] | None
) -> list[Finding]:
    """Hold a method against the specs. A side that is ``None``, or a missing name, is open."""
    findings: list[Finding] = []
    for side, tensors, specs in (
        ("input", graph.inputs, inputs),
        ("output", graph.outputs, outputs),
    ):
        if specs is None:
            continue
        if len(tensors) != len(specs):
            found = ", ".join(map(str, tensors))
            message = f"it has {len(tensors)} {side}s ({found}), expected {len(specs)}"
            findings.append(Finding(Kind.CONTRACT, "contract.count", message))
            continue
        for position, (tensor, spec) in enumerate(zip(tensors, specs, strict=True)):
            findings += _differences(f"{side} {position}", tensor, spec)
    return findings


def _differences(place: str, tensor: Tensor, spec: Spec) -> Iterator[Finding]:
    def finding(rule: str, remedy: str = "") -> Finding:
        limit = f" up to {list(tensor.bounds)}" if tensor.bounds else ""
        message = f"{place} ({tensor.name}) is {tensor}{limit}, expected {spec}"
        return Finding(Kind.CONTRACT, f"contract.{rule}", message, remedy)

    if spec.name is not None and tensor.name != spec.name:
        message = f"{place} is named {tensor.name}, expected {spec.name}"
        yield Finding(Kind.CONTRACT, "contract.name", message)
    if tensor.dtype != spec.dtype:
        yield finding("dtype")
    if tensor.shape is None or len(tensor.shape) != len(spec.shape):
        yield finding("shape")
        return
    # A .pte does not say which dimensions of a dynamic tensor vary, only how large each may be.
    dims = list(zip(tensor.shape, tensor.bounds or tensor.shape, spec.shape, strict=True))
    if any(isinstance(want, int) and largest != want for _, largest, want in dims):
        yield finding("shape")
    elif any(isinstance(want, str) and isinstance(have, int) for have, _, want in dims):
        yield finding("dynamic", "a dynamic dimension was baked in; export it as dynamic")
    if tensor.dim_order != spec.dim_order:
        yield finding("layout", "make the tensor contiguous before export, or declare its layout")
