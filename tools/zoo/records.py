"""The results of a sweep, kept as one line of JSON each so that a sweep can be resumed."""

from contextlib import suppress
from pathlib import Path

import msgspec

BACKENDS = ("webgpu", "litert-gpu", "onnx-webgpu", "xnnpack")
WAYS = ("stock", "port")


class Record(msgspec.Struct, omit_defaults=True):
    """How one model did on one backend, by stock export or by `port`."""

    model: str
    set: str
    backend: str
    way: str
    conforms: bool
    #: The first stage that failed, and why.
    fault: str = ""
    #: Whether `port` released a file that then failed on an unseen input.
    false_pass: bool = False
    #: Wall time to make the file, after the imports. For `port` that includes its own checks.
    seconds: float = 0
    rewrites: list[str] = []
    #: The file's multiply-adds over those of the untouched model.
    multiply_adds: float | None = None

    def __str__(self) -> str:
        failure = "FALSE PASS" if self.false_pass else "fails"
        verdict = "conforms" if self.conforms else f"{failure}: {self.fault}".removesuffix(": ")
        return f"{self.model} on {self.backend}, {self.way}: {verdict} ({self.seconds:.0f} s)"


def append(path: Path, record: Record) -> None:
    """Add one result. It starts a new line even if the last write was cut short."""
    torn = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab") as file:
        file.write(b"\n" * torn + msgspec.json.encode(record) + b"\n")


def read(path: Path) -> dict[tuple[str, str, str], Record]:
    """The last result for each model, backend and way. A line that was cut short has none."""
    found = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(msgspec.DecodeError):
            record = msgspec.json.decode(line, type=Record)
            found[record.model, record.backend, record.way] = record
    return found
