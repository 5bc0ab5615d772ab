"""What is found with no golden, and what generated inputs must not be allowed to fail."""

import numpy as np
import pytest

from pytest_edgeconform.backends.onnx import CPU
from pytest_edgeconform.backends.onnx.runner import OnnxRunner
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.conformance.generated import trial
from tests.gate.samples import X, write_onnx
from tests.litert.models import two_signatures

ROWS = "(float[N, 4] x) => (float[N, 4] y)"
FLAGGED = "(float[3, 4] x, bool c) => (float[3, 4] y)"
BRANCHES = """y = If(c) <then_branch = a () => (float[3, 4] o) {{ {} }},
                         else_branch = b () => (float[3, 4] p) {{ {} }}>"""
BAD_RESHAPE = "s = Shape(x) t = Add(s, s) {} = Reshape(x, t)"
RANDOM = np.random.default_rng(0)


def ints(*values):
    return np.array(values, np.int64)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def check(edgeconform):
    def run(body, ends, *options, **weights):
        write_onnx("m.onnx", body, ends, **weights)
        status = edgeconform("check", "m.onnx", "--backend=onnx", *options)
        return status, edgeconform.out

    return run


@pytest.fixture
def spoil(monkeypatch):
    """Has the backend, and not the plain kernels, pass its first output through a function."""
    run, open_plain = OnnxRunner.run, trial.plain.open_plain

    def install(change):
        def spoilt(self, inputs, method):
            first, *others = run(self, inputs, method)
            return [first if self.__dict__.get("plain") else change(first, inputs), *others]

        def opened(model):
            runner = OnnxRunner(model, CPU.settings(), Policy(), webgpu=False)
            runner.plain = True
            return runner if model.format == "onnx" else open_plain(model)

        monkeypatch.setattr(OnnxRunner, "run", spoilt)
        monkeypatch.setattr(trial.plain, "open_plain", opened)

    return install


def test_a_pass_with_no_golden_is_not_called_conforming(check):
    status, text = check("y = Neg(x)", ROWS)
    assert status == 0
    assert "conforms" not in text
    assert "held against plain CPU kernels on generated inputs" in text


@pytest.mark.parametrize(
    ("body", "ends", "weights"),
    [
        ("y = Reshape(x, s)", ROWS, {"s": ints(13, 4)}),
        ("y = Add(x, table)", ROWS, {"table": floats(11, 4)}),
        ("y = Slice(x, start, end)", ROWS, {"start": ints(0), "end": ints(3)}),
        (
            "e = Gather(table, ids) y = Reshape(e, s)",
            "(int64[B, T] ids) => (float[B, T, 4] y)",
            {"table": floats(9, 4), "s": ints(-1, 7, 4)},
        ),
    ],
    ids=["reshape", "table", "slice", "ids"],
)
def test_a_size_that_was_baked_in(check, body, ends, weights):
    status, text = check(body, ends, **weights)
    assert status == 1
    assert "generated.baked-size" in text


def test_a_golden_of_one_size_does_not_hide_a_baked_size(check):
    np.savez("g.npz", input_x=X, output_y=X)
    assert check("y = Reshape(x, s)", ROWS, "--golden=g.npz", s=ints(3, 4))[0] == 1
    status, text = check("y = Reshape(x, s)", ROWS, "--golden=g.npz", s=ints(-1, 4))
    assert status == 0
    assert "it also ran at [6, 4], where nothing says what the model gives" in text


def test_an_op_that_depends_on_the_data_excuses_only_what_follows_it(check):
    ends = "(float[N, 4] x) => (float[N, 4] y, int64[2, K] z)"
    assert check("y = Reshape(x, s) z = NonZero(y)", ends, s=ints(13, 4))[0] == 1
    body = "z = NonZero(x) r = Reshape(z, s) y = Neg(x)"
    assert check(body, "(float[N, 4] x) => (float[N, 4] y, int64[K] r)", s=ints(3))[0] == 0


def test_a_golden_with_an_empty_cache(check):
    ends = "(float[1, P] past, float[1, T] x) => (float[1, S] y)"
    np.savez("g.npz", input_past=X[:1, :0], input_x=X[:1], output_y=X[:1])
    assert check("y = Concat<axis=1>(past, x)", ends, "--golden=g.npz")[0] == 0


def test_a_file_that_loads_and_cannot_run(check):
    status, text = check(BAD_RESHAPE.format("y"), "(float[3, 4] x) => (float[A, B] y)")
    assert status == 1
    assert "generated.cannot-run" in text or "onnx.load" in text


@pytest.mark.parametrize("broken", ["then", "else"])
def test_both_values_of_a_flag_are_run(check, broken):
    bodies = {"then": "o = Relu(x)", "else": "p = Neg(x)"}
    assert check(BRANCHES.format(*bodies.values()), FLAGGED)[0] == 0
    # An index past the end, which only shows once the branch runs.
    bodies[broken] = f"{bodies[broken][0]} = Gather(x, past)"
    assert check(BRANCHES.format(*bodies.values()), FLAGGED, past=ints(0, 1, 7))[0] == 1


@pytest.mark.parametrize(
    ("body", "ends", "weights"),
    [
        ("l = Log(x) y = Relu(l)", ROWS, {}),
        ("y = Reshape(x, s)", "(float[3, 4] x, int64[2] s) => (float[A, B] y)", {}),
        ("y = Add(a, b)", "(float[M, 4] a, float[N, 4] b) => (float[M, 4] y)", {}),
        (
            "k = Concat<axis=1>(past, x) y = Mul(k, mask)",
            "(float[1, P] past, float[1, T] x, float[1, S] mask) => (float[1, S] y)",
            {},
        ),
        (
            "y = Conv(x, w)",
            "(float[N, C, H, W] x) => (float[N, 2, A, B] y)",
            {"w": floats(2, 5, 16, 16)},
        ),
        ("r = RandomNormalLike(x) y = Add(x, r)", ROWS, {}),
        ("y = Identity(x)", "(string[2] x) => (string[2] y)", {}),
        ("y = SplitToSequence(x)", "(float[3, 4] x) => (seq(float[1, 4]) y)", {}),
        ("y = Squeeze(x, axis)", "(float[1, 4] x, int64[1] axis) => (float[4] y)", {}),
    ],
    ids=[
        "domain",
        "shape-input",
        "tied",
        "cache",
        "channels",
        "random",
        "text",
        "sequence",
        "axis",
    ],
)
def test_inputs_that_may_be_to_blame_fail_nothing(check, body, ends, weights):
    status, text = check(body, ends, **weights)
    assert status == 0, text


def test_a_mismatch_in_fp32_fails_at_any_size_or_flag(check, spoil):
    spoil(lambda y, inputs: y * np.float32(1.01) if len(y) > 8 else y)
    status, text = check("y = Tanh(x)", ROWS)
    assert status == 1
    assert "against plain CPU kernels" in text
    spoil(lambda y, inputs: y if inputs[1] else -y)
    assert check(BRANCHES.format("o = Relu(x)", "p = Neg(x)"), FLAGGED)[0] == 1


def test_drift_in_fp16_is_a_note_and_garbage_is_not(check, spoil):
    halves = "(float16[3, 4] x) => (float16[3, 4] y)"
    spoil(lambda y, inputs: y * np.float16(1.05))
    status, text = check("y = Tanh(x)", halves)
    assert status == 0
    assert "no more than fp16's rounding" in text
    spoil(lambda y, inputs: -y)
    assert check("y = Tanh(x)", halves)[0] == 1


def test_a_constant_past_the_range_of_fp16(check):
    body = "h = Cast<to=10>(k) y = Mul(x, h)"
    halves = "(float16[3, 4] x) => (float16[3, 4] y)"
    assert check(body, halves, k=np.float32([3]))[0] == 0
    status, text = check(body, halves, k=np.float32([1e9]))
    assert status == 1
    assert "fp16.overflow" in text


def test_every_method_runs_and_only_a_golden_meets_a_required_level(edgeconform, repo):
    (repo / "two.tflite").write_bytes(two_signatures())
    assert edgeconform("check", "two.tflite", "--backend=litert-cpu", "--json") == 0
    assert edgeconform.out.count('"metric": "error"') >= 2


@pytest.mark.gpu
def test_a_fault_of_the_real_gpu_runtime(edgeconform):
    def conv(channels):
        ends = f"(float[1, {channels}, 8, 8] x) => (float[1, 8, 6, 6] y)"
        write_onnx("m.onnx", "y = Conv(x, w)", ends, w=floats(8, channels, 3, 3))
        return edgeconform("check", "m.onnx", "--backend=onnx-webgpu")

    assert conv(8) == 0
    if "WebGPU provider 0.5." not in edgeconform.out:
        pytest.skip("later providers do not have this fault")
    assert conv(6) == 1
    assert "gets wrong is Conv" in edgeconform.out
