"""The worker's side: LiteRT's two runtimes behind the same ``load`` and ``run``."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ai_edge_litert
import numpy as np

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: Its square is odd and past 2048, so fp16 cannot hold it.
_ROUNDED = 47
#: A read that fails after this many seconds has run out of time.
_LONG_WAIT = 10


class Accelerator:
    """LiteRT's ``CompiledModel`` on the GPU."""

    def __init__(self, precision: str) -> None:
        from ai_edge_litert import compiled_model

        self._api = compiled_model
        self._environment = compiled_model.Environment.create()
        self._gpu_options = compiled_model.GpuOptions(enforce_f32=precision == "fp32")
        self._model: Any = None

    def known_answer(self) -> dict[str, Any]:
        """Square four numbers. Raises unless they come out right; says if they were rounded."""
        from ai_edge_litert.schema_py_generated import MulOptionsT

        from pytest_edgeconform.backends.litert.author import Author

        values = np.array([[1, -2, 3, _ROUNDED]], np.float32)
        author = Author()
        square = author.tensor(values.shape)
        author.op(
            "MUL", [author.input(values.shape), author.constant(values)], [square], MulOptionsT()
        )
        self.load(author.finish([square]), fallback=False)
        (obtained,) = self.run(None, {"t1": values}, ["t0"])
        if not np.allclose(obtained, values**2, rtol=1e-3, atol=0):
            raise ArithmeticError(f"the squares of {values[0]} came out as {obtained[0]}")
        rounded = bool(obtained[0, -1] != _ROUNDED**2)
        return {"version": ai_edge_litert.__version__, "precision": "fp16" if rounded else "fp32"}

    def load(self, source: str | bytes, fallback: bool, last_node: int | None = None) -> None:
        """Compile a file or its bytes. Nodes after ``last_node`` are kept off the GPU."""
        os.environ["LITERT_GPU_DEBUG_END_NODE"] = "" if last_node is None else str(last_node)
        kinds, compiled = self._api.HardwareAccelerator, self._api.CompiledModel
        options = self._api.Options(
            kinds.GPU | kinds.CPU if fallback else kinds.GPU, gpu_options=self._gpu_options
        )
        create = compiled.from_file if isinstance(source, str) else compiled.from_buffer
        self._model = None
        self._model = create(source, environment=self._environment, options=options)

    def run(
        self, key: str | None, inputs: Mapping[str, Array], outputs: Sequence[str]
    ) -> list[Array]:
        """``key`` names the signature. A file that has none goes by the order of its graph."""
        model = self._model
        if key is None:
            index, arrays, places = 0, list(inputs.values()), list(range(len(outputs)))
        else:
            index, names = model.get_signature_index(key), model.get_signature_list()[key]
            arrays = [inputs[name] for name in names["inputs"]]
            if lost := [name for name in outputs if name not in names["outputs"]]:
                raise LookupError(f"it has no output {lost[0]}, which shares another's tensor")
            places = [names["outputs"].index(name) for name in outputs]
        given = model.create_input_buffers(index)
        for position, array in enumerate(arrays):
            if tuple(given[position].get_tensor_details()["shape"]) != array.shape:
                model.resize_input_tensor(position, array.shape, index, strict=False)
                given = model.create_input_buffers(index)
        # As bytes, because the buffers' own conversions lack int16, int64 and more.
        for buffer, array in zip(given, arrays, strict=True):
            buffer.write(np.frombuffer(array.tobytes(), np.uint8))
        taken = model.create_output_buffers(index)
        model.run_by_index(index, given, taken)
        return [_read(taken[place]) for place in places]


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    dtype, shape = np.dtype(details["dtype"]), details["shape"]
    start = time.monotonic()
    try:
        data = buffer.read(math.prod(shape) * dtype.itemsize, np.uint8)
    except RuntimeError:
        # LiteRT gives up on a slow GPU with the error of any failed read, and logs nothing.
        if (waited := time.monotonic() - start) > _LONG_WAIT:
            raise TimeoutError(f"LiteRT stopped waiting for the GPU after {waited:.0f} s") from None
        raise
    array: Array = data.view(dtype).reshape(shape)
    return array


class Interpreter:
    """LiteRT's ``Interpreter`` on the CPU.

    With ``plain`` it uses the builtin kernels alone, and not XNNPACK. With ``keep`` it does so
    too, and keeps every tensor of a run.
    """

    def __init__(self, plain: bool = False, keep: bool = False) -> None:
        from ai_edge_litert import interpreter

        self._api, self._plain, self._keep = interpreter, plain or keep, keep
        self._model: Any = None
        self._source: str | bytes = ""
        #: Copies of the model that run subgraphs, by depth of nesting; and each subgraph's latest.
        self._copies: list[Any] = []
        self._ran_in: dict[int, Any] = {}

    def version(self) -> str:
        return str(ai_edge_litert.__version__)

    def load(self, source: str | bytes) -> None:
        self._source, self._copies, self._ran_in = source, [], {}
        self._model = self._build()
        self._model.allocate_tensors()

    def _build(self) -> Any:
        source, resolvers = self._source, self._api.OpResolverType
        return self._api.Interpreter(
            **{"model_path" if isinstance(source, str) else "model_content": source},
            num_threads=os.cpu_count(),
            experimental_preserve_all_tensors=self._keep,
            experimental_op_resolver_type=(
                resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES if self._plain else resolvers.AUTO
            ),
        )

    def run(
        self, key: str | None, inputs: Mapping[str, Array], outputs: Sequence[str]
    ) -> list[Array]:
        model = self._model
        if key is not None:
            results = model.get_signature_runner(key)(**inputs)
            return [np.asarray(results[name]) for name in outputs]
        slots = [details["index"] for details in model.get_input_details()]
        for slot, array in zip(slots, inputs.values(), strict=True):
            model.resize_tensor_input(slot, array.shape)
        model.allocate_tensors()
        for slot, array in zip(slots, inputs.values(), strict=True):
            model.set_tensor(slot, array)
        model.invoke()
        return [self.tensor(0, details["index"]) for details in model.get_output_details()]

    def run_subgraph(self, subgraph: int, inputs: Mapping[int, Array], depth: int) -> None:
        """Run a branch or a loop's body by itself, on arrays for its input tensors."""
        # A subgraph that has been called shares its inputs' memory with its caller, read-only
        # weights included. So it runs in a copy of the model in which its caller never does.
        if depth == len(self._copies):
            self._copies.append(self._build())
        self._ran_in[subgraph] = self._copies[depth]
        # The public API runs only the subgraphs that have a signature, and does it this way.
        native = self._copies[depth]._interpreter
        for index, array in inputs.items():
            native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, subgraph)
        native.AllocateTensors(subgraph)
        for index, array in inputs.items():
            native.SetTensor(index, array, subgraph)
        native.Invoke(subgraph)

    def tensor(self, subgraph: int, index: int) -> Array:
        return np.asarray(self._ran_in.get(subgraph, self._model).get_tensor(index, subgraph))
