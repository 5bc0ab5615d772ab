"""ONNX's protobuf messages and their tensors, without the cost of ``import onnx``."""

import importlib.util
import math
import mmap
import runpy
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.errors import FormatError, Unavailable
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.formats.neighbours import is_beside
from pytest_edgeconform.names import remember

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

    from pytest_edgeconform.formats.graph import Array

#: The most that protobuf can hold; larger models keep their weights in external data.
MAX_BYTES = (2 << 30) - 1

#: For ``TensorProto.DataType`` 1 to 16: the dtype, its bits, and the field that holds it unpacked.
_TYPES = {
    1: ("float32", 32, "float_data"),
    2: ("uint8", 8, "int32_data"),
    3: ("int8", 8, "int32_data"),
    4: ("uint16", 16, "int32_data"),
    5: ("int16", 16, "int32_data"),
    6: ("int32", 32, "int32_data"),
    7: ("int64", 64, "int64_data"),
    8: ("string", 0, "string_data"),
    9: ("bool", 8, "int32_data"),
    10: ("float16", 16, "int32_data"),
    11: ("float64", 64, "double_data"),
    12: ("uint32", 32, "uint64_data"),
    13: ("uint64", 64, "uint64_data"),
    14: ("complex64", 64, "float_data"),
    15: ("complex128", 128, "double_data"),
    16: ("bfloat16", 16, "int32_data"),
}


@cache
def messages() -> dict[str, Any]:
    """The classes that ``onnx`` exports, by name: its ``__init__`` is most of its import time."""
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise Unavailable("reading .onnx files needs a package; install it with: pip install onnx")
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))


def parse(path: Path) -> ModelProto:
    from google.protobuf.message import DecodeError

    if path.stat().st_size > MAX_BYTES:
        raise FormatError(f"{path} is past protobuf's 2 GB limit; save it with external data")
    model: ModelProto = messages()["ModelProto"]()
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped) as data,
    ):
        try:
            model.ParseFromString(data)
        except DecodeError:
            raise FormatError(
                f"{path} is truncated or corrupt, or not an ONNX model: its protobuf does not parse"
            ) from None
    return model


def parts(message: Any) -> Iterator[Any]:
    """A message, and every message inside it."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None and field.is_repeated:
            for item in getattr(message, field.name):
                yield from parts(item)
        elif field.message_type is not None and message.HasField(field.name):
            yield from parts(getattr(message, field.name))


def text(value: str | bytes) -> str:
    """Protobuf hands over as bytes a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def name_of(value: str | bytes) -> str:
    """``text``, for a string that a message may quote."""
    return remember(text(value))


@cache
def dtype_name(code: int) -> str:
    if code in _TYPES:
        return _TYPES[code][0]
    known = messages()["TensorProto"].DataType.DESCRIPTOR.values_by_number
    if not code or code not in known:
        return "?"
    name: str = known[code].name.lower()
    return name.replace("e", "_e", 1)  # ml_dtypes' spelling: float8_e4m3fn.


def _byte_count(tensor: TensorProto) -> int:
    if tensor.data_type in _TYPES:
        bits = _TYPES[tensor.data_type][1]
    else:
        bits = int(next(filter(str.isdigit, dtype_name(tensor.data_type))))
    return -(-math.prod(tensor.dims) * bits // 8)


def to_array(tensor: TensorProto, raw: bytes | None = None) -> Array:
    """The values of a tensor, which are in ``raw`` if it has external data."""
    import numpy as np

    dtype = dtype_name(tensor.data_type)
    data = tensor.raw_data if raw is None else raw
    if data and tensor.data_type in _TYPES and dtype not in ("string", "bfloat16"):
        return np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).reshape(tuple(tensor.dims))
    if raw is not None:
        tensor = type(tensor)(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)

    from onnx import numpy_helper

    return numpy_helper.to_array(tensor)


class Storage:
    """Checks that each tensor of one model has all its data, and inside the model's folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[str, tuple[Path, int]] = {}

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(file for file, _ in self._files.values()))

    def loader(self, tensor: TensorProto) -> Callable[[], Array]:
        if dtype_name(tensor.data_type) == "?" or any(size < 0 for size in tensor.dims):
            raise self._corrupt(tensor, "has an unknown data type or a negative dimension")
        if tensor.data_location == tensor.EXTERNAL:
            return self._external(tensor)
        if tensor.HasField("raw_data"):
            stored, needed, unit = len(tensor.raw_data), _byte_count(tensor), "bytes"
        elif tensor.data_type in _TYPES:
            dtype, _, field = _TYPES[tensor.data_type]
            needed = math.prod(tensor.dims) * (2 if dtype.startswith("complex") else 1)
            stored, unit = len(getattr(tensor, field)), "values"
        else:
            return partial(to_array, tensor)
        if stored != needed:
            raise self._corrupt(tensor, f"has {stored:,} {unit}, but its shape needs {needed:,}")
        return partial(to_array, tensor)

    def _external(self, tensor: TensorProto) -> Callable[[], Array]:
        entries = {entry.key: name_of(entry.value) for entry in tensor.external_data}
        needed = _byte_count(tensor)
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
        except ValueError:
            raise self._corrupt(tensor, "has an offset or a length that is no number") from None
        if offset < 0 or length != needed:
            raise self._corrupt(tensor, f"has {length:,} bytes at {offset}, but needs {needed:,}")
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._locate(location)
        file, size = self._files[location]
        if offset + length > size:
            raise FormatError(
                f"{file}, the external data of {self._path.name}, is truncated: it has {size:,} "
                f"bytes, and tensor {name_of(tensor.name)} ends at {offset + length:,}"
            )

        def load() -> Array:
            with file.open("rb") as stream:
                stream.seek(offset)
                return to_array(tensor, stream.read(length))

        return load

    def _locate(self, location: str) -> tuple[Path, int]:
        file, written = self._path.parent / location, PureWindowsPath(location)
        try:
            inside = not written.anchor and ".." not in written.parts
            inside = inside and is_beside(file, self._path)
        except (OSError, RuntimeError, ValueError) as error:
            raise FormatError(f"{self._path} has external data at {location!r}: {error}") from None
        if not inside:
            raise FormatError(
                f"{self._path} has external data at {location!r}, which leads outside the "
                "model's folder and is not read; put the data beside the model"
            )
        try:
            first_bytes(file, "a data file")
        except FormatError as error:
            raise FormatError(f"{self._path} needs its external data, but {error}") from None
        return file, file.stat().st_size

    def _corrupt(self, tensor: TensorProto, fault: str) -> FormatError:
        return FormatError(f"{self._path} is corrupt: tensor {name_of(tensor.name)!r} {fault}")
