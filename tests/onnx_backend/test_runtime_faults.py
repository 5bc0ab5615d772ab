"""What the static profiles say of files that the runtime's core or its CPU kernels fail on."""

import numpy as np
import pytest

from pytest_edgeconform.checks.findings import Kind
from tests.onnx_backend.models import artifact, proto, save
from tools.onnx_probes.probe import Probe
from tools.onnx_probes.trials import _only_rounding


@pytest.fixture
def foreseen(tmp_path):
    def rules(model, backend="onnx", version="1.32", **settings):
        subject = artifact(save(tmp_path, model), backend, version=version, **settings)
        findings = subject.check_rules(static=True).findings
        return [(finding.rule.removeprefix("onnx."), finding.kind) for finding in findings]

    return rules


def node(inputs, call, opset, outputs="float[] y"):
    return proto(f"g ({inputs}) => ({outputs}) {{ {call} }}", opset)


def attention(mask="float[4,6]", form="", opset=24):
    inputs = f"float[1,2,4,8] q, float[1,2,6,8] k, {mask} m"
    results, outputs = ("y, , , s", "float[] y, float[] s") if form else ("y", "float[] y")
    return node(inputs, f"{results} = Attention{form}(q, k, k, m)", opset, outputs)


def conv_integer(points):
    inputs = f"uint8[1,1,3,3] x, uint8[2,1,2,2] w, uint8 a, {points} b"
    return node(inputs, "y = ConvInteger(x, w, a, b)", 18, "int32[] y")


def unpool(axes):
    ones = ",".join("1" * axes)
    inputs = f"float[1,1,{ones}] x, int64[1,1,{ones}] i"
    return node(inputs, f"y = MaxUnpool<kernel_shape=[{ones}]>(x, i)", 22)


def power(exponent):
    return node(f"float[2] x, {exponent}[2] e", "y = Pow(x, e)", 18)


def swish(opset):
    return node("float[2] x", "y = Swish(x)", opset)


def extreme(op, size):
    return node(f"bool[2,{size}] x", f"y = {op}(x)", 20, "bool[] y")


def along(axis):
    return proto("g (bool[2,0] x) => (bool[] y) { y = ReduceMax(x, a) }", 20, a=np.array([axis]))


SCORES = "<is_causal={}, qk_matmul_output_mode={}>"
#: The rule and its verdict, a file that has the fault, and one like it that does not.
CPU_FAULTS = [
    ("attention-mask", Kind.REFUSED, attention("float[4,4]"), attention()),
    ("attention-mask", Kind.REFUSED, attention("float[4,1]"), attention("float[4,4]", opset=25)),
    (
        "attention-scores",
        Kind.UNVERIFIED,
        attention(form=SCORES.format(1, 2)),
        attention(form=SCORES.format(1, 3)),
    ),
    (
        "attention-scores",
        Kind.UNVERIFIED,
        attention("bool[4,6]", SCORES.format(0, 2)),
        attention(form=SCORES.format(0, 2)),
    ),
    ("conv-zero-points", Kind.REFUSED, conv_integer("uint8[2]"), conv_integer("uint8[1]")),
    ("unpool-rank", Kind.REFUSED, unpool(4), unpool(3)),
    ("empty-bool", Kind.REFUSED, extreme("ReduceMax", 0), extreme("ReduceMax", 1)),
    ("empty-bool", Kind.REFUSED, extreme("ReduceMin", 0), extreme("ReduceMin", 1)),
    ("empty-bool", Kind.REFUSED, along(-1), along(0)),
    ("no-kernel", Kind.UNVERIFIED, power("uint32"), power("int32")),
    ("no-kernel", Kind.UNVERIFIED, swish(25), swish(24)),
]


@pytest.mark.parametrize(("rule", "kind", "faulty", "healthy"), CPU_FAULTS)
def test_the_faults_of_the_cpu_provider(foreseen, rule, kind, faulty, healthy):
    assert (foreseen(faulty), foreseen(healthy)) == ([(rule, kind)], [])


def ranked(body, dimensions="3,4"):
    text = f"g (float[{dimensions}] x) => (float[] y) {{ s = Shape(x) n = Size(s) {body} }}"
    return proto(text, one=np.array(1), far=np.array(99), first=np.array([0]))


def axes(start="one", step="one"):
    return f"r = Range({start}, n, {step}) y = Cast<to=1>(r)"


#: Files that ask for a rank, and the verdict in a browser.
RANKS = {
    "range": (ranked(axes()), Kind.REFUSED),
    "copied start": (ranked(f"a = Identity(one) {axes('a')}"), Kind.REFUSED),
    "table": (ranked("u = Unsqueeze(n, first) y = ConstantOfShape(u)"), Kind.REFUSED),
    "expand": (ranked("u = Unsqueeze(n, first) y = Expand(x, u)", "3,1"), Kind.UNVERIFIED),
    "equal lengths": (ranked(axes(step="far")), Kind.UNVERIFIED),
    "dynamic": (ranked(axes(), "N,4"), None),
    "product is the rank": (ranked(axes(), "1,2"), None),
    "computed start": (ranked(f"a = Sub(n, one) {axes('a')}"), None),
    "only a value": (ranked("f = Cast<to=1>(n) y = Mul(x, f)"), None),
}


@pytest.mark.parametrize("form", RANKS)
def test_a_rank_that_the_web_runtime_miscounts(foreseen, form):
    model, kind = RANKS[form]
    for build in ("jsep", "webgpu"):
        assert dict(foreseen(model, "onnx-web", "1.31", build=build)).get("shape-size") is kind
    assert foreseen(model) == []


def test_a_cast_like_of_a_constant_is_not_folded(foreseen):
    def scaled(opset):
        body = "a = Constant<value_float=2.0>() c = CastLike(a, x) y = Mul(c, x)"
        return foreseen(node("float[3] x", body, opset), "onnx-web", "1.31", build="jsep")

    assert (scaled(24), scaled(18)) == ([("placement", Kind.UNVERIFIED)], [])


@pytest.mark.parametrize(
    ("inputs", "answer", "result", "excused"),
    [(18, 3e-8, 0, True), (18, 3e-8, 1e-3, False), (18, 1e-3, 0, False), (1e-8, 3e-8, 0, False)],
)
def test_a_probe_is_excused_only_below_the_last_digit_of_its_inputs(
    inputs, answer, result, excused
):
    probe = Probe("loss", swish(24), {"x": np.float32([inputs])}, [np.float32([answer])])
    assert _only_rounding(probe, [np.float32([result])], 1e-3) == excused
