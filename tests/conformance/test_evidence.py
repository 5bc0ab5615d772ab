"""Evidence that a wrong file would give too is no pass."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.backends import plain
from pytest_edgeconform.backends.onnx.runner import OnnxRunner
from pytest_edgeconform.formats.reader import read
from tests.gate.samples import X, write_onnx
from tests.litert.models import two_signatures

W = np.random.default_rng(0).standard_normal((4, 4), np.float32)
ZEROS, ONES = np.zeros_like(X), np.ones_like(X)
PAIR = "(float[3, 4] x, float[3, 4] z) => (float[3, 4] y)"
CHECK = ("check", "m.onnx", "--backend=onnx", "--golden=g.npz")


@pytest.mark.parametrize(("x", "status"), [(X, 0), (ZEROS, 2), (ONES, 2)])
def test_a_flat_input_as_the_only_sample(edgeconform, x, status):
    write_onnx("m.onnx", "p = MatMul(x, w) y = Add(p, b)", w=W, b=W[0])
    np.savez("g.npz", input_x=x, output_y=x @ W + W[0])
    assert edgeconform(*CHECK) == status
    assert ("one value throughout" in edgeconform.out) is bool(status)


@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (3, 4, 4), (1, 4, 4, 3), (4, 4, 3), (3, 4)])
def test_a_blank_image_in_any_layout_and_a_batch_of_flat_rows(edgeconform, shape):
    dims = ", ".join(map(str, shape))
    write_onnx("m.onnx", "y = Neg(x)", f"(float[{dims}] x) => (float[{dims}] y)")
    levels = np.float32([1, 2, 3]).reshape([3 if size == 3 else 1 for size in shape])
    x = np.ones(shape, np.float32) * levels
    np.savez("g.npz", input_x=x, output_y=-x)
    assert edgeconform(*CHECK) == 2
    x += np.random.default_rng(0).random(shape, np.float32)
    np.savez("g.npz", input_x=x, output_y=-x)
    assert edgeconform(*CHECK) == 0


def test_an_output_counts_only_the_goldens_that_hold_it(edgeconform):
    ends = "(float[3, 4] x) => (float[3, 4] y, float[3, 4] z)"
    write_onnx("m.onnx", "y = Neg(x) z = MatMul(x, w)", ends, w=W)
    np.savez("g.npz", input_x=ONES, output_y=-ONES, output_z=ONES @ W)
    np.savez("h.npz", input_x=X, output_y=-X)
    assert edgeconform(*CHECK, "--golden=h.npz", "--uncompared=z") == 2
    assert "one value throughout" in edgeconform.out


def test_a_required_level_needs_both_values_of_a_flag(edgeconform):
    ends = "(float[3, 4] x, bool c) => (float[3, 4] y)"
    write_onnx("m.onnx", "n = Neg(x) y = Where(c, x, n)", ends)
    np.savez("g.npz", input_x=X, input_c=True, output_y=X)
    np.savez("h.npz", input_x=X, input_c=False, output_y=-X)
    assert edgeconform(*CHECK, "--require=runtime") == 2
    assert edgeconform(*CHECK, "--golden=h.npz", "--require=runtime") == 0


def test_a_cast_that_rounds_nothing_loosens_no_limit(edgeconform):
    body = "h = Cast<to=10>(c) f = Cast<to=1>(h) p = MatMul(x, w) y = Mul(p, f)"
    ends, mask = "(float[3, 4] x, bool[3, 4] c) => (float[3, 4] y)", X > -1
    np.savez("g.npz", input_x=X, input_c=mask, output_y=X @ W * mask)
    for gain, status in ((1, 0), (1.005, 1)):
        write_onnx("m.onnx", body, ends, w=W * np.float32(gain))
        assert edgeconform(*CHECK) == status


@pytest.mark.parametrize("offset", [np.float32([1e4]), np.float32([[100, 900, 300, 2000]] * 3)])
def test_weights_behind_an_offset_that_every_sample_shares(edgeconform, offset):
    small, other = W / 200 if offset.ndim > 1 else W / 20, np.flip(X).copy()
    for name, x in (("g.npz", X), ("h.npz", other)):
        np.savez(name, input_x=x, output_y=x @ small + offset)
    for gain, status in ((1, 0), (-1, 1)):
        write_onnx("m.onnx", "p = MatMul(x, w) y = Add(p, b)", w=small * gain, b=offset)
        assert edgeconform(*CHECK, "--golden=h.npz") == status


def test_a_flat_sample_beside_one_that_varies(edgeconform):
    write_onnx("m.onnx", "y = MatMul(x, w)", w=W)
    for name, x in (("g.npz", ONES), ("h.npz", X)):
        np.savez(name, input_x=x, output_y=x @ W)
    assert edgeconform(*CHECK, "--golden=h.npz") == 0


def test_a_flat_input_counts_only_where_it_has_weights_of_its_own(edgeconform):
    write_onnx("m.onnx", "m = Mul(x, z) y = MatMul(m, w)", PAIR, w=W)
    np.savez("g.npz", input_x=X, input_z=ONES, output_y=X @ W)
    assert edgeconform(*CHECK) == 0
    write_onnx("m.onnx", "m = MatMul(z, w) y = Add(x, m)", PAIR, w=W)
    np.savez("g.npz", input_x=X, input_z=ZEROS, output_y=X)
    assert edgeconform(*CHECK) == 2
    assert "input z holds one value" in edgeconform.out


@pytest.mark.parametrize("ids", [[2], [0], [1, 2, 1], list(range(4)) * 3])
def test_the_repeat_check_runs_other_integers_between(edgeconform, monkeypatch, ids):
    ids = np.array(ids)
    ends = f"(int64[{ids.size}] x) => (float[{ids.size}, 4] y)"
    write_onnx("m.onnx", "y = Gather(w, x)", ends, w=W)
    np.savez("g.npz", input_x=ids, output_y=W[ids])
    assert edgeconform(*CHECK) == 0
    run, seen = OnnxRunner.run, set()

    def remembering(self, inputs, method):
        seen.add(inputs[0].tobytes())
        return [y * len(seen) for y in run(self, inputs, method)]

    monkeypatch.setattr(OnnxRunner, "run", remembering)
    assert edgeconform(*CHECK) == 1
    assert "repeat.changed" in edgeconform.out


def test_a_required_level_needs_a_golden_for_every_method(edgeconform):
    Path("two.tflite").write_bytes(two_signatures())
    model, tables = read("two.tflite"), []
    for name, graph in model.methods.items():
        random = np.random.default_rng(0)
        inputs = [random.uniform(1, 9, t.shape).astype(t.dtype) for t in graph.inputs]
        with closing(plain.open_plain(model)) as runner:
            sides = {"input": inputs, "output": runner.run(inputs, name)}
        np.savez(name, **{f"{s}_{n}": a for s in sides for n, a in enumerate(sides[s])})
        keys = f'method = "{name}"\ngolden = "{name}.npz"\nrequire = "runtime"'
        tables.append(f'[[artifact]]\npath = "two.tflite"\nbackend = "litert-cpu"\n{keys}\n')
    Path("edgeconform.toml").write_text(tables[0])
    assert edgeconform("check") == 2
    assert f"nothing was compared for method {name}" in edgeconform.out
    Path("edgeconform.toml").write_text("".join(tables))
    assert edgeconform("check") == 0


@pytest.mark.parametrize(("gain", "status"), [(1, 0), (1e5, 1)])
def test_outputs_that_match_in_fp16_are_audited_too(edgeconform, gain, status):
    """A second term that overflows is lost, and on this sample too small to be missed."""
    halves = "(float16[3, 4] x) => (float16[3, 4] y)"
    factor = np.float16([gain**0.5])
    write_onnx(
        "m.onnx", "a = Mul(x, k) b = Mul(a, k) r = Div(k, b) y = Add(x, r)", halves, k=factor
    )
    np.savez("g.npz", input_x=X.astype("f2"), output_y=(X + 1 / (X * gain**0.5)).astype("f2"))
    assert edgeconform(*CHECK) == status
    assert ("fp16 overflow" in edgeconform.out) is bool(status)
