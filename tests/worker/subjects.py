"""Objects for a worker to hold."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path


class Subject:
    def __init__(self, fault=None, gate=None):
        while gate and not Path(gate).exists():
            time.sleep(0.01)
        if fault:
            raise ValueError(fault)

    def echo(self, value):
        return value

    def variable(self, name):
        return os.environ.get(name)

    def chatter(self):
        os.write(1, b"\x00\xffnative stdout\n")
        os.write(2, b"native stderr\n")
        return 7

    def fail(self):
        raise KeyError("no such tensor")

    def crash(self):
        print("last words")
        ctypes.string_at(0)

    def start_program(self):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid

    def hang(self, mark=None):
        """Like a stuck runtime, this keeps the GIL."""
        print("stuck in the driver")
        if mark:
            Path(mark).touch()
        ctypes.PyDLL(None).sleep(600)
