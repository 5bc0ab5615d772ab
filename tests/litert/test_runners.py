from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pytest_edgeconform.backends.litert import CPU, GPU, engines, reasons
from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.checks.findings import Kind, Level, Refused
from pytest_edgeconform.errors import Unavailable
from tests.litert import models
from tools.litert_probes.program import C, Composite, Op, Outputs, V, X

gpu = pytest.mark.gpu
both = pytest.mark.parametrize("backend", [CPU, pytest.param(GPU, marks=gpu)], ids=["cpu", "gpu"])


def opened(backend, model, precision="fp32", **policy):
    settings = backend.settings({"precision": precision})
    return closing(backend.open(model, settings, replace(backend.policy, **policy)))


def refusal(backend, model, **policy):
    with pytest.raises(Refused) as caught, opened(backend, model, **policy):
        pass
    return caught.value.findings


def half_on_the_gpu():
    return Op("L2_NORMALIZATION", Op("TANH", X(1, 5, 8)))


@gpu
@pytest.mark.parametrize(("precision", "least", "most"), [("fp32", 0, 1e-6), ("fp16", 1e-5, 5e-3)])
def test_it_computes_at_the_precision_asked_for(written, precision, least, most):
    model, inputs, (right,) = written(Op("FULLY_CONNECTED", X(5, 32), C(8, 32), C(8)))
    with opened(GPU, model, precision) as runner:
        assert (runner.level, runner.findings) == (Level.RUNTIME, [])
        assert " GPU, " in runner.adapter
        assert "not named" not in runner.adapter
        assert least <= error(runner.run(inputs, "main")[0], right) < most


@both
def test_tensors_are_bound_by_name_in_every_signature(read, backend):
    values = [np.full((1, 4), position + 1, np.float32) for position in range(12)]
    with opened(backend, read(models.two_signatures())) as runner:
        assert runner.run(values, "weigh")[0][0, 0] == 1 + sum(i * (i + 1) for i in range(12))
        assert [array[0, 0] for array in runner.run([values[6], values[1]], "split")] == [5, 14]


@both
def test_integer_bool_and_quantized_tensors(written, backend):
    picked = Op("GATHER", X(1, 9, 4), X(5, dtype="int32", span=(0, 8)), axis=1)
    counted = Op("ADD", X(1, 4, dtype="int32", span=(2**25, 2**26)), V(1))
    flipped, rounded = Op("LOGICAL_NOT", X(1, 8, dtype="bool")), X(1, 8, dtype="qint8")
    model, inputs, right = written(Outputs((picked, counted, flipped, Op("RELU", rounded))))
    with opened(backend, model) as runner:
        for ours, theirs in zip(runner.run(inputs, "main"), right, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@both
def test_a_dynamic_dimension_follows_the_input(written, backend):
    model, _, _ = written(Op("NEG", X(-1, 4)))
    with opened(backend, model) as runner:
        for rows in (3, 1, 5):
            given = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
            np.testing.assert_array_equal(runner.run([given], "main")[0], -given)


def test_a_file_without_signatures_whose_tensors_share_a_name(read):
    def anonymous(model):
        model.signatureDefs, model.subgraphs[:] = None, model.subgraphs[1:]
        for tensor in model.subgraphs[0].tensors:
            tensor.name = "same"

    values = [np.full((1, 4), value, np.float32) for value in (7, 2)]
    with opened(CPU, read(models.edited(models.two_signatures(), anonymous))) as runner:
        assert [array[0, 0] for array in runner.run(values, "main")] == [5, 14]


def test_control_flow_runs_on_the_cpu(read):
    with opened(CPU, read(models.loop())) as runner:
        assert runner.run([np.array([3], np.float32)], "main")[0] == 192


@both
@pytest.mark.parametrize(
    ("op", "code", "named"),
    [("STABLEHLO_SORT", {}, "STABLEHLO_SORT"), ("CUSTOM", {"customCode": "FlexErf"}, "FlexErf")],
)
def test_an_op_that_litert_lacks_is_named(read, backend, op, code, named):
    assert [finding.op for finding in refusal(backend, read(models.one_op(op, **code)))] == [named]


@gpu
def test_a_fallback_has_the_accelerator_s_reason_and_the_node(written):
    frame = V([[1, 1], [0, 0]])
    image = Op("PAD", X(1, 2, 3, 4), V([[0, 0], [1, 1], [0, 0], [0, 0]]))
    (finding,) = refusal(GPU, written(Outputs((image, Op("PAD", X(2, 4), frame))))[0])
    assert (finding.kind, finding.nodes) == (Kind.FALLBACK, ("main/1",))
    assert "expected 4x2 or 3x2, got 2x2" in finding.message
    assert "rank 4" in finding.remedy


@gpu
def test_a_policy_may_leave_ops_to_the_cpu(written):
    model, inputs, (right,) = written(half_on_the_gpu())
    with opened(GPU, model, allowed_cpu_ops=("l2_normalization",)) as runner:
        assert runner.findings == []
        assert error(runner.run(inputs, "main")[0], right) < 1e-5
    with opened(GPU, model, allowed_cpu_ops=("GATHER_ND",)) as runner:
        assert [finding.op for finding in runner.findings] == ["L2_NORMALIZATION"]


@gpu
def test_an_idle_gpu_fails_even_where_cpu_ops_are_allowed(written):
    with opened(GPU, written(Op("L2_NORMALIZATION", X(2, 4)))[0], cpu_kernels=True) as runner:
        assert [finding.rule for finding in runner.findings] == ["litert.nothing-accelerated"]


@gpu
def test_a_crash_is_a_verdict(written):
    value, scale = X(2, 4), C(4)
    norm = Composite("odml.rms_norm", Op("MUL", value, scale), value, scale, epsilon=1e-6)
    (finding,) = refusal(GPU, written(norm)[0])
    assert finding.kind is Kind.REFUSED
    assert "crashed with signal" in finding.message


def test_no_driver_says_how_to_get_one(written, monkeypatch, tmp_path):
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(name, str(tmp_path / "none.json"))
    with pytest.raises(Unavailable, match=r"does not work here.*edgeconform install"):
        GPU.open(written(half_on_the_gpu())[0], GPU.settings(), GPU.policy)


@pytest.mark.parametrize(
    ("squares", "precision"),
    [([1, 4, 9, 2209], "fp32"), ([1, 4, 9, 2208], "fp16"), ([0] * 4, None)],
)
def test_the_known_answer(monkeypatch, squares, precision):
    accelerator = object.__new__(engines.Accelerator)
    monkeypatch.setattr(accelerator, "load", lambda *_, **__: None)
    monkeypatch.setattr(accelerator, "run", lambda *_: [np.array([squares], np.float32)])
    if precision:
        assert accelerator.known_answer()["precision"] == precision
    else:
        with pytest.raises(ArithmeticError, match="came out as"):
            accelerator.known_answer()


def test_an_error_of_the_device_is_a_fault():
    (finding,) = reasons.device_errors("E0000 x.cc:1] Validation error: Binding size is too large")
    assert finding.kind is Kind.WRONG
    assert not reasons.device_errors("INFO: Created a WebGPU environment.")


@pytest.mark.parametrize(("limit", "raised"), [(-1, TimeoutError), (10, RuntimeError)])
def test_a_read_that_fails_after_a_long_wait_is_a_timeout(monkeypatch, limit, raised):
    from pytest_edgeconform.backends.litert import engines

    class Buffer:
        def get_tensor_details(self):
            return {"dtype": "float32", "shape": [1]}

        def read(self, *_):
            raise RuntimeError("Failed to lock custom tensor buffer.")

    monkeypatch.setattr(engines, "_LONG_WAIT", limit)
    with pytest.raises(raised):
        engines._read(Buffer())
