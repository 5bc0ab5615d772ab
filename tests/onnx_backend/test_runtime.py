from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform.checks.findings import Kind, Level, Refused
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.worker import Worker, WorkerError
from pytest_edgeconform.worker.vulkan import vulkan_env
from tests.onnx_backend.models import NESTED, artifact, proto, save

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
#: No version of the WebGPU provider has a kernel for Selu.
ON_CPU = "g (float[2,4] x) => (float[2,4] y) { [guard] n = Selu(x) y = Add(n, x) }"


def one(op, dtype="float"):
    return f"g ({dtype}[2,4] x) => ({dtype}[2,4] y) {{ [it] y = {op} }}"


def foreseen(path):
    subject = artifact(path)
    findings = subject.backend.load_profile(subject.settings).findings(subject.model)
    return [(finding.kind, finding.rule) for finding in findings]


@pytest.mark.parametrize("backend", ["onnx", pytest.param("onnx-webgpu", marks=pytest.mark.gpu)])
def test_a_healthy_file_loads_and_runs(tmp_path, backend):
    with closing(artifact(save(tmp_path, NESTED), backend)) as subject:
        result = subject.check_load()
        assert (result.findings, result.level) == ([], Level.RUNTIME)
        np.testing.assert_array_equal(subject.run([X, np.array(True)])[0], np.maximum(2 * X, 0))
    assert foreseen(subject.model.path) == []


@pytest.mark.parametrize(
    ("model", "kind", "rule", "reason"),
    [
        (proto(one("mine.Odd(x)")), Kind.UNVERIFIED, "custom-op", "not a registered function/op"),
        (proto(one("Gelu(x)")), Kind.REFUSED, "unknown-op", "No Op registered for Gelu"),
        (proto(one("Add(x, x)"), 6), Kind.UNVERIFIED, "no-kernel", "implementation for Add(6)"),
        (proto(one("Neg(x)", "int16")), None, None, None),
        (proto(one("Tan(x)", "bfloat16"), 22), Kind.UNVERIFIED, "no-kernel", "for Tan(22)"),
        (proto(one("Neg(x)"), 99), Kind.UNVERIFIED, "version", "pset 99"),
    ],
    ids=["custom", "too new", "too old", "int16", "bfloat16", "opset"],
)
def test_the_profile_foresees_the_runtimes_own_refusal(tmp_path, model, kind, rule, reason):
    with closing(artifact(save(tmp_path, model))) as subject:
        result = subject.check_load()
    assert foreseen(subject.model.path) == ([(kind, f"onnx.{rule}")] if rule else [])
    assert result.faulty == bool(reason)
    assert (reason or "passes") in result.describe()
    assert ".cc:" not in result.describe()


def test_a_run_that_fails_names_the_node(tmp_path):
    text = "g (float[N,4] x) => (float[3] y) { [flatten] y = Reshape(x, s) }"
    subject = artifact(save(tmp_path, proto(text, s=np.array([3]))))
    with closing(subject), pytest.raises(Refused, match=r"(?s)cannot be reshaped.*at flatten"):
        subject.run([X])


def test_fp16_is_refused_for_a_file_that_would_not_compute_in_it(tmp_path):
    with pytest.raises(UsageError, match="no float16 tensor"):
        artifact(save(tmp_path, NESTED), precision="fp16").check_load()


def test_no_driver_is_no_verdict(tmp_path, monkeypatch):
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(name, str(tmp_path / "none.json"))
    with pytest.raises(Unavailable, match="Vulkan driver"):
        artifact(save(tmp_path, NESTED), "onnx-webgpu").check_load()


@pytest.mark.gpu
def test_an_adapter_that_computes_garbage_is_not_trusted():
    worker = Worker("tests.onnx_backend.garbage:Garbage", True, env=vulkan_env())
    with pytest.raises(WorkerError, match=r"known-answer program gave \[0.0, 0.0"):
        worker.wait()


@pytest.mark.gpu
@pytest.mark.parametrize("allowed", [(), ("selu",)])
def test_a_node_on_the_cpu_is_a_fallback_unless_allowed(tmp_path, allowed):
    policy = Policy(cpu_kernels=False, allowed_cpu_ops=allowed)
    with closing(artifact(save(tmp_path, ON_CPU), "onnx-webgpu", policy)) as subject:
        found = [(f.kind, f.op, f.where) for f in subject.check_load().findings]
    assert found == ([] if allowed else [(Kind.FALLBACK, "Selu", ("guard",))])


@pytest.mark.gpu
@pytest.mark.parametrize("inside", ["{ [inner] o = Relu(q) }", "{ b = Add(a, a) }"])
def test_a_node_on_the_cpu_is_found_in_a_branch_and_in_a_function(tmp_path, inside):
    result, source = ("o", "q") if "Relu" in inside else ("b", "a")
    guarded = f"{{ [guard] n = Selu({source}) {result} = Add(n, {source}) }}"
    with closing(artifact(save(tmp_path, NESTED.replace(inside, guarded)), "onnx-webgpu")) as file:
        assert [(f.op, f.where) for f in file.check_load().findings] == [("Selu", ("guard",))]


@pytest.mark.gpu
def test_only_arithmetic_on_shapes_may_stay_on_the_cpu(tmp_path):
    text = """g (float[N,4] x, int64[2] k) => (float[4,N] y, int64[2] m, float[N,4] z) {
        [size] s = Shape(x)  [swap] t = Gather(s, order)  [view] y = Reshape(x, t)
        [data] m = Mod(k, s)  [table] z = ConstantOfShape(s) }"""
    path = save(tmp_path, proto(text, order=np.array([1, 0])))
    with closing(artifact(path, "onnx-webgpu")) as subject:
        places = {entry["name"]: entry["place"] for entry in subject.runner.details["nodes"]}
        assert "1 more there that only work out shapes" in subject.runner.adapter
    assert places == {"size": "gpu", "swap": "shape", "view": "gpu", "data": "cpu", "table": "cpu"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("more", "faults"), [("z = Shape(x)", []), ("z = Mod(k, s)", ["Mod"])], ids=["alone", "work"]
)
def test_arithmetic_on_shapes_that_an_optimizer_adds_may_stay_on_the_cpu(tmp_path, more, faults):
    # The runtime moves the channels last, and adds a Gather to put the shape back in order.
    text = f"""g (float[N,4,8,W] x, int64[4] k) => (float[N,4,K] y, int64[4] z) {{
        c = Conv(x, w)  s = Shape(c)  n = Slice(s, zero, two)  t = Concat<axis=0>(n, rest)
        d = Conv(c, w)  y = Reshape(d, t)  {more} }}"""
    sizes = {name: np.array([size]) for name, size in (("zero", 0), ("two", 2), ("rest", -1))}
    path = save(tmp_path, proto(text, 13, w=np.ones((4, 4, 1, 1), np.float32), **sizes))
    with closing(artifact(path, "onnx-webgpu")) as subject:
        assert [finding.op for finding in subject.check_load().findings] == faults
        assert {"name": "Gather", "op": "Gather", "place": "shape"} in subject.runner.details[
            "nodes"
        ]


@pytest.mark.gpu
def test_work_on_vectors_is_a_fallback_in_the_optimized_graph_too(tmp_path):
    text = "g (double[4] x) => (double[4] y) { m = Neg(x) n = Neg(m) y = Add(n, w) }"
    path = save(tmp_path, proto(text, w=np.ones(4)))
    with closing(artifact(path, "onnx-webgpu")) as subject:
        assert {finding.op for finding in subject.check_load().findings} == {"Neg", "Add"}
