"""ONNX Runtime Web, in a real browser."""

from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform import assert_conforms
from pytest_edgeconform.backends.web import chromium
from pytest_edgeconform.checks.findings import Kind, Level, Refused
from tests.onnx_backend.models import artifact, proto, save

pytestmark = pytest.mark.browser

RELU = "g (float[N, 4] x) => (float[N, 4] y) { [act] y = Relu(x) }"
X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)


def opened(folder, model, **settings):
    return closing(artifact(save(folder, model), "onnx-web", **settings))


def test_it_reports_nodes_adapter_and_limits_and_takes_any_size(tmp_path):
    with opened(tmp_path, RELU) as file:
        result = file.check_load()
        for x in (X, X[:0], np.tile(X, (5000, 1))):
            np.testing.assert_array_equal(file.run([x])[0], x.clip(0), strict=True)
    assert (result.passed, result.level) == (True, Level.RUNTIME)
    assert "(jsep) in Chromium" in result.adapter
    assert result.details["nodes"] == [{"name": "act", "op": "Relu", "place": "gpu"}]
    assert result.details["gpu"]["limits"]["maxStorageBufferBindingSize"] == 128 * 2**20
    assert (result.details["console"], len(result.notes)) == ([], 1)


def test_work_on_the_cpu_fails_and_arithmetic_on_shapes_does_not(tmp_path):
    model = """g (float[N, 4] x) => (float[4, N] y) {
        r = Relu(x) [soft] s = Softplus(r) n = Shape(x) i = Constant<value_ints = [1, 0]>()
        [swap] m = Gather(n, i) y = Reshape(s, m) }"""
    with opened(tmp_path, model) as file:
        result = file.check_load()
    assert [(f.kind, f.op) for f in result.findings] == [(Kind.FALLBACK, "Softplus")]
    assert {"name": "swap", "op": "Gather", "place": "shape"} in result.details["nodes"]


def test_arithmetic_on_shapes_that_an_optimizer_adds_may_stay_on_the_cpu(tmp_path):
    # The runtime moves the channels last, and adds a Gather to put the shape back in order.
    text = """g (float[N, 4, 8, W] x) => (float[N, 4, K] y) {
        c = Conv(x, w) s = Shape(c) n = Slice(s, zero, two) t = Concat<axis = 0>(n, rest)
        d = Conv(c, w) y = Reshape(d, t) }"""
    sizes = {name: np.array([size]) for name, size in (("zero", 0), ("two", 2), ("rest", -1))}
    with opened(tmp_path, proto(text, 13, w=np.ones((4, 4, 1, 1), np.float32), **sizes)) as file:
        result = file.check_load()
    assert result.passed
    assert {"name": "Gather", "op": "Gather", "place": "shape"} in result.details["nodes"]


def test_every_type_crosses_as_it_is(tmp_path):
    arrays = {
        "int64": np.array([-(2**62), 2**53 + 1]),
        "bool": np.array([True, False, True]),
        "float": np.array(-0.0, np.float32),
        "double": np.array([np.pi, np.nan]),
        "uint8": np.zeros(0, np.uint8),
        "int16": np.arange(6, dtype=np.int16)[::-2],
        "string": np.array(["naïve", ""], object),
    }
    sides = [
        ", ".join(f"{t}{'[?]' * a.ndim} {side}_{t}" for t, a in arrays.items()) for side in "xy"
    ]
    nodes = " ".join(f"y_{t} = Identity(x_{t})" for t in arrays)
    with opened(tmp_path, "g ({}) => ({}) {{ {} }}".format(*sides, nodes)) as file:
        for ours, theirs in zip(file.run(list(arrays.values())), arrays.values(), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_external_data_is_served(tmp_path):
    weight = np.arange(1024, dtype=np.float32).reshape(4, 256)
    model = proto("g (float[2, 4] x) => (float[2, 256] y) { y = MatMul(x, w) }", w=weight)
    (tmp_path / "in #1").mkdir()
    path = save(tmp_path, model, save_as_external_data=True, location="in #1/w?.bin")
    with closing(artifact(path, "onnx-web")) as file:
        np.testing.assert_array_equal(file.run([X])[0], X @ weight)


def test_one_browser_serves_all_files_and_none_gets_another_s_program(tmp_path):
    """JSEP keeps one program of Where for each rank, whether it broadcasts or not."""
    browsers = set()
    for rows in (2, 1):
        model = f"""g (bool[2, 4] c, float[2, 4] x, float[{rows}, 4] z) => (float[2, 4] y) {{
            y = Where(c, x, z) }}"""
        inputs = [X % 2 == 0, X, 10 * X[:rows]]
        with opened(tmp_path, model) as file:
            np.testing.assert_array_equal(file.run(inputs)[0], np.where(*inputs))
            browsers.add(chromium.running(file.settings))
    assert len(browsers) == 1


def test_float16_is_never_passed_on_an_adapter_without_it(tmp_path):
    software = {"adapter": "software"}
    with opened(tmp_path, RELU.replace("float", "float16"), **software) as file:
        (finding,) = file.check_load().findings
    assert (finding.kind, finding.rule) == (Kind.UNVERIFIED, "web.precision")
    stored = "g (float[2, 4] x) => (float[2, 4] y) { v = Cast<to = 1>(w) y = Mul(x, v) }"
    with opened(tmp_path, proto(stored, w=X.astype(np.float16)), **software) as file:
        assert file.check_load().passed


def test_a_file_that_is_refused_names_its_node(tmp_path):
    model = "g (float[2, 4] x, float[N] z) => (float[2, 4] y) { [sum] y = Add(x, z) }"
    with opened(tmp_path, model) as file:
        with pytest.raises(Refused, match="cannot run it") as refusal:
            file.run([X, np.ones(3, np.float32)])
        assert refusal.value.findings[0].op == "Add"
        np.testing.assert_array_equal(file.run([X, X[0]])[0], X + X[0])


def test_a_tensor_past_a_default_device_s_limit_fails(tmp_path):
    model = """g (float[N, 1] a, float[1, 6000] b) => (float[N, 1] y) {
        c = Add(a, b) y = ReduceMax<axes = [1]>(c) }"""
    a, b = np.ones((6000, 1), np.float32), np.ones((1, 6000), np.float32)
    with opened(tmp_path, proto(model, 17)) as file:
        assert file.run([a[:2], b])[0].tolist() == [[2], [2]]
        with pytest.raises(Refused, match="limits=adapter") as refusal:
            file.run([a, b])
    assert refusal.value.findings[0].rule == "web.limit"


def test_the_assertion_names_the_node_that_a_build_gets_wrong(tmp_path):
    """The native provider gets a 3-wide Conv of six channels wrong, and JSEP does not."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(6, 8, 3, bias=False), torch.randn(1, 6, 8, 8)
    text = """g (float[1, 6, 8, 8] x) => (float[1, 8, 6, 6] y) {
        r = Relu(x) y = Conv<dilations = [1, 1], strides = [1, 1], pads = [0, 0, 0, 0]>(r, w) }"""
    path = save(tmp_path, proto(text, w=conv.weight.detach().numpy()))
    model = torch.nn.Sequential(torch.nn.ReLU(), conv).eval()
    assert_conforms(path, model, (x,), backend="onnx-web")
    with pytest.raises(AssertionError, match="first node that onnx-web gets wrong is Conv"):
        assert_conforms(path, model, (x,), backend="onnx-web", settings={"build": "webgpu"})
