"""The node tests of the installed ``onnx`` package, and variants in other opsets and types."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from tools.onnx_probes.probe import FIRST_OPSET, Probe, build

DTYPES = ("float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")
#: The opsets that exporters write, for which every runtime has the most kernels.
_COMMON_OPSETS = (18, 17, 20, 21, 22, 23)
#: The runtime puts a Transpose round these, so they depend on that op's versions too.
_CHANNELS_LAST = ("Conv", "Pool", "Normalization", "DepthToSpace", "GridSample", "Resize")
#: These may be replaced by other ops, each of which has its own versions.
_INLINED = ("Mish", "HardSwish", "Swish", "CastLike", "GroupNormalization", "CenterCropPad")
#: Their results are random, so there is nothing to compare.
_RANDOM = ("Bernoulli", "Random", "Multinomial", "training_dropout")


def node_tests() -> list[Probe]:
    """Those whose inputs and outputs are all tensors of numpy's own number types."""
    from onnx.backend.test.case.node import collect_testcases

    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    probes = []
    for case in cases:
        inputs, outputs = ([_array(value) for value in side] for side in case.data_sets[0])
        random = any(word.lower() in case.name for word in _RANDOM)
        if not random and all(array is not None for array in (*inputs, *outputs)):
            feeds = dict(zip((info.name for info in case.model.graph.input), inputs, strict=False))
            probes.append(Probe(case.name, case.model, feeds, outputs))
    return probes


def _array(value: object) -> np.ndarray | None:
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in (
        *DTYPES,
        "int16",
        "uint32",
    ):
        return np.asarray(value)
    return None


def as_exported(tests: Iterable[Probe]) -> Iterator[Probe]:
    """Each test as an exporter would write it: at a common opset, with constant operands."""
    for test in tests:
        if test.node and not test.node.domain and test.feeds:
            (first, data), *others = test.feeds.items()
            forms = (
                build(f"{test.name} at {opset}", test.node, {first: data}, dict(others), opset)
                for opset in _COMMON_OPSETS
            )
            if probe := next(filter(None, forms), None):
                yield probe


def in_each_type(right: Iterable[Probe], newest: int) -> Iterator[tuple[Probe, Iterator[Probe]]]:
    """For the op of each of these probes, which ran rightly on the GPU, and for each type: a probe
    to run, and probes of the other opsets that only ask where the node is placed.
    """
    by_op: dict[str, list[Probe]] = {}
    for probe in sorted(right, key=lambda p: (len(p.node.attribute), len(p.data), p.name)):
        if not probe.node.domain and probe.feeds:
            by_op.setdefault(probe.node.op_type, []).append(probe)
    for op, probes in by_op.items():
        opsets = sorted(turning_points(op, newest), key=lambda at: (at > 18, abs(at - 18)))
        for dtype in DTYPES:
            if op == "Cast":
                series = [_casts(dtype, target, opsets) for target in DTYPES]
            else:
                series = [_in_opsets(probes, dtype, opsets)]
            for others in series:
                if first := next(others, None):
                    yield replace(first, run=True), others


def _in_opsets(probes: list[Probe], dtype: str, opsets: list[int]) -> Iterator[Probe]:
    for opset in opsets:
        forms = (_retyped(probe, dtype, opset) for probe in probes if _fits(probe, dtype, opset))
        if probe := next(filter(None, forms), None):
            yield probe


def _fits(probe: Probe, dtype: str, opset: int) -> bool:
    node = probe.node
    schema = defs.get_schema(node.op_type, opset)
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    return (
        f"tensor({name})" in schema.inputs[node.op_type == "Where"].types
        and len(node.input) <= schema.max_input
        and all(attribute.name in schema.attributes for attribute in node.attribute)
    )


def turning_points(op: str, newest: int) -> list[int]:
    """The opsets at which a runtime may start to treat the op differently."""
    every = [opset for opset in range(FIRST_OPSET, newest + 1) if defs.has(op, opset)]
    points = {defs.get_schema(op, opset).since_version for opset in every}
    if any(word in op for word in _CHANNELS_LAST):
        points |= {defs.get_schema("Transpose", opset).since_version for opset in every}
    if op in _INLINED:
        points.update(every)
    return [opset for opset in every if opset in points or opset == every[0]]


def _retyped(probe: Probe, dtype: str, opset: int) -> Probe | None:
    node, arrays = probe.node, probe.feeds | probe.constants
    formal = defs.get_schema(node.op_type, opset).inputs
    variables = {
        name: formal[min(at, len(formal) - 1)].type_str for at, name in enumerate(node.input)
    }
    main = node.input[node.op_type == "Where"]
    if main not in arrays:
        return None
    floats = dtype.startswith("float") and arrays[main].dtype.kind == "f"

    def convert(name: str, array: np.ndarray) -> np.ndarray:
        # Operands with a type variable of their own, such as an exponent, follow between floats.
        follows = floats and array.dtype == arrays[main].dtype and "(" not in variables[name]
        if array.dtype == dtype or not (follows or variables[name] == variables[main]):
            return array
        if dtype == "bool":
            return np.asarray(array > np.median(array) if array.size else array, bool)
        if dtype.startswith("float"):
            return array.astype(dtype)
        whole = np.clip(np.nan_to_num(array.astype(float) * 3), -9, 9).round()
        whole = np.where(whole == 0, 1, whole)
        return np.asarray(abs(whole) if dtype[0] == "u" or node.op_type == "Pow" else whole, dtype)

    feeds, constants = (
        {name: convert(name, array) for name, array in side.items() if name in variables}
        for side in (probe.feeds, probe.constants)
    )
    return build(f"{node.op_type} on {dtype} at {opset}", node, feeds, constants, opset, run=False)


def _casts(source: str, target: str, opsets: list[int]) -> Iterator[Probe]:
    feeds = {"x": np.array([0, 1, 2.5, 7, 100, 3]).astype(source)}
    to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    node = helper.make_node("Cast", ["x"], ["y"], to=to)
    for opset in opsets:
        yield build(f"Cast {source} to {target} at {opset}", node, feeds, {}, opset, run=False)
