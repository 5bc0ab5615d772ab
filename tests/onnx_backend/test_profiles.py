"""What the static profiles of the GPU providers say of a file."""

from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform.cli.main import main
from pytest_edgeconform.profiles.onnx import gpu
from tests.onnx_backend.models import NESTED, artifact, proto, save

TARGETS = {
    "0.5": ("onnx-webgpu", {"version": "1.32", "provider": "0.5"}),
    "0.6": ("onnx-webgpu", {"version": "1.32", "provider": "0.6"}),
    "jsep": ("onnx-web", {"version": "1.31", "build": "jsep"}),
    "webgpu": ("onnx-web", {"version": "1.31", "build": "webgpu"}),
}
PLAIN = "dilations=[1,1], strides=[1,1], pads=[0,0,0,0]"


@pytest.fixture
def foreseen(tmp_path):
    def rules(model, target="0.5"):
        backend, settings = TARGETS[target]
        subject = artifact(save(tmp_path, model), backend, **settings)
        findings = subject.check_rules(static=True).findings
        return [(finding.rule.removeprefix("onnx."), finding.op) for finding in findings]

    return rules


def graph(body, opset=18, x="float[2,4]", y="float[2,4]", **weights):
    arrays = {name: np.asarray(value) for name, value in weights.items()}
    return proto(f"g ({x} x) => ({y} y) {{ {body} }}", opset, **arrays)


def conv(channels=6, maps=8, kernel=3, size=8, form=PLAIN, opset=18):
    weight = np.ones((maps, channels // (2 if "group" in form else 1), kernel, kernel), np.float32)
    x = f"float[1,{channels},{size},{size}]"
    return graph(f"y = Conv<{form}>(x, w)", opset, x, "float[1,?,?,?]", w=weight)


@pytest.mark.parametrize("target", TARGETS)
def test_a_static_check_passes_a_healthy_file_for_the_gpu(tmp_path, capsys, target):
    backend, settings = TARGETS[target]
    options = [f"--set={name}={value}" for name, value in settings.items()]
    path = save(tmp_path, conv(channels=8))
    assert main(["check", str(path), "--backend", backend, "--static", *options]) == 0
    assert "profile" in capsys.readouterr().out


def test_a_kernel_belongs_to_a_version_an_opset_and_a_type(foreseen):
    guard = graph("n = IsNaN(x) y = Where(n, x, x)")
    assert (foreseen(guard, "0.5"), foreseen(guard, "0.6")) == ([("cpu-node", "IsNaN")], [])
    assert foreseen(conv(8, opset=22), "jsep") == [("cpu-node", "Conv")]
    assert foreseen(conv(8, opset=22), "webgpu") == []
    assert foreseen(graph("y = Add(x, x)", x="int64[2,4]", y="int64[2,4]")) == [("cpu-node", "Add")]


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (graph("y = Add(x, x)", x="uint16[2,4]", y="uint16[2,4]"), "0.5"),
        (graph("y = Add(x, x)", x="float16[2,4]", y="float16[2,4]"), "jsep"),
        (graph("y = Neg(x)", x="float[1,1,1,1,1,1,1,1,2]", y="float[1,1,1,1,1,1,1,1,2]"), "0.5"),
    ],
    ids=["type", "float16 in a browser", "rank"],
)
def test_what_no_probe_covers_is_no_pass(foreseen, model, target):
    assert [rule for rule, _ in foreseen(model, target)] == ["placement"]


def test_a_node_that_is_like_failed_probes_is_no_pass(foreseen):
    shape = "float[1,4,8,8,8]"
    body, weight = "y = Conv<group=2>(x, w)", np.ones((4, 2, 1, 1, 1), np.float32)
    assert foreseen(graph(body, x=shape, y=shape, w=weight)) == [("suspect", "Conv")]


def test_a_tensor_past_the_least_binding_limit_is_no_pass(foreseen):
    large = "float[8192,8192]"
    assert ("suspect", "Neg") in foreseen(graph("y = Neg(x)", x=large, y=large))


def test_types_that_the_file_leaves_out_are_inferred(foreseen):
    body = "i = Cast<to={}>(x) j = Add(i, i) y = Cast<to=1>(j)"
    assert foreseen(graph(body.format(6))) == []
    assert ("cpu-node", "Add") in foreseen(graph(body.format(7)))


def test_branches_and_functions_are_looked_into(foreseen):
    assert foreseen(NESTED) == []
    for inside in ("Relu(q)", "Add(a, a)"):
        faulty = NESTED.replace(inside, f"Selu({inside[-2]})")
        assert foreseen(faulty) == [("cpu-node", "Selu")]


def test_what_the_optimizer_removes_needs_no_kernel(foreseen):
    assert foreseen(graph("s = Selu(w) d = Dropout(x) y = Add(d, s)", w=np.ones(4, "f"))) == []


@pytest.mark.parametrize(("rows", "faults"), [(2, []), ("N", [("cpu-node", "ConstantOfShape")])])
def test_a_table_is_folded_only_where_its_shape_is_fixed(foreseen, rows, faults):
    shape, body = (
        f"float[{rows},4]",
        "r = Relu(x) s = Shape(r) t = ConstantOfShape(s) y = Add(r, t)",
    )
    assert foreseen(graph(body, x=shape, y=shape)) == faults


def test_arithmetic_on_shapes_may_stay_on_the_cpu(foreseen):
    body = "s = Shape(x) t = Gather(s, order) y = Reshape(x, t)"
    assert foreseen(graph(body, x="float[N,4]", y="float[4,N]", order=[1, 0])) == []


@pytest.mark.gpu
def test_the_runtime_overrules_a_fallback_that_does_not_happen(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "findings", lambda *_: [gpu.fallback("Neg")])
    with closing(artifact(save(tmp_path, graph("y = Neg(x)")), "onnx-webgpu")) as subject:
        assert not subject.check_rules(static=True).passed
        assert subject.check_rules(matched=lambda: False).passed


@pytest.mark.parametrize("channels", [6, 9, 129])
def test_the_channels_that_the_native_provider_miscomputes(foreseen, channels):
    found = {target: foreseen(conv(channels), target) for target in TARGETS}
    wrong = [("conv-channels", "Conv")]
    assert found == {"0.5": wrong, "0.6": [], "jsep": [], "webgpu": wrong}


@pytest.mark.parametrize(
    "form",
    [
        {"channels": 3},
        {"channels": 12},
        {"maps": 6},
        {"kernel": 1},
        {"size": 3},
        {"channels": 12, "form": f"{PLAIN}, group=2"},
    ],
    ids=str,
)
def test_other_convolutions_are_right(foreseen, form):
    assert foreseen(conv(**form)) == []


def image(body, opset=18, **weights):
    return graph(body, opset, "float[1,4,6,7]", "float[?,?,?,?]", **weights)


def scaled(*scales, axes=""):
    return image(f"y = Resize{axes}(x, , s)", s=np.float32(scales))


def sized(form, roi=""):
    return image(f"y = Resize<{form}>(x, {roi}, , n)", n=[4, 5], r=np.float32([0, 0.2, 1, 0.9]))


def spread(pads):
    form = f"dilations=[1,1], strides=[1,1], pads={pads}"
    return image(f"y = ConvTranspose<{form}>(x, w)", w=np.ones((4, 4, 3, 3), "f"))


CROP = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", axes=[2,3]'
POOL = "y = MaxPool<kernel_shape=[2,2], strides=[1,1], dilations=[{0},{0}]>(x)"
#: For each rule, a file that has the fault and one like it that does not.
JSEP_FAULTS = {
    "resize-rounding": (scaled(1, 1, 0.6, 0.6), scaled(1, 1, 2, 2)),
    "resize-scale-axes": (scaled(2, 2, axes="<axes=[2,3]>"), scaled(1, 1, 2, 2)),
    "resize-negative-axes": (sized("axes=[-2,-1]"), sized("axes=[2,3]")),
    "resize-crop-axes": (sized(CROP, "r"), sized('mode="linear", axes=[2,3]')),
    "conv-transpose-pads": (spread([1, 1, 0, 1]), spread([1, 1, 1, 1])),
    "pool-dilations": (image(POOL.format(2)), image(POOL.format(1))),
    "softmax-axis": (image("y = Softmax<axis=1>(x)", 11), image("y = Softmax<axis=1>(x)")),
    "pow-types": (image("y = Pow(x, e)", e=np.int32(2)), image("y = Pow(x, e)", e=np.float32(2))),
}


@pytest.mark.parametrize("rule", JSEP_FAULTS)
def test_the_faults_of_the_default_web_build(foreseen, rule):
    faulty, healthy = JSEP_FAULTS[rule]
    assert {found for found, _ in foreseen(faulty, "jsep")} == {rule}
    assert rule not in dict(foreseen(faulty, "webgpu"))
    assert foreseen(healthy, "jsep") == []


def test_a_dft_is_unverified_only_where_it_was_imprecise(foreseen):
    model = graph("y = DFT(x)", x="float[2,8,2]", y="float[2,8,2]")
    assert (foreseen(model, "webgpu"), foreseen(model)) == ([("dft-precision", "DFT")], [])
