"""Splits a table of embeddings, or a layer over a vocabulary, that fits in no GPU buffer."""

import operator
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.needs import GPUS
from pytest_edgeconform.rewrites.graph.normal import aten
from pytest_edgeconform.rewrites.graph.recorder import is_constant

#: The largest buffer that every WebGPU adapter binds, in bytes.
_BUFFER = 128 << 20


def _columns(table: Tensor) -> int | None:
    """The width of the parts of a table that is too large, which is a multiple of 4."""
    if not is_constant(table) or table.dim() != 2 or table.nbytes <= _BUFFER:
        return None
    rows, width = table.shape
    # LiteRT rounds the rows of a layer's weights up, as to a multiple of 32.
    if not (most := _BUFFER // ((rows + 64) * table.itemsize) // 4):
        return None
    fours = -(-width // 4)
    parts = -(-fours // most)
    return 4 * -(-fours // parts)


def _embedding(table: Tensor, ids: Tensor, *_: Any, **__: Any) -> Any:
    if (width := _columns(table)) is None:
        return NotImplemented
    return torch.cat([functional.embedding(ids, part) for part in table.split(width, 1)], -1)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """By columns too, so that a weight that is tied to a table is still stored once."""
    if (width := _columns(weight)) is None:
        return NotImplemented
    products = (
        functional.linear(x[..., i * width : (i + 1) * width], part, None if i else bias)
        for i, part in enumerate(weight.split(width, 1))
    )
    return reduce(operator.add, products)


split_large_tables = GraphRewrite(
    "split_large_tables",
    "a GPU may bind no buffer of more than 128 MiB",
    by_op({aten.embedding.default: _embedding, aten.linear.default: _linear}),
    needs=[Need(GPUS, "a weight is larger than the 128 MiB that every GPU can bind")],
)
