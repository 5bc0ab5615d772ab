"""Judges a file as `edgeconform check --golden` does, on an input that it was not made with."""

from contextlib import closing
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.backends.base import Backend
from pytest_edgeconform.formats import cost, goldens, reader
from pytest_edgeconform.gate.checker import Checker
from pytest_edgeconform.gate.entry import Entry
from pytest_edgeconform.gate.plan import checks_of
from pytest_edgeconform.rewrites.graph.cost import cost_of
from tools.zoo.models import Model
from tools.zoo.stock_script import Flat

_UNSEEN_SEED = 7


def fault(file: Path, model: Model, backend: Backend, golden: Path) -> str:
    """The first check that ``file`` fails and why, or nothing.

    The unseen sample is written to ``golden``. A check that cannot be made raises an ``EdgeError``.
    """
    module, inputs = model.make(seed=_UNSEEN_SEED)
    with torch.no_grad():
        outputs = [leaf for leaf in tree_leaves(module(**inputs)) if torch.is_tensor(leaf)]
    (method,) = reader.read(file).methods.values()
    if (len(method.inputs), len(method.outputs)) != (len(inputs), len(outputs)):
        return "contract: the file has other inputs or outputs than the model"
    goldens.write_npz(
        golden, _as_declared(inputs.values(), method.inputs), _as_declared(outputs, method.outputs)
    )
    entry = Entry(
        file, file.name, backend, backend.policy, precisions=["fp32"], goldens={"unseen": golden}
    )
    with closing(Checker()) as checker:
        for check in checks_of(entry):
            if not (result := checker.run(check).result).passed:
                first = result.findings[0]
                return f"{check.name}: {first.rule}: {first.message.splitlines()[0]}"
    return ""


def multiply_adds(file: Path, model: Model) -> float | None:
    """The file's multiply-adds over those of the untouched model, if both can be counted."""
    module, inputs = model.make()
    graph = torch.export.export(Flat(module, inputs), tuple(inputs.values())).graph
    graph.eliminate_dead_code()
    ours, theirs = cost.cost_of(reader.read(file)).multiply_adds, cost_of(graph).multiply_adds
    return round(ours / theirs, 3) if ours is not None and theirs else None


def _as_declared(values, tensors):
    """The values by position. A file may narrow int64 to int32."""
    return {
        str(place): (value.int() if tensor.dtype == "int32" else value).numpy()
        for place, (value, tensor) in enumerate(zip(values, tensors, strict=True))
    }
