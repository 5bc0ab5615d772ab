import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from pytest_edgeconform import backends
from pytest_edgeconform.backends.origins import origin_of
from pytest_edgeconform.checks.findings import Finding, Kind
from pytest_edgeconform.rewrites import (
    Graph,
    GraphRewrite,
    RewriteError,
    by_op,
    is_constant,
    rewrite_program,
)
from pytest_edgeconform.rewrites.graph import library
from pytest_edgeconform.rewrites.graph.base import Need
from tests.rewrites.graph.helpers import assert_exact, assert_same, calls, exported, op_names
from tests.rewrites.helpers import noise

aten = torch.ops.aten


def rule(name, op, function, **options):
    return GraphRewrite(name, "a test", by_op({op: function}), **options)


def _by_matmul(x, weight, bias=None):
    assert is_constant(weight)
    assert not is_constant(x)
    return x @ weight.t() + bias


by_matmul = rule("by_matmul", aten.linear, _by_matmul)
by_sigmoid = rule("by_sigmoid", aten.tanh, lambda x: 2 * torch.sigmoid(2 * x) - 1)
by_exp = rule("by_exp", aten.sigmoid, lambda x: 1 / (1 + torch.exp(-x)))


def layers():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3), nn.Tanh()).eval()


def test_work_on_weights_is_stored_and_the_old_weight_is_dropped():
    program = assert_exact([by_matmul], layers(), noise(2, 4))
    assert op_names(program) == ["matmul", "add", "tanh"] * 2
    assert sorted(tuple(t.shape) for t in program.state_dict.values()) == [
        (3,),
        (4, 6),
        (6,),
        (6, 3),
    ]


def test_new_nodes_keep_the_source_of_the_one_that_they_replace():
    program = assert_exact([by_matmul], layers(), noise(2, 4))
    modules = [origin_of(node).module.removeprefix("function.") for node in calls(program)]
    assert modules == ["0", "0", "1", "2", "2", "3"]


def test_the_given_program_is_left_as_it_was():
    program = exported(layers(), noise(2, 4))
    before = str(program)
    rewrite_program(program, [by_matmul, by_sigmoid])
    assert str(program) == before


@pytest.mark.parametrize("rewrites", [[by_sigmoid, by_exp], [by_exp, by_sigmoid]])
def test_a_rewrite_may_match_only_what_another_makes(rewrites):
    assert "sigmoid" not in op_names(assert_exact(rewrites, layers(), noise(2, 4)))


def test_it_reaches_into_multihead_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    assert "linear" not in op_names(assert_exact([by_matmul], layer, noise(1, 3, 8)))


def test_within_limits_it_to_some_modules():
    program = assert_exact([by_matmul.within("*.2")], layers(), noise(2, 4))
    assert op_names(program) == ["linear", "tanh", "matmul", "add", "tanh"]


def test_dynamic_sizes_stay_dynamic():
    flat = rule("flat", aten.tanh, lambda x: x.reshape(x.shape[0] * 4).sin().reshape(x.shape))
    shapes = (({0: torch.export.Dim("n", max=9)},),)
    program = rewrite_program(exported(torch.tanh, noise(3, 4), dynamic_shapes=shapes), [flat])
    assert_same(program, torch.sin, noise(7, 4))


def test_as_strided_reads_the_layout_that_it_was_traced_with():
    def model(x):
        return x.t().contiguous().tanh().as_strided((2, 3), (1, 2), 1)

    assert_exact([by_sigmoid], model, noise(3, 4))


def test_a_buffer_that_the_model_writes_is_no_constant():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.tanh() + self.total.add_(x)

    module = rewrite_program(exported(Counter(), noise(2)), [by_sigmoid]).module()
    module(torch.ones(2))
    torch.testing.assert_close(module(torch.ones(2)), torch.ones(2).tanh() + 2)


@pytest.mark.parametrize(
    ("rewrites", "message"),
    [
        ([by_exp], "by_exp matched nothing"),
        ([rule("sums", aten.tanh, lambda x: x.sum(0))], r"sums cannot.*\[2, 6\] to .*\[6\]"),
        ([rule("writes", aten.tanh, lambda x: x.add_(1))], "may not write"),
        ([rule("again", aten.tanh, torch.tanh)], "again never come to an end"),
    ],
)
def test_a_faulty_rewrite_is_refused(rewrites, message):
    with pytest.raises(RewriteError, match=message):
        rewrite_program(exported(layers(), noise(2, 4)), rewrites)


def test_a_module_is_refused_with_the_way_to_do_it():
    with pytest.raises(RewriteError, match=r"rewrite_program\(program, \[by_exp\]\)"):
        by_exp.apply(layers())


def test_a_plan_has_what_the_backend_needs_and_what_follows_from_that(monkeypatch):
    shelf = [
        replace(by_exp, needs=[Need(["onnx"], "no sigmoid")]),
        replace(by_matmul, needs=[Need(["webgpu"], "no"), Need(["onnx"], "no", ["a.b"], None)]),
        replace(by_sigmoid, needs=[Need(["onnx"], "no tanh")]),
    ]
    monkeypatch.setattr(library, "library", lambda: shelf)
    graph, onnx = Graph(exported(layers(), noise(2, 4))), backends.get("onnx")
    planned = library.plan(graph, onnx, onnx.settings())
    assert [cure.why for cure in planned] == ["no sigmoid", "no tanh"]
    assert len(list(graph.calls(aten.tanh))) == 2
    (cure,) = library.cures([Finding(Kind.WRONG, "a.b", "it is wrong")], onnx)
    assert (cure.rewrite.name, cure.why) == ("by_matmul", "it is wrong")


def test_importing_the_rewrites_leaves_out_the_slow_parts_of_torch():
    code = (
        "import sys, torch; before = set(sys.modules); import pytest_edgeconform.rewrites; "
        "assert not {'sympy', 'torch._dynamo'} & (set(sys.modules) - before)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
