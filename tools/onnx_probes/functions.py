"""Finds the opsets at which ONNX Runtime cannot expand an op that it has only as a function."""

import copy
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from tools.onnx_probes.probe import FIRST_OPSET, Probe
from tools.onnx_probes.trials import Bench

_NOT_EXPANDED = "Could not find an implementation"


def correct(ops: dict[str, list[Any]], tests: Iterable[Probe], bench: Bench, newest: int) -> None:
    """Loads a float32 node test of each such op at each opset, and enters what fails in ``ops``."""
    samples: dict[str, Probe] = {}
    for test in tests:
        if test.node and test.feeds and next(iter(test.feeds.values())).dtype == np.float32:
            samples.setdefault(f":{test.node.op_type}", test)
    for op in samples.keys() & ops.keys():
        ends = [since for since, *_ in ops[op][1:]] + [newest + 1]
        ops[op] = [
            part
            for entry, end in zip(ops[op], ends, strict=True)
            for part in _parts(entry, end, samples[op], bench)
        ]


def _parts(entry: list[Any], end: int, test: Probe, bench: Bench) -> Iterator[list[Any]]:
    def support(opset: int) -> str:
        model = copy.deepcopy(test.model)
        model.opset_import[0].version = opset
        [trial] = bench.trials([Probe(f"{test.name} at {opset}", model, {}, run=False)])
        return "none" if _NOT_EXPANDED in trial.detail else "function"

    since, kind, *_ = entry
    if kind != "function" or not FIRST_OPSET <= since < end:
        yield entry
        return
    yield from ([next(opsets), found] for found, opsets in groupby(range(since, end), support))
