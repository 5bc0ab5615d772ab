"""The same files on two versions of LiteRT, in one environment."""

from contextlib import closing

import pytest

from pytest_edgeconform.backends.litert import CPU, GPU, taps
from pytest_edgeconform.backends.web import LITERT as WEB
from pytest_edgeconform.checks.distance import error
from pytest_edgeconform.checks.findings import Kind, Refused
from pytest_edgeconform.errors import Unavailable
from tests.litert import models
from tools.litert_probes.layers import conv
from tools.litert_probes.program import C, Channels, Newer, Op, Outputs, V, X

INNER = Op("TANH", X(1, 5, 8))
LAYER_SCALE = Op("MUL", Op("FULLY_CONNECTED", X(1, 5, 8), C(8, 8), C(8)), C(1, 1, 8))
BROADCAST_PRODUCT = Op("BATCH_MATMUL", X(3, 5, 6), X(1, 6, 7))


def opened(backend, model, version):
    settings = backend.settings({"precision": "fp32", "version": version})
    return closing(backend.open(model, settings, backend.policy))


@pytest.mark.parametrize(
    ("program", "rule", "old", "new"),
    [
        (LAYER_SCALE, "constant-broadcast", Kind.WRONG, None),
        (conv(X(1, 4, 4, 8), C(8, 3, 3, 2), C(8)), "conv-groups", Kind.WRONG, None),
        (Op("RELU_0_TO_1", X(2, 6)), "unsupported-op", Kind.FALLBACK, None),
        (BROADCAST_PRODUCT, "matmul-broadcast", Kind.WRONG, Kind.FALLBACK),
        (Outputs((INNER, INNER)), "lost-output", Kind.WRONG, Kind.WRONG),
        (Op("PAD", X(2, 5, 6), V([[0, 0], [1, 1], [0, 0]])), "wrong-axis", Kind.WRONG, Kind.WRONG),
    ],
)
def test_each_version_has_its_own_rules_under_the_same_ids(written, program, rule, old, new):
    model, _, _ = written(program)
    for version, kind in [("2.3.0", old), ("2.5.1", new)]:
        found = GPU.load_profile(GPU.settings({"version": version})).findings(model)
        assert [(f.rule, f.kind) for f in found] == [(f"litert.{rule}", kind)] * bool(kind)


def test_a_rule_that_is_absent_does_not_hide_the_next(written):
    model, _, _ = written(conv(X(1, 8, 8, 8), Channels(8, 1, 1, 2), C(8), stride_w=2))
    for version, rule in [("2.3", "litert.conv-groups"), ("2.5", "litert.quantized-stride")]:
        (finding,) = GPU.load_profile(GPU.settings({"version": version})).findings(model)
        assert finding.rule == rule


@pytest.mark.gpu
def test_the_version_that_was_asked_for_computes_and_is_bisected(written, newer):
    model, inputs, (right,) = written(Op("SIN", LAYER_SCALE))
    for version, culprit in [("2.3.0", "MUL"), (newer, None)]:
        with opened(GPU, model, version) as runner:
            assert runner.adapter.startswith(f"LiteRT {version} GPU, ")
            assert "not named" not in runner.adapter
            assert (error(runner.run(inputs, "main")[0], right) > 1e-4) == bool(culprit)
    padded = Op("PAD", Op("SIN", X(2, 5, 6)), V([[0, 0], [1, 1], [0, 0]]))
    model, inputs, _ = written(Op("NEG", Op("SIN", padded)))
    settings = GPU.settings({"precision": "fp32", "version": newer})
    assert taps.bisect(model, settings, inputs, "main").node.op == "PAD"


@pytest.mark.gpu
def test_a_newer_version_s_log_gives_the_reason_and_the_node(written, newer):
    model, _, _ = written(Op("BATCH_MATMUL", Op("BATCH_MATMUL", X(3, 5, 6), C(6, 6)), X(1, 6, 7)))
    with pytest.raises(Refused) as caught, opened(GPU, model, newer):
        pass
    (finding,) = caught.value.findings
    assert (finding.kind, finding.nodes) == (Kind.FALLBACK, ("main/1",))
    assert "Incompatible BatchMatMul shapes" in finding.message
    assert "same batch dimensions" in finding.remedy


def test_the_cpu_runs_the_version_that_was_asked_for_or_none(written, newer):
    model, inputs, (right,) = written(LAYER_SCALE)
    with opened(CPU, model, newer) as runner:
        assert runner.adapter == f"LiteRT {newer}, CPU"
        assert error(runner.run(inputs, "main")[0], right) < 1e-5
    with pytest.raises(Unavailable, match=r"edgeconform install litert-cpu==2\.1\.9"):
        opened(CPU, model, "2.1.9")


def test_a_file_that_is_too_new_for_the_default_is_evaluated_on_a_newer_one(written, newer):
    model, inputs, (right,) = written(Newer("SUM", X(2, 6), V([1]), version=3))
    with pytest.raises(Refused), opened(CPU, model, "2.3.0"):
        pass
    ((_, _, (made,)),) = taps.steps(model, inputs, "main")
    assert error(made, right) < 1e-6


@pytest.mark.parametrize(
    ("program", "rule"),
    [
        (Op("TANH", X(1, 5, 8)), None),
        (LAYER_SCALE, "constant-broadcast"),
        (Op("TANH", X(1, 2, 3, 4, 8)), "rank"),
        (Op("LOGICAL_NOT", X(2, 6, dtype="bool")), "io-type"),
        (Op("TANH", X(-1, 8)), "dynamic-input"),
        (Op("GATHER", X(3, 6), V([0, 2])), "gather-indices"),
        (Op("PADV2", X(1, 3, 6), V([[0, 0], [0, 0], [0, 1]]), V(2, "float32")), "channels-of-four"),
    ],
)
def test_litert_js_has_rules_of_its_own(written, program, rule):
    model, _, _ = written(program)
    found = WEB.load_profile(WEB.settings({"version": "2.5.3"})).findings(model)
    assert {finding.rule for finding in found} == ({f"litert.{rule}"} if rule else set())
    native = GPU.load_profile(GPU.settings({"version": "2.5.1"})).findings(model)
    assert bool(native) == (rule == "rank")


def test_the_default_limits_do_not_hold_for_an_adapter_s_own(written, read):
    def grow(model):
        for tensor in model.subgraphs[0].tensors:
            tensor.shape = [1, 1536, 1536, 16]

    model = read(models.edited(written(Op("NEG", X(1, 4)))[0].path.read_bytes(), grow))
    for limits, rules in [("default", ["litert.tensor-size"]), ("adapter", [])]:
        profile = WEB.load_profile(WEB.settings({"version": "2.5.3", "limits": limits}))
        assert [finding.rule for finding in profile.findings(model)] == rules
