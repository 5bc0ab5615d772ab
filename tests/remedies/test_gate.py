"""Remedies that a user of a gate file follows, by a key, a golden or another export."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_edgeconform.backends import plain
from tests.conformance.test_versions import toy
from tests.gate.samples import X, write_golden, write_onnx
from tests.remedies.following import follows

__all__ = ["toy"]

Y, FREE = X.clip(0), "(float[N, 4] x) => (float[N, 4] y)"
TWO = "(float[3, 4] x) => (float[3, 4] y, float[3, 4] z)"


def golden(*outputs, x=X, path="g.npz"):
    np.savez(path, input_0=x, **{f"output_{n}": one for n, one in enumerate(outputs)})
    return path


def two_outputs():
    return write_onnx("two.onnx", "y = Relu(x) z = Neg(x)", TWO)


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def known(rule, check="coverage", **keys):
    return [{"check": check, "rule": rule, "reason": "a test", **keys}]


@follows("restore the file")
def test_another_hash(check):
    yield check(static=True, sha256="0" * 64)
    yield check(static=True, sha256=sha256("relu.onnx"))


@follows("make sha256 a table")
def test_a_data_file_with_no_hash(check):
    model = onnx.load(write_onnx("m.onnx", "y = Add(x, w)", w=X))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    yield check("m.onnx", static=True, sha256=sha256("m.onnx"))
    yield check("m.onnx", static=True, sha256={name: sha256(name) for name in ("m.onnx", "w.bin")})


@follows("run `edgeconform check --update`", "if that is meant")
def test_a_manifest_that_is_missing_or_differs(check):
    missing = check(static=True, manifest="m.json")
    assert not check("relu.onnx", "onnx", "--update", static=True, manifest="m.json")
    write_onnx("relu.onnx", "y = Neg(x)")
    yield missing + check(static=True, manifest="m.json")
    check("relu.onnx", "onnx", "--update", static=True, manifest="m.json")
    yield check(static=True, manifest="m.json")


@follows("rewrite the model without it")
def test_a_banned_op(check):
    yield check(static=True, banned_ops=["Relu"])
    yield check(static=True)
    other = write_onnx("m.onnx", "y = Max(x, zero)", zero=np.float32(0))
    yield check(other, static=True, banned_ops=["Relu"])


@follows("merge or split its dimensions")
def test_a_rank_above_the_limit(check):
    yield check(static=True, max_rank=1)
    yield check(
        write_onnx("m.onnx", ends="(float[12] x) => (float[12] y)"), static=True, max_rank=1
    )


@follows("export it with its shapes")
def test_a_rank_that_is_left_open(check):
    loose = write_onnx("m.onnx", ends="(float[] x) => (float[] y)")
    yield check(loose, static=True, max_rank=4)
    yield check(static=True, max_rank=4)
    yield check(
        loose, static=True, max_rank=4, known_failures=known("coverage.open-rank", op="Relu")
    )


@follows("drop max_")
def test_a_cost_that_cannot_be_counted(check):
    path = write_onnx("m.onnx", "y = MatMul(x, w)", FREE, w=np.eye(4, dtype="f"))
    yield check(path, static=True, max_multiply_adds=99)
    yield check(path, static=True)
    yield check(
        path, static=True, max_multiply_adds=99, known_failures=known("coverage.unknown-cost")
    )


@follows("a dynamic dimension was baked in")
def test_a_dynamic_size_that_is_fixed(check):
    yield check(static=True, inputs=["float32[N,4]"])
    yield check(write_onnx("m.onnx", ends=FREE), static=True, inputs=["float32[N,4]"])


@follows("export it so that this size")
def test_a_size_that_was_traced_in(check):
    yield check(write_onnx("m.onnx", "y = Reshape(x, s)", FREE, s=np.int64([3, 4])))
    yield check(write_onnx("m.onnx", "y = Reshape(x, s)", FREE, s=np.int64([-1, 4])))


@follows("the check now passes")
def test_a_known_failure_that_is_gone(check):
    yield check(static=True, known_failures=known("coverage.banned-op"))
    yield check(static=True)


@follows("remove it, or correct its rule")
def test_a_known_failure_of_another_rule(check):
    for rule in ("coverage.rank", "coverage.banned-op"):
        yield check(static=True, banned_ops=["Relu"], known_failures=known(rule, op="Relu"))


@follows("mend the file, or if it is known")
def test_a_known_failure_that_is_no_better_than_zeros(check):
    wrong = write_golden("g.npz", error=-30)
    yield check(golden=wrong, known_failures=known("compare.values", "golden"))
    yield check(golden=wrong, known_failures=known("compare.values", "golden", max_error=5.0))


@follows("give it a golden, and check it with its runtime")
def test_evidence_that_a_static_check_lacks(check):
    yield check(static=True, require="runtime")
    yield check(golden="relu.npz", require="runtime")


@follows("give a golden for it")
def test_evidence_for_one_output_of_two(check):
    np.savez("g.npz", input_x=X, output_y=Y)
    yield check(two_outputs(), golden="g.npz", uncompared=["z"], require="runtime")
    yield check(two_outputs(), golden=golden(Y, -X), require="runtime")


@follows("add it, or declare that it is not compared")
def test_an_output_that_the_golden_lacks(check):
    np.savez("g.npz", input_x=X, output_y=Y)
    yield check(two_outputs(), golden="g.npz")
    yield check(two_outputs(), golden="g.npz", uncompared=["z"])
    yield check(two_outputs(), golden=golden(Y, -X))


@follows("add a sample whose values vary", "use inputs and weights that make")
def test_a_golden_that_is_flat(check):
    flat = write_golden("flat.npz", np.ones_like(X))
    yield check(golden=flat)
    yield check(golden=[flat, "relu.npz"])


@follows("if they are meant, list the output")
def test_infinities_that_are_meant(check):
    x = np.where(X > 1.9, np.inf, X).astype("f")
    yield check(golden=write_golden("g.npz", x))
    yield check(golden="g.npz", nonfinite=["y"])


@follows("integers must be equal")
def test_integers_that_are_one_off(check):
    path = write_onnx("m.onnx", "y = Neg(x)", "(int8[12] x) => (int8[12] y)")
    x = np.arange(-60, 60, 10, dtype="int8")
    yield check(path, golden=golden(-x + (x == 20).astype("int8"), x=x))
    floor = {"metric": "sqnr", "limit": 30.0, "reason": "a test"}
    yield check(path, golden="g.npz", quantized=True, tolerances=[floor])


@follows("… holds the values of")
def test_outputs_in_another_order(check):
    yield check(two_outputs(), golden=golden(-X, Y))
    yield check(write_onnx("m.onnx", "z = Relu(x) y = Neg(x)", TWO), golden="g.npz")


@follows("put the outputs in the expected order")
def test_outputs_of_two_shapes_in_another_order(check):
    body, ends = "y = Relu(x) z = Transpose(x)", "(float[3, 4] x) => ({}, {})"
    outputs = "float[3, 4] y", "float[4, 3] z"
    for order in (outputs, outputs[::-1]):
        free = ends.format(*order).replace("=> (float[3, 4]", "=> (float[A, B]")
        free = free.replace("float[4, 3]", "float[C, D]").replace(", float[3, 4]", ", float[A, B]")
        yield check(write_onnx("m.onnx", body, free), golden=golden(X.T, Y))


def loosely(body="y = Relu(x)", result="float[A, B] y", **weights):
    """The file leaves the shape of its output open, so that only a run shows it."""
    return write_onnx("m.onnx", body, f"(float[3, 4] x) => ({result})", **weights)


@follows("reshape it, or its reference")
def test_an_output_of_another_shape(check):
    yield check(loosely(), golden=golden(Y.reshape(2, 6)))
    yield check(loosely(), golden=golden(Y))


@follows("export it in the layout of the reference")
def test_an_output_that_is_transposed(check):
    yield check(loosely(), golden=golden(Y.T))
    yield check(loosely("r = Relu(x) y = Transpose(r)"), golden="g.npz")


@follows("look for a slice, a padding")
def test_an_output_that_is_cut_short(check):
    for rows in (2, 3):
        path = loosely("r = Relu(x) y = Slice(r, a, b)", a=np.int64([0]), b=np.int64([rows]))
        yield check(path, golden=golden(Y))


@follows("check that the reference is this output")
def test_the_reference_of_another_output(check):
    yield check(loosely(), golden=golden(np.cos(X[:2] * 9)))
    yield check(loosely(), golden=golden(Y))


@follows("look for a size that the export took")
def test_an_output_that_does_not_follow_its_input(check):
    for end in (2, 2**31):
        ends, bounds = "(float[N, 4] x) => (float[M, 4] y)", {"a": [0], "b": [end]}
        weights = {name: np.int64(value) for name, value in bounds.items()}
        path = write_onnx("m.onnx", "r = Relu(x) y = Slice(r, a, b)", ends, **weights)
        yield check(path, golden=golden(Y))


@follows("check that the reference is this model's")
def test_the_reference_of_another_model(check):
    yield check(golden=golden(np.abs(X)))
    yield check(golden=golden(Y))


@follows("add a second sample")
def test_a_sample_that_cannot_be_varied(check):
    path = write_onnx("m.onnx", "y = Gather(t, x)", "(int64[1] x) => (float[1, 4] y)", t=X[:1])
    first = golden(X[:1], x=np.int64([0]))
    yield check(path, golden=first)
    yield check(path, golden=first, repeat=False)


@follows("look for a buffer that the model updates")
def test_a_file_that_keeps_state(check):
    body = "r = RandomUniformLike<high=1e-5>(x) y = Add(x, r)"
    yield check(write_onnx("m.onnx", body), golden=golden(X))
    yield check("m.onnx", golden="g.npz", repeat=False)
    yield check(write_onnx("m.onnx", "y = Identity(x)"), golden="g.npz")


@follows("name the version that you ship")
def test_a_version_that_no_profile_knows(check):
    yield check(static=True, settings={"version": "1.99"})
    yield check(static=True, settings={"version": "1.32"})


@pytest.mark.gpu
@follows("scale these values down", rule="fp16.overflow")
def test_values_past_fp16(check):
    def scaled(by, dtype="float16"):
        ends = f"({dtype}[3, 4] x) => ({dtype}[3, 4] y)".replace("float32", "float")
        body, factor = "a = Mul(x, s) b = Mul(a, a) y = Sqrt(b)", np.array(by, dtype)
        reference = golden(np.abs(X * by).astype(dtype), x=X.astype(dtype))
        return check(write_onnx("m.onnx", body, ends, s=factor), "onnx-webgpu", golden=reference)

    yield from (scaled(300), scaled(300 / 8), scaled(300, "float32"))


@follows("give it a golden, or let plain CPU kernels")
def test_an_unknown_version_with_nothing_to_compare_with(check, toy, monkeypatch):
    monkeypatch.setattr(plain, "evaluable", lambda model: False)
    unknown = {"backend": "toy", "settings": {"version": "3.0"}}
    yield check(**unknown)
    yield check(**unknown, golden="relu.npz")


def test_a_user_with_only_a_file_is_told_of_port(check):
    ends = "(float[1, 6, 9] x) => (float[1, 4, 7] y)"
    six = write_onnx("m.onnx", "y = Conv(x, w)", ends, w=np.ones((4, 6, 3), "f"))
    assert "edgeconform port MODEL --backend onnx-webgpu" in check(six, "onnx-webgpu", static=True)
    assert "edgeconform port" not in check(static=True, sha256="0" * 64)
