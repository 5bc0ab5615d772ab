"""Tries small programs on the real WebGPU runtime, and holds the profile against it.

    python -m tools.probe_webgpu [PATTERN ...]          # try the probes that have no verdict yet
    python -m tools.probe_webgpu --again [PATTERN ...]  # try the recorded files on this runtime
    python -m tools.probe_webgpu --compare              # no runtime: the profile against the record

The runtime is the one that `edgeconform check` would use. The lowered files, their goldens and the
verdicts are kept in tests/webgpu/probes.tar.xz, and the tests read them.
"""

import argparse
import io
import json
import sys
import tarfile
import tempfile
from collections import Counter
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.executorch import WEBGPU, webgpu_runner
from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE, named_runner
from pytest_edgeconform.checks.findings import Finding, Kind, Level
from pytest_edgeconform.conformance.judge import compare_once
from pytest_edgeconform.conformance.scenario import Terms
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.formats import pte

PROBES = Path(__file__).with_name("webgpu_probes") / "probes.txt"
RECORD = Path(__file__).parents[1] / "tests/webgpu/probes.tar.xz"
_VERDICTS = "verdicts.json"
_LARGEST_GOLDEN = 1 << 15


def unpack(folder: Path) -> dict[str, str]:
    """The verdict of each probe: ok, refused or wrong."""
    with tarfile.open(RECORD) as record:
        record.extractall(folder, filter="data")
    return json.loads((folder / _VERDICTS).read_text())


def pack(folder: Path, verdicts: dict[str, str]) -> None:
    (folder / _VERDICTS).write_text(json.dumps(verdicts, indent=0, sort_keys=True))
    files = [folder / f"{name}.{kind}" for kind in ("pte", "npz") for name in sorted(verdicts)]
    with tarfile.open(RECORD, "w:xz") as record:
        for file in filter(Path.exists, [folder / _VERDICTS, *files]):
            entry = tarfile.TarInfo(file.name)
            entry.size = file.stat().st_size
            if file.suffix != ".npz" or entry.size <= _LARGEST_GOLDEN:
                record.addfile(entry, io.BytesIO(file.read_bytes()))


def _artifact(file: Path) -> Artifact:
    """The record is of 1.5, whichever ExecuTorch is installed. A named runner has its own."""
    settings = WEBGPU.settings({} if named_runner({"runner": ""}) else {"version": "1.5"})
    return Artifact(pte.read(file), WEBGPU, settings, WEBGPU.policy)


def _verdict(findings: list[Finding]) -> str:
    kinds = {finding.kind for finding in findings}
    if kinds == {Kind.UNVERIFIED}:
        return "unverified"
    return "refused" if Kind.REFUSED in kinds else "wrong" if kinds else "ok"


def static_verdict(file: Path) -> str:
    return _verdict(_artifact(file).check_rules(static=True).findings)


def golden_verdict(file: Path) -> str:
    """From the strongest runner that there is, with no help from the static rules."""
    with np.load(file.with_suffix(".npz")) as golden, closing(_artifact(file)) as artifact:
        inputs = [array for key, array in golden.items() if key.startswith("input")]
        outputs = {key: array for key, array in golden.items() if key.startswith("output")}
        # One step of int8 is within the limit for fp16.
        precision = "fp16" if file.stem.startswith("q_") else "fp32"
        result, _ = compare_once(artifact, inputs, outputs, Terms(basis=precision))
    return _verdict(result.findings)


def _try(folder: Path, verdicts: dict[str, str], patterns: list[str], again: bool) -> None:
    from tools.webgpu_probes.lower import lower

    with closing(_artifact(webgpu_runner.KNOWN_ANSWER)) as known:
        if known.runner.level is not Level.RUNTIME:
            sys.exit(f"name an executor_runner in {RUNNER_VARIABLE}")
    for line in PROBES.read_text().splitlines():
        name, *parts = line.split("; ")
        if not parts or (name in verdicts and not again):
            continue
        if not any(fnmatch(name, pattern) for pattern in patterns):
            continue
        file = folder / f"{name}.pte"
        if not file.with_suffix(".npz").exists():
            lower(file, *parts)
        if _artifact(file).check_coverage().findings:
            print(f"{name}: left out, since it is not one delegate")
            continue
        try:
            verdict = golden_verdict(file)
        except Unavailable as error:
            print(f"{name}: {error}")
            continue
        if verdict != verdicts.get(name):
            print(f"{name}: {verdict}, was {verdicts.get(name, 'not recorded')}")
        verdicts[name] = verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--compare", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        verdicts = unpack(folder)
        if not args.compare:
            _try(folder, verdicts, args.patterns, args.again)
            pack(folder, verdicts)
        pairs = {n: (real, static_verdict(folder / f"{n}.pte")) for n, real in verdicts.items()}
    for probe, (real, static) in pairs.items():
        if (real == "ok") != (static == "ok") or static == "unverified":
            print(f"{probe}: the runtime {real}, the profile {static}")
    for (real, static), count in sorted(Counter(pairs.values()).items()):
        print(f"{count:4} the runtime {real}, the profile {static}")


if __name__ == "__main__":
    main()
