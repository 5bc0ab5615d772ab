"""A probe: a small ONNX model, with inputs."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pytest_edgeconform.formats.graph import Model
from pytest_edgeconform.formats.onnx import read
from pytest_edgeconform.home import cache_folder

FOLDER = cache_folder() / "onnx-probes"
#: The oldest opset that ONNX Runtime promises to read.
FIRST_OPSET = 7


@dataclass(eq=False)
class Probe:
    name: str
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    #: A node test's own answer. Any other probe is held against the CPU provider.
    expected: list[np.ndarray] | None = None
    #: Off for a probe that only asks where a node is placed.
    run: bool = True

    @cached_property
    def data(self) -> bytes:
        return self.model.SerializeToString()

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.data + bytes([self.run])).hexdigest()[:16]

    @property
    def node(self) -> onnx.NodeProto | None:
        """Its only node. Nothing is derived from a probe that has several."""
        nodes = self.model.graph.node
        return nodes[0] if len(nodes) == 1 else None

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if not entry.domain), 0)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return {t.name: numpy_helper.to_array(t) for t in self.model.graph.initializer}


def model_of(probe: Probe) -> Model:
    path = FOLDER / "models" / f"{probe.key}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(probe.data)
        partial.replace(path)
    return read(path)


def build(name, node, feeds, constants, opset, *, run=True) -> Probe | None:
    """The probe of one node, or ``None`` if that is not valid ONNX at this opset."""
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for key, a in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(key) for key in node.output if key]
    weights = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph([node], "probe", inputs, outputs, weights),
        opset_imports=opsets + [helper.make_opsetid(node.domain, 1)] * bool(node.domain),
        ir_version=10,
    )
    if node.domain:  # ONNX has no schema for it. Its results have the type of its first input.
        for output in model.graph.output:
            output.type.tensor_type.elem_type = inputs[0].type.tensor_type.elem_type
        return Probe(name, model, feeds, run=run)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {"": opset}
    try:
        onnx.checker.check_node(node, context)
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError:
        return None
    return Probe(name, model, feeds, run=run)
