"""What a file was compiled for, as its delegates' options state it."""

import struct
from typing import TYPE_CHECKING, NamedTuple, cast

from pytest_edgeconform.backends.qnn import DELEGATE
from pytest_edgeconform.checks.findings import Finding, Kind, Refused
from pytest_edgeconform.formats.flatbuffer import Corrupt, File, Table
from pytest_edgeconform.formats.graph import Model, Node

if TYPE_CHECKING:
    from mmap import mmap

_SPEC = "qnn_compile_spec"
_ACCELERATORS = {1: "gpu", 2: "htp", 4: "lpai"}


class Target(NamedTuple):
    accelerator: str
    #: The chip, as a value of ExecuTorch's ``QcomChipset``.
    soc: int
    #: The versions of its Hexagon and low-power cores, which name the device's libraries.
    htp: int
    lpai: int

    def __str__(self) -> str:
        versions = {"htp": f" v{self.htp}", "lpai": f" v{self.lpai}", "gpu": ""}
        return self.accelerator.upper() + versions[self.accelerator]


def calls(model: Model) -> list[Node]:
    nodes = model.nodes(delegated=False)
    return [node for node in nodes if node.delegate and node.delegate.id == DELEGATE]


def targets(model: Model) -> list[Target]:
    """Each distinct target. Raises ``Refused`` for options that the runtime would crash on."""
    found = []
    for node in calls(model):
        assert node.delegate
        options = node.delegate.details["compile_specs"].get(_SPEC, b"")
        try:
            found.append(_read(File(model.path, cast("mmap", options))))
        except Corrupt, struct.error:
            message = f"the {_SPEC} of its QNN delegate is missing or corrupt"
            finding = Finding(Kind.REFUSED, "qnn.options", message, "lower it again")
            raise Refused([finding.at(node)]) from None
    return list(dict.fromkeys(found))


def _read(file: File) -> Target:
    """Fields go by their position in ExecuTorch's ``qc_compiler_spec.fbs``."""
    options = Table(file, file.span, file.unpack(file.span, "<I", "its root")[0])
    soc, backend = options.table(0), options.table(1)
    if soc is None or backend is None or backend.scalar(0, "i") not in _ACCELERATORS:
        raise Corrupt("it names no chip or accelerator")
    htp, lpai = (core.scalar(0, "i") if core else 0 for core in (soc.table(1), soc.table(2)))
    return Target(_ACCELERATORS[backend.scalar(0, "i")], soc.scalar(0, "i"), htp, lpai)
