"""Which tensors of a payload cannot be negative, whatever the inputs are."""

from pytest_edgeconform.formats.graph import Graph, Node, Tensor
from pytest_edgeconform.profiles.webgpu.rule import PREPACK, names, numel

#: A larger constant is a weight, and a static check does not read those.
_LARGEST_CONSTANT = 4096

_ALWAYS = frozenset(names("abs exp relu rsqrt sigmoid sqrt _softmax"))
#: The position of the lower bound among the arguments.
_CLAMPS = {**dict.fromkeys(names("clamp hardtanh"), 1), "et_vk.conv_with_clamp.default": -3}
#: The ops that give nothing negative unless they are given something negative.
_KEEPING = frozenset(
    names(
        """
        add.Tensor mul.Tensor div.Tensor minimum pow.Tensor_Scalar pow.Tensor_Tensor tanh round
        clamp hardtanh sum.dim_IntList mean.dim amax amin avg_pool2d max_pool2d_with_indices
        upsample_bilinear2d.vec upsample_nearest2d.vec view_copy clone alias_copy squeeze_copy.dims
        unsqueeze_copy permute permute_copy flip repeat expand_copy select_copy.int
        slice_copy.Tensor cat _to_copy dim_order_ops:_clone_dim_order
        dim_order_ops:_to_dim_order_copy
        """
    )
) | {PREPACK}


def non_negative(graph: Graph, tensor: Tensor) -> bool:
    """False also where the graph does not show it."""
    producers = {result: node for node in graph.nodes for result in node.outputs}
    pending, seen = [tensor], set()
    while pending:
        if (value := pending.pop()) in seen or value.dtype in ("symint", "bool", "uint8"):
            continue
        seen.add(value)
        if value.load:
            if numel(value) > _LARGEST_CONSTANT or value.load().min(initial=0) < 0:
                return False
        elif (node := producers.get(value)) is None:
            return False
        elif not _never_negative(node):
            subtracts = node.op == "aten.add.Tensor" and (node.args[2] or 0) < 0
            if node.op not in _KEEPING or subtracts:
                return False
            pending += filter(None, node.inputs)
    return True


def _never_negative(node: Node) -> bool:
    if node.op in _CLAMPS:
        least = node.args[_CLAMPS[node.op]]
        return isinstance(least, int | float) and least >= 0
    if node.op == "aten.pow.Tensor_Scalar":
        return bool(node.args[1] % 2 == 0)
    return node.op in _ALWAYS or (node.op == "aten.mul.Tensor" and node.args[0] is node.args[1])
