"""What the ExecuTorch runtime needs of any program, whichever delegate it uses."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats import pte_ops
from pytest_edgeconform.formats import xnnpack as xnnpack_format
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.pte_state import mutable_buffers

_UNKNOWN_NODE = Finding(
    Kind.UNVERIFIED,
    "executorch.xnnpack-node",
    "an XNNPACK payload has a kind of node that is newer than this profile",
    "load it on the runtime that you ship",
)
_UNBOUNDED = Finding(
    Kind.REFUSED,
    "executorch.unbounded-shape",
    "a tensor has a dynamic shape with no upper bound, which the runtime does not load",
    "give each dynamic dimension a max when you export",
)


@dataclass(frozen=True)
class Runtime:
    """The runtime with ExecuTorch's own kernel libraries, and these delegates."""

    delegates: tuple[str, ...]
    title: str = "ExecuTorch kernels 1.5"

    def findings(self, model: Model) -> list[Finding]:
        return program_findings(model, self.delegates)


def portable(settings: Mapping[str, object]) -> Runtime:
    return Runtime(())


def xnnpack(settings: Mapping[str, object]) -> Runtime:
    return Runtime((xnnpack_format.DELEGATE,))


def program_findings(model: Model, delegates: Collection[str]) -> list[Finding]:
    """What keeps a program from loading, delegates other than ``delegates`` among it."""
    findings = [*_layout_findings(model), *data_findings(model)]
    for node in model.nodes(delegated=False):
        if node.delegate and node.delegate.id not in delegates:
            findings.append(foreign_delegate(node))
        elif not node.delegate and node.attributes["kernel"] not in pte_ops.stock_kernels():
            findings.append(missing_kernel(node))
        if any(tensor.details.get("unbounded") for tensor in node.tensors()):
            findings.append(_UNBOUNDED.at(node))
    unknown = (node for node in model.nodes() if node.op.startswith(xnnpack_format.UNKNOWN))
    findings += (_UNKNOWN_NODE.at(node) for node in unknown)
    return findings


def _layout_findings(model: Model) -> Iterator[Finding]:
    remedy = "export it again, with the version of ExecuTorch that you ship"
    if version := model.details.get("schema_version"):
        message = f"it has the schema version {version}, and this runtime reads only version 0"
        yield Finding(Kind.REFUSED, "executorch.schema-version", message, remedy)
    if model.details.get("old_constants"):
        message = "it has no segment for its constants, and this runtime reads no older layout"
        yield Finding(Kind.REFUSED, "executorch.old-constants", message, remedy)


def data_findings(model: Model) -> Iterator[Finding]:
    if missing := model.details.get("missing_data"):
        message = f"{len(missing)} of its weights, such as {missing[0]!r}, are in no data file"
        remedy = f"put its .ptd file beside it, as {model.path.stem}.ptd"
        yield Finding(Kind.UNVERIFIED, "executorch.missing-data", message, remedy)


def foreign_delegate(node: Node) -> Finding:
    assert node.delegate
    message = f"it calls the delegate {node.delegate.id}, which this backend does not have"
    remedy = "check it with the backend that it was lowered for"
    return Finding(Kind.REFUSED, "executorch.delegate", message, remedy).at(node)


def missing_kernel(node: Node) -> Finding:
    """An ATen op without a kernel cannot load. A custom op may be linked in by the app."""
    kernel = node.attributes["kernel"]
    if kernel.startswith("aten::"):
        message = f"{node.op} is left to the CPU, and ExecuTorch has no kernel {kernel}"
        remedy = "write it with ops that have kernels, or decompose it before lowering"
        return Finding(Kind.REFUSED, "executorch.missing-kernel", message, remedy).at(node)
    message = f"{node.op} needs the custom kernel {kernel}, which is not one of ExecuTorch's"
    remedy = "run it with bindings that have the kernel linked in"
    return Finding(Kind.UNVERIFIED, "executorch.custom-kernel", message, remedy).at(node)


def lost_initial_values(model: Model, method: str) -> list[Finding]:
    """One cause for each mutated buffer that ``method`` reads, and whose first value is not stored.

    That is harmless for a cache that is written before it matters, so ask only after a mismatch.
    """
    findings = []
    for buffer in mutable_buffers(model.methods[method]):
        if buffer.initialized:
            continue
        name = f"the mutated buffer {buffer.name}" if buffer.name else "a mutated buffer"
        message = (
            f"{method} reads {name}, {buffer.tensor}, and the file does not store its initial "
            "value; ExecuTorch drops that by default, so the buffer starts as zeros or as garbage"
        )
        # The pass matches the names of placeholders, which have underscores for dots.
        pattern = buffer.name.replace(".", "_") or "NAME"
        remedy = (
            "if its initial value matters, call to_executorch(ExecutorchBackendConfig("
            f"passes=[InitializedMutableBufferPass([{pattern!r}])])), or make the model start "
            "from zeros"
        )
        cause = Finding(Kind.CAUSE, "executorch.buffer-initial-value", message, remedy)
        findings.append(cause.at(buffer.reader))
    return findings
