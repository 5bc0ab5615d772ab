"""Finds Qualcomm's libraries: the user's own SDK, or else those in the ``qnn`` extra."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import util
from pathlib import Path

from pytest_edgeconform import versions
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.formats.qnn import sdk_version
from pytest_edgeconform.runtimes.wheels import version_in

ROOT_VARIABLE = "QNN_SDK_ROOT"
_HOST = "lib/x86_64-linux-clang"
_OWN_SDK = f"set {ROOT_VARIABLE} to a Qualcomm AI Runtime SDK"


@dataclass(frozen=True)
class Sdk:
    title: str
    #: The folder of libraries for this machine.
    host: Path
    #: ``None`` for the extra, which has nothing for a device.
    root: Path | None

    def libraries(self, accelerator: str) -> list[Path]:
        """What to load before ExecuTorch looks for it by name."""
        if self.root is None and accelerator != "htp":
            raise Unavailable(
                f"the libraries in the qnn extra serve accelerator=htp alone; for {accelerator}, "
                f"{_OWN_SDK}"
            )
        # A GPU program is a portable graph that the device compiles, and Ir writes that graph.
        names = ["System", accelerator.title(), *(["Ir"] if accelerator == "gpu" else [])]
        return present([self.host / f"libQnn{name}.so" for name in names], self.title)

    def fingerprint(self, accelerator: str) -> str:
        return "-".join(sha256_of(library)[:16] for library in self.libraries(accelerator))

    def version(self) -> str | None:
        """Its QAIRT version, from an SDK's own description or else from a library."""
        return _version(
            self.root / "sdk.yaml" if self.root else None, self.host / "libQnnSystem.so"
        )

    def require(self, asked: str | None) -> None:
        """A run on one version is no verdict for another."""
        found = self.version()
        if not asked or (
            found and (versions.matches(found, asked) or versions.matches(asked, found))
        ):
            return
        has = f"is QAIRT {found}" if found else "does not state its version"
        raise Unavailable(
            f"QAIRT {asked} is not installed: {self.title} {has}. Qualcomm gives out its SDK under "
            f"its own licence, so get that version from Qualcomm, and {_OWN_SDK}"
        )

    def device_root(self) -> Path:
        if self.root is None:
            raise Unavailable(f"the qnn extra has no libraries for a device; {_OWN_SDK}")
        return self.root

    @contextmanager
    def loaded(self, accelerator: str) -> Iterator[None]:
        """Hand this SDK to ExecuTorch. It changes the process for good, so use a throwaway one.

        Import torch first: with Qualcomm's C++ runtime loaded before torch's, later imports crash.
        """
        for library in self.libraries(accelerator):
            try:
                ctypes.CDLL(str(library))
            except OSError as error:
                raise Unavailable(f"{self.title} cannot be loaded: {error}") from error
        with tempfile.TemporaryDirectory() as folder:
            # ExecuTorch reads the SDK's version from a fixed place under the root.
            link = Path(folder, _HOST)
            link.parent.mkdir()
            link.symlink_to(self.host)
            os.environ[ROOT_VARIABLE] = str(self.root or folder)
            yield


def find() -> Sdk:
    if chosen := os.environ.get(ROOT_VARIABLE):
        root = Path(chosen).resolve()
        return Sdk(f"QNN SDK {root.name} ({ROOT_VARIABLE})", root / _HOST, root)
    spec = util.find_spec("onnxruntime_qnn")
    if spec is None or spec.origin is None:
        raise Unavailable(
            "qnn needs Qualcomm's libraries, which are under Qualcomm's own licence and run on "
            f"x86-64 Linux. Install them with: {install_hint('qnn')}, or {_OWN_SDK}. "
            "Without them, a recipe can estimate its SQNR by simulated quantization, which proves "
            "nothing about QNN and cannot be released: --edge-setting simulate=true"
        )
    host = Path(spec.origin).parent
    return Sdk(f"onnxruntime-qnn {version_in([str(host.parent)], 'onnxruntime-qnn')}", host, None)


def _version(description: Path | None, library: Path) -> str | None:
    with suppress(OSError):
        text = description.read_text("utf-8", "replace") if description else ""
        if stated := re.search(r"^version:\s*\W?(\d+\.\d+\.\d+)", text, re.MULTILINE):
            return stated[1]
    with suppress(OSError):
        return _build_id(library, library.stat().st_mtime_ns)
    return None


@cache
def _build_id(library: Path, modified: int) -> str | None:
    data = library.read_bytes()
    return sdk_version(data, 0, len(data))


def forbid_download() -> None:
    """ExecuTorch downloads an SDK, even to build a quantizer, unless the variable exists."""
    os.environ.setdefault(ROOT_VARIABLE, "")


def present(paths: list[Path], owner: str) -> list[Path]:
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise Unavailable(f"{owner} lacks {', '.join(missing)}")
    return paths
