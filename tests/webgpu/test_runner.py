"""The protocol of executor_runner and the known-answer test, against a local substitute."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.executorch import WEBGPU, webgpu_runner
from pytest_edgeconform.backends.executorch.executable import ExecutableRunner
from pytest_edgeconform.backends.executorch.runtime import RUNNER_VARIABLE
from pytest_edgeconform.backends.executorch.webgpu_runner import BAD_OPTION, KNOWN_ANSWER
from pytest_edgeconform.checks.findings import Kind, Level, Refused
from pytest_edgeconform.cli.main import main
from pytest_edgeconform.conformance.repeat import repeat
from pytest_edgeconform.errors import EdgeError, Unavailable, UsageError
from pytest_edgeconform.formats import pte
from tests.webgpu.graphs import channels_last, constant, dynamic, f32, findings, op, program

IMAGE = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)


@pytest.fixture(autouse=True)
def _no_named_runner(monkeypatch):
    monkeypatch.delenv(RUNNER_VARIABLE, raising=False)


@pytest.fixture
def executable(tmp_path):
    file = tmp_path / "executor_runner"
    source = Path(__file__).with_name("local_runner.py").read_text()
    file.write_text(f"#!{sys.executable} -S\n{source}")
    file.chmod(0o755)
    return file


def doubling(**sides):
    image = f32(*IMAGE.shape)
    return program(op("add.Tensor", image, image, 1, f32(*IMAGE.shape)), **sides)


def opened(model, executable="", version=None):
    settings = WEBGPU.settings({"runner": str(executable), "version": version})
    return WEBGPU.open(model, settings, WEBGPU.policy)


def calls(executable):
    return [json.loads(line) for line in executable.with_name("calls").read_text().splitlines()]


def test_the_known_answer_program_meets_the_profile():
    assert not findings(pte.read(KNOWN_ANSWER))


def test_a_named_runner_gives_evidence_at_level_runtime(executable):
    runner = opened(doubling(), executable)
    assert runner.level is Level.RUNTIME
    assert runner.adapter.startswith("executor_runner, WebGPU on ")
    np.testing.assert_array_equal(runner.run([IMAGE], "forward"), [2 * IMAGE])


def test_a_runner_of_unknown_version_says_so(executable):
    assert opened(doubling(), executable, "1.6").adapter.endswith("unknown, and taken to be 1.6")


def test_a_runners_ops_tell_its_version(executable):
    with executable.open("a") as file:
        file.write("# WebGPU prepack: aten.arange.start_step et_vk.swiglu.default\n")
    assert WEBGPU.settings({"runner": str(executable)})["version"] == "1.6"
    assert "unknown" not in opened(doubling(), executable, "1.6.0").adapter
    with pytest.raises(UsageError, match=r"ops of ExecuTorch 1\.6, so it cannot judge for 1\.7"):
        opened(doubling(), executable, "1.7")


def test_the_known_answer_comes_first_and_once(executable):
    opened(doubling(), executable)
    opened(doubling(), executable)
    files = [Path(call["model_path"]).name for call in calls(executable)]
    assert files == [KNOWN_ANSWER.name] * 2 + [BAD_OPTION.name] + ["built.pte"] * 2


def test_the_variable_names_a_runner_on_the_path(executable, monkeypatch):
    monkeypatch.setenv("PATH", str(executable.parent))
    monkeypatch.setenv(RUNNER_VARIABLE, executable.name)
    assert opened(doubling()).level is Level.RUNTIME


def test_the_setting_wins_over_the_variable(executable, monkeypatch):
    monkeypatch.setenv(RUNNER_VARIABLE, "absent")
    assert opened(doubling(), executable).level is Level.RUNTIME


@pytest.mark.parametrize("size", ["0", "-1", "1.5"])
def test_a_buffer_limit_that_no_adapter_has_is_an_error(size):
    with pytest.raises(UsageError, match="a whole number above 0"):
        WEBGPU.settings({"max_buffer_mib": size})


def test_a_runner_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="absent is not an executable file"):
        opened(doubling(), tmp_path / "absent")


def test_a_file_that_is_no_program_is_an_error(executable):
    executable.write_bytes(b"\0")
    with pytest.raises(UsageError, match=r"known-answer program: .* cannot be started"):
        opened(doubling(), executable)


def test_the_two_known_programs_differ_in_the_length_of_one_option():
    options = [pte.read(file).delegates()[0].details for file in (KNOWN_ANSWER, BAD_OPTION)]
    values = [found["compile_specs"]["webgpu_record_q4gsw_decode_route"] for found in options]
    assert values == [b"\0", b"\0\0"]
    pairs = zip(KNOWN_ANSWER.read_bytes(), BAD_OPTION.read_bytes(), strict=True)
    assert sum(one != other for one, other in pairs) == 1


@pytest.mark.parametrize("text", ["", "WebGPU prepack: and Could not find ShaderInfo"])
def test_a_vulkan_build_never_sees_the_model(executable, monkeypatch, text):
    monkeypatch.setenv("IGNORE_OPTIONS", "1")
    executable.write_text(f"{executable.read_text()}# {text}")
    with pytest.raises(UsageError, match="no sign of being the WebGPU runtime"):
        opened(doubling(), executable)
    assert all("known_answer" in call["model_path"] for call in calls(executable))


def test_a_runtime_without_the_option_is_known_by_its_text(executable, monkeypatch):
    monkeypatch.setenv("IGNORE_OPTIONS", "1")
    executable.write_text(f"{executable.read_text()}# WebGPU prepack: expected 2 args")
    assert opened(doubling(), executable).level is Level.RUNTIME


def test_the_runtime_is_known_behind_a_wrapper_script(executable):
    wrapper = executable.with_name("wrapper")
    wrapper.write_text(f'#!/bin/sh\nexec "{executable}" "$@"\n')
    wrapper.chmod(0o755)
    assert opened(doubling(), wrapper).level is Level.RUNTIME


def test_a_runner_that_returns_garbage_never_sees_the_model(executable, monkeypatch):
    monkeypatch.setenv("FAULT", "garbage")
    with pytest.raises(UsageError, match="gets a known-answer program wrong"):
        opened(doubling(), executable)
    assert {call["model_path"] for call in calls(executable)} == {str(KNOWN_ANSWER)}


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("garbage", 2)])
def test_the_command_passes_nothing_on_an_untrusted_runner(
    executable, monkeypatch, capsys, fault, status
):
    monkeypatch.setenv(RUNNER_VARIABLE, str(executable))
    monkeypatch.setenv("FAULT", fault)
    assert main(["check", str(KNOWN_ANSWER), "--backend", "webgpu"]) == status
    assert ("known-answer" if fault else "executor_runner, WebGPU") in "".join(capsys.readouterr())


def test_a_refusal_has_the_runtimes_own_reason(executable, monkeypatch):
    monkeypatch.setenv("FAULT", "refusal")
    with pytest.raises(Refused, match="graph build failed: no such op") as caught:
        opened(doubling(), executable)
    assert [finding.rule for finding in caught.value.findings] == ["executorch.load"]
    assert "Model loaded" not in str(caught.value)


def test_a_device_error_fails_a_run_that_exits_with_success(executable, monkeypatch):
    monkeypatch.setenv("FAULT", "device")
    with pytest.raises(Refused, match="Binding size is larger") as caught:
        opened(doubling(), executable).run([IMAGE], "forward")
    assert caught.value.findings[0].kind is Kind.WRONG


@pytest.mark.parametrize(
    ("fault", "message"), [("kill", "was killed"), ("short", r"did not write output-0\.bin")]
)
def test_a_mishap_is_no_verdict(executable, monkeypatch, fault, message):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(EdgeError, match=message) as caught:
        opened(doubling(), executable).run([IMAGE], "forward")
    assert not isinstance(caught.value, Refused)


def test_a_runner_that_hangs_is_stopped(executable):
    with pytest.raises(EdgeError, match=r"stopped after 0\.3 s"):
        ExecutableRunner(doubling(), executable, adapter="", env={"FAULT": "hang"}, timeout=0.3)


def test_tensors_travel_in_memory_order(executable):
    (same,) = opened(doubling(inputs=channels_last, outputs=channels_last), executable).run(
        [IMAGE], "forward"
    )
    (raw,) = opened(doubling(inputs=channels_last), executable).run([IMAGE], "forward")
    np.testing.assert_array_equal(same, 2 * IMAGE)
    np.testing.assert_array_equal(raw.ravel(), 2 * IMAGE.transpose(0, 2, 3, 1).ravel())


def test_a_dynamic_input_runs_only_at_its_largest_size(executable):
    runner = opened(doubling(inputs=dynamic, outputs=dynamic), executable)
    np.testing.assert_array_equal(runner.run([IMAGE], "forward"), [2 * IMAGE])
    with pytest.raises(Unavailable, match=r"only at its largest size, \[1, 2, 3, 4\]"):
        runner.run([IMAGE[:, :1]], "forward")


def repeated(model, executable):
    artifact = Artifact(model, WEBGPU, WEBGPU.settings({"runner": str(executable)}), WEBGPU.policy)
    return repeat(artifact, "forward", [[IMAGE], [-IMAGE / 2]])


def test_the_repeat_check_is_made_where_state_lasts(executable):
    result = repeated(doubling(), executable)
    assert (result.passed, result.level) == (True, Level.REFERENCE)


def test_the_repeat_check_sees_state_that_a_new_process_would_lose(executable):
    total = constant(np.zeros(IMAGE.shape))
    model = program(op("add.Tensor", f32(*IMAGE.shape), total, 1, total))
    assert [finding.rule for finding in repeated(model, executable).findings] == ["repeat.changed"]


def test_the_repeat_check_is_no_pass_without_torch(executable, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest_edgeconform.backends.executorch.reference", None)
    with pytest.raises(Unavailable, match="A, B, A check needs torch"):
        repeated(doubling(), executable)


def test_every_method_is_loaded_with_the_data_file(executable, tmp_path):
    graph, data = doubling().methods["forward"], tmp_path / "built.ptd"
    opened(replace(doubling(), methods={"a": graph, "b": graph}, data_files=(data,)), executable)
    flags = [(call["method_name"], call["data_path"]) for call in calls(executable)[-2:]]
    assert flags == [("a", str(data)), ("b", str(data))]


@pytest.mark.parametrize(("text", "found"), [(b"WebGPU prepack: ", True), (b"Vulkan", False)])
def test_bindings_are_told_from_vulkans_by_their_text(tmp_path, monkeypatch, text, found):
    library = tmp_path / "executorch/extension/pybindings/_C.cpython-311.so"
    library.parent.mkdir(parents=True)
    library.write_bytes(b"\0" + text)
    (tmp_path / "executorch/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "executorch", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert webgpu_runner.bindings_have_runtime() is found


def test_with_no_runtime_the_reference_executor_runs():
    assert opened(pte.read(KNOWN_ANSWER)).level is Level.REFERENCE


def test_bindings_that_fail_the_known_answer_give_way_to_the_reference(monkeypatch):
    monkeypatch.setattr(webgpu_runner, "bindings_have_runtime", lambda: True)
    with pytest.warns(RuntimeWarning, match="cannot run a known-answer program"):
        assert opened(pte.read(KNOWN_ANSWER)).level is Level.REFERENCE
