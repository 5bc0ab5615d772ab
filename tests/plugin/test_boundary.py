"""Programs that leave out their inputs and outputs, and int32 in place of int64."""

import json
from collections import namedtuple

import numpy as np
import pytest
import torch

from pytest_edgeconform import Build, Program, Recipe, backends
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.recipes.checks import files, shipped
from pytest_edgeconform.recipes.variant import Variant
from pytest_edgeconform.rewrites import GraphRewrite

Pair = namedtuple("Pair", "low high")


NARROW = GraphRewrite("narrow", "the runtime has no int64", lambda graph: 0, narrows=True)


class Nested(torch.nn.Module):
    def forward(self, x, state=None, *, double=False, **more):
        x = x * (1 + double) + sum(state or ()) + sum(more.values())
        return {"x": x, "none": None, "layers": [x + 1, Pair(x - 1, x * 3)]}


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 4)

    def forward(self, ids):
        assert ids.dtype == torch.int64
        return self.table(ids), ids * 1000


def built(load, samples, *rewrites, **fields):
    named = {f"s{number}": sample for number, sample in enumerate(samples)}
    recipe = Recipe("toy", load, [Program("net", **fields)], ["onnx"], named, rewrites=rewrites)
    return Build(Variant(recipe, backends.get("onnx")))


def test_a_suite_passes_without_them_and_its_manifest_pins_them(project):
    project.write("recipe = replace(recipe, programs=[Program('net')], recorded=[{}])")
    project.run("--snapshot-update").assert_healthy()
    stored = json.loads((project.path / "snapshots/toy/webgpu/default.json").read_text())
    assert stored["programs"]["net"]["inputs"] == ["x: float32[2,8]"]
    assert stored["programs"]["net"]["outputs"] == [f"output_{n}: float32[2,4]" for n in (0, 1)]


def test_collection_loads_no_model_and_a_failed_load_fails_once(project):
    project.write("recipe = replace(recipe, programs=[Program('net')], load=lambda: 3)")
    assert project.run("--collect-only").status == 0
    outcome = project.run()
    assert len(outcome.failed) == 1
    assert "load returned int" in outcome.text


def test_nested_tensors_are_named_in_order_and_other_arguments_are_constants():
    x, y = torch.rand(2, 3)
    sample = {"b": y, "double": True, "x": x, "state": (x, y), "a": x}
    with built(Nested, [sample]) as build:
        program = build.variant.program("net")
        assert list(program.inputs) == ["b", "x", "state_0", "state_1", "a"]
        assert list(program.outputs) == ["output_x", "layers_0", "layers_1_low", "layers_1_high"]
        expected = build.upstream.expected("net", "s0")["output_x"]
        np.testing.assert_allclose(expected, 4 * x + 2 * y, rtol=1e-6)


def test_a_size_that_differs_between_samples_is_dynamic():
    with built(Nested, [(torch.rand(2, n), [torch.rand(n)]) for n in (3, 7)]) as build:
        program = build.variant.program("net")
        assert program.inputs == {"x": "float32[2,size1]", "state_0": "float32[size1]"}
        assert program.outputs["layers_0"] == "float32[2,size1]"
        assert program.dynamic == {"size1": (3, 7)}
        assert shipped.shipped(build, "net", "s0", "fp32").passed


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": torch.rand(2), "double": True}, r"are \(x=<tensor>, double=True\), but those"),
        ({"x": torch.rand(2, 2)}, "x as float32 of rank 1 and as float32 of rank 2"),
        ("words", "hold no tensor"),
    ],
)
def test_samples_that_one_file_cannot_take_are_refused(other, message):
    with (
        built(Nested, [{"x": torch.rand(2)}, other]) as build,
        pytest.raises(UsageError, match=message),
    ):
        build.upstream.inputs("net", "s0")


@pytest.mark.parametrize(
    "declared",
    [{}, {"inputs": {"ids": "int64[3]"}, "outputs": {"rows": "float32[3,4]", "big": "int64[3]"}}],
)
def test_a_narrowed_file_has_int32_and_upstream_gets_int64(declared):
    with built(Lookup, [torch.tensor([1, 5, 8])], NARROW, **declared) as build:
        graph = build.runs.artifact("net").graph()
        assert [t.dtype for t in (*graph.inputs, *graph.outputs)] == ["int32", "float32", "int32"]
        assert files.contract(build, "net").passed
        assert shipped.shipped(build, "net", "s0", "fp32").passed


@pytest.mark.parametrize(("value", "side"), [(2**31, "inputs"), (2**30, "results")])
def test_a_value_that_int32_cannot_hold_is_an_error(value, side):
    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * 4

    with (
        built(Scale, [torch.tensor([1, value])], NARROW) as build,
        pytest.raises(UsageError, match=f"the {side} of net .* which the file's int32 cannot hold"),
    ):
        build.upstream.expected("net", "s0")
