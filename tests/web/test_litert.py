"""LiteRT.js, in a real browser."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import BatchMatMulOptionsT

from pytest_edgeconform import backends
from pytest_edgeconform.backends.litert import reasons
from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.backends.web import LITERT_RUNTIME
from pytest_edgeconform.checks.findings import Kind, Refused
from pytest_edgeconform.checks.policy import Policy
from tests.litert.models import binary, two_signatures
from tests.onnx_backend.models import artifact
from tools.litert_probes.program import Op, V, build
from tools.litert_probes.program import X as Input

pytestmark = pytest.mark.browser

X = np.array([[1, -2, 3, 47]], np.float32)


def opened(folder, content, policy=None, **settings):
    (folder / "m.tflite").write_bytes(content)
    return closing(artifact(folder / "m.tflite", "litert-web", policy, **settings))


def doubling(shape, dtype="float32"):
    author = Author()
    x = author.input(shape, dtype)
    return author.finish([binary(author, "ADD", x, x, dtype)])


def test_signatures_are_bound_by_name_and_run_in_fp32(tmp_path):
    with opened(tmp_path, two_signatures()) as file:
        result = file.check_load()
        (total,) = file.run([X + position for position in range(12)], "weigh")
        less, factor = file.run([X, X * -1], "split")
    assert result.passed
    assert {node["place"] for node in result.details["nodes"]} == {"gpu"}
    np.testing.assert_array_equal(total, X + sum(p * (X + p) for p in range(1, 12)))
    np.testing.assert_array_equal([less, factor], [2 * X, -X * X])


def test_xnnpack_is_not_the_gpu_though_the_library_calls_it_accelerated(tmp_path):
    with opened(tmp_path, doubling([2, 2, 2, 2, 2]), Policy(cpu_kernels=True)) as file:
        result = file.check_load()
    assert [finding.rule for finding in result.findings] == ["litert.nothing-accelerated"]
    assert result.details["cpu_ops"] == {"ADD": 1}
    assert any("not supported by GPU delegate" in note for note in result.notes)


def test_fp16_is_never_passed_on_the_software_adapter(tmp_path):
    with opened(tmp_path, doubling([1, 4]), precision="fp16", adapter="software") as file:
        (finding,) = file.check_load().findings
        with pytest.raises(Refused, match="has no fp16"):
            file.run([X])
    assert finding.kind is Kind.UNVERIFIED


def test_the_first_wrong_node_is_found(tmp_path):
    """A rank-2 tensor times a rank-3 constant."""
    author, random = Author(), np.random.default_rng(0)
    x = author.input([5, 8])
    twice = binary(author, "ADD", x, x)
    scaled = binary(author, "MUL", twice, author.constant(random.random((1, 1, 8), np.float32)))
    author.graph.tensors[scaled].shape = [1, 5, 8]
    with opened(tmp_path, author.finish([binary(author, "ADD", scaled, scaled)])) as file:
        bisect, inputs = backends.get("litert-web").load_bisect(), [random.random((5, 8), "f")]
        assert bisect(file.model, file.settings, inputs, file.graph().name).node.op == "MUL"


def test_a_type_that_the_library_cannot_pass_is_refused(tmp_path):
    with opened(tmp_path, doubling([4], "int64")) as file:
        (finding,) = file.check_load().findings
    assert (finding.rule, "int64" in finding.message) == ("web.dtype", True)


def test_a_tensor_past_a_default_device_s_limit_does_not_pass_as_zeros(tmp_path):
    shape = [1, 1536, 1536, 16]
    with opened(tmp_path, doubling(shape)) as file, pytest.raises(Refused, match="limits=adapter"):
        file.run([np.ones(shape, np.float32)])


def test_quantized_inputs_and_outputs_are_no_sign_of_the_cpu(tmp_path):
    program = build(Op("TRANSPOSE", Input(1, 3, 4, dtype="quint8"), V([0, 2, 1])))
    with opened(tmp_path, program.content) as file:
        assert file.check_load().passed


@pytest.mark.parametrize(("batch", "rules"), [(256, []), (512, ["web.limit"])])
def test_a_matmul_whose_texture_is_too_tall_fails_as_it_loads(tmp_path, batch, rules):
    author = Author()
    left, right = author.input([batch, 16, 96]), author.input([batch, 96, 16])
    result = author.tensor([batch, 16, 16])
    author.op("BATCH_MATMUL", [left, right], [result], BatchMatMulOptionsT())
    with opened(tmp_path, author.finish([result])) as file:
        assert [finding.rule for finding in file.check_load().findings] == rules


def test_a_library_that_does_not_say_whether_it_is_accelerated_goes_by_its_log(tmp_path):
    """LiteRT.js 2.0 has no ``isFullyAccelerated``."""
    real = LITERT_RUNTIME.package(backends.get("litert-web").settings(), "litert-web")
    home = tmp_path / "node_modules" / "@litertjs"
    shutil.copytree(real.folder.parent, home)
    script = home / "core" / real.entry()
    script.write_text(script.read_text().replace("get isFullyAccelerated", "get isOther"))
    for shape, passes in ([1, 4], True), ([2, 2, 2, 2, 2], False):
        with opened(tmp_path, doubling(shape), node_modules=home.parent) as file:
            assert file.check_load().passed is passes


def test_a_load_that_fails_names_the_op_that_was_turned_down(tmp_path):
    log = (
        "ERROR: Following operations are not supported by GPU delegate:\nADD: Too wide.\n"
        "No operations will run on the GPU, and all 1 operations will run on the CPU.\n"
    )
    with opened(tmp_path, doubling([1, 4])) as file:
        (finding,) = reasons.failure(file.model, "load", "it failed", log)
    assert "could not load it: the GPU turns down ADD: Too wide.\nit failed" in finding.message
