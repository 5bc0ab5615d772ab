"""Messages between a worker and its parent: a JSON header, then raw buffers. No pickle."""

import json
import os
import socket
import struct
import time
from collections.abc import Mapping
from typing import Any

_LENGTH = struct.Struct("<Q")


def encode(value: object) -> list[memoryview]:
    """The buffers of one message. A contiguous array is not copied."""
    buffers: list[memoryview] = []
    header = json.dumps(_pack(value, buffers)).encode()
    return [memoryview(_LENGTH.pack(len(header)) + header), *buffers]


def _pack(value: Any, buffers: list[memoryview]) -> object:
    """Every JSON object is a tag, so no mapping of the caller's can be mistaken for one."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_pack(item, buffers) for item in value]
    if isinstance(value, Mapping):
        return {"items": _pack(list(value.items()), buffers)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes | bytearray | memoryview):
        buffers.append(memoryview(value).cast("B"))
        return {"bytes": len(buffers[-1])}
    if isinstance(value, str | int):
        return value

    import numpy as np

    if isinstance(value, np.generic):
        return _pack(value.item(), buffers)
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a {type(value).__name__} cannot be sent to or from a worker")
    if value.dtype.kind in "OSU":
        entries = _pack(value.ravel().tolist(), buffers)
        return {"dtype": value.dtype.str, "shape": value.shape, "entries": entries}
    native = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
    buffers.append(native.reshape(-1).view(np.uint8).data)
    return {"dtype": value.dtype.name, "shape": value.shape}


class Channel:
    """One end of the connection. Raises ``TimeoutError`` past ``deadline``, if there is one."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        #: On the clock of ``time.monotonic``.
        self.deadline: float | None = None

    def send(self, buffers: list[memoryview]) -> None:
        for buffer in filter(len, buffers):
            self._arm()
            self._connection.sendall(buffer)

    def receive(self) -> Any:
        """The next message, or ``EOFError`` once the other end has gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return json.loads(self._read(length), object_hook=self._unpack)

    def _unpack(self, tag: dict[str, Any]) -> object:
        if "items" in tag:
            return dict(tag["items"])
        if "bytes" in tag:
            return bytes(self._read(tag["bytes"]))

        import numpy as np

        if "entries" in tag:
            return np.array(tag["entries"], tag["dtype"]).reshape(tag["shape"])
        if tag["dtype"] not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  Registers bfloat16 and the float8 types.
        array = np.empty(tag["shape"], tag["dtype"])
        self._fill(array.reshape(-1).view(np.uint8).data)
        return array

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def _fill(self, buffer: memoryview) -> None:
        while len(buffer):
            self._arm()
            count = self._connection.recv_into(buffer)
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def _arm(self) -> None:
        if self.deadline is not None:
            self._connection.settimeout(max(self.deadline - time.monotonic(), 1e-3))
