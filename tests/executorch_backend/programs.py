"""Small programs, and the ways in which the tests lower and compare them."""

import numpy as np
import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.base import Job
from pytest_edgeconform.formats import pte


class Fn(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def scrambled(module):
    """No weight stays at a value, such as 1 or 0, that would hide a mistake."""
    generator = torch.Generator().manual_seed(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            noise = torch.randn(value.shape, generator=generator) * 0.3
            value.copy_(noise.abs() + 0.5 if name.endswith("running_var") else noise)
    return module.eval()


def export(module, inputs, dynamic=None):
    shapes = (dynamic,) if dynamic and isinstance(module, Fn) else dynamic
    with torch.no_grad():
        return torch.export.export(module.eval(), tuple(inputs), dynamic_shapes=shapes)


def lower(path, module, inputs, backend="webgpu", dynamic=None, **settings):
    """The file as a recipe would get it, with its origins."""
    chosen = backends.get(backend)
    program = export(module, inputs, dynamic)
    job = Job(program, module, (), (), (), {}, chosen.settings(settings), [arrays(inputs)], path)
    origins = chosen.load_lowerer().lower(job)
    model = pte.read(path)
    for node in model.nodes():
        node.origin = origins.get(node.id, node.origin)
    return model


def arrays(tensors):
    return [np.asarray(tensor) for tensor in tensors]


def eager(module, inputs):
    with torch.no_grad():
        return arrays(torch.utils._pytree.tree_leaves(module(*inputs)))


def assert_close(obtained, expected, error=1e-5):
    __tracebackhide__ = True
    assert [(a.shape, a.dtype) for a in obtained] == [(a.shape, a.dtype) for a in expected]
    for one, other in zip(obtained, expected, strict=True):
        peak = np.abs(other.astype(float)).max(initial=0)
        np.testing.assert_allclose(one, other, rtol=0, atol=error * peak, equal_nan=False)


class Table(nn.Module):
    """Many cases in one program, as lowering has a high fixed cost.

    A case is a function or a module, followed by its inputs.
    """

    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.parts = nn.ModuleList(c[0] for c in cases.values() if isinstance(c[0], nn.Module))
        self.inputs = [tensor.clone() for case in cases.values() for tensor in case[1:]]

    def forward(self, *inputs):
        given = iter(inputs)
        return [case[0](*(next(given) for _ in case[1:])) for case in self.cases.values()]

    def by_case(self, outputs):
        """For each case, what the program gave and what PyTorch gives."""
        left, found = iter(outputs), {}
        for name, (function, *inputs) in self.cases.items():
            expected = eager(function, [tensor.clone() for tensor in inputs])
            found[name] = [next(left) for _ in expected], expected
        return found
