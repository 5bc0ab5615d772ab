"""Tries probes on a runtime, and keeps each outcome on disk."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_edgeconform.backends.onnx.placement import placement
from pytest_edgeconform.checks.distance import error, worst
from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from tools.onnx_probes.engines import Failed, Native, Web
from tools.onnx_probes.probe import FOLDER, Probe, model_of

#: ONNX's own limit for its node tests, some of whose answers are written to four digits.
_NODE_TEST_ERROR = 1e-3


class Trial(NamedTuple):
    probe: Probe
    #: ``right``, ``wrong``, ``refused``, ``cpu`` where a node fell back, ``placed`` where the probe
    #: was loaded and not compared, ``folded`` where no node was left, and ``rounded`` where the
    #: CPU missed only answers that are too small for the probe to tell right from wrong.
    outcome: str
    detail: str


class Bench:
    """One runtime at one version. It is started only for a probe that has no outcome on disk."""

    def __init__(self, name: str, start: Callable[[], Native | Web], *, gpu: bool = True) -> None:
        self._file, self._start, self._gpu = FOLDER / f"{name}.jsonl", start, gpu
        FOLDER.mkdir(parents=True, exist_ok=True)
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        self._kept = {key: outcome for key, *outcome in map(json.loads, lines)}

    def trials(self, probes: Iterable[Probe]) -> list[Trial]:
        unique = {probe.key: probe for probe in probes}
        for key, probe in unique.items():
            if key not in self._kept:
                self._kept[key] = self._try(probe)
                with self._file.open("a") as file:
                    print(json.dumps([key, *self._kept[key]]), file=file)
        return [Trial(probe, *self._kept[key]) for key, probe in unique.items()]

    def close(self) -> None:
        for name in {"_engine", "_cpu"} & vars(self).keys():
            vars(self).pop(name).close()

    @cached_property
    def _engine(self) -> Native | Web:
        return self._start()

    @cached_property
    def _cpu(self) -> Native:
        return Native(webgpu=False)

    def _try(self, probe: Probe) -> tuple[str, str]:
        try:
            nodes = self._engine.load(probe)
            if self._gpu and not nodes:
                return "folded", ""
            on_cpu = [op for _, op, on_gpu in nodes if not on_gpu]
            if on_cpu:
                on_cpu = [n.op for n in placement(model_of(probe), nodes) if n.place == "cpu"]
            if on_cpu:
                return "cpu", " ".join(sorted(set(on_cpu)))
            if not probe.run:
                return "placed", ""
            obtained = self._engine.run(probe.feeds)
        except Failed as failure:
            return "refused", str(failure)[:300]
        references = self._references(probe)
        halves = any(array.dtype == np.float16 for array in (*probe.feeds.values(), *obtained))
        limit = max(
            DEFAULT_ERROR["fp16" if halves else "fp32"], 0 if self._gpu else _NODE_TEST_ERROR
        )
        errors = []
        for expected in references:
            errors.append(worst(obtained, expected))
            if errors[-1] <= limit:
                return "right", ""
        if not self._gpu and probe.expected and _only_rounding(probe, obtained, limit):
            return "rounded", ""
        return ("wrong", f"{min(errors):.2g}") if errors else ("placed", "")

    def _references(self, probe: Probe) -> Iterable[list[np.ndarray]]:
        """The answers that count as right. A provider is not blamed for agreeing with the CPU."""
        if probe.expected is not None:
            yield probe.expected
        if self._gpu:
            with suppress(Failed):
                self._cpu.load(probe)
                yield self._cpu.run(probe.feeds)
                return
        if probe.expected is None:
            from onnx.reference import ReferenceEvaluator

            with suppress(Exception):
                yield [*map(np.asarray, ReferenceEvaluator(probe.model).run(None, probe.feeds))]


def _only_rounding(probe: Probe, obtained: list[np.ndarray], limit: float) -> bool:
    """Whether each output that is off lies, as its answer does, below the inputs' last digit.

    A loss of ``log(1 + 3e-8)`` is 0 in float32, in PyTorch too, and so is off by its whole size.
    """
    floats = [array for array in probe.feeds.values() if array.dtype.kind == "f"]
    digit = max((np.spacing(abs(a[np.isfinite(a)]).max(initial=0)) for a in floats), default=0)
    return all(
        error(ours, theirs) <= limit
        or (
            ours.shape == theirs.shape and all((abs(side) < digit).all() for side in (ours, theirs))
        )
        for ours, theirs in zip(obtained, probe.expected, strict=True)
    )


def sweep(bench: Bench, newest: int, *, halves: bool = True) -> list[Trial]:
    """Every probe up to the opset ``newest``. Without ``halves``, none that has float16."""
    from tools.onnx_probes import node_tests, sweeps

    def tried(probes: Iterable[Probe]) -> list[Trial]:
        return bench.trials(p for p in probes if halves or not _has_halves(p))

    tests = node_tests.node_tests()
    trials = tried(test for test in tests if test.node and test.opset <= newest)
    passed = {trial.probe for trial in trials if trial.outcome == "right"}
    # An op that falls back in its first three forms here has no kernel at a common opset either.
    fallbacks: Counter[str] = Counter()
    for probe in node_tests.as_exported(test for test in tests if test not in passed):
        if fallbacks[op := probe.node.op_type] < 3:
            for trial in tried([probe]):
                trials.append(trial)
                fallbacks[op] += 1 if trial.outcome == "cpu" else -1000
    trials += tried(sweeps.sweeps())
    right = [trial.probe for trial in trials if trial.outcome == "right" and trial.probe.node]
    for first, others in node_tests.in_each_type(right, newest):
        for trial in tried([first]):
            trials.append(trial)
            if trial.outcome in ("right", "placed") or "float32" in first.name:
                trials += tried(others)
    return trials + tried(test for test in tests if not test.node and test.opset <= newest)


def _has_halves(probe: Probe) -> bool:
    graph = probe.model.graph
    types = [info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)]
    return 10 in types
