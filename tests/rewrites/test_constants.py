import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pytest_edgeconform.rewrites import RewriteError, fold_constants
from tests.rewrites.helpers import (
    Net,
    assert_exact,
    error,
    exported_calls,
    noise,
    op_names,
    rewritten,
    seeded,
)


def weighted(function):
    return Net(function, weight=nn.Parameter(torch.empty(4, 4)), count=nn.Buffer(torch.ones(1)))


def assigned(a, b):
    a[0] = b[1]
    return a


#: Each takes two values of a program, either of which may be a constant, data or a view of one.
STEPS = {
    "add": lambda a, b: a + b,
    "matmul": lambda a, b: (a @ b).tanh(),
    "view": lambda a, b: a.T,
    "like": lambda a, b: torch.full_like(a, 2) * b,
    "cast": lambda a, b: a.double().to(b),
    "range": lambda a, b: a.sin() + torch.arange(b.shape[0]),
    "split": lambda a, b: torch.cat([a.chunk(2)[1], b.chunk(2)[0]]),
    "add_": lambda a, b: a.add_(b.clone()),
    "relu_": lambda a, b: functional.relu(a, inplace=True),
    "assign": lambda a, b: assigned(a, b.clone()),
}
steps = st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 9), st.integers(0, 9))


@settings(seeded, max_examples=40)
@given(st.lists(steps, min_size=1, max_size=6))
def test_any_program_exports_to_what_it_computes_on_other_data(program):
    def forward(net, x):
        values = [x.clone(), net.weight * 2, torch.ones(4, 4)]
        for name, one, other in program:
            values.append(STEPS[name](values[one % len(values)], values[other % len(values)]))
        return torch.stack([*values, net.weight.exp()])

    model, x = weighted(forward), noise(4, 4)
    ours = assert_exact(model, x, fold_constants)
    with torch.no_grad():
        exported = torch.export.export(ours, (x,), strict=False).module()
    for other in (x.flip(0) + 1, x):
        assert error(exported, model, other) < 2e-5


def test_only_what_the_input_decides_stays_in_the_graph():
    def forward(net, x):
        resized = functional.interpolate(net.weight[None, None], x.shape[-2:], mode="bicubic")
        return x * torch.ones_like(x).cumsum(-1) + resized

    x = noise(1, 1, 5, 6)
    ours = assert_exact(weighted(forward), x, fold_constants)
    assert op_names(exported_calls(ours, x)) == ["mul", "add"]


def test_a_constant_goes_to_the_right_of_a_product():
    x = noise(2, 4, 3)
    ours = assert_exact(weighted(lambda net, x: net.weight[:2] @ x), x, fold_constants)
    (product,) = (call for call in exported_calls(ours, x) if "matmul" in call.name)
    assert [arg.meta["val"].shape for arg in product.args] == [(2, 3, 4), (4, 2)]


def test_a_branch_that_only_the_exporter_takes_is_folded():
    def forward(net, x):
        x = x + net.weight.exp()
        return x * torch.arange(4).ge(0) if torch.compiler.is_exporting() else x

    x = noise(4, 4)
    ours = assert_exact(weighted(forward), x, fold_constants)
    assert op_names(exported_calls(ours, x)) == ["add", "mul"]


def test_what_a_dynamic_size_decides_stays_dynamic():
    def forward(net, x):
        return x + net.weight.exp()[: x.shape[0]] * torch.ones_like(x).cumsum(0)

    model, x = weighted(forward), noise(3, 4)
    shapes = [{0: torch.export.Dim("n", max=4)}]
    ours = assert_exact(model, x, fold_constants)
    program = torch.export.export(ours, (x,), dynamic_shapes=shapes, strict=False)
    assert error(program.module(), model, noise(2, 4)) < 2e-5


def test_random_numbers_are_not_constants():
    model = weighted(lambda net, x: x + net.weight.exp() + torch.randn(4))
    nn.init.ones_(model.weight)
    program = torch.export.export(rewritten(model, noise(4, 4), fold_constants), (noise(4, 4),))
    assert "randn" in str(program.graph)


def count_in_place(net, x):
    result = x * (net.count + 1)
    net.count.add_(1)
    return result


def count_by_assignment(net, x):
    result = x * (net.count + 1)
    net.count = net.count + 1
    return result


def read_after_writing(net, x):
    net.count[:] = x[0]
    return x * (net.count + 1)


@pytest.mark.parametrize("forward", [count_in_place, count_by_assignment, read_after_writing])
def test_state_is_refused(forward):
    with pytest.raises(RewriteError, match="writes to a weight"):
        rewritten(weighted(forward), noise(4), fold_constants)


def test_a_model_with_nothing_to_fold_is_refused():
    with pytest.raises(RewriteError, match="matched nothing"):
        rewritten(nn.Linear(4, 4), noise(4), fold_constants)
