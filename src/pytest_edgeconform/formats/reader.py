"""Tells a model file's format from its content, and hands it to that format's reader."""

import importlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.formats.graph import Model

#: Each format, which is also its suffix and its reader's module, with its name in messages.
FORMATS = {"pte": "an ExecuTorch program", "tflite": "a LiteRT model", "onnx": "an ONNX model"}

_SIGNATURES = {
    rb"....ET\d\d": "pte",
    rb"....TFL3": "tflite",
    # ONNX has no magic number. Writers start with the IR version, then another field's tag.
    rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": "onnx",
}

_MISTAKES = {
    rb"....FT\d\d": "an ExecuTorch data file; give it as the data of the .pte that uses it",
    rb"....BP\d\d": "an ExecuTorch bundled program; check the .pte that went into it",
    rb"....ORTM": "in ONNX Runtime's .ort format; check the .onnx that it was made from",
    rb"LITERTLM": "a LiteRT-LM bundle; check the .tflite files that went into it",
    rb"PK\x03\x04": "a zip archive (a checkpoint, .pt2, .task or .npz), not an exported model",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"GGUF": "a GGUF file, not a .pte, .tflite or .onnx model",
    rb'.....\x00\x00\x00\{"': "a safetensors checkpoint, not an exported model",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, not a model; its download probably failed",
}


def sniff(path: Path) -> str:
    """The format of a model file. Its content decides, not its suffix."""
    head = first_bytes(path, "a model file")
    for pattern, name in _SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return name
    for pattern, what in _MISTAKES.items():
        if re.match(pattern, head, re.DOTALL):
            raise FormatError(f"{path} is {what}")
    suffix = path.suffix.lower().removeprefix(".")
    if suffix == "onnx":
        return suffix
    if len(head) < 8:
        raise FormatError(f"{path} is truncated: {len(head)} bytes cannot hold a model")
    if suffix in FORMATS:
        raise FormatError(
            f"{path} is corrupt, or not {FORMATS[suffix]}: it starts with {head[:8]!r}, "
            "which lacks that format's identifier"
        )
    raise FormatError(f"{path} is not a .pte, .tflite or .onnx model: it starts with {head[:8]!r}")


def read(path: str | os.PathLike[str], data_files: Iterable[str | os.PathLike[str]] = ()) -> Model:
    """Read a model's structure. ``data_files`` are the ``.ptd`` files of a ``.pte``."""
    file, data = Path(path), tuple(map(Path, data_files))
    name = sniff(file)
    for data_file in data:
        first_bytes(data_file, "a data file")
    reader = importlib.import_module(f"{__package__}.{name}")
    # The other formats name their data files themselves.
    model: Model = reader.read(file, data) if name == "pte" else reader.read(file)
    return model


def op_names(format: str) -> Collection[str]:
    """The ops that a format has, in its own spelling."""
    names: Collection[str] = importlib.import_module(f"{__package__}.{format}").op_names()
    return names
