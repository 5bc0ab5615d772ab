"""Remedies for ``.onnx`` files, each written in ONNX's own text syntax."""

import numpy as np
import pytest

from tests.gate.samples import write_onnx
from tests.onnx_backend.models import artifact, proto, save
from tests.onnx_backend.test_runtime_faults import SCORES, attention, conv_integer, ranked, unpool
from tests.remedies.following import Claim, follows, printed, static_findings

JSEP = {"backend": "onnx-web", "version": "1.31", "build": "jsep"}
IMAGE = "float[1,1,5,5] x"


def graph(inputs, body, outputs="float[?,?,?,?] y", opset=18, **weights):
    arrays = {name: np.asarray(values) for name, values in weights.items()}
    return proto(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **arrays)


def resize(options="", operands=", , , sizes", **weights):
    return graph(IMAGE, f"y = Resize{options}(x{operands})", **weights)


def transposed(pads, body="", result="y", **weights):
    kernel = np.ones((1, 1, 3, 3), np.float32)
    call = f"{result} = ConvTranspose<pads={pads}>(x, w) {body}"
    return graph(IMAGE, call, w=kernel, **weights)


def softmax(opset):
    return graph("float[2,3,4] x", "y = Softmax<axis=1>(x)", "float[2,3,4] y", opset)


def relu(opset=18, op="Relu"):
    return graph("float[2] x", f"y = {op}(x)", "float[2] y", opset)


CROP = '<coordinate_transformation_mode="tf_crop_and_resize", mode="linear"{}>'
SIZES, SHIFTS = (
    {"sizes": [1, 1, 10, 10]},
    {"near": [0], "far": [3], "two": [2], "end": [5], "axis": [3]},
)
#: For each rule: the settings, a file that breaks it, and the file once the remedy is followed.
FILES = {
    "attention-mask": ({}, attention("float[4,1]"), attention("float[4,6]")),
    "attention-scores": (
        {},
        attention(form=SCORES.format(1, 2)),
        attention(form=SCORES.format(1, 3)),
    ),
    "conv-zero-points": ({}, conv_integer("uint8[2]"), conv_integer("uint8")),
    "custom-op": ({}, relu(op="mine.Relu"), relu()),
    "empty-bool": (
        {},
        graph("bool[2,0] x", "y = ReduceMax(x)", "bool[1,1] y", 20),
        graph("bool[2,0] x", "i = Cast<to=6>(x) y = ReduceMax(i)", "int32[1,1] y", 20),
    ),
    "unknown-op": ({}, relu(18, "Gelu"), relu(20, "Gelu")),
    "unpool-rank": (
        {},
        unpool(4),
        graph(
            "float[1] x, int64[1] i",
            "y = ScatterElements(zero, i, x)",
            "float[1] y",
            zero=np.float32([0]),
        ),
    ),
    "version": ({}, relu(99), relu(18)),
    "conv-transpose-pads": (
        JSEP,
        transposed([0, 0, 0, 2]),
        transposed([0, 0, 0, 0], "y = Slice(c, near, end, axis)", "c", **SHIFTS),
    ),
    "cpu-node": (
        JSEP,
        relu(op="Softplus"),
        graph(
            "float[2] x", "e = Exp(x) s = Add(e, one) y = Log(s)", "float[2] y", one=np.float32(1)
        ),
    ),
    "dft-precision": (
        JSEP | {"build": "webgpu"},
        graph("float[1,4,1] x", "y = DFT(x)", "float[1,4,2] y", 17),
        graph("float[1,4] x", "y = MatMul(x, basis)", "float[1,8] y", basis=np.ones((4, 8), "f")),
    ),
    "pool-dilations": (
        JSEP,
        graph(IMAGE, "y = MaxPool<kernel_shape=[1,2], dilations=[1,2]>(x)"),
        graph(
            IMAGE,
            "a = Slice(x, near, far, axis) b = Slice(x, two, end, axis) d = Sub(b, a) "
            "r = Relu(d) y = Add(a, r)",
            **SHIFTS,
        ),
    ),
    "pow-types": (
        JSEP,
        graph("float[2] x, int32[2] e", "y = Pow(x, e)", "float[2] y"),
        graph("float[2] x, int32[2] e", "f = Cast<to=1>(e) y = Pow(x, f)", "float[2] y"),
    ),
    "resize-crop-axes": (
        JSEP,
        resize(
            CROP.format(", axes=[2,3]"),
            ", roi, , sizes",
            roi=np.float32([0, 0, 1, 1]),
            sizes=[3, 3],
        ),
        resize(
            CROP.format(""), ", roi, , sizes", roi=np.float32([0] * 4 + [1] * 4), sizes=[1, 1, 3, 3]
        ),
    ),
    "resize-negative-axes": (
        JSEP,
        resize("<axes=[-2,-1]>", sizes=[10, 10]),
        resize("<axes=[2,3]>", sizes=[10, 10]),
    ),
    "resize-rounding": (
        JSEP,
        resize(operands=", , scales", scales=np.float32([1, 1, 1.5, 1.5])),
        resize(sizes=[1, 1, 7, 7]),
    ),
    "resize-scale-axes": (
        JSEP,
        resize("<axes=[2,3]>", ", , scales", scales=np.float32([2, 2])),
        resize(operands=", , scales", scales=np.float32([1, 1, 2, 2])),
    ),
    "shape-size": (
        JSEP,
        ranked("r = Range(one, n, one) y = Cast<to=1>(r)"),
        graph("float[3,4] x", "y = Mul(x, r)", "float[3,4] y", r=np.float32([1])),
    ),
    "softmax-axis": (JSEP, softmax(11), softmax(13)),
}
CLAIMS = {rule: Claim(f"onnx.{rule}") for rule in FILES}


@pytest.mark.parametrize("rule", FILES)
def test_the_remedy_cures_the_file(rule, tmp_path):
    settings, *files = FILES[rule]
    made = (artifact(save(tmp_path, file), **settings) for file in files)
    CLAIMS[rule].hold(*(printed(static_findings(one)) for one in made))


@follows("cast to one of")
def test_a_type_with_no_kernel(check):
    ends = "(int16[2] x) => (int16[2] y)"
    yield check(write_onnx("m.onnx", "y = Relu(x)", ends), static=True)
    cast = "f = Cast<to=1>(x) r = Relu(f) y = Cast<to=5>(r)"
    yield check(write_onnx("m.onnx", cast, ends), static=True)


@follows("export at another opset", "to see if the runtime", rule="onnx.no-kernel")
def test_an_opset_with_no_kernel(tmp_path, check):
    yield check(save(tmp_path, relu(25, "Swish")), static=True)
    yield check(save(tmp_path, relu(24, "Swish")), static=True)


@pytest.mark.gpu
@follows(rule="onnx.suspect")
def test_a_node_like_probes_that_failed(tmp_path, check):
    body, ends = "y = ReduceMax(x, axes)", "float[3,1] y"
    path = save(tmp_path, graph("float[3,4] x", body, ends, 20, axes=[1]))
    yield check(path, "onnx-webgpu", static=True)
    yield check(path, "onnx-webgpu")


@pytest.mark.gpu
@follows(rule="onnx.placement")
def test_a_node_that_no_probe_had(tmp_path, check):
    body = "a = Constant<value_float=2.0>() q = QuantizeLinear(x, a) y = DequantizeLinear(q, a)"
    path = save(tmp_path, graph("float[3,4] x", body, "float[3,4] y"))
    allowed = ["QuantizeLinear", "DequantizeLinear"]
    yield check(path, "onnx-webgpu", static=True, allowed_cpu_ops=allowed)
    yield check(path, "onnx-webgpu", allowed_cpu_ops=allowed)
