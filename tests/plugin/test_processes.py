"""Real runs that are killed, interrupted or spread over workers."""

import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest

HANGING = """
from pytest_edgeconform.backends.onnx import lowering

def hang(job):
    import time
    Path("pid.new").write_text(str(os.getpid()))
    os.rename("pid.new", "pid")
    time.sleep(600)

lowering.lower = hang
recipe = replace(recipe, backends=[Target("onnx", {"opset": 17})])
"""
COUNTED = """
from pytest_edgeconform.backends.onnx import lowering

def counted(job, lower=lowering.lower, log=Path(os.environ["LOWERINGS"])):
    with log.open("a") as file:
        file.write("x")
    return lower(job)

lowering.lower = counted
recipe = replace(recipe, backends=[Target("onnx", {"opset": 17})])
"""


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def ended(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return listed.stdout.strip()[:1] in ("", "Z")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_no_release(project, stop):
    project.write(HANGING)
    command = [sys.executable, "-m", "pytest", "--edge-out=out", "--edge-cache=cache"]
    # A background job inherits an ignored SIGINT.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    environment = os.environ | {"TMPDIR": str(project.path)}
    with subprocess.Popen(command, preexec_fn=heed, env=environment) as run:
        eventually(lambda: Path("pid").exists() or run.poll() is not None)
        run.send_signal(stop)
    assert run.returncode != 0
    eventually(lambda: ended(Path("pid").read_text()))
    assert not Path("out").exists()
    assert not list(Path("cache").rglob("entry.json"))


def test_workers_build_once_and_release_the_whole(project, monkeypatch):
    monkeypatch.setenv("LOWERINGS", str(project.path / "lowerings"))
    project.write(COUNTED)
    run = project.pytester.runpytest_subprocess("-n2", "--edge-out=out", "--edge-cache=cache")
    assert run.ret == 0
    assert Path("lowerings").read_text() == "x"
    project.release = project.release.with_name("onnx")
    assert (project.release / "net.onnx").exists()
    assert len(project.read("validation.json")["results"]) == run.parseoutcomes()["passed"] - 1
    run.stdout.fnmatch_lines(["toy/net.onnx on onnx 1.*"])


def test_a_fork_does_not_keep_the_values_of_a_call_that_has_returned(tmp_path):
    """torch loses track of a tensor that is kept so while it traces, and the lowering fails."""
    from pytest_edgeconform.recipes.forked import Forked

    def call():
        value = set()
        time.sleep(0.5)  # The thread that watches the fork looks at this frame meanwhile.
        return weakref.ref(value)

    def work():
        (tmp_path / "kept").write_text(str(call()() is not None))

    Forked("a call", work, tmp_path / "fork", timeout=600).wait()
    assert (tmp_path / "kept").read_text() == "False"
