import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.conformance.ranges import OVERFLOW, SUM_OVERFLOW, audit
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
        ("y = Add(x, mask)", []),
        ("s = Add(x, mask) t = Mul(s, g) y = LogSoftmax(t)", []),
        ("s = Add(x, mask) m = ReduceMax(s, last) d = Sub(s, m) y = Exp(d)", []),
        ("c = Less(x, mask) y = Where(c, mask, x)", []),
        ("s = Add(x, mask) y = MatMul(s, w)", ["MatMul"]),
        ("m = Neg(mask) y = Add(x, m)", ["Neg"]),
    ],
)
def test_a_mask_is_harmless_while_it_is_only_added_or_selected(tmp_path, body, faults):
    assert [finding.op for finding in onnx_audit(tmp_path, body, ONES).findings] == faults


def test_what_a_half_file_keeps_in_float32_is_no_overflow(tmp_path):
    body = "f = Cast<to=1>(x) n = LayerNormalization(f, g) y = Cast<to=10>(n)"
    assert onnx_audit(tmp_path, body, (600 * SIGNS).astype(np.float16)).findings == []


@pytest.mark.parametrize(("end", "faults"), [("Softmax(f)", []), ("Mul(f, f)", ["Mul"])])
def test_a_cast_to_float32_does_not_undo_an_overflow(tmp_path, end, faults):
    body = f"s = Add(x, x) f = Cast<to=1>(s) n = {end} t = Tanh(n) y = Cast<to=10>(t)"
    found = onnx_audit(tmp_path, body, (4e4 * np.minimum(SIGNS, 0)).astype(np.float16))
    assert [finding.op for finding in found.findings] == faults


@pytest.mark.parametrize("mask", ["mask", "m"], ids=["stored", "computed"])
@pytest.mark.parametrize("x", [ONES, 0 * ONES], ids=["ones", "zeros"])
def test_no_input_is_blamed_for_a_constant_past_the_range(tmp_path, mask, x):
    found = onnx_audit(tmp_path, f"m = Identity(mask) p = Mul(x, {mask}) y = Softmax(p)", x)
    assert found.constants == found.findings
    assert [(finding.rule, finding.op) for finding in found.constants] == [(OVERFLOW, "Mul")]


def test_an_overflow_that_the_input_brings_is_not_a_constant(tmp_path):
    found = onnx_audit(tmp_path, "y = Exp(x)", 12 * ONES)
    assert (len(found.findings), found.constants) == (1, [])


@pytest.mark.parametrize(
    ("end", "faults"),
    [
        ("y = Tanh(a)", []),
        ("t = Tanh(a) y = Add(t, c)", ["Mul"]),
        ("k = Constant<value_float=1e-5>() d = Mul(a, k) y = Tanh(d)", ["Mul"]),
    ],
    ids=["saturates", "also escapes", "is scaled back"],
)
def test_an_overflow_that_only_saturates_is_harmless(tmp_path, end, faults):
    found = onnx_audit(tmp_path, f"s = Mul(x, x) c = Mul(s, x) a = Add(c, x) {end}", 50 * SIGNS)
    assert [finding.op for finding in found.findings] == faults


@pytest.mark.parametrize(
    ("body", "x", "rules"),
    [
        ("y = ReduceMean(x, last)", 300 * ONES, [SUM_OVERFLOW]),
        ("y = LayerNormalization(x, g)", 20 * SIGNS, [SUM_OVERFLOW]),
        ("y = LayerNormalization(x, g)", 600 * SIGNS, [OVERFLOW]),
        ("h = Cast<to=10>(g) y = LayerNormalization(x, h)", 600 * SIGNS.astype(np.float16), []),
    ],
)
def test_a_sum_that_a_kernel_may_keep_in_float32_has_its_own_rule(tmp_path, body, x, rules):
    assert [finding.rule for finding in onnx_audit(tmp_path, body, x).findings] == rules


LOOP = """
g (float16[4] x, int64 turns) => (float16[4] y) {
    y = Loop(turns, , x) <body = b (int64 i, bool c, float16[4] v) => (bool d, float16[4] r) {
        d = Identity(c)
        e = mine.Grow<by = 4.0>(v)
        r = Sqrt(e)
    }>
}
<domain: "mine", opset_import: ["": 18]> Grow <by> (a) => (b) {
    k = Constant<value_float: float = @by>() h = Cast<to=10>(k) m = Mul(a, h) b = Mul(m, m)
}
"""


@pytest.mark.parametrize(("turns", "nodes"), [(3, []), (4, ["mine:Grow/3"])])
def test_the_audit_goes_into_loops_and_functions(tmp_path, turns, nodes):
    found = audit(read(save(tmp_path, LOOP)), [np.ones(4, np.float16), np.array(turns)], "main")
    assert [node for finding in found.findings for node in finding.nodes] == nodes


def test_the_rest_of_a_long_loop_is_unverified(tmp_path):
    found = audit(read(save(tmp_path, LOOP)), [np.zeros(4, np.float16), np.array(65)], "main")
    assert [(f.kind, f.op) for f in found.findings] == [(Kind.UNVERIFIED, "Loop")]


@pytest.mark.parametrize(("taken", "ops"), [(True, ["Exp"]), (False, [])])
def test_the_audit_goes_into_the_branch_that_is_taken(tmp_path, taken, ops):
    model = read(save(tmp_path, NESTED.replace("o = Relu(q)", "e = Exp(q) o = Log(e)")))
    found = audit(model, [6 * ONES[:, :4], np.array(taken)], "main")
    assert [finding.op for finding in found.findings] == ops


def tflite_control_flow(op):
    """Each squares ``x``: ``IF`` unless its flag is off, and ``WHILE`` until it passes 1000."""
    author = Author()
    main = author.graph

    def subgraph(name, options, limit=None):
        author.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        x, result = author.input([1]), author.tensor([1], "bool" if limit else "float32")
        other = author.constant(np.array([limit], np.float32)) if limit else x
        author.op(name, [x] if name == "NEG" else [x, other], [result], options)
        author.graph.outputs = [result]
        author.model.subgraphs.append(author.graph)
        author.graph = main
        return len(author.model.subgraphs) - 1

    x, y, square = author.input([1]), author.tensor([1]), subgraph("MUL", schema.MulOptionsT())
    if op == "IF":
        options = schema.IfOptionsT(square, subgraph("NEG", None))
        author.op("IF", [author.input([1], "bool"), x], [y], options)
    elif op == "COMPOSITE":
        # Two calls of one subgraph, the first of them on a constant.
        options = schema.StableHLOCompositeOptionsT("test.square", square, [0])
        for source, result in ((author.constant(ONES[0, :1]), author.tensor([1])), (x, y)):
            author.op("STABLEHLO_COMPOSITE", [source], [result], options)
    else:
        author.op("WHILE", [x], [y], schema.WhileOptionsT(subgraph("LESS", None, 1000), square))
    return author.finish([y])


@pytest.mark.parametrize(
    ("op", "x", "flags", "ops"),
    [
        ("IF", 300, [True], ["MUL"]),
        ("IF", 300, [False], []),
        ("WHILE", 5, [], ["MUL"]),
        ("WHILE", 6, [], []),
        ("COMPOSITE", 300, [], ["MUL"]),
        ("COMPOSITE", 200, [], []),
    ],
)
def test_the_audit_goes_into_tflite_subgraphs(tmp_path, op, x, flags, ops):
    (tmp_path / "m.tflite").write_bytes(tflite_control_flow(op))
    inputs = [np.array([x], np.float32), *(np.array([flag]) for flag in flags)]
    found = audit(read(tmp_path / "m.tflite"), inputs, "main")
    assert [finding.op for finding in found.findings] == ops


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
