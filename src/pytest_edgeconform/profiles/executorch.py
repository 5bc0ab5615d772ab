"""What the ExecuTorch runtime needs of any program, whichever delegate it uses."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_edgeconform import versions
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats import xnnpack as xnnpack_format
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.formats.pte_state import mutable_buffers
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.rule import Rule, VersionedProfile

FAMILY = "executorch"

_AGAIN = "export it again, with the version of ExecuTorch that you ship"


def _rule(name: str, kind: Kind, consequence: str, remedy: str) -> Rule:
    return Rule(f"executorch.{name}", kind, consequence, remedy)


_UNKNOWN_NODE = _rule("xnnpack-node", Kind.UNVERIFIED, "", "load it on the runtime that you ship")
_NEWER_NODE = _rule("newer-node", Kind.REFUSED, "this runtime cannot load its payload", _AGAIN)
_UNBOUNDED = _rule(
    "unbounded-shape", Kind.REFUSED, "", "give each dynamic dimension a max when you export"
)
_SCHEMA = _rule("schema-version", Kind.REFUSED, "this runtime reads only version 0", _AGAIN)
_OLD_CONSTANTS = _rule("old-constants", Kind.REFUSED, "this runtime reads no older layout", _AGAIN)
_MISSING_DATA = _rule("missing-data", Kind.UNVERIFIED, "", "put its .ptd file beside it")
_FOREIGN = _rule("delegate", Kind.REFUSED, "", "check it with the backend that it was lowered for")
_MISSING_KERNEL = _rule(
    "missing-kernel",
    Kind.REFUSED,
    "",
    "write it with ops that have kernels, or decompose it before lowering",
)
_CUSTOM_KERNEL = _rule(
    "custom-kernel", Kind.UNVERIFIED, "", "run it with bindings that have the kernel linked in"
)


def portable(settings: Mapping[str, Any]) -> VersionedProfile:
    return kernels(settings["version"], ())


def xnnpack(settings: Mapping[str, Any]) -> VersionedProfile:
    return kernels(settings["version"], (xnnpack_format.DELEGATE,))


def kernels(version: str, delegates: Collection[str]) -> VersionedProfile:
    """The runtime with ExecuTorch's own kernel libraries, and these delegates."""
    search = partial(program_findings, delegates=delegates)
    return VersionedProfile("ExecuTorch kernels", FAMILY, version, search)


def every_edition() -> list[Edition]:
    return [editions.nearest(FAMILY, series) for series in editions.known(FAMILY)]


def added_later(edition: Edition, fact: str, item: str) -> str:
    """The first later series whose ``fact`` has ``item``, or nothing if there is none."""
    for other in every_edition():
        later = versions.order(other.series) > versions.order(edition.series)
        if later and item in other.facts[fact]:
            return other.series
    return ""


def program_findings(model: Model, edition: Edition, delegates: Collection[str]) -> list[Finding]:
    """What keeps a program from loading, delegates other than ``delegates`` among it."""
    findings = [*_layout_findings(model), *data_findings(model)]
    stock = frozenset(edition.facts["kernels"])
    for node in model.nodes(delegated=False):
        if not node.delegate:
            if (kernel := node.attributes["kernel"]) not in stock:
                findings.append(missing_kernel(node, added_later(edition, "kernels", kernel)))
        elif node.delegate.id not in delegates:
            findings.append(foreign_delegate(node))
        elif node.delegate.id == xnnpack_format.DELEGATE and node.delegate.graph:
            findings += _xnnpack_findings(node.delegate.graph.nodes, edition)
        if any(tensor.details.get("unbounded") for tensor in node.tensors()):
            found = (
                "a tensor has a dynamic shape with no upper bound, which the runtime does not load"
            )
            findings.append(_UNBOUNDED.finding(found).at(node))
    return findings


def _xnnpack_findings(nodes: Collection[Node], edition: Edition) -> Iterator[Finding]:
    """Kinds of node are numbered from 1, and each version adds its own at the end."""
    for node in nodes:
        kind = node.attributes["kind"]
        if node.op.startswith(xnnpack_format.UNKNOWN):
            found = "an XNNPACK payload has a kind of node that is newer than this profile"
            yield _UNKNOWN_NODE.finding(found).at(node)
        elif kind > edition.facts["xnnpack_kinds"]:
            first = next(one for one in every_edition() if kind <= one.facts["xnnpack_kinds"])
            found = f"is an XNNPACK node that came only with ExecuTorch {first.series}"
            yield _NEWER_NODE.at(node, found)


def _layout_findings(model: Model) -> Iterator[Finding]:
    if version := model.details.get("schema_version"):
        yield _SCHEMA.finding(f"it has the schema version {version}")
    if model.details.get("old_constants"):
        yield _OLD_CONSTANTS.finding("it has no segment for its constants")


def data_findings(model: Model) -> Iterator[Finding]:
    if missing := model.details.get("missing_data"):
        found = f"{len(missing)} of its weights, such as {missing[0]!r}, are in no data file"
        remedy = f"{_MISSING_DATA.remedy}, as {model.path.stem}.ptd"
        yield replace(_MISSING_DATA.finding(found), remedy=remedy)


def foreign_delegate(node: Node) -> Finding:
    assert node.delegate
    found = f"it calls the delegate {node.delegate.id}, which this backend does not have"
    return _FOREIGN.finding(found).at(node)


def missing_kernel(node: Node, later: str = "") -> Finding:
    """An ATen op without a kernel cannot load. A custom op may be linked in by the app."""
    kernel = node.attributes["kernel"]
    if later:
        return _MISSING_KERNEL.at(node, f"needs {kernel}, which came only with ExecuTorch {later}")
    if kernel.startswith("aten::"):
        return _MISSING_KERNEL.at(
            node, f"is left to the CPU, and ExecuTorch has no kernel {kernel}"
        )
    found = f"needs the custom kernel {kernel}, which is not one of ExecuTorch's"
    return _CUSTOM_KERNEL.at(node, found)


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
