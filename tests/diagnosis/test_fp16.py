import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.conformance.ranges import audit
from pytest_edgeconform.formats.reader import read
from pytest_edgeconform.rewrites import fp16_safe_norm
from tests.diagnosis.vit import lowered
from tests.onnx_backend.models import NESTED, proto, save

ONES = np.ones((1, 256), np.float32)
SIGNS = np.where(np.arange(256) < 128, ONES, -ONES)
WEIGHTS = {"w": ONES.T, "g": ONES[0], "last": np.array([-1]), "mask": np.minimum(SIGNS, 0) * 1e9}


def onnx_audit(folder, body, x):
    kind = {"float32": "float", "float16": "float16"}[x.dtype.name]
    text = f"g ({kind}[1,{x.size}] x) => ({kind}[?,?] y) {{ {body} }}"
    return audit(read(save(folder, proto(text, **WEIGHTS))), [x], "main")


RMS = "s = Mul(x, x) m = ReduceMean(s, last) r = Sqrt(m) y = Div(x, r)"


@pytest.mark.parametrize(
    ("body", "x", "what", "value", "rewrite"),
    [
        ("e = Exp(x) y = Neg(e)", 12 * ONES, "output of Exp", "162755", ""),
        ("y = Exp(x)", 12 * ONES.astype(np.float16), "output of Exp", "162755", ""),
        ("y = ReduceMean(x, last)", 300 * ONES, "sum of ReduceMean", "76800", ""),
        ("y = MatMul(x, w)", 600 * SIGNS, "running sum of products of MatMul", "76800", ""),
        ("y = LayerNormalization(x, g)", 20 * SIGNS, "sum of squares", "102400", "fp16_safe_norm"),
        (RMS, 20 * SIGNS, "sum of ReduceMean", "102400", "fp16_safe_norm"),
    ],
    ids=["tensor", "halves", "mean", "matmul", "norm", "written norm"],
)
def test_an_overflow_is_named_once_and_its_twin_passes(tmp_path, body, x, what, value, rewrite):
    (finding,) = onnx_audit(tmp_path, body, x).findings
    assert (finding.kind, finding.rewrite) == (Kind.WRONG, rewrite)
    assert all(text in finding.message for text in (what, value, "65504"))
    twin = onnx_audit(tmp_path, body, x / 2)
    assert twin.findings == []
    assert what in twin.notes[0]


def test_a_long_softmax_overflows_its_sum(tmp_path):
    (finding,) = onnx_audit(tmp_path, "y = Softmax(x)", np.ones((1, 70_000), np.float32)).findings
    assert "sum of exponentials of Softmax (node main/0) reaches 70000" in finding.message


@pytest.mark.parametrize(
    ("body", "faults"),
    [
        ("s = Add(x, mask) y = Softmax(s)", []),
        ("m = Mul(x, mask) y = Softmax(m)", ["Mul"]),
        ("m = ReduceMin(mask) s = Add(x, m) y = Softmax(s)", ["ReduceMin"]),
        ("y = Add(x, mask)", ["Add"]),
    ],
)
def test_a_mask_is_harmless_only_on_its_way_into_a_softmax(tmp_path, body, faults):
    assert [finding.op for finding in onnx_audit(tmp_path, body, ONES).findings] == faults


def test_what_a_half_file_keeps_in_float32_is_no_overflow(tmp_path):
    body = "f = Cast<to=1>(x) n = LayerNormalization(f, g) y = Cast<to=10>(n)"
    assert onnx_audit(tmp_path, body, (600 * SIGNS).astype(np.float16)).findings == []


def test_what_the_audit_cannot_see_is_unverified(tmp_path):
    found = audit(read(save(tmp_path, NESTED)), [ONES[:, :4], np.array(True)], "main")
    assert [(f.kind, f.op) for f in found.findings] == [
        (Kind.UNVERIFIED, "Twice"),
        (Kind.UNVERIFIED, "If"),
    ]


def test_a_tflite_mean_over_a_large_map(tmp_path):
    author = Author()
    axes, mean = author.constant(np.array([1, 2], np.int32)), author.tensor([1, 4])
    author.op("MEAN", [author.input([1, 64, 64, 4]), axes], [mean], schema.ReducerOptionsT())
    (tmp_path / "m.tflite").write_bytes(author.finish([mean]))
    model, ones = read(tmp_path / "m.tflite"), np.ones((1, 64, 64, 4), np.float32)
    (finding,) = audit(model, [20 * ones], "main").findings
    assert "the sum of MEAN (node main/0) reaches 81920" in finding.message
    assert "fp16 headroom is 16x" in audit(model, [ones], "main").notes[0]


@pytest.mark.parametrize("backend", ["litert-cpu", "webgpu"])
def test_following_the_advice_on_a_norm_gives_a_pass(tmp_path, backend):
    x, norm = torch.from_numpy(SIGNS[None].copy()), nn.Sequential(nn.LayerNorm(256)).eval()
    x[0, 0, 0] = 600

    def findings():
        subject = lowered(norm, tmp_path, backend, x)
        return audit(subject.model, [x.numpy()], subject.graph().name).findings

    assert [finding.rewrite for finding in findings()] == ["fp16_safe_norm"]
    fp16_safe_norm.apply(norm)
    assert findings() == []
