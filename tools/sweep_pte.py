"""Flips single bits of WebGPU programs, and holds the static check against ExecuTorch's loader.

    python -m tools.sweep_pte FILE ...

Every bit of each file's program is tried. The loader stops at the delegate, which its wheel lacks,
so the payloads are left as they are. The exit status is 1 if a file passes that the loader refuses.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_edgeconform.backends.executorch import WEBGPU, loader
from pytest_edgeconform.checks.coverage import coverage_findings
from pytest_edgeconform.errors import EdgeError
from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.limits import require_runnable


def program_size(data: bytes) -> int:
    return int.from_bytes(data[16:24], "little") if data[8:12] == b"eh00" else len(data)


def passing(data: bytes, bits: Iterable[int], folder: Path) -> Iterator[tuple[int, Model]]:
    """Each of ``bits`` whose flip passes the static check and the memory limit, with its file."""
    profile = WEBGPU.load_profile(WEBGPU.settings())
    for bit in bits:
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        (path := folder / "damaged.pte").write_bytes(damaged)
        try:
            require_runnable(model := reader.read(path))
        except EdgeError:
            continue
        if not profile.findings(model) and not coverage_findings(model, WEBGPU.policy):
            yield bit, model


def main() -> None:
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for file in map(Path, sys.argv[1:]):
            data = file.read_bytes()
            bits = range(8 * program_size(data))
            totals["flips"] += len(bits)
            for bit, model in passing(data, bits, Path(folder)):
                totals["pass the static check"] += 1
                try:
                    with loader.asking(model):
                        pass
                except EdgeError as error:
                    totals["of those are refused by the loader"] += 1
                    print(f"{file.name}, byte {bit // 8} xor {1 << bit % 8}: {error}")
    print(", ".join(f"{count:,} {what}" for what, count in totals.items()))
    sys.exit(len(totals) > 2)


if __name__ == "__main__":
    main()
