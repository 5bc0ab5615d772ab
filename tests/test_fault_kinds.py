"""The faults that users report, each in a real file, with the check that must fire on it.

A port or preprocessing that differs from upstream needs a recipe, and is tested in ``plugin``.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from pytest_edgeconform.backends.litert.author import Author, schema
from tests.executorch_backend.programs import Fn, eager, lower, randn, scrambled
from tests.gate.fixtures import edgeconform, repo
from tests.gate.samples import X, write_onnx

__all__ = ["edgeconform", "repo"]


@pytest.fixture
def fired(edgeconform):
    """Gates a file, and gives the checks that failed, each with its rules."""

    def gate(path, backend, **keys):
        table = {"path": path, "backend": backend, **keys}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        Path("edgeconform.toml").write_text("[[artifact]]\n" + "".join(lines))
        status = edgeconform("check", "--json")
        (artifact,) = json.loads(edgeconform.out)["artifacts"]
        assert not artifact["errors"]
        failed = {
            check["check"]: {finding["rule"] for finding in check["findings"]}
            for check in artifact["checks"]
            if check["findings"]
        }
        assert status == (1 if failed else 0)
        return failed

    return gate


def pte(module, *inputs, backend="webgpu"):
    lower(Path("m.pte"), module, inputs, backend)
    return "m.pte"


def golden(inputs, outputs, path="g.npz"):
    sides = {"input": inputs, "output": outputs}
    np.savez(path, **{f"{side}_{n}": a for side in sides for n, a in enumerate(sides[side])})
    return path


class TestFallback:
    def test_one_op_splits_the_program(self, fired):
        whole = pte(Fn(lambda x: x.relu().exp().tanh()), randn(4, 4))
        assert not fired(whole, "webgpu")
        split = pte(Fn(lambda x: x.relu().cumsum(1).tanh()), randn(4, 4))
        assert fired(split, "webgpu")["coverage"] == {"coverage.partitions", "coverage.cpu-kernel"}

    def test_a_fused_qkv_of_rank_5(self, fired):
        def qkv(x):
            q, k, v = x.reshape(1, 4, 3, 2, 4).permute(2, 0, 3, 1, 4)
            return q + k + v

        file = pte(Fn(qkv), randn(1, 4, 24), backend="portable")
        assert not fired(file, "portable", static=True, max_rank=5)
        assert fired(file, "portable", static=True, max_rank=4) == {"coverage": {"coverage.rank"}}

    @pytest.mark.parametrize("backend", ["webgpu", "xnnpack"])
    def test_no_partitioner_at_all(self, fired, backend):
        file = pte(nn.Linear(4, 4), randn(2, 4), backend="portable")
        assert "coverage.delegate" in fired(file, backend, static=True)["coverage"]


class TestWillNotLoad:
    def test_a_cpu_op_with_no_kernel(self, fired):
        failed = fired(pte(Fn(lambda x: x.sort().values), randn(4), backend="portable"), "portable")
        assert failed["rules"] == {"executorch.missing-kernel"}
        assert "load" in failed

    def test_a_dtype_with_no_shader(self, fired):
        file = pte(Fn(lambda x: x + x), randn(4, 4).half())
        assert set(fired(file, "webgpu", static=True)) == {"rules"}


class TestInputsAndOutputs:
    def test_outputs_of_equal_shape_swapped(self, fired):
        body, outputs = "a = Relu(x) b = Neg(x)", [np.maximum(X, 0), -X]
        write_onnx("m.onnx", body, "(float[3, 4] x) => (float[3, 4] a, float[3, 4] b)")
        assert not fired("m.onnx", "onnx", golden=golden([X], outputs))
        write_onnx("m.onnx", body, "(float[3, 4] x) => (float[3, 4] b, float[3, 4] a)")
        assert "compare.values" in fired("m.onnx", "onnx", golden="g.npz")["golden"]

    def test_a_channels_last_input(self, fired):
        x = randn(1, 3, 4, 4).contiguous(memory_format=torch.channels_last)
        file = pte(nn.Conv2d(3, 4, 1), x)
        failed = fired(file, "webgpu", static=True, inputs=["float32[1,3,4,4]"])
        assert failed["contract"] == {"contract.layout"}
        assert "webgpu.input-layout" in failed["rules"]

    def test_a_dynamic_dimension_exported_as_fixed(self, fired):
        failed = fired("relu.onnx", "onnx", static=True, inputs=["float32[N,4]"])
        assert failed == {"contract": {"contract.dynamic"}}

    def test_a_dimension_declared_dynamic_and_baked_in(self, fired, edgeconform):
        ends = "(float[N, 4] x) => (float[N, 4] y)"
        write_onnx("m.onnx", "y = Reshape(x, shape)", ends, shape=np.int64([3, 4]))
        failed = fired("m.onnx", "onnx", golden=golden([X], [X]))
        assert failed == {"generated": {"generated.baked-size"}}
        both = ["g.npz", golden([X[:2]], [X[:2]], "short.npz")]
        assert fired("m.onnx", "onnx", golden=both)["golden"] == {"onnx.run"}


class TestDelegatedButWrong:
    @pytest.mark.parametrize("bias", [True, False])
    def test_a_known_bad_pattern(self, fired, bias):
        norm, x = scrambled(nn.LayerNorm(8, bias=bias)), randn(2, 8)
        failed = fired(pte(norm, x), "webgpu", golden=golden([x], eager(norm, [x])))
        assert ("rules" in failed, "coverage" in failed) == (not bias, False)

    @pytest.mark.gpu
    def test_the_real_runtime_on_operands_of_two_ranks(self, fired):
        x, scale = randn(17, 32).numpy(), randn(1, 1, 32).numpy()
        author = Author()
        inputs, y = [author.input(x.shape), author.constant(scale)], author.tensor([1, 17, 32])
        author.op("MUL", inputs, [y], schema.MulOptionsT())
        Path("m.tflite").write_bytes(author.finish([y]))
        assert not fired("m.tflite", "litert-cpu", golden=golden([x], [x * scale]))
        failed = fired("m.tflite", "litert-gpu", golden="g.npz", precision="fp32")
        assert {"compare.values", "cause.runtime"} <= failed["golden"]


@pytest.mark.parametrize(("value", "overflows"), [(1, False), (30, True)])
def test_fp16_overflow_in_a_sum_over_a_large_map(fired, value, overflows):
    x = np.random.default_rng(0).uniform(value, 2 * value, (2, 64, 64)).astype(np.float32)
    ends = "(float[2, 64, 64] x) => (float[2, 1, 1] y)"
    write_onnx("m.onnx", "y = ReduceMean(x, axes)", ends, axes=np.int64([1, 2]))
    file = golden([x], [x.mean((1, 2), keepdims=True)])
    assert set(fired("m.onnx", "onnx", golden=file, audit=True)) == (
        {"audit"} if overflows else set()
    )


class Spoiled(nn.Module):
    """Right on its first run, and wrong in the same way on every later one."""

    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(4))

    def forward(self, x):
        y = x + self.state
        self.state.copy_(torch.full_like(x, 5))
        return y


def test_right_once_then_garbage(fired):
    x = randn(4)
    file = pte(Spoiled(), x, backend="portable")
    assert fired(file, "portable", golden=golden([x], [x])) == {"repeat": {"repeat.changed"}}
