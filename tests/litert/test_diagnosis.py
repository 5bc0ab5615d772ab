import numpy as np
import pytest

from pytest_edgeconform.backends.litert import GPU
from pytest_edgeconform.backends.litert import taps as litert
from pytest_edgeconform.backends.litert.runners import GpuRunner
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.conformance import ranges
from tools.litert_probes.program import C, Op, V, X


def layers(scale, at):
    """Eight nodes; the one at ``at`` multiplies by ``scale``."""
    value = X(5, 8)
    for index in range(8):
        value = Op("MUL", value, scale) if index == at else Op("SIN", value)
    return value


def norm(peak):
    value = X(1, 5, 8, span=(-peak, peak))
    mean = Op("MEAN", Op("MUL", value, value), V([2]), keep_dims=True)
    return Op("MUL", value, Op("RSQRT", mean))


def test_every_value_of_a_run(written):
    model, (given,), (right,) = written(Op("FULLY_CONNECTED", Op("NEG", X(3, 4)), C(2, 4), None))
    (_, _, (negated,)), (node, operands, (last,)) = litert.steps(model, [given], "main")
    np.testing.assert_array_equal(negated, -given)
    np.testing.assert_array_equal(operands[1], node.inputs[1].load())
    np.testing.assert_array_equal(last, right)
    assert operands[2] is None


@pytest.mark.gpu
@pytest.mark.parametrize("at", [0, 5, 7])
def test_bisection_names_the_node(written, at):
    model, inputs, _ = written(layers(C(1, 1, 8), at))
    found = litert.bisect(model, GPU.settings({"precision": "fp32"}), inputs, "main")
    assert found.node.id == f"main/{at}"


@pytest.mark.gpu
def test_bisection_steps_over_a_border_that_does_not_compile(written, monkeypatch):
    stop_after = GpuRunner.stop_after

    def refusing(runner, index):
        if index in (3, 4):
            raise Refused([Finding(Kind.WRONG, "litert.device-error", "Invalid ComputePipeline")])
        stop_after(runner, index)

    monkeypatch.setattr(GpuRunner, "stop_after", refusing)
    model, inputs, _ = written(layers(C(1, 1, 8), 6))
    assert (
        litert.bisect(model, GPU.settings({"precision": "fp32"}), inputs, "main").node.id
        == "main/6"
    )


@pytest.mark.gpu
def test_bisection_blames_no_node_for_rounding(written):
    model, inputs, _ = written(layers(C(8, span=(1, 1.5)), 5))
    assert litert.bisect(model, GPU.settings(), inputs, "main") is None


@pytest.mark.gpu
def test_bisection_looks_past_the_rounding_of_fp16(written):
    value = X(5, 8)
    for _ in range(9):  # Each round about doubles the error of the one before.
        value = Op("SIN", Op("MUL", value, V(2.9, "float32")))
    model, inputs, _ = written(Op("NEG", Op("ADD", value, C(1, 5, 8, span=(-0.5, 0.5)))))
    assert litert.bisect(model, GPU.settings(), inputs, "main").node.op == "ADD"


@pytest.mark.gpu
def test_bisection_finds_an_overflow(written):
    model, inputs, _ = written(norm(600))
    assert litert.bisect(model, GPU.settings(), inputs, "main").node.id == "main/0"


@pytest.mark.parametrize(("peak", "rewrites"), [(600, ["fp16_safe_norm"]), (6, [])])
def test_the_fp16_audit(written, peak, rewrites):
    model, inputs, _ = written(norm(peak))
    assert [finding.rewrite for finding in ranges.audit(model, inputs, "main").findings] == rewrites
