"""What any LiteRT runtime needs of a file: a CPU kernel for each op, at the op's version."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.tflite import op_names
from pytest_edgeconform.profiles import editions
from pytest_edgeconform.profiles.editions import Edition
from pytest_edgeconform.profiles.rule import Rule

CUSTOM_KERNELS = [
    "AudioSpectrogram",
    "Mfcc",
    "NumericVerify",
    "TFLite_Detection_PostProcess",
    "aeq.hadamard_rotation",
]

_AXIS = Rule(
    "litert.quantized-axis", Kind.REFUSED, "", "convert the model again, with a newer converter"
)
_UNKNOWN = Rule(
    "litert.unknown-op",
    Kind.UNVERIFIED,
    "",
    "run the file on a LiteRT that is as new as its converter",
)
_CUSTOM = Rule("litert.custom-op", Kind.REFUSED, "", "write it in builtin ops")
_MISSING = Rule("litert.missing-kernel", Kind.REFUSED, "", "write it in other ops")
_VERSION = replace(_MISSING, remedy="convert it with a converter that matches the runtime")


def findings(model: Model, edition: Edition) -> Iterator[Finding]:
    # LiteRT.js is held to the table of the Python package of its series.
    facts = edition.facts or editions.nearest("litert", edition.series).facts
    for node in model.nodes():
        if finding := _judge(node, facts["kernels"]):
            yield finding
        elif any(map(_misquantized, node.tensors())):
            yield _AXIS.at(node, "has a tensor whose scales do not fit its quantized axis")


def _misquantized(tensor: Tensor) -> bool:
    shape, given = tensor.details["sizes"], tensor.quantization
    if not shape or given is None or given.axis is None:
        return False
    return not 0 <= given.axis < len(shape) or shape[given.axis] != len(given.scale)


def _judge(node: Node, kernels: Mapping[str, Sequence[int]]) -> Finding | None:
    """``kernels`` has the first and last version of each builtin kernel."""
    op, version = node.op, node.attributes["version"]
    if op in CUSTOM_KERNELS:
        return None
    if op.startswith("BUILTIN_"):
        return _UNKNOWN.at(node, "is newer than this profile")
    if op not in op_names():
        needs = "TensorFlow's Flex delegate" if op.startswith("Flex") else "a custom kernel"
        return _CUSTOM.at(node, f"needs {needs}, which LiteRT does not include")
    if op not in kernels:
        return _MISSING.finding(f"LiteRT has no kernel for {op}").at(node)
    first, last = kernels[op]
    if not first <= version <= last:
        return _VERSION.at(
            node, f"has version {version}, and LiteRT has versions {first} to {last}"
        )
    return None
