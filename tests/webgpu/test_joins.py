"""Dynamic shapes where two paths meet, beyond the plain cases among the twins."""

from dataclasses import replace

import numpy as np
import pytest

from tests.webgpu.graphs import constant, dynamic, f32, op, program, rules
from tests.webgpu.twins import skip


class Net:
    """Each call adds an op and gives its result, of the first operand's shape unless told."""

    def __init__(self):
        self.nodes = []

    def __call__(self, name, first, *args, shape=None):
        self.nodes.append(op(name, first, *args, out := f32(*shape) if shape else replace(first)))
        return out

    def deep(self, x, depth):
        return self.deep(self("tanh", x), depth - 1) if depth else x

    def linear(self, x):
        weights, scales = constant(np.zeros((8, 4)), "uint8"), constant(np.ones((1, 8)))
        return self("et_vk:linear_q4gsw", x, weights, scales, 8, None)

    def rules(self):
        return rules(program(*self.nodes, inputs=dynamic, outputs=dynamic))


def test_fixed_shapes_may_skip_any_number_of_ops():
    net, x = Net(), f32(8, 4)
    net("add.Tensor", x, net.deep(x, 5), 1)
    assert rules(program(*net.nodes)) == []


def test_paths_of_equal_length_arrive_together():
    net, x = Net(), f32(8, 4)
    net("add.Tensor", net.deep(x, 3), net.deep(x, 4), 1)
    assert net.rules() == []


def test_a_join_passes_its_size_on_with_its_earlier_operand():
    net, x = Net(), f32(8, 4)
    net("add.Tensor", x, net("mul.Tensor", x, net.deep(x, 1)), 1)
    assert net.rules() == []


def test_a_product_waits_for_its_first_operand():
    assert rules(skip(lambda x, deep, out: op("bmm", deep, x, out))(2)) == []


def test_a_concatenation_resizes_again_for_each_operand():
    net, x = Net(), f32(8, 4)
    net("cat", [x, net.deep(x, 3)], 1, shape=(8, 8))
    assert net.rules() == []


def test_a_concatenation_is_late_if_its_first_operand_is():
    net, x = Net(), f32(8, 4)
    late, early = (net("cat", [y, x], 1, shape=(8, 8)) for y in (net.deep(x, 3), x))
    net("add.Tensor", late, early, 1)
    assert net.rules() == ["dynamic-join"]


def test_an_operand_that_may_have_lost_the_dynamic_dimension_is_unverified():
    net, x = Net(), f32(8, 4)
    net("add.Tensor", x, net.deep(net("sum.dim_IntList", x, (0,), False, None, shape=(4,)), 1), 1)
    assert net.rules() == ["dynamic-unknown"]


@pytest.mark.parametrize(("gate", "expected"), [("sigmoid", []), ("tanh", ["dynamic-join"])])
def test_a_fused_swiglu_counts_as_one_op(gate, expected):
    net, x = Net(), f32(8, 8)
    first = net.linear(x)
    gated = net("mul.Tensor", net("mul.Tensor", first, net(gate, first)), net.linear(x))
    net("add.Tensor", x, gated, 1)
    assert net.rules() == expected
