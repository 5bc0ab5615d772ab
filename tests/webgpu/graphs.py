"""Payloads built by hand, so that a rule can be tried with no lowering."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pytest_edgeconform.formats.graph import Delegate, Graph, Model, Node, Tensor
from pytest_edgeconform.formats.vulkan import DELEGATE, tensors_in
from pytest_edgeconform.profiles.webgpu import profile
from pytest_edgeconform.profiles.webgpu.rule import names


def tensor(dtype, *shape):
    return Tensor("t", dtype, shape)


f32, f16, i32, i8, bools = (
    partial(tensor, dtype) for dtype in ("float32", "float16", "int32", "int8", "bool")
)


def size():
    return tensor("symint")


def constant(values, dtype="float32"):
    array = np.asarray(values, dtype)
    return Tensor("c", dtype, array.shape, load=lambda: array)


def op(name, *args):
    """A call as the reader gives it: the result is the last argument."""
    (full,) = [name] if name.endswith(".default") else names(name)
    inputs, outputs = tuple(tensors_in(args[:-1])), tuple(tensors_in(args[-1:]))
    return Node("forward/0/0", full, inputs, outputs, args)


def program(*nodes, inputs=None, outputs=None):
    """One delegate call. ``inputs`` and ``outputs`` change the method's side of each tensor."""
    made = {tensor for node in nodes for tensor in node.outputs}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
    sources = [t for t in read if t not in made and not t.constant and t.dtype != "symint"]
    results = [t for t in nodes[-1].outputs if t.dtype != "symint"]
    payload = Graph("forward/0", tuple(sources), tuple(results), nodes)
    given, taken = tuple(map(inputs or replace, sources)), tuple(map(outputs or replace, results))
    delegate = Delegate(DELEGATE, 0, payload)
    call = Node("forward/0", "delegate", given, taken, (*given, *taken), delegate=delegate)
    method = Graph("forward", given, taken, (call,), {"steps": (call,)})
    return Model(Path("built.pte"), "pte", 0, {"forward": method})


def dynamic(tensor):
    return replace(tensor, shape=("?",) * tensor.rank, bounds=tensor.shape)


def channels_last(tensor):
    return replace(tensor, dim_order=(0, 2, 3, 1))


def findings(subject, max_buffer_mib=128, version="1.5"):
    model = program(subject) if isinstance(subject, Node) else subject
    return profile({"max_buffer_mib": max_buffer_mib, "version": version}).findings(model)


def rules(subject, **settings):
    return [finding.rule.removeprefix("webgpu.") for finding in findings(subject, **settings)]
