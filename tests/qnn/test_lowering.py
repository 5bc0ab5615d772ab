import os
from dataclasses import replace

import pytest
from torch import nn

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.qnn import QNN, lowering, sdk
from pytest_edgeconform.backends.qnn.target import Target, targets
from pytest_edgeconform.checks.findings import Kind
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError
from pytest_edgeconform.formats import pte
from tests.qnn import nets


def test_a_healthy_net_is_one_delegate_for_the_default_chip(healthy):
    artifact = healthy.runs.artifact("net")
    assert artifact.check_coverage().passed
    assert artifact.check_rules(static=True).passed
    assert targets(artifact.model) == [Target("htp", 57, 75, 0)]


def test_lowering_leaves_qualcomms_libraries_out_of_this_process(healthy):
    healthy.files.model("net")
    with open("/proc/self/maps") as maps:
        assert "libQnnHtp" not in maps.read()
    assert os.environ["QNN_SDK_ROOT"] == ""


@pytest.mark.parametrize(
    ("policy", "rule", "place"),
    [
        ({"banned_ops": ("aten.relu",)}, "coverage.banned-op", "middle"),
        ({"max_rank": 3}, "coverage.rank", "first"),
    ],
)
def test_the_policy_sees_into_the_payload(healthy, policy, rule, place):
    strict = Artifact(
        healthy.files.model("net"), QNN, QNN.settings(), replace(QNN.policy, **policy)
    )
    findings = strict.check_coverage().findings
    assert {finding.rule for finding in findings} == {rule}
    assert any(where.startswith(place) for finding in findings for where in finding.where)


def test_a_ban_on_an_absent_op_passes_only_where_the_ops_are_known(healthy):
    policy = replace(QNN.policy, banned_ops=("aten.index",))
    model = healthy.files.model("net")
    assert Artifact(model, QNN, QNN.settings(), policy).check_coverage().passed
    foreign = Artifact(pte.read(model.path), QNN, QNN.settings(), policy)
    assert [f.kind for f in foreign.check_coverage().findings] == [Kind.UNVERIFIED]
    assert [f.rule for f in foreign.check_rules(static=True).findings] == ["qnn.placement"]


def test_a_fallback_names_the_op_the_module_and_the_reason(cache):
    with nets.build(cache, load=lambda: nets.Net(nets.Unsupported()), quantize="none") as build:
        text = build.runs.artifact("net").check_coverage().describe()
    assert "expected at most 1" in text
    assert "aten.mul.Tensor runs on the CPU: QNN refuses it with these types" in text
    assert "at middle (nets.py:" in text
    assert "(has incorrect Rank 7.)" in text
    assert "aten.erf.default runs on the CPU: ExecuTorch does not translate this op" in text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"soc": "sm8750"}, Target("htp", 69, 79, 0)),
        ({"accelerator": "gpu", "quantize": "none"}, Target("gpu", 57, 75, 0)),
        ({"accelerator": "lpai", "soc": "SM8850"}, Target("lpai", 87, 81, 6)),
    ],
)
def test_settings_reach_the_options_in_the_file(healthy, monkeypatch, settings, expected):
    monkeypatch.setattr(lowering.qnn, "is_qnn_sdk_version_less_than", lambda version: False)
    model = pte.read(healthy.files.model("net").path)
    specs = lowering.compile_specs(QNN.settings(settings))
    model.delegates()[0].details["compile_specs"].update({spec.key: spec.value for spec in specs})
    assert targets(model) == [expected]


@pytest.mark.parametrize("options", [b"", b"\xff" * 16, bytes(16)])
def test_corrupt_options_are_refused(healthy, options):
    model = pte.read(healthy.files.model("net").path)
    model.delegates()[0].details["compile_specs"]["qnn_compile_spec"] = options
    artifact = Artifact(model, QNN, QNN.settings(), QNN.policy)
    assert [f.rule for f in artifact.check_rules(static=True).findings] == ["qnn.options"]
    assert [f.rule for f in artifact.check_load().findings] == ["qnn.options"]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"soc": "SM8560"}, UsageError, "unknown soc 'SM8560'; did you mean"),
        ({"accelerator": "gpu"}, UsageError, "set quantize=none"),
        ({"accelerator": "lpai"}, UsageError, "SM8650 has no LPAI; set soc to one of"),
        ({"accelerator": "lpai", "quantize": "none"}, UsageError, "needs quantize=int8"),
        ({"simulate": True, "quantize": "none"}, UsageError, "needs quantize=int8"),
        ({"accelerator": "gpu", "quantize": "none"}, Unavailable, "serve accelerator=htp alone"),
    ],
)
def test_settings_that_cannot_work_are_named_before_lowering(settings, error, message):
    with pytest.raises(error, match=message):
        lowering.preload(QNN.settings(settings))


def test_an_sdk_that_cannot_start_the_accelerator_is_no_verdict(cache, tmp_path, monkeypatch):
    """The extra's GPU library refuses to start on x86, so as a user's SDK it shows the case."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/x86_64-linux-clang").symlink_to(sdk.find().host)
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with (
        nets.build(cache, load=nn.Tanh, accelerator="gpu", quantize="none") as build,
        pytest.raises(EdgeError, match="cannot start gpu on this host"),
    ):
        build.files.model("net")
