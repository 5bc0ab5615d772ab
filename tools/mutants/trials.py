"""One model on one backend: its healthy export and each of its mutants, with their verdicts."""

import copy
import itertools
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pytest_edgeconform import backends
from tools import make_sample_models as exporters
from tools.mutants import faults
from tools.mutants.subjects import SUBJECTS, Subject
from tools.mutants.verdicts import judge

HEALTHY = "healthy"
#: The most faults of each kind in one file. Changes of weights make up the rest.
_QUOTAS = {"eps": 6, "head": 9, "channels": 10}


@dataclass(frozen=True)
class Trial:
    """One file that was judged. ``kind`` is that of its fault, or ``HEALTHY``."""

    model: str
    backend: str
    kind: str
    description: str
    changes_answer: bool
    #: For each comparison, whether it failed the file.
    fails: dict[str, bool]


def on_backend(backend: str, models: list[str], count: int) -> list[Trial]:
    """The trials of each of ``models``, by their names in ``SUBJECTS``."""
    done: list[Trial] = []
    # The exporters print, and only the tables belong on the standard output.
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        for name in models:
            done += run(name, SUBJECTS[name](), backend, count, Path(folder))
            print(f"mutants: {name} on {backend} is done", flush=True)
    return done


def run(
    name: str, subject: Subject, backend_name: str, count: int, folder: Path
) -> Iterator[Trial]:
    """Judge the healthy export, and then ``count`` mutants of it."""
    backend = backends.get(backend_name)
    path, samples = folder / f"{name}.{backend.format}", [x.numpy() for x in subject.samples]
    with torch.no_grad():
        expected = [subject.model(sample).numpy() for sample in subject.samples]

    def trial(kind: str, description: str) -> Trial:
        outputs, fails = judge(path, backend, samples, expected)
        changes = subject.differs(outputs, expected)
        return Trial(name, backend_name, kind, description, changes, fails)

    _export(subject.model, subject.samples[0], path)
    healthy = path.read_bytes()
    yield trial(HEALTHY, "")
    for (kind, description), edit in subject.edits.items():
        edit(model := copy.deepcopy(subject.model))
        _export(model.eval(), subject.samples[0], path)
        yield trial(kind, description)
    for patch in itertools.islice(_patches(subject, healthy), max(0, count - len(subject.edits))):
        path.write_bytes(patch.applied(healthy))
        yield trial(patch.kind, patch.description)


def _export(model: torch.nn.Module, sample: torch.Tensor, path: Path) -> None:
    """With each format's own exporter, as a user's script would."""
    if path.suffix == ".pte":
        exporters.write_pte(model, sample, path, exporters.XnnpackPartitioner())
    elif path.suffix == ".onnx":
        exporters.write_onnx(model, sample, path)
    else:
        exporters.write_tflite(model, sample, path)


def _patches(subject: Subject, healthy: bytes) -> Iterator[faults.Patch]:
    """Seeded faults, each of which changes the file, and none like another."""
    random = np.random.default_rng(0)
    parameters = {name: p.detach().numpy() for name, p in subject.model.named_parameters()}
    stored = faults.locate(parameters, healthy)
    kinds = {
        "eps": faults.eps(subject.eps, stored, healthy, random) if subject.eps else (),
        "head": faults.heads(stored, subject.heads, random),
        "channels": faults.channels(stored, random),
    }
    limited = (itertools.islice(kinds[kind], quota) for kind, quota in _QUOTAS.items())
    seen = set()
    for patch in itertools.chain(*limited, faults.weights(stored, random)):
        if patch.description not in seen and not healthy.startswith(patch.replacement, patch.start):
            seen.add(patch.description)
            yield patch
