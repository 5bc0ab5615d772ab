"""The sums that an op builds up inside itself, which no tensor of the graph shows."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pytest_edgeconform.formats.graph import Node
from pytest_edgeconform.formats.onnx import OPSET

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: The norms that ``fp16_safe_norm`` replaces, with whether each subtracts the mean first.
ROW_NORMS = dict.fromkeys(("layernormalization", "nativelayernorm", "layernorm"), True)
ROW_NORMS |= dict.fromkeys(("rmsnormalization", "simplifiedlayernormalization", "rmsnorm"), False)
MEANS = ("mean", "reducemean", "globalaveragepool", "adaptiveavgpool2d")

_GROUP_NORMS = ("groupnormalization", "nativegroupnorm", "groupnorm", "instancenormalization")
_POOLS = ("averagepool", "averagepool2d", "avgpool2d")
PRODUCTS = ("matmul", "batchmatmul", "mm", "bmm", "gemm", "addmm", "linear", "fullyconnected")
#: How many of a dot product's running sums are looked at.
_CHECKPOINTS = 8
#: Running sums that cannot reach this, half of fp16's limit, are not worked out.
_FAR_FROM_LIMIT = 2**15


class Sum(NamedTuple):
    """What one kind of sum is called, and its values."""

    what: str
    values: Array
    #: The largest term, where the op works its terms out itself and no tensor shows them.
    term: float = 0


def kind(node: Node) -> str:
    """One spelling for all formats: ``aten._softmax.default`` and ``SOFTMAX`` are ``softmax``."""
    op = node.attributes["name"] if node.op == "STABLEHLO_COMPOSITE" else node.op
    return str(op.split(".")[1] if "." in op else op).replace("_", "").lower()


def inner_sums(node: Node, inputs: Sequence[Array | None], output: Array) -> Iterator[Sum]:
    """The sums inside one node, given its inputs and its first output."""
    op, operands = kind(node), [array for array in inputs if array is not None]
    if not operands or operands[0].dtype.kind != "f" or not (operands[0].size and output.size):
        return
    x, output = operands[0].astype(np.float32, copy=False), output.astype(np.float32, copy=False)
    if op in MEANS:
        yield Sum("sum", output * (x.size / output.size))
    elif op in _POOLS:
        yield Sum("sum", output * _window(node))
    elif op in ("var", "reducel2"):
        yield Sum("sum of squares", output * (x.size / output.size if op == "var" else output))
    elif op in ROW_NORMS or op in _GROUP_NORMS:
        rows = _rows(node, x)
        if ROW_NORMS.get(op, True):
            yield Sum("sum", rows.sum(-1))
            rows = rows - rows.mean(-1, keepdims=True)
        squares = np.square(rows)
        yield Sum("sum of squares", squares.sum(-1), float(squares.max()))
    elif op in ("l2normalization", "lpnormalization") and node.attributes.get("p", 2) == 2:
        yield Sum("sum of squares", np.square(x).sum(node.attributes.get("axis", -1)))
    elif op in ("softmax", "logsoftmax"):
        # The largest entry of a line contributes 1, so its share tells the sum.
        top = output.max(softmax_axes(node, x.ndim))
        yield Sum("sum of exponentials", 1 / top if op == "softmax" else np.exp(-top))
    elif op in PRODUCTS and all(array.dtype.kind == "f" for array in operands):
        yield from _running_sums(*_factors(node, operands))
    elif op in ("sdpa", "attention") and x.ndim == 4 and x.shape[1] == operands[1].shape[1]:
        yield from _running_sums(x, operands[1].swapaxes(-1, -2))


def _window(node: Node) -> int:
    if node.args:
        return int(math.prod((*node.args[1], *node.args[1])[:2]))
    options = node.attributes
    prefix = "filter_" if "filter_height" in options else ""
    sizes = options.get("kernel_shape") or (options[f"{prefix}height"], options[f"{prefix}width"])
    return int(math.prod(sizes))


def _rows(node: Node, x: Array) -> Array:
    """The input with each set of values that are normalised together as one row."""
    op, options = kind(node), node.attributes
    if op == "instancenormalization":
        return x.reshape(x.shape[0] * x.shape[1], -1)
    if op == "groupnorm" and not node.args:
        return x.reshape(-1, x.shape[-1])  # LiteRT's composite, which layer norms are made into.
    if op in _GROUP_NORMS:
        groups = node.args[6] if op == "nativegroupnorm" else options.get("num_groups")
        return x.reshape(x.shape[0] * (groups or node.args[1]), -1)
    sized = len(node.args) > 1 and isinstance(node.args[1], tuple | list)
    first = -len(node.args[1]) if sized else options.get("axis", -1)
    return x.reshape(-1, math.prod(x.shape[first:]))


def softmax_axes(node: Node, rank: int) -> Any:
    """The axis or axes along which a softmax works."""
    if node.args:
        return int(node.args[1])
    if (node.attributes.get(OPSET) or 13) < 13:
        return tuple(range(node.attributes.get("axis", 1) % rank, rank))
    return node.attributes.get("axis", -1)


def _factors(node: Node, operands: Sequence[Array]) -> tuple[Array, Array]:
    """The two sides of a product, as ``[..., M, K]`` and ``[..., K, N]``."""
    op, options = kind(node), node.attributes
    left, right = operands[1:3] if op == "addmm" else operands[:2]
    if op in ("linear", "fullyconnected"):
        right = right if options.get("transposed") else right.T
        return left.reshape(-1, len(right)), right
    if options.get("transA") or options.get("adj_x"):
        left = left.swapaxes(-1, -2)
    if options.get("transB") or options.get("adj_y") or options.get("transposed"):
        right = right.swapaxes(-1, -2)
    return left, right[:, None] if right.ndim == 1 else right


def _running_sums(left: Array, right: Array) -> Iterator[Sum]:
    """Terms that cancel in the end can still overflow on the way."""
    left, right = left.astype(np.float32, copy=False), right.astype(np.float32, copy=False)
    # No running sum is larger than the product of its two vectors' lengths.
    lengths = np.einsum("...k,...k", left, left), np.einsum("...kn,...kn->...n", right, right)
    if math.sqrt(math.prod(float(squares.max()) for squares in lengths)) < _FAR_FROM_LIMIT:
        return
    length, total = left.shape[-1], np.zeros((), np.float32)
    step = math.ceil(length / _CHECKPOINTS)
    for first in range(0, length, step):
        total = total + left[..., first : first + step] @ right[..., first : first + step, :]
        yield Sum("running sum of products", total)
