"""Holds a file against a policy: delegates, CPU kernels, ops, ranks, size and opset."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import UsageError, unknown
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.reader import op_names
from pytest_edgeconform.formats.summary import reorderings, total_size

#: Marks an op name that the format's own list cannot vouch for.
CUSTOM = "custom:"


def listed(op: str, names: Iterable[str]) -> bool:
    """Whether ``op`` is among ``names``, in any case.

    A name with no overload covers them all, ``*`` is a wildcard, and ``aten::add`` is ``aten.add``.
    """
    op = _spelled(op)
    return any(fnmatchcase(op, name) or op.startswith(f"{name}.") for name in map(_spelled, names))


def _spelled(name: str) -> str:
    return name.strip().lower().removeprefix(CUSTOM).replace("::", ".")


def require_known_ops(names: Iterable[str], format: str) -> None:
    """Refuse an op name that the format does not have: a ban on it would never fire."""
    for name in names:
        if not name.lower().startswith((CUSTOM, "flex") if format == "tflite" else CUSTOM):
            _require_known_op(name, format)


@cache
def _require_known_op(name: str, format: str) -> None:
    known = op_names(format)
    if not any(listed(op, [name]) for op in known):
        error = unknown(f".{format} op", name, known)
        raise UsageError(f"{error} (write {CUSTOM}NAME for an op of your own)")


def coverage_findings(model: Model, policy: Policy) -> list[Finding]:
    return [*_delegation(model, policy), *_ops(model, policy), *_file(model, policy)]


def coverage_notes(model: Model, policy: Policy) -> list[str]:
    """What the policy lets pass and a user should still know: CPU kernels, and reordered I/O."""
    notes = [note for graph in model.methods.values() for note in reorderings(graph)]
    # With no delegate asked for, the CPU is where every op is meant to run.
    if model.format == "pte" and policy.delegate:
        allowed = [
            f"{op} ({count} calls)" if count > 1 else op
            for op, count in model.op_counts(delegated=False).items()
            if policy.cpu_kernels or listed(op, policy.allowed_cpu_ops)
        ]
        if allowed:
            notes.append(f"left to CPU kernels outside {policy.delegate}: {', '.join(allowed)}")
    return notes


def _delegation(model: Model, policy: Policy) -> Iterator[Finding]:
    """Only a ``.pte`` records its partitions; the other runtimes decide when they load a file."""
    if model.format != "pte":
        return
    found = sorted({delegate.id for delegate in model.delegates()})
    if policy.delegate and found != [policy.delegate]:
        message = f"its delegates are {found or 'none'}, expected {policy.delegate}"
        remedy = "lower it with this backend's partitioner"
        if not found:
            remedy += (
                "; if you did, that took none of its ops: write them in a form that it takes, "
                "such as a 1-D convolution as a 2-D one, or ship it for the backend portable"
            )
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
        rank = max((tensor.rank or 0 for tensor in node.tensors()), default=0)
        yield from (finding.at(node) for finding in _op(node.op, rank, policy))
        if policy.max_rank is not None and any(t.rank is None for t in node.tensors()):
            message = f"{node.op} has a tensor whose rank the file leaves open"
            remedy = "export it with its shapes, or accept this as a known failure"
            yield Finding(Kind.UNVERIFIED, "coverage.open-rank", message, remedy).at(node)
        if node.delegate is None or node.delegate.graph is not None:
            continue
        for hidden in node.origin.hidden:
            inner = replace(node, op=hidden.op, origin=hidden.origin)
            yield from (finding.at(inner) for finding in _op(hidden.op, hidden.rank, policy))
        if not node.origin.hidden:
            message = f"the {node.delegate.id} payload is opaque: its ops and ranks are unknown"
            remedy = "check them before lowering, in a recipe"
            yield Finding(Kind.UNVERIFIED, "coverage.opaque", message, remedy).at(node)


def _op(op: str, rank: int, policy: Policy) -> Iterator[Finding]:
    if listed(op, policy.banned_ops):
        remedy = "rewrite the model without it, or lift the ban"
        yield Finding(Kind.POLICY, "coverage.banned-op", f"{op} is banned", remedy)
    if policy.max_rank is not None and rank > policy.max_rank:
        message = f"{op} has a tensor of rank {rank}, expected at most {policy.max_rank}"
        yield Finding(Kind.POLICY, "coverage.rank", message, "merge or split its dimensions")


def _file(model: Model, policy: Policy) -> Iterator[Finding]:
    size = total_size(model)
    if policy.max_bytes is not None and size > policy.max_bytes:
        message = f"it takes {size:,} bytes, expected at most {policy.max_bytes:,}"
        yield Finding(Kind.POLICY, "coverage.size", message)
    if policy.opset is not None and model.details.get("opset") != policy.opset:
        message = f"its opset is {model.details.get('opset')}, expected {policy.opset}"
        yield Finding(Kind.CONTRACT, "coverage.opset", message)
