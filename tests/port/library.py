"""A library of rewrites for the tests alone, so that they hold whatever the real one predicts."""

import torch

from pytest_edgeconform import Tolerance, rewrites
from pytest_edgeconform.rewrites import GraphRewrite, by_op
from pytest_edgeconform.rewrites.graph.base import Need

aten = torch.ops.aten
BANNED = "coverage.banned-op"


def replacing(name, op, function, *, predicted=False, backend="onnx", **fields):
    """A rewrite of ``op``. Unless it is predicted, it is offered for any op that is banned."""
    when = (lambda graph: True) if predicted else None
    need = Need([backend], f"{op} is not taken", [] if predicted else [BANNED], when)
    return GraphRewrite(name, "for a test", by_op({op: function}), needs=[need], **fields)


def relu_as_abs(name="relu_as_abs", **fields):
    return replacing(name, aten.relu, lambda x: (x + x.abs()) / 2, **fields)


def neg_as_product(**fields):
    return replacing("neg_as_product", aten.neg, lambda x: x * -1, **fields)


def rough_relu():
    budget = [Tolerance("error", 0.5)]
    return replacing("rough_relu", aten.relu, lambda x: (x + x.abs()) * 0.501, budget=budget)


def install(monkeypatch, *chosen):
    monkeypatch.setattr(rewrites, "__all__", [rewrite.name for rewrite in chosen])
    for rewrite in chosen:
        monkeypatch.setattr(rewrites, rewrite.name, rewrite, raising=False)
