"""Holds a file against a policy: delegates, CPU kernels, ops, ranks, size and opset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Model


def listed(op: str, names: Iterable[str]) -> bool:
    """Whether ``op`` is among ``names``, in any case; a name with no overload covers them all."""
    op = op.lower()
    return any(op == name or op.startswith(f"{name}.") for name in map(str.lower, names))


def coverage_findings(model: Model, policy: Policy) -> list[Finding]:
    return [*_delegation(model, policy), *_ops(model, policy), *_file(model, policy)]


def _delegation(model: Model, policy: Policy) -> Iterator[Finding]:
    """Only a ``.pte`` records its partitions; the other runtimes decide when they load a file."""
    if model.format != "pte":
        return
    found = sorted({delegate.id for delegate in model.delegates()})
    if policy.delegate and found != [policy.delegate]:
        message = f"its delegates are {found or 'none'}, expected {policy.delegate}"
        remedy = "lower it with this backend's partitioner"
        yield Finding(Kind.FALLBACK, "coverage.delegate", message, remedy)
    for name, graph in model.methods.items():
        count = sum(node.delegate is not None for node in graph.nodes)
        if policy.max_delegates is not None and count > policy.max_delegates:
            message = f"{name} calls {count} delegates, expected at most {policy.max_delegates}"
            remedy = "rewrite the ops between them, so that the partitioner takes them too"
            yield Finding(Kind.FALLBACK, "coverage.partitions", message, remedy)
    if policy.cpu_kernels:
        return
    for node in model.nodes(delegated=False):
        if not node.delegate and not listed(node.op, policy.allowed_cpu_ops):
            reason = f": {node.origin.reason}" if node.origin.reason else ""
            message = f"{node.op} runs on the CPU{reason}"
            remedy = "rewrite it in ops that the partitioner takes, or list it in allowed_cpu_ops"
            yield Finding(Kind.FALLBACK, "coverage.cpu-kernel", message, remedy).at(node)


def _ops(model: Model, policy: Policy) -> Iterator[Finding]:
    if not policy.banned_ops and policy.max_rank is None:
        return
    for node in model.nodes():
        if node.delegate and node.delegate.graph is None:
            message = f"the {node.delegate.id} payload is opaque: its ops and ranks are unknown"
            remedy = "check them before lowering, in a recipe"
            yield Finding(Kind.UNVERIFIED, "coverage.opaque", message, remedy).at(node)
        if listed(node.op, policy.banned_ops):
            yield Finding(Kind.POLICY, "coverage.banned-op", f"{node.op} is banned").at(node)
        rank = max((tensor.rank or 0 for tensor in node.tensors()), default=0)
        if policy.max_rank is not None and rank > policy.max_rank:
            message = f"{node.op} has a tensor of rank {rank}, expected at most {policy.max_rank}"
            yield Finding(Kind.POLICY, "coverage.rank", message).at(node)


def _file(model: Model, policy: Policy) -> Iterator[Finding]:
    size = model.size + sum(path.stat().st_size for path in model.data_files)
    if policy.max_bytes is not None and size > policy.max_bytes:
        message = f"it takes {size:,} bytes, expected at most {policy.max_bytes:,}"
        yield Finding(Kind.POLICY, "coverage.size", message)
    if policy.opset is not None and model.details.get("opset") != policy.opset:
        message = f"its opset is {model.details.get('opset')}, expected {policy.opset}"
        yield Finding(Kind.CONTRACT, "coverage.opset", message)
