"""A private folder on an Android device, and programs run in it, through ``adb``."""

import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_edgeconform.errors import EdgeError, Unavailable

#: The one folder in which adb's shell user may both write and execute.
_ROOT = "/data/local/tmp"
#: The exit status of ``timeout`` when it stopped its program.
_TIMED_OUT = 124
#: Seconds that adb is given past the device's own time limit, to report that the limit was hit.
_GRACE = 5
_STATUS = re.compile(r"(.*)exit status (\d+)\s*", re.DOTALL)


@dataclass(frozen=True)
class Device:
    """One device. ``host`` is the machine whose adb server it is attached to, if not this one."""

    serial: str
    host: str | None
    #: The seconds that each transfer and each program may take.
    timeout: float

    def __str__(self) -> str:
        return f"device {self.serial}" + (f" on {self.host}" if self.host else "")

    def adb(self, *arguments: str, grace: float = 0) -> str:
        program = shutil.which("adb")
        if program is None:
            raise Unavailable(f"{self} needs adb on the PATH; install Android's platform-tools")
        address = [*(["-H", self.host] if self.host else []), "-s", self.serial]
        try:
            done = subprocess.run(
                [program, *address, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.timeout + grace,
                text=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise self._late(f"adb {arguments[0]}") from None
        if done.returncode:
            raise Unavailable(
                f"adb {arguments[0]} failed for {self}: {done.stdout.strip()}\n"
                "check that `adb devices` lists it, authorized and online"
            )
        return done.stdout

    def execute(self, command: Sequence[str], folder: str = "/") -> tuple[int, str]:
        """A command's exit status and output.

        The device prints the status, since adb's own does not tell a program that failed from a
        device that went away. It also keeps the time: ending adb leaves its program running.
        """
        line = shlex.join(["timeout", f"{self.timeout:g}", *command])
        script = f"cd {shlex.quote(folder)} && {line} 2>&1; echo exit status $?"
        output = self.adb("shell", script, grace=_GRACE)
        match = _STATUS.fullmatch(output)
        if match is None:
            raise Unavailable(f"{self} went away during {shlex.join(command)}: {output.strip()}")
        if int(match[2]) == _TIMED_OUT:
            raise self._late(shlex.join(command))
        return int(match[2]), match[1].strip()

    def shell(self, *command: str) -> str:
        """The output of a command that must succeed."""
        status, output = self.execute(command)
        if status:
            raise Unavailable(f"{shlex.join(command)} failed on {self}: {output}")
        return output

    def _late(self, what: str) -> EdgeError:
        return EdgeError(
            f"{what} was stopped after {self.timeout:g} s on {self}; "
            "raise the timeout setting if it needs longer"
        )


class Workspace:
    """A folder that no other run shares. It is removed by ``close``, or else when Python exits."""

    def __init__(self, device: Device) -> None:
        self.device, self.path = device, f"{_ROOT}/edgeconform-{uuid.uuid4().hex}"
        device.shell("mkdir", "-m", "700", self.path)
        self.close = weakref.finalize(self, _remove, device, self.path)

    def push(self, source: Path, name: str) -> None:
        self.device.adb("push", str(source.resolve()), f"{self.path}/{name}")

    def write(self, name: str, data: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, "data")
            local.write_bytes(data)
            self.push(local, name)

    def read(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            local = Path(folder, "data")
            self.device.adb("pull", f"{self.path}/{name}", str(local))
            return local.read_bytes()

    def execute(self, *command: str, env: Mapping[str, str] | None = None) -> tuple[int, str]:
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        return self.device.execute(["env", *variables, *command], self.path)


def _remove(device: Device, path: str) -> None:
    try:
        device.shell("rm", "-rf", path)
    except EdgeError as error:
        # Raising here would hide the failure that led to the clean-up.
        warnings.warn(f"{path} is left on {device}: {error}", stacklevel=1)
