"""Remedies for half precision, on LiteRT's real GPU accelerator."""

import numpy as np
import pytest

from pytest_edgeconform.worker.parent import Worker
from tests.remedies.following import follows
from tests.remedies.litert_programs import Op, X, real
from tools.litert_probes.program import build

pytestmark = pytest.mark.gpu


@pytest.fixture
def on_gpu(check, tmp_path):
    """The golden is that of ``upstream``, which by default is the same program."""

    def text(result, upstream=None, **keys):
        (tmp_path / "m.tflite").write_bytes(build(result).content)
        made = build(upstream or result)
        inputs = {f"input_{n}": array for n, array in enumerate(made.inputs.values())}
        np.savez("g.npz", **inputs, output_0=made.outputs["output0"])
        return check("m.tflite", "litert-gpu", golden="g.npz", repeat=False, **keys)

    return text


def masked(value):
    scores, hidden = X(1, 2, 4, 8), Op("ROUND", X(1, 1, 1, 8, span=(0, 1)))
    return Op("SOFTMAX", Op("ADD", scores, Op("MUL", hidden, real(value))), beta=1.0)


@follows("use a constant that fp16 holds")
def test_a_mask_of_finfo_min(on_gpu):
    lowest = masked(np.finfo("float32").min)
    yield on_gpu(lowest)
    yield on_gpu(masked(-1e4), lowest)


@follows("if it passes in fp32")
def test_rounding_that_is_magnified(on_gpu):
    x = X(1, 4, 8)
    cancelled = Op("SUB", Op("ABS", Op("ADD", x, real(200))), real(200))
    yield on_gpu(cancelled)
    yield on_gpu(cancelled, precision="fp32")
    yield on_gpu(cancelled, tolerances=[{"limit": 0.2, "reason": "a test"}])


@follows("check at …, or use another driver")
def test_an_adapter_that_ignores_fp16(on_gpu, monkeypatch):
    """Software Vulkan is made to answer as SwiftShader does."""
    call = Worker.call

    def in_fp32(worker, method, *arguments):
        answer = call(worker, method, *arguments)
        return answer | {"precision": "fp32"} if method == "known_answer" else answer

    monkeypatch.setattr(Worker, "call", in_fp32)
    yield from (on_gpu(Op("TANH", X(1, 8)), precision=name) for name in ("fp16", "fp32"))
