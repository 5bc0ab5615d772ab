"""The whole protocol, against a substitute for adb. Nothing here reaches an adb server."""

import gc
import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_edgeconform.backends.adb import Device, Workspace
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.qnn import QNN, sdk
from pytest_edgeconform.backends.qnn.device import DeviceRunner, device_files
from pytest_edgeconform.backends.qnn.target import Target
from pytest_edgeconform.checks.findings import Level, Refused
from pytest_edgeconform.conformance.repeat import repeat
from pytest_edgeconform.errors import EdgeError, Unavailable
from pytest_edgeconform.formats.graph import Graph, Model, Tensor
from tests.qnn import nets

HERE = Path(__file__).parent
PHONE = Device("phone-1", None, 60)
#: A runner that does ``%s`` for each line of inputs, with the output's name in ``$out``.
EACH_LINE = """n=0; while read -r first rest; do
out=outputs/output_${n}_0.raw; %s; n=$((n + 1)); done < input_list.txt"""
ECHO = EACH_LINE % 'cat "$first" > $out'


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


@pytest.fixture(autouse=True)
def phone(tmp_path, monkeypatch):
    """The device's /data/local/tmp."""
    script(tmp_path / "bin/adb", f'exec "{sys.executable}" -IS "{HERE}/local_adb.py" "$@"')
    script(tmp_path / "bin/getprop", "echo Local Phone")
    (tmp_path / "phone").mkdir()
    monkeypatch.setenv("PHONE", str(tmp_path / "phone"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    return tmp_path / "phone"


@pytest.fixture
def model(tmp_path):
    """One input and one output of one shape, in a file whose name needs quoting."""
    path = tmp_path / "it's a $(model).pte"
    path.write_bytes(b"model")
    graph = Graph("forward", *((Tensor(name, "float32", (1, 3, 8, 8)),) for name in "xy"), ())
    return Model(path, "pte", 5, {"forward": graph})


@pytest.fixture
def start(model, tmp_path):
    def start(body, device=PHONE):
        runner = script(tmp_path / "qnn_executor_runner", body)
        return closing(DeviceRunner(model, device, [runner], "HTP"))

    return start


@pytest.fixture
def android(tmp_path, monkeypatch):
    """An SDK and a build folder with the files of real ones. Returns the settings for them."""
    lib, build = tmp_path / "sdk/lib", tmp_path / "my build"
    for name in ("System", "Htp", "HtpPrepare", "HtpV75Stub"):
        script(lib / f"aarch64-android/libQnn{name}.so", "")
    script(lib / "hexagon-v75/unsigned/libQnnHtpV75Skel.so", "")
    (lib / "x86_64-linux-clang").symlink_to(sdk.find().host)
    script(build / "backends/qualcomm/libqnn_executorch_backend.so", "")
    script(
        build / "examples/qualcomm/executor_runner/qnn_executor_runner",
        f'exec "{sys.executable}" -P "{HERE}/local_runner.py" "$@"',
    )
    monkeypatch.setenv("QNN_SDK_ROOT", str(lib.parent))
    return {"serial": "phone-1", "android_build": build}


def test_a_lowered_file_runs_at_level_device(healthy, android, phone):
    settings = QNN.settings(android | {"host": "lab.invalid"})
    with closing(Artifact(healthy.files.model("net"), QNN, settings, QNN.policy)) as artifact:
        (obtained,) = artifact.run([nets.image(100)])
        assert artifact.runner.level is Level.DEVICE
        assert artifact.runner.adapter.endswith("HTP v75, Local Phone (phone-1)")
    with closing(Artifact(healthy.files.model("net"), QNN, QNN.settings(), QNN.policy)) as emulated:
        np.testing.assert_array_equal(obtained, emulated.run([nets.image(100)])[0])
    calls = map(json.loads, (phone.parent / "calls.jsonl").read_text().splitlines())
    assert {tuple(call[:4]) for call in calls} == {("-H", "lab.invalid", "-s", "phone-1")}
    assert not list(phone.iterdir())


def test_a_device_that_fails_the_known_answer_is_no_verdict(healthy, android, phone):
    (runner,) = android["android_build"].rglob("qnn_executor_runner")
    script(runner, "echo no such DSP; exit 1")
    with pytest.raises(Unavailable, match=r"(?s)phone-1 fails a known-answer.*no such DSP"):
        QNN.open(healthy.files.model("net"), QNN.settings(android), QNN.policy)
    assert not list(phone.iterdir())


def test_each_run_returns_its_own_outputs(start):
    with start(ECHO) as runner:
        for seed in range(5):
            (output,) = runner.run([nets.image(seed)], "forward")
            np.testing.assert_array_equal(output, nets.image(seed))


def test_channels_last_tensors_travel_in_their_own_order(start, model, phone):
    graph = model.methods["forward"]
    for tensor in (*graph.inputs, *graph.outputs):
        tensor.dim_order = (0, 2, 3, 1)
    with start(ECHO) as runner:
        np.testing.assert_array_equal(runner.run([nets.image(0)], "forward")[0], nets.image(0))
        (pushed,) = phone.rglob("input_1_0.raw")
        assert pushed.read_bytes() == nets.image(0).transpose(0, 2, 3, 1).tobytes()


@pytest.mark.parametrize("stateful", [False, True])
def test_a_program_that_changes_between_runs_is_caught(start, model, stateful):
    body = EACH_LINE % 'cat "${before:-$first}" > $out; before=$first' if stateful else ECHO
    with start(body) as runner:
        backend = replace(QNN)
        object.__setattr__(backend, "open", lambda *_: runner)
        artifact = Artifact(model, backend, QNN.settings(), QNN.policy)
        assert (
            repeat(artifact, "forward", [[nets.image(0)], [nets.image(1)]]).passed is not stateful
        )


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("echo bad op; exit 3", Refused, r"running forward fails .* status 3\nbad op"),
        ("echo short > $out", Refused, "wrote 6 bytes for output 0, expected 768"),
        ("true", Unavailable, "adb pull failed"),
    ],
)
def test_a_second_run_that_goes_wrong_never_returns_the_first(start, phone, step, error, message):
    body = EACH_LINE % f'if [ -e broken ]; then {step}; else cat "$first" > $out; fi'
    with start(body) as runner:
        runner.run([nets.image(0)], "forward")
        (next(phone.iterdir()) / "broken").touch()
        with pytest.raises(error, match=message):
            runner.run([nets.image(0)], "forward")


@pytest.mark.parametrize(
    ("body", "timeout", "error", "message"),
    [
        ("echo bad context; exit 1", 60, Refused, r"forward does not load .*\nbad context"),
        ("exec sleep 60", 2, EdgeError, "was stopped after 2 s on device phone-1"),
    ],
)
def test_a_failed_load_leaves_nothing_behind(start, phone, body, timeout, error, message):
    with pytest.raises(error, match=message):
        start(body, replace(PHONE, timeout=timeout))
    assert not list(phone.iterdir())


def test_arguments_reach_the_device_as_they_are(phone):
    arguments = ["two words", "it's", "$(echo expanded)", "; echo more", "*"]
    assert PHONE.shell("printf", "%s\\n", *arguments).splitlines() == arguments


def test_workspaces_are_private_and_go_even_if_never_closed(phone):
    workspaces = [Workspace(PHONE), Workspace(PHONE)]
    assert [folder.stat().st_mode & 0o777 for folder in phone.iterdir()] == [0o700, 0o700]
    del workspaces
    gc.collect()
    assert not list(phone.iterdir())


def test_an_unplugged_device_is_no_verdict_and_what_is_left_is_named(start, phone):
    with pytest.warns(UserWarning, match=r"edgeconform-\w+ is left on"), start(ECHO) as runner:  # noqa: PT031
        (phone.parent / "unplugged").touch()
        with pytest.raises(Unavailable, match="not found"):
            runner.run([nets.image(0)], "forward")


@pytest.mark.parametrize(
    ("adb", "error", "message"),
    [("exec sleep 60", EdgeError, "adb push was stopped after 0.1 s"), (None, Unavailable, "PATH")],
)
def test_adb_that_hangs_or_is_missing(tmp_path, monkeypatch, adb, error, message):
    if adb:
        script(tmp_path / "bin/adb", adb)
    else:
        monkeypatch.setenv("PATH", str(tmp_path / "phone"))
    with pytest.raises(error, match=message):
        replace(PHONE, timeout=0.1).adb("push", "a", "b")


def test_a_connection_that_ends_early_is_not_a_success(tmp_path):
    script(tmp_path / "bin/adb", "echo half of the outp")
    with pytest.raises(Unavailable, match="went away"):
        PHONE.shell("true")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"serial": "phone-2"}, "device 'phone-2' not found"),
        ({"android_build": None}, "name the build folder in the setting android_build"),
        ({"android_build": "elsewhere"}, "android_build lacks .*qnn_executor_runner"),
    ],
)
def test_what_is_missing_is_named(healthy, android, settings, message):
    with pytest.raises(Unavailable, match=message):
        QNN.open(healthy.files.model("net"), QNN.settings(android | settings), QNN.policy)


@pytest.mark.parametrize(
    ("target", "library"),
    [
        (Target("htp", 69, 79, 0), "hexagon-v79/unsigned/libQnnHtpV79Skel.so"),
        (Target("lpai", 87, 81, 6), "lpai-v6/signed/libQnnLpaiSkel.so"),
        (Target("gpu", 57, 75, 0), "aarch64-android/libQnnGpu.so"),
    ],
)
def test_the_libraries_follow_the_file(android, monkeypatch, target, library):
    with pytest.raises(Unavailable, match=f"lacks .*{library}"):
        device_files(sdk.find(), android["android_build"], [target])
    monkeypatch.setenv("QNN_SDK_ROOT", "")
    with pytest.raises(Unavailable, match="the qnn extra has no libraries for a device"):
        device_files(sdk.find(), android["android_build"], [target])


def test_a_dynamic_shape_is_past_the_runner(start, model):
    model.methods["forward"].outputs[0].bounds = (1, 3, 8, 8)
    with pytest.raises(Unavailable, match="tensors of fixed shapes"):
        start(ECHO)
