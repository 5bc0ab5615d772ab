"""Whether generated inputs could be why a run failed. Only a failure that they cannot be counts."""

import re
from collections.abc import Sequence

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.conformance.dataflow import downstream, inner_graphs
from pytest_edgeconform.conformance.generated.inputs import is_flag
from pytest_edgeconform.conformance.sums import kind
from pytest_edgeconform.formats.graph import Graph, Model, Node, Tensor
from pytest_edgeconform.formats.onnx import reads

#: Ops after which shapes depend on the data, or that test the data.
_DATA_DEPENDENT = re.compile(r"nonzero|nonmax|nms|unique|compress|^loop$|while|assert|localscalar")
#: Ops whose later operands set the shape of their result.
_SHAPING = re.compile(
    r"reshape|squeeze|expand|broadcast|tile|slice|resize|upsample|pad|topk|split|onehot|reduce"
)
#: Ops that make a tensor of a size that any of their operands sets.
_FILLING = re.compile(r"range|constantofshape|^fill$")
#: Ops that fail on the shapes of their operands, and never on the values.
_INDIFFERENT = re.compile(
    r"^(reshape|viewcopy|add|sub|mul|concat|concatenation|cat|expand|expandcopy|broadcastto|where"
    r"|selectv2|transpose|split|squeeze|(batch|fused)?matmul|gemm|fullyconnected|conv.*)$"
)
#: Ops that need an input of at least some size, or of the size that their weights have.
_DEMANDING = re.compile(r"conv|pool|pad|stft|dft|topk")
_WEIGHTED = re.compile(r"matmul|gemm|fullyconnected|norm|lstm|gru|rnn")


def values_may_be_at_fault(model: Model, graph: Graph, findings: Sequence[Finding]) -> bool:
    """Whether other values of the same shapes might run."""
    if any(finding.kind is not Kind.REFUSED for finding in findings):
        return True
    steered = downstream(graph, filter(_steers, graph.inputs))
    unruly = [node for node in graph.nodes if _shaped_by_values(node, steered)]
    failed = _failed(model, findings)
    if not failed or not set(failed) <= set(graph.nodes):
        return bool(steered or unruly)
    loose = downstream(graph, (tensor for node in unruly for tensor in node.outputs), shapes=True)
    for node in failed:
        # A lookup fails on its indices, and never on the values in its table.
        operands = node.inputs[1:] if kind(node).startswith("gather") else reads(node)
        by_values = not _INDIFFERENT.match(kind(node)) and not steered.isdisjoint(operands)
        if by_values or not loose.isdisjoint(node.outputs):
            return True
    return False


def _shaped_by_values(node: Node, steered: set[Tensor]) -> bool:
    """Whether the shapes of a node's results, or its very running, depend on the inputs' values."""
    op = kind(node)
    inner = (one for graph in inner_graphs(node) for one in graph.nodes)
    if any(_DATA_DEPENDENT.search(kind(one)) for one in (node, *inner)):
        return True
    operands = node.inputs[1:] if _SHAPING.search(op) else ()
    return not steered.isdisjoint(node.inputs if _FILLING.search(op) else operands)


def needs_its_size(model: Model, graph: Graph, findings: Sequence[Finding]) -> bool:
    """Whether the run failed in a layer that rightly takes only some sizes.

    A kernel needs an input that is larger than itself, and a first layer's weights fix the number
    of features. Exporters often declare those dimensions dynamic, and no size was baked in.
    """
    return any(
        _DEMANDING.search(kind(node))
        or (_WEIGHTED.search(kind(node)) and not set(graph.inputs).isdisjoint(node.inputs))
        for node in _failed(model, findings)
    )


def _steers(tensor: Tensor) -> bool:
    """Whether an input may hold ids, sizes or scales, of which only some values are valid."""
    if not tensor.dtype.startswith("float"):
        return not is_flag(tensor) and not tensor.quantization
    return (tensor.rank or 0) <= 1 and tensor.numel is not None and tensor.numel <= 8


def _failed(model: Model, findings: Sequence[Finding]) -> list[Node]:
    """The node at fault; or where the runtime gives only its op, every node of that op."""
    ids = {node for finding in findings for node in finding.nodes}
    text = " ".join(finding.message for finding in findings)
    ops = set(re.findall(r"(?:running (?:Fused|Nhwc)?|\()(\w+)(?: node|\) failed)", text))
    return [node for node in model.nodes() if (node.id in ids if ids else node.op in ops)]
