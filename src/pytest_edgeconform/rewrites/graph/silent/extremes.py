"""A maximum for JSEP, which lacks the op that its dilated pools must be written with."""

import torch

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.normal import aten

extremes_by_where = GraphRewrite(
    "extremes_by_where",
    "ONNX Runtime Web's JSEP build leaves a maximum or a minimum of two tensors to the CPU",
    by_op(
        {
            aten.maximum.default: lambda x, y: torch.where(x > y, x, y),
            aten.minimum.default: lambda x, y: torch.where(x < y, x, y),
        }
    ),
    needs=[Need(["onnx-web"], "JSEP has no Max or Min", ["onnx.cpu-node"], when=None)],
)
