"""Tries many models on one backend. The imports are paid once, and each model has a fork."""

import gc
import importlib
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.recipes.forked import Forked, LoweringFailed
from tools.zoo import recheck, records
from tools.zoo.models import Model, models
from tools.zoo.records import Record

_TIMEOUT = 1200
#: Where a fork says what this machine lacks. That ends the sweep, as it is no fault of a model.
_LACKING = "lacking.txt"


@dataclass(frozen=True)
class Sweep:
    """Where the results go."""

    results: Path
    #: The folder that keeps each model's files, its unseen sample and its log.
    keep: Path | None = None
    #: Whether to say why a held-out model fails.
    reveal: bool = False

    def run(self, way: str, backend_name: str, names: Sequence[str]) -> None:
        """Try each of ``names``, and append its result as soon as it is known."""
        backend = backends.get(backend_name)
        maker = importlib.import_module(f"{__package__}.{way}")
        chosen = [models()[name] for name in names]
        importlib.import_module("transformers.modeling_utils")
        maker.warm(backend)
        gc.freeze()
        for model in chosen:
            record = Record(model.name, model.set, backend.name, way, conforms=False)
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                work = partial(_trial, maker, model, backend, folder, record)
                record = _in_fork(work, folder, record)
                if self.keep:
                    kept = self.keep / way / backend.name / model.name
                    shutil.rmtree(kept, ignore_errors=True)
                    shutil.copytree(folder, kept)
            if model.set == "held_out" and not (self.reveal or record.false_pass):
                record.fault = ""
            records.append(self.results, record)
            print(record, flush=True)


def _in_fork(work, folder: Path, blank: Record) -> Record:
    """What the fork last recorded, so that a crash in the recheck is still a false pass."""
    crash = ""
    try:
        Forked(f"trying {blank.model}", work, folder / "trial", _TIMEOUT).wait()
    except LoweringFailed as error:
        crash = _gist(error)
    if (folder / _LACKING).exists():
        raise Unavailable((folder / _LACKING).read_text())
    record = next(iter(records.read(folder / "record.jsonl").values()), blank)
    record.fault = record.fault or crash
    return record


def _trial(maker: ModuleType, model: Model, backend: Backend, folder: Path, record: Record) -> None:
    stage, start = "making the file", time.monotonic()
    try:
        try:
            file = maker.make(model, backend, folder)
        finally:
            record.seconds = round(time.monotonic() - start, 1)
        stage, record.false_pass = "checking it", record.way == "port"
        records.append(folder / "record.jsonl", record)
        record.fault = recheck.fault(file, model, backend, folder / "unseen.npz")
    except Unavailable as error:
        (folder / _LACKING).write_text(str(error))
        return
    except Exception as error:
        print(error)
        record.fault = f"{stage}: {_gist(error)}"
    record.conforms = not record.fault
    record.false_pass &= not record.conforms
    records.append(folder / "record.jsonl", record)
    if record.conforms:
        record.rewrites = maker.rewrites(file)
        record.multiply_adds = recheck.multiply_adds(file, model)
        records.append(folder / "record.jsonl", record)


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
