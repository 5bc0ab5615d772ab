"""Goldens: stored inputs of a model, with the outputs that they must give."""

import io
import json
import math
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats import npz
from pytest_edgeconform.formats.binding import Stored, io_names, misfit
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.formats.graph import Graph
from pytest_edgeconform.formats.limits import require_unpackable
from pytest_edgeconform.formats.writing import write_file, write_files
from pytest_edgeconform.names import remember

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

type Arrays = Mapping[str, Array]

INDEX = "index.json"
FORMAT_VERSION = 1
MAX_TENSORS = 4096
MAX_BYTES = 4 << 30

_SIDES = ("input", "output")


@dataclass(frozen=True)
class Golden:
    """One sample. Its tensors are keyed by name or by position (``"0"``), as stored.

    Their values are read only once they are known to fit the model.
    """

    path: Path
    inputs: Mapping[str, Stored]
    outputs: Mapping[str, Stored]
    #: For a side that is stored in call order and has names too, those names.
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def inputs_for(self, names: Sequence[str]) -> list[Array]:
        """One array for each of a model's inputs, in the order of ``names``."""
        return list(self._load(self._whole("input", self.inputs, names)).values())

    def outputs_for(self, names: Sequence[str]) -> dict[str, Array]:
        """One array for each of a model's outputs. A golden with only some is refused."""
        return self._load(self._whole("output", self.outputs, names))

    def bind(self, graph: Graph) -> tuple[list[Array], dict[str, Array]]:
        """The inputs of ``graph`` and those of its outputs that are stored, in its order.

        Each is checked for its dtype and shape.
        """
        inputs = self._whole("input", self.inputs, io_names(graph.inputs))
        outputs = self._ordered("output", self.outputs, io_names(graph.outputs))
        for side, tensors, arrays in (
            ("input", graph.inputs, inputs),
            ("output", graph.outputs, outputs),
        ):
            for name, tensor in zip(io_names(tensors), tensors, strict=True):
                if name in arrays and (fault := misfit(arrays[name], tensor)):
                    raise self._misfit(f"its {side} {name} {fault}")
        return list(self._load(inputs).values()), self._load(outputs)

    def _load(self, tensors: Mapping[str, Stored]) -> dict[str, Array]:
        if zipfile.is_zipfile(self.path):
            unpacked = sum(one.nbytes for one in (*self.inputs.values(), *self.outputs.values()))
            require_unpackable(self.path, unpacked)
        return {name: _laid_out(stored.load()) for name, stored in tensors.items()}

    def _whole(
        self, side: str, stored: Mapping[str, Stored], names: Sequence[str]
    ) -> dict[str, Stored]:
        found = self._ordered(side, stored, names)
        for place, name in enumerate(names):
            if name not in found:
                raise self._misfit(
                    f"it has {len(found)} of the model's {len(names)} {side}s, and lacks "
                    f"{side}_{place} (or {side}_{name})"
                )
        return found

    def _ordered(
        self, side: str, stored: Mapping[str, Stored], names: Sequence[str]
    ) -> dict[str, Stored]:
        by_name = {name: place for place, name in enumerate(names)}
        by_position = {str(place): place for place in range(len(names))}
        if side in self.labels:
            if len(by_name.keys() & self.labels[side]) == len(stored):
                stored = dict(zip(self.labels[side], stored.values(), strict=True))
                places = by_name
            else:
                places = by_position
        elif stored.keys() == by_position.keys() != by_name.keys():
            places = by_position
        else:
            places = by_position | by_name
        wanted = ", ".join(f"{place}: {name}" for name, place in by_name.items()) or "none"
        found: dict[int, Stored] = {}
        for key, array in stored.items():
            if key not in places:
                raise self._misfit(f"it has {side}_{key}, but the model's {side}s are {wanted}")
            if places[key] in found:
                raise self._misfit(f"it has {side} {names[places[key]]} by name and by position")
            found[places[key]] = array
        return {names[place]: found[place] for place in sorted(found)}

    def _misfit(self, cause: str) -> FormatError:
        return FormatError(f"the golden {self.path} does not fit: {cause}")


def read(path: str | os.PathLike[str]) -> Golden:
    """Read an ``.npz``, an ONNX ``test_data_set_N`` folder, or raw tensors with their index."""
    path = Path(path)
    if (path / INDEX).exists():
        golden = _read_raw(path / INDEX)
    elif path.is_dir():
        golden = _read_test_data(path)
    elif path.suffix.lower() == ".json":
        golden = _read_raw(path)
    else:
        golden = _read_npz(path)
    if not golden.outputs:
        raise FormatError(f"the golden {path} has no outputs, so there is nothing to compare with")
    return golden


def _check_limits(path: Path, sizes: Sequence[int]) -> None:
    if len(sizes) > MAX_TENSORS or sum(sizes) > MAX_BYTES:
        raise FormatError(
            f"the golden {path} holds {sum(sizes)} bytes in {len(sizes)} tensors; "
            f"the limits are {MAX_BYTES} bytes and {MAX_TENSORS} tensors"
        )


def _laid_out(array: Array, byte_order: Literal["=", "<"] = "=") -> Array:
    return np.asarray(array, array.dtype.newbyteorder(byte_order), order="C")


def _read_npz(path: Path) -> Golden:
    sides: dict[str, dict[str, Stored]] = {side: {} for side in _SIDES}
    entries = list(islice(npz.entries(path), MAX_TENSORS + 1))
    _check_limits(path, [stored.nbytes for _, stored in entries])
    for entry, stored in entries:
        side, _, key = entry.partition("_")
        if side.lower() not in sides or not key:
            raise FormatError(
                f"the golden {path} has an entry {entry!r}; each must be named "
                "input_<name or position> or output_<name or position>"
            )
        if key in sides[side.lower()]:
            raise FormatError(f"the golden {path} has {entry} twice")
        sides[side.lower()][remember(key)] = stored
    return Golden(path, sides["input"], sides["output"])


def _read_test_data(folder: Path) -> Golden:
    files = {
        (match[1], int(match[2])): file
        for file in folder.glob("*.pb")
        if (match := re.fullmatch(r"(input|output)_(\d+)", file.stem))
    }
    if not files:
        inner = min(folder.glob("test_data_set_*"), default=None)
        raise FormatError(
            f"{folder} is a folder with neither output_0.pb nor {INDEX}, so not a golden"
            + (f"; did you mean {inner}?" if inner else "")
        )
    for file in files.values():
        first_bytes(file, "an ONNX tensor")
    _check_limits(folder, [file.stat().st_size for file in files.values()])
    sides: dict[str, dict[str, Stored]] = {side: {} for side in _SIDES}
    labels: dict[str, list[str]] = {side: [] for side in _SIDES}
    for (side, place), file in sorted(files.items()):
        name, sides[side][str(place)] = _read_tensor_proto(file)
        labels[side].append(name)
    return Golden(folder, sides["input"], sides["output"], labels)


def _read_tensor_proto(file: Path) -> tuple[str, Stored]:
    from google.protobuf.message import DecodeError

    from pytest_edgeconform.formats.onnx_proto import messages, name_of, to_array

    try:
        tensor = messages()["TensorProto"].FromString(file.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise FormatError(f"{file} keeps its values in another file, which a golden may not")
        array = to_array(tensor)
        return name_of(tensor.name), Stored(array.dtype, array.shape, lambda: array)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise FormatError(f"{file} is corrupt, or not an ONNX tensor: {error}") from None


def _read_raw(path: Path) -> Golden:
    from pytest_edgeconform.formats import raw_index

    index = raw_index.read(path, FORMAT_VERSION)
    entries = dict(zip(_SIDES, (index.inputs, index.outputs), strict=True))
    sizes = {
        entry: math.prod(entry.shape) * np.dtype(entry.dtype).itemsize
        for entry in (*index.inputs, *index.outputs)
    }
    _check_limits(path, [sizes[entry] for entry in (*index.inputs, *index.outputs)])
    sides: dict[str, dict[str, Stored]] = {side: {} for side in _SIDES}
    for side in _SIDES:
        for place, entry in enumerate(entries[side]):
            file = path.parent / entry.file
            if sizes[entry]:
                first_bytes(file, "a raw tensor")
                if file.stat().st_size != sizes[entry]:
                    raise FormatError(
                        f"{file} has {file.stat().st_size} bytes, but {path.name} makes it "
                        f"{entry.dtype}{list(entry.shape)}, which takes {sizes[entry]}"
                    )
            dtype = np.dtype(entry.dtype).newbyteorder("<")
            load = partial(_load_raw, file, dtype, entry.shape)
            sides[side][str(place)] = Stored(dtype, entry.shape, load)
    labels = {side: [remember(entry.name) for entry in entries[side]] for side in _SIDES}
    return Golden(path, sides["input"], sides["output"], labels)


def _load_raw(file: Path, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.fromfile(file, dtype).reshape(shape) if all(shape) else np.empty(shape, dtype)


def _entries(inputs: Arrays, outputs: Arrays) -> Iterable[tuple[str, str, Array]]:
    for side, arrays in zip(_SIDES, (inputs, outputs), strict=True):
        for name, array in arrays.items():
            yield side, name, _laid_out(np.asarray(array), "<")


def write_npz(path: Path, inputs: Arrays, outputs: Arrays) -> None:
    """Write an ``.npz`` golden. The same data gives the same bytes, on any machine and day."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for side, name, array in _entries(inputs, outputs):
            member = zipfile.ZipInfo(f"{side}_{name}.npy")
            member.create_system = 3
            with archive.open(member, "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    write_file(path, packed.getvalue())


def write_raw(folder: Path, inputs: Arrays, outputs: Arrays) -> None:
    """Write little-endian, row-major tensors and their index, for readers with no numpy."""
    files: dict[Path, str | bytes] = {}
    sides: dict[str, list[object]] = {f"{side}s": [] for side in _SIDES}
    for side, name, array in _entries(inputs, outputs):
        file = f"{side}_{len(sides[f'{side}s'])}.bin"
        files[folder / file] = array.tobytes()
        entry = {"name": name, "file": file, "dtype": array.dtype.name, "shape": array.shape}
        sides[f"{side}s"].append(entry)
    index = json.dumps({"format_version": FORMAT_VERSION, **sides}, indent=2)
    write_files(files | {folder / INDEX: index + "\n"})
