"""Asks LiteRT which versions of each builtin op it has a CPU kernel for."""

from ai_edge_litert.interpreter import Interpreter

from pytest_edgeconform.backends.litert import RUNTIME
from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.formats.tflite import op_names
from pytest_edgeconform.worker import Worker


def _has_kernel(op: str, version: int) -> bool:
    """Kernels are looked up for the file's table of op codes, so it needs no call of one."""
    author = Author()
    author.op(op, [], [])
    author.model.operatorCodes[0].version = version
    author.graph.operators.clear()
    try:
        Interpreter(model_content=author.finish([author.input([1])]))
    except ValueError:
        return False
    return True


def kernel_versions() -> dict[str, list[int]]:
    found = {op: [v for v in range(1, 20) if _has_kernel(op, v)] for op in sorted(op_names())}
    return {op: [versions[0], versions[-1]] for op, versions in found.items() if versions}


def of(version: str) -> dict[str, list[int]]:
    """The first and last version of each builtin kernel in that version of LiteRT."""
    with Worker(f"{__name__}:kernel_versions", site=RUNTIME.site(version, "litert-cpu")) as worker:
        table: dict[str, list[int]] = worker.call("copy")
    return table
