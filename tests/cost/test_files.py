"""The cost of files that are written op by op, against figures that are worked out by hand."""

from dataclasses import replace
from pathlib import Path

import onnx.parser
import pytest

from pytest_edgeconform.formats import reader
from pytest_edgeconform.formats.cost import Cost, cost_of, cost_of_graph
from pytest_edgeconform.formats.graph import Delegate, Graph, HiddenOp, Model, Node, Origin, Tensor
from pytest_edgeconform.formats.pte import Jump
from tools.litert_probes.program import C, Composite, Op, X, build

HEADER = '<ir_version: 10, opset_import: ["": 23, "mine": 1, "com.microsoft": 1]>'
SQUARES = "g (float[4, 4] x, bool c, int64 n) => (float[4, 4] y)"
BODY = "body = b (int64 i, bool go, float[4, 4] a) => (bool on, float[4, 4] z)"
LOOP = f"<{BODY} {{ on = Identity(go) z = MatMul(a, a) }}>"


@pytest.fixture
def onnx_cost(tmp_path):
    def cost(text):
        onnx.save(onnx.parser.parse_model(HEADER + text), tmp_path / "m.onnx")
        return cost_of(reader.read(tmp_path / "m.onnx"))

    return cost


def tensor(*shape, dtype="float32"):
    return Tensor("t", dtype, shape)


def alone(op, inputs, output, **fields):
    return Graph("g", inputs, (output,), (Node("g/0", op, inputs, (output,), **fields),))


@pytest.mark.parametrize(
    ("inputs", "call", "output", "expected"),
    [
        ("float[5,2] a, float[5,3] b", "Gemm<transA=1>(a, b)", "float[2,3]", 30),
        ("uint8[2,5] a, uint8[5,3] b", "MatMulInteger(a, b)", "int32[2,3]", 30),
        (
            "float[7,2,5] a, float[7,3,5] b",
            'Einsum<equation="...ik,...jk->...ij">(a, b)',
            "float[7,2,3]",
            210,
        ),
        (
            "uint8[1,4,5,5] a, float s, uint8 z, uint8[6,2,3,3] w",
            "QLinearConv<group=2>(a, s, z, w, s, z, s, z)",
            "uint8[1,6,3,3]",
            54 * 18,
        ),
        (
            "float[3,2,5] a, float[2,12,5] w, float[2,12,4] r",
            'GRU<hidden_size=4, direction="bidirectional">(a, w, r)',
            "float[3,2,2,4]",
            3 * 2 * 2 * 12 * (5 + 4),
        ),
        (
            "float[1,4,3,8] q, float[1,2,5,8] k, float[1,2,5,6] v, float[1,2,2,8] p, "
            "float[1,2,2,6] r",
            "Attention(q, k, v, , p, r)",
            "float[1,4,3,6]",
            4 * 3 * 7 * (8 + 6),
        ),
        (
            "float[2,3,8] q, float[2,5,8] k",
            "com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)",
            "float[2,3,8]",
            2 * 3 * 5 * 16,
        ),
        (
            "float[2,3,8] a, float[8,24] w",
            "com.microsoft.Attention<num_heads=2>(a, w)",
            "float[2,3,8]",
            6 * 8 * 24 + 6 * 3 * 16,
        ),
        (
            "float[2,32] a, uint8[6,1,16] w, float[6] s",
            "com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=32>(a, w, s)",
            "float[2,6]",
            2 * 32 * 6,
        ),
    ],
)
def test_onnx_products(onnx_cost, inputs, call, output, expected):
    assert onnx_cost(f"g ({inputs}) => ({output} y) {{ y = {call} }}").multiply_adds == expected


@pytest.mark.parametrize(
    ("body", "products"),
    [
        (
            "y = If(c) <then_branch = a () => (float[4, 4] o) { o = MatMul(x, x) }, else_branch ="
            " b () => (float[4, 4] p) { q = MatMul(x, x) p = MatMul(q, x) }>",
            2,
        ),
        (f"m = Constant<value = int64 {{5}}>() y = Loop(m, c, x) {LOOP}", 5),
        (
            "y, rows = Scan(x, x) <num_scan_inputs = 1, body = b (float[4, 4] a, float[4] row) =>"
            " (float[4, 4] z, float[4] r) { z = MatMul(a, a) r = Neg(row) }>",
            4,
        ),
        ("t = mine.Square(x) y = mine.Square(t)", 2),
    ],
)
def test_onnx_subgraphs_count_as_often_as_they_run(onnx_cost, body, products):
    square = '<domain: "mine", opset_import: ["": 23]> Square (a) => (b) { b = MatMul(a, a) }'
    assert onnx_cost(f"{SQUARES} {{ {body} }} {square}").multiply_adds == 64 * products


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{SQUARES} {{ y = Loop(n, c, x) {LOOP} }}", "loop"),
        (f"{SQUARES} {{ y = mine.Secret(x) }}", "no formula for Secret"),
        (f"{SQUARES} {{ y = com.microsoft.MoE(x) }}", "no formula for MoE"),
        (f"{SQUARES} {{ y = Conv(x) }}", "do not fit"),
        (f'{SQUARES} {{ y = Einsum<equation="abc,d">(x, x) }}', "do not fit"),
        ("g (float[N, 4] x, float[4, 4] w) => (float[N, 4] y) { y = MatMul(x, w) }", "bound"),
    ],
)
def test_what_cannot_be_counted_is_unknown_and_not_zero(onnx_cost, text, reason):
    cost = onnx_cost(text)
    assert cost.multiply_adds is None
    assert reason in cost.unknown["multiply_adds"]


def test_a_skip_connection_stays_live(onnx_cost):
    chain = "g (float[100] x) => (float[100] y) {{ a = Exp(x) b = Sin(a) y = Add(b, {}) }}"
    assert onnx_cost(chain.format("b")) == Cost(0, 800, 3)
    assert onnx_cost(chain.format("x")) == Cost(0, 1200, 3)


def test_a_cast_weight_is_a_weight_and_a_broadcast_one_is_not(onnx_cost):
    head = "g (float[1] x) => (float[1] y) <float16[4] w = {0, 0, 0, 0}, int64[2] s = {25, 4}>"
    tail = "r = ReduceSum<keepdims=0>(t) y = Add(x, r)"
    assert onnx_cost(f"{head} {{ t = Cast<to=1>(w) {tail} }}").peak_bytes == 8
    grown = onnx_cost(f"{head} {{ f = Cast<to=1>(w) t = Expand(f, s) {tail} }}")
    assert grown.peak_bytes == 4 + 400 + 4


def test_a_composite_counts_its_decomposition(tmp_path):
    x = X(2, 5, 3)
    body = Op("BATCH_MATMUL", x, C(2, 5, 4), adjX=True)
    (tmp_path / "m.tflite").write_bytes(build(Composite("mine.product", body, x)).content)
    assert cost_of(reader.read(tmp_path / "m.tflite")) == Cost(2 * 3 * 4 * 5, 4 * (30 + 24), 2)


def test_a_fused_litert_lstm_counts_its_matrices_and_not_its_state():
    gates = [tensor(4, 5)] * 4 + [tensor(4, 4)] * 4
    inputs = (tensor(2, 3, 5), *gates, *[None] * 3, *[tensor(4)] * 4, None, None, tensor(2, 4))
    graph = alone("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, tensor(2, 3, 4))
    graph.inputs = inputs[:1]
    assert cost_of_graph(graph, "tflite").multiply_adds == 6 * 16 * (5 + 4)


def test_a_litert_product_of_unknown_rank_is_unknown():
    graph = alone("FULLY_CONNECTED", (tensor(), tensor(4, 5)), tensor())
    assert cost_of_graph(graph, "tflite").multiply_adds is None


def test_an_opaque_payload_is_unknown_in_every_figure_that_it_hides():
    graph = alone("delegate", (tensor(4),), tensor(4), delegate=Delegate("QnnBackend", 10))
    plain = alone("aten.mm.default", (tensor(2, 2),) * 2, tensor(2, 2))
    cost = cost_of(Model(Path("m.pte"), "pte", 0, {"forward": graph, "other": plain}))
    assert str(cost) == "unknown multiply-adds, unknown peak live bytes, unknown ops"
    graph.nodes[0].origin = Origin(hidden=(HiddenOp("aten.relu.default", 1, Origin()),) * 3)
    assert cost_of_graph(graph, "pte").ops == 3


def test_a_product_that_a_jump_repeats_is_unknown():
    graph = alone("aten.mm.default", (tensor(2, 2),) * 2, tensor(2, 2))
    forward, back = (
        replace(graph, details={"steps": (*graph.nodes, Jump(tensor(dtype="bool"), to))})
        for to in (2, 0)
    )
    assert cost_of_graph(forward, "pte").multiply_adds == 8
    assert cost_of_graph(back, "pte").multiply_adds is None
