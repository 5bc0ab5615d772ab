import sys

import pytest

from benchmarks.measure import Command, compare


def python(code, folder):
    return Command([sys.executable, "-c", code], folder)


def test_memory_is_that_of_the_largest_process(tmp_path):
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'b\"x\" * 300_000_000'])"
    (cost,) = compare([python(child, tmp_path)], runs=1)
    assert cost.megabytes > 300


def test_a_command_that_fails_has_no_time(tmp_path):
    with pytest.raises(SystemExit, match="exited with 3"):
        python("raise SystemExit(3)", tmp_path).run()
