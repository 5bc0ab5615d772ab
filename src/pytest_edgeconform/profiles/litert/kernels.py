"""What any LiteRT runtime needs of a file: a CPU kernel for each op, at the op's version."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.formats.graph import Model, Node, Tensor
from pytest_edgeconform.formats.tflite import op_names

#: The first and last version of each builtin kernel, as ``tools/probe_litert.py`` found them.
KERNELS_FILE = Path(__file__).with_name("kernels.json")
CUSTOM_KERNELS = [
    "AudioSpectrogram",
    "Mfcc",
    "NumericVerify",
    "TFLite_Detection_PostProcess",
    "aeq.hadamard_rotation",
]


@cache
def _versions() -> dict[str, list[int]]:
    versions: dict[str, list[int]] = json.loads(KERNELS_FILE.read_bytes())
    return versions


def findings(model: Model) -> Iterator[Finding]:
    for node in model.nodes():
        if finding := _judge(node):
            yield finding.at(node)
        elif any(map(_misquantized, node.tensors())):
            message = f"{node.op} has a tensor whose scales do not fit its quantized axis"
            remedy = "convert the model again, with a newer converter"
            yield Finding(Kind.REFUSED, "litert.quantized-axis", message, remedy).at(node)


def _misquantized(tensor: Tensor) -> bool:
    shape, given = tensor.details["sizes"], tensor.quantization
    if not shape or given is None or given.axis is None:
        return False
    return not 0 <= given.axis < len(shape) or shape[given.axis] != len(given.scale)


def _judge(node: Node) -> Finding | None:
    op, version = node.op, node.attributes["version"]
    if op in CUSTOM_KERNELS:
        return None
    if op.startswith("BUILTIN_"):
        message = f"{op} is newer than this profile"
        remedy = "run the file on a LiteRT that is as new as its converter"
        return Finding(Kind.UNVERIFIED, "litert.unknown-op", message, remedy)
    if op not in op_names():
        needs = "TensorFlow's Flex delegate" if op.startswith("Flex") else "a custom kernel"
        message = f"{op} needs {needs}, which LiteRT does not include"
        return Finding(Kind.REFUSED, "litert.custom-op", message, "write it in builtin ops")
    if op not in _versions():
        message = f"LiteRT has no kernel for {op}"
        return Finding(Kind.REFUSED, "litert.missing-kernel", message, "write it in other ops")
    first, last = _versions()[op]
    if not first <= version <= last:
        message = f"{op} has version {version}, and LiteRT has versions {first} to {last}"
        remedy = "convert it with a converter that matches the runtime"
        return Finding(Kind.REFUSED, "litert.missing-kernel", message, remedy)
    return None
