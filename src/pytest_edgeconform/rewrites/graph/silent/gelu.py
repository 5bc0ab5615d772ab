"""The tanh form of GELU, in whose place XNNPACK computes the exact one."""

import math
from typing import Any

from torch import Tensor

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.normal import aten


def _by_sigmoid(x: Tensor, approximate: str = "none") -> Any:
    if approximate != "tanh":
        return NotImplemented
    return x * (x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi)).sigmoid()


write_out_tanh_gelu = GraphRewrite(
    "write_out_tanh_gelu",
    "XNNPACK computes the exact GELU where the model has its tanh form",
    by_op({aten.gelu: _by_sigmoid}),
    needs=[Need(["xnnpack"], "the delegate computes the exact GELU in place of the tanh form")],
)
