"""Exports a function, rewrites its graph, and compares the result with the function."""

import torch
from hypothesis import settings
from torch import nn
from torch.utils._pytree import tree_leaves

from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.rewrites import rewrite_program

#: Each example is an export, which takes about a fifth of a second.
few = settings(derandomize=True, deadline=None, database=None, max_examples=5)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(model, *inputs, **options):
    """``model`` is a module or a plain function."""
    with torch.no_grad():
        return torch.export.export(Function(model).eval(), inputs, strict=False, **options)


def assert_same(program, model, *inputs):
    with torch.no_grad():
        obtained, expected = (tree_leaves(one(*inputs)) for one in (program.module(), model))
    for ours, theirs in zip(obtained, expected, strict=True):
        peak = float(theirs.float().nan_to_num(0, 0, 0).abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=DEFAULT_ERROR["exact"] * peak)


def assert_exact(rewrites, model, *inputs):
    """The rewritten program, which must compute what ``model`` does."""
    program = rewrite_program(exported(model, *inputs), rewrites)
    assert_same(program, model, *inputs)
    return program


def calls(program):
    return [node for node in program.graph.nodes if node.op == "call_function"]


def op_names(program):
    return [node.target.__name__.partition(".")[0] for node in calls(program)]
