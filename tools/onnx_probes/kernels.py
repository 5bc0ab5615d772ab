"""The ops of ONNX Runtime, with its CPU kernels. This module is imported in a worker only.

Each ``domain:op`` has the opsets at which its definition changed, each with whether the CPU
provider can then run it: by a kernel, or by expanding it as a function. After ``kernel`` come the
position of the op's main input and the types that its kernels take there, and then the same pair
for each other input at which they take fewer types than ONNX allows.
"""

from collections.abc import Iterable
from typing import Any

from onnx import defs
from onnxruntime.capi import _pybind_state as state

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Kernels:
    def table(self) -> dict[str, list[Any]]:
        return _table()


def _table() -> dict[str, list[Any]]:
    kernels: dict[str, list[Any]] = {}
    for kernel in state.get_all_opkernel_def():
        kernels.setdefault(f"{kernel.domain}:{kernel.op_name}", []).append(kernel)
    functions = {
        (f"{schema.domain}:{schema.name}", schema.since_version)
        for schema in defs.get_all_schemas_with_history()
        if schema.has_function or schema.has_context_dependent_function
    }
    ops: dict[str, dict[int, list[Any]]] = {}
    for schema in state.get_all_operator_schema():
        op, since = f"{schema.domain}:{schema.name}", schema.since_version
        fitting = [kernel for kernel in kernels.get(op, ()) if _serves(kernel, since)]
        support: list[Any]
        if schema.deprecated:
            support = ["none"]
        elif fitting or op == ":Constant":
            support = ["kernel", *_types(schema, fitting)]
        else:
            # The runtime does not say which of its own ops are functions.
            support = ["function" if (op, since) in functions or schema.domain else "none"]
        ops.setdefault(op, {})[since] = [since, *support]
    return {op: sorted(versions.values()) for op, versions in sorted(ops.items())}


def _serves(kernel: Any, since: int) -> bool:
    """A kernel whose range has no end serves only the definition that it was written for."""
    first, last = kernel.version_range
    return first == since or first <= since <= last < 2**31 - 1


def _types(schema: Any, kernels: list[Any]) -> list[Any]:
    names = [parameter.typeStr for parameter in schema.inputs]
    position = names.index("T") if "T" in names else 0
    if not names or (main := _taken(names[position], kernels)) is None:
        return []
    pairs = [position, " ".join(sorted(main))]
    for name in dict.fromkeys(names):
        at, taken = names.index(name), _taken(name, kernels)
        if at != position and taken and _tensors(schema.inputs[at].types) - taken:
            pairs += [at, " ".join(sorted(taken))]
    return pairs


def _taken(variable: str, kernels: list[Any]) -> set[str] | None:
    """The types that the kernels take for a type variable, if all of them say."""
    if not all(variable in kernel.type_constraints for kernel in kernels):
        return None
    return _tensors(name for kernel in kernels for name in kernel.type_constraints[variable])


def _tensors(types: Iterable[str]) -> set[str]:
    names = (name[7:-1] for name in types if name.startswith("tensor("))
    return {_NUMPY_NAMES.get(name, name) for name in names}
