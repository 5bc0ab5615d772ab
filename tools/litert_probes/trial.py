"""Runs probes on an accelerator, and compares its numbers with those of LiteRT's CPU kernels."""

import re
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Runner
from pytest_edgeconform.backends.litert import RUNTIME, engines, reasons
from pytest_edgeconform.checks.findings import Kind, Refused
from pytest_edgeconform.formats import tflite
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError
from pytest_edgeconform.worker.vulkan import vulkan_env
from tools.litert_probes.catalogue import INVALID, OK, REFUSED, WRONG, Outcome, Probe
from tools.litert_probes.program import Op, Program, X, build

_MAX_LOG = 500_000


class Target(Protocol):
    """An accelerator that takes one probe after another."""

    #: The runtime and the adapter, in words.
    adapter: str
    #: Probes in any other precision are left out.
    precisions: tuple[str, ...]
    #: The names of the probes that it may round.
    rounds: str

    def run(self, program: Program, precision: str) -> list[Any] | Outcome:
        """The outputs, or else what happened."""
        ...

    def close(self) -> None: ...


class Builder:
    """Lives in a worker, as the CPU kernels crash on some probes."""

    def build(self, family: str, name: str) -> tuple[Any, ...]:
        return astuple(build(Probe(family, name).program))


class Native:
    """The Python package's accelerator. One worker serves until a probe spoils it."""

    precisions: tuple[str, ...] = ("fp32", "fp16")
    rounds = "qu?int|float16"

    def __init__(self, version: str) -> None:
        self._site = RUNTIME.site(version, "litert-gpu")
        self._worker: Worker | None = None
        self._start("fp32")

    def _start(self, precision: str) -> Worker:
        self.close()
        target = f"{engines.__name__}:Accelerator"
        self._worker = worker = Worker(target, precision, env=vulkan_env(), site=self._site)
        answer = worker.call("known_answer")
        if answer["precision"] != precision:
            raise RuntimeError(f"this adapter does not compute in {precision}")
        self._precision = precision
        self.adapter = f"ai-edge-litert {answer['version']}, {reasons.adapter(worker.log)}"
        return worker

    def run(self, program: Program, precision: str) -> list[Any] | Outcome:
        worker = self._worker
        if worker is None or precision != self._precision or len(worker.log) > _MAX_LOG:
            worker = self._start(precision)
        start = len(worker.log)
        try:
            worker.call("load", program.content, False)
            outputs: list[Any] = worker.call("run", None, program.inputs, list(program.outputs))
        except WorkerDied:
            self.close()
            return Outcome(REFUSED, "crash")
        except WorkerError as refusal:
            log = worker.log[start:]
            why = reasons.unsupported(log) or reasons.complaints(log) or [str(refusal)]
            return Outcome(REFUSED, why[0])
        if errors := reasons.device_errors(worker.log[start:]):
            # After an error on the device, later programs may come out wrong too.
            self.close()
            return Outcome(WRONG, errors[0].message.partition(": ")[2])
        return outputs

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


class Web:
    """LiteRT.js, through its backend, which keeps one browser. The software adapter has no fp16."""

    precisions: tuple[str, ...] = ("fp32",)
    #: WGSL allows a sine to be off by 2^-11, and SwiftShader's is off by more than 1e-4.
    rounds = rf"{Native.rounds}|SIN\(|COS\("

    def __init__(self, version: str) -> None:
        self._backend = backends.get("litert-web")
        self._settings = self._backend.settings({"version": version, "timeout": 120})
        self._folder = tempfile.TemporaryDirectory()
        with closing(self._open(build(Op("NEG", X(1, 4))))) as runner:
            self.adapter = runner.adapter.partition(";")[0]

    def _open(self, program: Program) -> Runner:
        path = Path(self._folder.name, "probe.tflite")
        path.write_bytes(program.content)
        return self._backend.open(tflite.read(path), self._settings, self._backend.policy)

    def run(self, program: Program, precision: str) -> list[Any] | Outcome:
        try:
            with closing(self._open(program)) as runner:
                if runner.findings:
                    return Outcome(REFUSED, runner.findings[-1].message)
                return runner.run(list(program.inputs.values()), "main")
        except Refused as refusal:
            first = refusal.findings[0]
            # The cause comes last, after the product's own words.
            reason = first.message.partition(": ")[2]
            return Outcome(WRONG if first.kind is Kind.WRONG else REFUSED, reason)
        except WorkerDied:
            return Outcome(REFUSED, "crash")

    def close(self) -> None:
        self._folder.cleanup()


#: By backend: opens that version of its accelerator.
TARGETS: dict[str, Callable[[str], Target]] = {"litert-gpu": Native, "litert-web": Web}


def attempts(target: Target, probes: Iterable[Probe]) -> Iterator[tuple[Probe, Outcome]]:
    with closing(_programs(probes)) as programs:
        for probe, program in programs:
            result = target.run(program, probe.precision) if program else Outcome(INVALID)
            if isinstance(result, Outcome):
                yield probe, Outcome(result.verdict, " ".join(result.reason.split())[:120])
            else:
                assert program
                rounded = probe.precision == "fp16" or re.search(target.rounds, probe.name)
                right = _matches(program, result, 0.04 if rounded else 1e-4)
                yield probe, Outcome(OK if right else WRONG)


def _programs(probes: Iterable[Probe]) -> Generator[tuple[Probe, Program | None]]:
    builder = Worker(f"{__name__}:Builder").wait()
    try:
        for probe in probes:
            try:
                program = Program(*builder.call("build", *probe))
            except WorkerDied:
                builder, program = Worker(f"{__name__}:Builder").wait(), None
            except WorkerError:
                program = None
            yield probe, program
    finally:
        builder.close()


def _matches(program: Program, obtained: list[Any], limit: float) -> bool:
    return all(
        ours.shape == theirs.shape
        and np.allclose(ours, theirs, 0, limit * np.abs(theirs, dtype="f8").max(initial=1))
        for ours, theirs in zip(obtained, program.outputs.values(), strict=True)
    )
