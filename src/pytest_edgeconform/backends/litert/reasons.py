"""Reads LiteRT's native log, the only place where it says why, into findings."""

import re
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.litert import accelerator

_UNSUPPORTED = re.compile(
    r"^[^\n]*not supported by GPU delegate:\n(.*?)\n[^\n]*will run on the GPU[^\n]*",
    re.DOTALL | re.MULTILINE,
)
_COMPLAINT = re.compile(
    r"^(?:ERROR: (?:\[[^\]]*\] ?)?|[EF]\d{4} [^\]]*\] |└ |WARNING: (?=Attempting to use))(.+)",
    re.MULTILINE,
)
#: Bare source locations, and the NPU plugins that LiteRT looks for on every load.
_NOISE = re.compile(r"(ERROR: )?\[|.*libLiteRtCompilerPlugin")
_BLAMED = re.compile(r"Node number (\d+) \((\w+)\)|builtin opcode '(\w+)'|custom op: ([\w.]*\w)")
_DEVICE_ERROR = re.compile(r"(?:Validation|Out of memory|Internal) error:.*|Device lost:.*")


def adapter(log: str) -> str:
    found = re.search(r"Selected adapter: (.*?), arch=.*adapterType=(.*)", log)
    return f"{found[1]}, {found[2]}" if found else "adapter not named"


def complaints(log: str) -> list[str]:
    """The errors in a log, once each, without their source locations."""
    lines = (line.strip() for line in _COMPLAINT.findall(log))
    return list(dict.fromkeys(line for line in lines if not _NOISE.match(line)))


def unsupported(log: str) -> list[str]:
    """The lines in which the accelerator turns an op down."""
    return [line for block in _UNSUPPORTED.findall(log) for line in block.splitlines()]


def fallbacks(model: Model, log: str, edition: Edition | None = None) -> list[Finding]:
    """The accelerator's reasons for leaving ops to the CPU, each at the nodes it is about."""
    if not (lines := unsupported(log)):
        return []
    # The log names an op, and at best a tensor. The profile knows which calls of it are at fault.
    edition = edition or editions.nearest("litert", editions.known("litert")[-1])
    expected = accelerator.findings(model, edition, "fp16")
    predicted = {f.nodes[0]: f for f in expected if f.kind is Kind.FALLBACK}
    findings = []
    for line in dict.fromkeys(lines):
        op, _, reason = line.removeprefix("CUSTOM ").partition(": ")
        nodes = [node for node in model.nodes() if node.op == op]
        for name in {tensor.details["name"] for node in nodes for tensor in node.tensors()}:
            if name and reason.endswith(f". {name}"):
                nodes = [n for n in nodes if any(t.details["name"] == name for t in n.tensors())]
                reason = reason.removesuffix(f" {name}")
                break
        found = Finding(Kind.FALLBACK, "litert.fallback", f"{op} runs on the CPU: {reason}", op=op)
        for node in [node for node in nodes if node.id in predicted] or nodes:
            advice = predicted.get(node.id, found)
            findings.append(replace(found, remedy=advice.remedy, rewrite=advice.rewrite).at(node))
        if not nodes:
            findings.append(found)
    return list(dict.fromkeys(findings))


def idle_gpu(log: str) -> list[Finding]:
    """Even a policy that allows CPU ops is not met by a model that runs wholly there."""
    if "No operations will run on the GPU" not in log:
        return []
    return [Finding(Kind.FALLBACK, "litert.nothing-accelerated", "no op runs on the GPU")]


def device_errors(log: str) -> list[Finding]:
    """WebGPU's errors, which LiteRT logs before it reports success."""
    message = "the GPU reported an error, and LiteRT carries on with wrong numbers"
    return [
        Finding(Kind.WRONG, "litert.device-error", f"{message}: {error}")
        for error in _DEVICE_ERROR.findall(log)[:1]
    ]


def failure(
    model: Model, action: str, summary: str, log: str, edition: Edition | None = None
) -> list[Finding]:
    """Why a load or a run raised or crashed. ``summary`` is the exception's text."""
    findings = fallbacks(model, log, edition)
    if findings and "Some ops are not accelerated" in summary:
        return findings
    short = _UNSUPPORTED.sub(lambda block: f"ERROR: the GPU turns down {_first(block[1])}", log)
    details = complaints(short)[:3] + (complaints(summary) or [summary])
    message = "\n".join([f"LiteRT could not {action} it: {details[0]}", *details[1:]])
    refusal = Finding(Kind.REFUSED, f"litert.{action}", message)
    return [refusal.at(node) for node in _blamed(model, log + summary)] or [refusal]


def _first(lines: str) -> str:
    return lines.partition("\n")[0]


def _blamed(model: Model, text: str) -> list[Node]:
    found = _BLAMED.search(text)
    if not found:
        return []
    op = found[2] or found[3] or found[4]
    nodes = [node for node in model.nodes() if node.op == op]
    return [node for node in nodes if node.id.endswith(f"/{found[1]}")] or nodes
