"""Lists the arrays of an ``.npz`` from their headers, and unpacks each only when asked."""

import io
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.errors import FormatError
from pytest_edgeconform.formats.binding import Stored
from pytest_edgeconform.formats.files import first_bytes
from pytest_edgeconform.names import remember

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: More than numpy allows a header, so that one which claims gigabytes is not read.
_HEADER_BYTES = 16_384

_PICKLED = "which is pickled and never loaded"
_MISTAKES = {
    rb"\x80[\x02-\x05]\x8a\x0a": f"a file of torch.save, {_PICKLED}",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded",
    rb"\x93NUMPY": "an .npy with one array, and a golden holds inputs and outputs",
    rb'.....\x00\x00\x00\{"': "a safetensors file, not a golden",
}
_CORRUPT = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(ValueError, SyntaxError, TypeError, tokenize.TokenError),
)


def entries(path: Path) -> Iterator[tuple[str, Stored]]:
    """Each array's name and header, in the order of the file."""
    head = first_bytes(path, "a golden")
    for pattern, what in _MISTAKES.items():
        if re.match(pattern, head, re.DOTALL):
            raise _mistake(path, what)
    if not head.startswith(b"PK"):
        raise FormatError(
            f"{path} is not a golden: expected an .npz, a test_data_set_N folder or an index.json"
        )
    with _opened(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise _mistake(path, f"a file of torch.save, {_PICKLED}")
        for member in archive.infolist():
            name = remember(member.filename.removesuffix(".npy"))
            yield name, _header(path, archive, member)


def _mistake(path: Path, what: str) -> FormatError:
    return FormatError(
        f"{path} is {what}; save the golden with "
        "numpy.savez(path, input_0=x.numpy(), output_0=y.detach().numpy())"
    )


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _CORRUPT as error:
        raise FormatError(f"the golden {path} is truncated or corrupt: {error}") from None


def _header(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored:
    # zipfile unpacks the other methods with no bound on the bytes that one read gives.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _mistake(path, "compressed in a way that numpy does not write")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_HEADER_BYTES))
    if not start.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
        raise _mistake(path, f"corrupt, or not an .npz: it holds {member.filename!r}, no array")
    if np.lib.format.read_magic(start) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(start)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(start)
    if dtype.hasobject:
        raise FormatError(
            f"the golden {path} holds pickled objects, which are never loaded; "
            "save plain numeric arrays"
        )
    needed, there = math.prod(shape) * dtype.itemsize, member.file_size - start.tell()
    if needed != there or min(shape, default=0) < 0:
        raise ValueError(f"{member.filename} has {there:,} bytes, but its shape needs {needed:,}")
    return Stored(dtype, shape, partial(_unpack, path, member.filename))


def _unpack(path: Path, member: str) -> Array:
    with _opened(path) as archive, archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
