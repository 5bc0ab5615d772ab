"""Asks which backends are predicted to need a rewrite."""

from torch.utils._pytree import tree_leaves

from pytest_edgeconform import backends
from pytest_edgeconform.rewrites import Graph
from pytest_edgeconform.rewrites.graph.library import plan
from tests.rewrites.graph.helpers import assert_exact, calls, exported, op_names


def planned(backend, model, *inputs, **settings):
    chosen = backends.get(backend)
    cures = plan(Graph(exported(model, *inputs)), chosen, chosen.settings(settings))
    return [cure.rewrite.name for cure in cures]


def top_rank(program):
    values = tree_leaves([node.meta["val"] for node in calls(program)])
    return max(value.dim() for value in values)


def assert_replaced(rewrite, ops, model, *inputs):
    """The rewrite is exact, and leaves none of these ops."""
    program = assert_exact([rewrite], model, *inputs)
    assert not set(ops.split()) & set(op_names(program))
    return program
