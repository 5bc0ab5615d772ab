"""What passes and must still be seen: CPU kernels, and a graph out of its signature's order."""

import json
from pathlib import Path

import pytest

from pytest_edgeconform.backends.litert.author import Author
from pytest_edgeconform.checks.coverage import coverage_notes
from pytest_edgeconform.checks.policy import Policy
from pytest_edgeconform.formats.graph import Graph, Model, Node
from tests.litert.models import sign

GATE = "[[artifact]]\npath = 'm.tflite'\nbackend = 'litert-cpu'\nstatic = true\nmanifest = 'm.json'"
NOTE = "lists its outputs as output_1, output_0"


def write(path, *, swapped):
    author = Author()
    x, sine, cosine = author.input([1, 8]), author.tensor([1, 8]), author.tensor([1, 8])
    author.op("SIN", [x], [sine])
    author.op("COS", [x], [cosine])
    sign(author, "serving_default", {"args_0": x}, {"output_0": sine, "output_1": cosine})
    Path(path).write_bytes(author.finish([cosine, sine] if swapped else [sine, cosine]))
    return path


@pytest.mark.parametrize("swapped", [True, False])
@pytest.mark.parametrize("command", ["inspect", "check --backend=litert-cpu --static"])
def test_a_graph_out_of_order_is_noted(edgeconform, command, swapped):
    assert edgeconform(*command.split(), write("m.tflite", swapped=swapped)) == 0
    assert (NOTE in edgeconform.out) == ("by index" in edgeconform.out) == swapped


def test_diff_shows_the_order(edgeconform):
    assert edgeconform("diff", write("a", swapped=False), write("b", swapped=True)) == 1
    assert "outputs: [output_0, output_1] -> [output_1, output_0]" in edgeconform.out


def test_a_manifest_holds_the_order_unless_it_was_stored_without(edgeconform):
    Path("edgeconform.toml").write_text(GATE)
    write("m.tflite", swapped=False)
    assert edgeconform("check", "--update") == edgeconform("check") == 0
    write("m.tflite", swapped=True)
    assert edgeconform("check") == 1
    assert "graph_order outputs" in edgeconform.out
    stored = json.loads(Path("m.json").read_text())
    del stored["methods"]["serving_default"]["graph_order"]
    Path("m.json").write_text(json.dumps(stored))
    assert edgeconform("check") == 0


@pytest.mark.parametrize(
    ("policy", "ops"),
    [
        (Policy(delegate="X"), "aten.cumsum.default (2 calls), aten.sort.default"),
        (
            Policy(delegate="X", cpu_kernels=False, allowed_cpu_ops=("aten.sort",)),
            "aten.sort.default",
        ),
        (Policy(delegate="X", cpu_kernels=False), None),
        (Policy(), None),
    ],
)
def test_cpu_kernels_that_the_policy_allows_are_noted(policy, ops):
    nodes = (Node("n", f"aten.{op}.default", (), ()) for op in ("cumsum", "sort", "cumsum"))
    model = Model(Path("m.pte"), "pte", 1, {"forward": Graph("forward", (), (), tuple(nodes))})
    assert coverage_notes(model, policy) == [f"left to CPU kernels outside X: {ops}"] * bool(ops)
