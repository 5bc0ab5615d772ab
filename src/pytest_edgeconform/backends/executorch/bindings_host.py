"""The worker's side of ``BindingsRunner``."""

import ctypes
import importlib
import importlib.metadata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pytest_edgeconform.backends.executorch.arrays import to_array, to_value, unpermuted

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: Kernel libraries that the bindings leave out, by the namespace of their ops.
_LIBRARIES = {
    "quantized_decomposed": "executorch.kernels.quantized",
    "llama": "executorch.extension.llm.custom_ops.custom_ops",
}


class Host:
    def __init__(self, preload: Sequence[str], modules: Sequence[str]) -> None:
        self._libraries = [ctypes.CDLL(library) for library in preload]
        for module in modules:
            importlib.import_module(module)
        # Its public wrapper, portable_lib, imports the whole compiler, which takes seconds.
        self._bindings = importlib.import_module("executorch.extension.pybindings._C")
        self._methods: dict[str, Any] = {}

    def version(self) -> str:
        return importlib.metadata.version("executorch")

    def backends(self) -> list[str]:
        return list(self._bindings._get_registered_backend_names())

    def absent(self, kernels: Sequence[str]) -> list[str]:
        """Those of ``kernels`` that the runtime lacks, even with its optional libraries."""
        for namespace in {kernel.partition("::")[0] for kernel in kernels} & _LIBRARIES.keys():
            importlib.import_module(_LIBRARIES[namespace])
        return sorted(set(kernels) - set(self._bindings._get_operator_names()))

    def load(self, path: str, data_files: Sequence[str], methods: Sequence[str]) -> None:
        self._program = self._bindings._load_program(
            path,
            program_verification=self._bindings.Verification.InternalConsistency,
            data_path=data_files[0] if data_files else None,
        )
        self._methods = {name: self._program.load_method(name) for name in methods}

    def run(self, method: str, inputs: Sequence[Array], forms: Sequence[Any]) -> list[Array]:
        """Each of ``forms`` is ``"scalar"``, a dimension order, or ``None`` for row-major."""
        values = [_value(array, form) for array, form in zip(inputs, forms, strict=True)]
        return [to_array(output) for output in self._methods[method](values)]


def _value(array: Array, form: Any) -> Any:
    if isinstance(form, list):
        return unpermuted(to_value(array.transpose(form), scalar=False), form)
    return to_value(array, scalar=form == "scalar")
