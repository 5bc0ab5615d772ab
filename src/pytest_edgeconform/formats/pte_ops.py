"""ExecuTorch's ops in one spelling, whether a CPU kernel or a delegate runs them.

``pte_ops.txt`` has a line for each op of any supported version: its name, and the name of its CPU
kernel. ``tools/executorch_edition.py`` adds to it.
"""

from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_suffix(".txt")


@cache
def _rows() -> list[list[str]]:
    return [line.split() for line in TABLE.read_text(encoding="ascii").splitlines()]


@cache
def _by_kernel() -> dict[str, str]:
    return {row[1]: row[0] for row in _rows() if len(row) > 1}


def names() -> frozenset[str]:
    return frozenset(row[0] for row in _rows())


def spelling(kernel: str) -> str:
    """``aten::add.out`` as ``aten.add.Tensor``."""
    return _by_kernel().get(kernel) or by_convention(kernel)


def by_convention(kernel: str) -> str:
    """The op that a kernel stands for, going by its name alone."""
    name, _, overload = kernel.partition(".")
    overload = overload.removesuffix("out").removesuffix("_")
    return f"{name.replace('::', '.')}.{overload or 'default'}"
