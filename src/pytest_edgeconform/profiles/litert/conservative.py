"""What the GPU delegates of older phones are reported to refuse. None of it was tried on one."""

from collections.abc import Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.profiles.litert.accelerator import REMEDIES
from pytest_edgeconform.profiles.litert.ops import MAX_RANK, RANK
from pytest_edgeconform.profiles.litert.rules import rule
from pytest_edgeconform.profiles.rule import Rule


def _banned(remedy: str, rewrite: str = "") -> Rule:
    return rule(Kind.POLICY, "conservative", remedy, rewrite)


_PICK = _banned(REMEDIES["GATHER_ND"])
_OPS = {
    "GATHER": _PICK,
    "GATHER_ND": _PICK,
    "TOPK_V2": _banned("return the scores, and sort them in the app"),
    "PACK": _banned("reshape, then concatenate"),
    "SPLIT": _banned("take slices"),
    "TRANSPOSE_CONV": _banned("insert zeros, then convolve", "zero_stuff_conv_transpose"),
    "BROADCAST_TO": _banned(REMEDIES["BROADCAST_TO"]),
}
_FLEX = _banned("write it in builtin ops")
_CORNERS = _banned("resize with matrix products", "resize_by_matmul")
_RANK = _banned(RANK.remedy)


def findings(model: Model) -> Iterator[Finding]:
    for node in model.nodes():
        if node.op in _OPS:
            yield _OPS[node.op].at(node, "is in the file")
        elif node.op.startswith("Flex") or node.op.upper() == "ERF":
            yield _FLEX.at(node, "is not a builtin op")
        elif node.attributes.get("align_corners"):
            yield _CORNERS.at(node, "has align_corners")
        elif (rank := max((tensor.rank or 0 for tensor in node.tensors()), default=0)) > MAX_RANK:
            yield _RANK.at(node, f"has a tensor of rank {rank}")
