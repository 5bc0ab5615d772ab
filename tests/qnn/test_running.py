import pytest

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.qnn import QNN, known_answer, runners, sdk
from pytest_edgeconform.backends.qnn.target import Target
from pytest_edgeconform.checks.findings import Level
from pytest_edgeconform.checks.tolerance import Tolerance
from pytest_edgeconform.conformance.judge import compare_once
from pytest_edgeconform.conformance.repeat import repeat
from pytest_edgeconform.conformance.scenario import Terms
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats import pte
from tests.qnn import nets


def scored(build, precision="quantized"):
    floor = [Tolerance("sqnr", 25, precision="quantized")]
    inputs = list(build.upstream.inputs("net", "unseen").values())
    expected = build.upstream.expected("net", "unseen")
    terms = Terms(floor, basis=precision)
    return compare_once(build.runs.artifact("net"), inputs, expected, terms)[0]


def sqnr(result):
    return next(m.value for m in result.measurements if m.metric == "sqnr")


def test_the_emulator_runs_the_file_and_says_that_it_is_one(healthy):
    result = scored(healthy)
    assert result.passed, result.describe()
    assert result.level is Level.RUNTIME
    assert "HTP v75 on the x86 HTP emulator of onnxruntime-qnn" in result.adapter
    assert repeat(
        healthy.runs.artifact("net"), "forward", [[nets.image(1)], [nets.image(2)]]
    ).passed


def test_calibration_on_the_wrong_range_fails(cache):
    with nets.build(cache, calibration=[nets.image(0, scale=0.05)]) as build:
        assert "sqnr against the reference is" in scored(build).describe()


def test_a_float_program_is_held_to_fp16(cache):
    with nets.build(cache, quantize="none", soc="SM8650") as build:
        assert scored(build, "fp16").passed
        assert not scored(build, "fp32").passed


def test_xnnpack_shares_the_setting(cache):
    with nets.build(cache, "xnnpack", quantize="int8") as build:
        assert 25 < sqnr(scored(build)) < 60


def test_simulation_needs_no_sdk_predicts_the_sqnr_and_is_labelled(healthy, cache, monkeypatch):
    real = sqnr(scored(healthy))
    monkeypatch.setenv("QNN_SDK_ROOT", str(cache / "nowhere"))
    with nets.build(cache, simulate=True) as build:
        result, artifact = scored(build), build.runs.artifact("net")
        assert sqnr(result) == pytest.approx(real, abs=1)
        assert result.level is Level.REFERENCE
        assert "simulated quantization on the CPU, not QNN" in result.adapter
        assert artifact.check_rules(static=True).passed
        as_real = Artifact(artifact.model, QNN, QNN.settings(), QNN.policy)
        assert [finding.rule for finding in as_real.check_load().findings] == ["qnn.no-delegate"]


def test_a_damaged_payload_is_refused(healthy, tmp_path):
    model = healthy.files.model("net")
    data, size = model.path.read_bytes(), model.delegates()[0].size
    start = data.rindex((0x5678ABCD).to_bytes(4, "little")) + 256
    path = tmp_path / "damaged.pte"
    path.write_bytes(data[:start] + bytes(size // 2) + data[start + size // 2 :])
    result = Artifact(pte.read(path), QNN, QNN.settings(), QNN.policy).check_load()
    assert [finding.rule for finding in result.findings] == ["executorch.load"]


def test_a_runner_that_misses_the_known_answer_is_not_trusted(healthy):
    class Garbage:
        def run(self, inputs, method):
            return [known_answer.ANSWER * 0]

        def close(self):
            pass

    target, libraries = Target("htp", 57, 75, 0), sdk.find()
    with pytest.raises(Unavailable, match="this one fails a known-answer program for HTP v75"):
        known_answer.require(lambda model: Garbage(), libraries, target, "this one")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"android_build": "build"}, "name it in the setting serial"),
        ({"simulate": True}, "runs neither a QNN program"),
    ],
)
def test_settings_that_would_run_something_else_are_refused(healthy, settings, message):
    with pytest.raises(UsageError, match=message):
        QNN.open(healthy.files.model("net"), QNN.settings(settings), QNN.policy)


def test_only_the_htp_is_emulated(healthy, monkeypatch):
    monkeypatch.setattr(runners, "targets", lambda model: [Target("gpu", 57, 75, 0)])
    with pytest.raises(Unavailable, match="compiled for the GPU, and only the HTP is emulated"):
        QNN.open(healthy.files.model("net"), QNN.settings(), QNN.policy)
