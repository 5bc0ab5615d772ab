"""A small program with a known result, which an accelerator must get right to be trusted.

A QNN program is tied to its chip and SDK, so this one is lowered on first use and then kept.
"""

import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib import metadata
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from pytest_edgeconform import progress
from pytest_edgeconform.backends.base import Runner
from pytest_edgeconform.backends.qnn import QNN
from pytest_edgeconform.backends.qnn.sdk import Sdk
from pytest_edgeconform.backends.qnn.target import Target
from pytest_edgeconform.checks.compare import compare
from pytest_edgeconform.checks.findings import Refused
from pytest_edgeconform.errors import Unavailable, install_hint
from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.worker import Worker, WorkerDied, WorkerError

INPUT = np.linspace(-1, 1, 64, dtype=np.float32).reshape(1, 4, 4, 4)
_WEIGHT = np.array([[1, 2, -1, 0], [0, -1, 1, 2], [-2, 1, 0, -1]], np.float32)
ANSWER = np.maximum(np.einsum("oc,nchw->nohw", _WEIGHT, INPUT), 0)


def require(open_runner: Callable[[Model], Runner], sdk: Sdk, target: Target, what: str) -> None:
    """Raise ``Unavailable`` unless ``what``, through ``open_runner``, gives the known answer."""
    path = _program(sdk, target)
    try:
        with closing(open_runner(pte.read(path))) as runner:
            (obtained,) = runner.run([INPUT], "forward")
        # The limit for fp16 is also a few steps of 8 bits.
        if faults := compare({"it": obtained}, {"it": ANSWER}, precision="fp16").findings:
            raise Refused(faults)
    except (Refused, WorkerDied) as error:
        path.unlink(missing_ok=True)
        raise Unavailable(
            f"{what} fails a known-answer program for {target}, so it can judge no model: {error}"
        ) from error


def _program(sdk: Sdk, target: Target) -> Path:
    try:
        version = metadata.version("executorch")
    except metadata.PackageNotFoundError:
        raise Unavailable(f"running QNN programs needs: {install_hint('qnn')}") from None
    key = f"{version}-{sdk.fingerprint(target.accelerator)}-{target.accelerator}-{target.soc}"
    folder = user_cache_path("edgeconform") / "qnn"
    path = folder / f"known-answer-{key}.pte"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made = Path(scratch, path.name)
        try:
            with (
                progress.step("lowering the known-answer program for qnn"),
                Worker(f"{__name__}:write", made, target.accelerator, target.soc) as worker,
            ):
                worker.wait()
        except WorkerError as error:
            raise Unavailable(f"{sdk.title} cannot compile for {target}: {error}") from error
        return made.replace(path)


def write(path: str, accelerator: str, soc: int) -> None:
    """The worker's side."""
    import torch
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset

    from pytest_edgeconform.backends import small_program

    layer = torch.nn.Conv2d(4, 3, 1, bias=False)
    layer.weight.data = torch.tensor(_WEIGHT[..., None, None])
    module = torch.nn.Sequential(layer, torch.nn.ReLU())
    quantize = "none" if accelerator == "gpu" else "int8"
    given = {"soc": QcomChipset(soc).name, "accelerator": accelerator, "quantize": quantize}
    small_program.lower(QNN, QNN.settings(given), module, INPUT, Path(path))
