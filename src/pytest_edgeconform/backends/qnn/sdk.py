"""Finds Qualcomm's libraries: the user's own SDK, or else those in the ``qnn`` extra."""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats.files import sha256_of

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
    title = f"onnxruntime-qnn {metadata.version('onnxruntime-qnn')}"
    return Sdk(title, Path(spec.origin).parent, None)


def forbid_download() -> None:
    """ExecuTorch downloads an SDK, even to build a quantizer, unless the variable exists."""
    os.environ.setdefault(ROOT_VARIABLE, "")


def present(paths: list[Path], owner: str) -> list[Path]:
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise Unavailable(f"{owner} lacks {', '.join(missing)}")
    return paths
