"""``edgeconform init``: a gate file for the models as they are."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.checks.contract import Spec
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.cli.check import show
from pytest_edgeconform.cli.output import CONFORMS, counted, say
from pytest_edgeconform.conformance.known import worst_error
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.graph import Graph, Model, Tensor
from pytest_edgeconform.formats.writing import write_file
from pytest_edgeconform.gate import FILE_NAME, FILE_SUFFIX, is_gate_file
from pytest_edgeconform.gate.checker import Checker
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.paths import relative
from pytest_edgeconform.gate.schema import FORMAT_VERSION
from pytest_edgeconform.gate.verdicts import Verdict, verdicts


def run(args: Namespace) -> int:
    output: Path = args.output
    if not is_gate_file(output.name):
        raise UsageError(
            f"pytest would not collect {output}; name it {FILE_NAME} or *{FILE_SUFFIX}"
        )
    if output.exists() and not args.force:
        raise UsageError(f"{output} exists; name another with --output, or replace it with --force")
    if args.known_failures is not None and not args.known_failures.strip():
        raise UsageError("--known-failures needs a reason")
    models = [reader.read(path) for path in dict.fromkeys(args.files)]
    named = [backends.get(name) for name in args.backend]
    for backend in named:
        if not any(model.format == backend.format for model in models):
            raise UsageError(f"{backend.name} runs .{backend.format} files, and none was given")
    lines = [f"format_version = {FORMAT_VERSION}"]
    failing = 0
    for model in models:
        for backend in [b for b in named if b.format == model.format] or [_likely_backend(model)]:
            name = relative(model.path, output.parent)
            verdict = _verdict(Entry(model.path, name, backend, backend.policy, static=args.static))
            if verdict.failures:
                failing += 1
                show(verdict)
            lines += _tables(model, verdict, args)
    write_file(output, "\n".join(lines) + "\n")
    say(f"wrote {output} for {counted(len(models), 'file')}; run pytest, or edgeconform check")
    if failing and args.known_failures:
        say("the faults above are recorded in it as known failures")
    elif failing:
        say("it fails on the faults above; to accept them, add --force --known-failures REASON")
    return CONFORMS


def _likely_backend(model: Model) -> Backend:
    """The first backend of the model's format that asks for just the delegates it has."""
    delegates = {delegate.id for delegate in model.delegates()}
    for backend in map(backends.get, backends.names()):
        if backend.format == model.format and {backend.policy.delegate} - {None} == delegates:
            return backend
    raise UsageError(f"no backend fits the delegates {sorted(delegates)} of {model.path}; name one")


def _verdict(entry: Entry) -> Verdict:
    """A file whose runtime is missing is gated statically, and the gate file says so."""
    (verdict,) = verdicts([entry], Checker())
    for error in verdict.errors.values():
        if entry.static or not isinstance(error, Unavailable):
            raise error
        say(f"{entry.name} is gated with static = true: {error}")
        return _verdict(replace(entry, static=True))
    return verdict


def _tables(model: Model, verdict: Verdict, args: Namespace) -> Iterator[str]:
    """One table for each method that computes."""
    entry = verdict.entry
    graphs = [graph for graph in model.methods.values() if graph.nodes]
    for graph in graphs or list(model.methods.values())[:1]:
        keys: dict[str, object] = {"path": entry.name, "backend": entry.backend.name}
        if len(model.methods) > 1:
            keys |= {"methods": list(model.methods), "method": graph.name}
        keys |= _contract(graph, named=model.format != "pte")
        keys |= {"opset": model.details.get("opset"), "static": entry.static or None}
        if args.hashes:
            files = (model.path, *model.data_files)
            hashes = {relative(path, args.output.parent): sha256_of(path) for path in files}
            keys["sha256"] = hashes if model.data_files else hashes[entry.name]
        yield from _table("artifact", keys)
        if args.known_failures:
            yield from _known_failures(verdict, args.known_failures)


def _contract(graph: Graph, named: bool) -> dict[str, object]:
    return {"inputs": _specs(graph.inputs, named), "outputs": _specs(graph.outputs, named)}


def _specs(tensors: Sequence[Tensor], named: bool) -> object:
    """``None`` for a side that specs cannot express, such as a tensor with no rank."""
    try:
        specs = [str(Spec.parse(str(_plainly_named(tensor)))) for tensor in tensors]
    except UsageError:
        return None
    by_name = dict(zip((tensor.name for tensor in tensors), specs, strict=True))
    return by_name if named and len(by_name) == len(specs) else specs


def _plainly_named(tensor: Tensor) -> Tensor:
    """With ``?`` for each dimension that an exporter named by a formula, as ``Max(1, s0)``."""
    dims = (d if isinstance(d, int) or d.isidentifier() else "?" for d in tensor.shape or ())
    return Tensor("", tensor.dtype, tensor.shape and tuple(dims), tensor.dim_order)


def _known_failures(verdict: Verdict, reason: str) -> Iterator[str]:
    counts: Counter[tuple[str, str, str]] = Counter()
    for outcome in verdict.failures:
        for finding in outcome.result.findings:
            if finding.kind is not Kind.CAUSE:
                counts[outcome.result.check, finding.rule, finding.op] += len(finding.nodes) or 1
    for (check, rule, op), count in counts.items():
        keys: dict[str, object] = {"check": check, "rule": rule, "op": op or None}
        keys |= {"count": count, "reason": reason}
        errors = [worst_error(o.result) or 0 for o in verdict.failures if o.result.check == check]
        if rule == "compare.values" and max(errors):
            # Half as much again, since another machine rounds differently.
            keys["max_error"] = float(f"{min(1.5 * max(errors), 1e300):.2g}")
        yield from _table("artifact.known_failures", keys)


def _table(header: str, keys: Mapping[str, object]) -> list[str]:
    given = (f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None)
    return ["", f"[[{header}]]", *given]


def _toml(value: object) -> str:
    """JSON's strings, numbers, booleans and arrays are TOML's too, but for one character."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
