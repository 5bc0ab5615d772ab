"""Small models, and the comparison of a rewritten copy with its original."""

import copy

import torch
from hypothesis import settings
from torch import nn

from pytest_edgeconform.checks.tolerance import DEFAULT_ERROR
from pytest_edgeconform.rewrites import require_fired

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


class Net(nn.Module):
    """``function(net, x)`` as a module that holds the given parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def randomised(model):
    """Weights of ones and zeros would hide a dropped or misplaced one."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator) * 0.4
    return model.eval()


def rewritten(model, x, *rewrites):
    """A copy with the rewrites applied, which has run once."""
    ours = copy.deepcopy(model)
    for rewrite in rewrites:
        rewrite.apply(ours)
    with torch.no_grad():
        ours(x)
    require_fired(ours)
    return ours


def error(ours, model, x):
    with torch.no_grad():
        obtained, expected = ours(x), model(x)
    assert obtained.shape == expected.shape
    return float((obtained - expected).abs().max() / expected.abs().max().clamp(min=1e-30))


def assert_exact(model, x, *rewrites):
    ours = rewritten(randomised(model), x, *rewrites)
    assert error(ours, model, x) <= DEFAULT_ERROR["exact"]
    return ours


def exported_calls(ours, x):
    """The live calls of the exported graph, which must compute what the eager model does."""
    program = torch.export.export(ours, (x,), strict=False)
    assert error(program.module(), ours, x) <= DEFAULT_ERROR["exact"]
    program.graph.eliminate_dead_code()
    return [node for node in program.graph.nodes if node.op == "call_function"]


def op_names(calls):
    return [node.target.__name__.partition(".")[0] for node in calls]


def max_rank(calls):
    values = (node.meta["val"] for node in calls)
    return max(value.dim() for value in values if isinstance(value, torch.Tensor))
