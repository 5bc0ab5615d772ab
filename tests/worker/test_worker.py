import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

SUBJECT = "tests.worker.subjects:Subject"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except FileNotFoundError, ProcessLookupError:
        return True


@pytest.fixture(scope="module")
def worker():
    with Worker(SUBJECT, env={"ORT_DISABLE_TELEMETRY": "0", "COLOUR": "red"}) as worker:
        yield worker


def test_plain_values_come_back_as_sent(worker):
    value = {"items": [1, 2.5, None, True], "bytes": b"\0\xff", 3: {"dtype": b""}, "x": np.inf}
    assert worker.call("echo", value) == value


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4_000_000, dtype=np.float32).reshape(2000, -1),
        np.arange(6).reshape(2, 3).T,
        np.array(True),
        np.zeros((0, 3), np.float16),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array([["a", "\u00e9"]], object),
        np.array(["ab", "c"]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_keep_dtype_shape_and_values(worker, array):
    first, between, second = worker.call("echo", [array, b"between", array])
    assert between == b"between"
    for obtained in (first, second):
        np.testing.assert_array_equal(obtained, array, strict=True)


def test_an_object_is_refused_rather_than_pickled(worker):
    with pytest.raises(TypeError, match="a set cannot be sent"):
        worker.call("echo", {1})
    assert worker.call("echo", 1) == 1


def test_native_output_goes_to_the_log_and_not_the_channel(worker):
    assert worker.call("chatter") == 7
    assert "native stdout\nnative stderr" in worker.log


def test_an_exception_keeps_its_type_name_and_the_worker(worker):
    with pytest.raises(WorkerError, match="no such tensor") as caught:
        worker.call("fail")
    assert caught.value.type_name == "KeyError"
    assert worker.call("echo", 1) == 1


def test_telemetry_cannot_be_switched_on(worker):
    assert worker.call("variable", "COLOUR") == "red"
    assert worker.call("variable", "ORT_DISABLE_TELEMETRY") == "1"


def test_creation_does_not_wait_and_a_failure_to_build_comes_later(tmp_path):
    worker = Worker(SUBJECT, "bad file", tmp_path / "go")
    (tmp_path / "go").touch()
    with pytest.raises(WorkerError, match="bad file"):
        worker.call("echo", 1)
    assert gone(worker.pid)


def test_a_crash_is_one_error_with_the_log_and_leaves_no_process():
    with Worker(SUBJECT) as worker:
        program = worker.call("start_program")
        with pytest.raises(WorkerDied, match=r"(?s)signal 11 .* in crash.*last words"):
            worker.call("crash")
        with pytest.raises(WorkerDied, match="signal 11"):
            worker.call("echo", 1)
        assert eventually(lambda: gone(program))


def test_a_hang_is_stopped():
    with Worker(SUBJECT, timeout=3) as worker:
        with pytest.raises(WorkerDied, match="stopped after 3 s"):
            worker.call("hang")
        assert gone(worker.pid)


def test_a_forgotten_worker_ends():
    pid = Worker(SUBJECT).pid
    assert gone(pid)


PARENT = f"""
import os, signal, sys
from pytest_edgeconform.worker import Worker
signal.signal(signal.SIGINT, signal.default_int_handler)
worker = Worker({SUBJECT!r})
program = worker.call("start_program")
if not os.fork():
    sys.exit()  # A fork's own exit must leave the worker alone.
os.wait()
print(worker.pid, program, flush=True)
worker.call("hang", sys.argv[1])
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stuck_worker_dies_with_its_parent(tmp_path, number):
    mark = tmp_path / "stuck"
    command = [sys.executable, "-c", PARENT, mark]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        assert eventually(mark.exists)
        os.kill(parent.pid, number)
    assert [eventually(lambda pid=pid: gone(pid)) for pid in pids] == [True, True]
