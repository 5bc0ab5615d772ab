"""Graph rewrites in a recipe: each is held to its claim, and what it makes is what is lowered."""

import json

import pytest

BY_ABS = """
    def by_abs(x):
        return (x + x.abs()) * {half}

    change = rewrites.by_op({{torch.ops.aten.relu: by_abs}})
    relu_by_abs = rewrites.GraphRewrite("relu_by_abs", "a test", change{claim})
    recipe = replace(recipe, rewrites=[relu_by_abs], recorded={recorded})
"""


def by_abs(half=0.5, claim="", recorded="[]"):
    return BY_ABS.format(half=half, claim=claim, recorded=recorded)


def test_an_exact_one_is_in_the_file_and_the_manifest(project):
    project.write(by_abs(recorded="[{}]"))
    project.run("--snapshot-update", "--edge-reproducible").assert_healthy()
    manifest = json.loads((project.path / "snapshots/toy/webgpu/default.json").read_text())
    (listed,) = manifest["rewrites"]
    assert (listed["name"], listed["claim"], listed["stage"]) == ("relu_by_abs", "exact", "graph")
    assert "aten.abs" in json.dumps(manifest["programs"])


@pytest.mark.parametrize("opset", [[], ["--edge-setting=opset=13"]])
def test_both_onnx_exporters_get_the_rewritten_graph(project, opset):
    project.write(
        by_abs(),
        tests="""
        def test_ops(self, edge_build):
            ops = edge_build.files.model("net").op_counts()
            assert "Abs" in ops and "Relu" not in ops
        """,
    )
    project.run("--edge-backend=onnx", *opset).assert_healthy()


def test_an_inexact_one_is_named(project):
    project.write(by_abs(0.501))
    run = project.run()
    assert run.failed == {"rewrite", "shipped"}
    assert run.text.count("relu_by_abs is declared exact, and is not") >= 4


def test_a_lossy_one_passes_within_its_budget_alone(project):
    project.write(by_abs(0.501, ', budget=[Tolerance("sqnr", 40)]'))
    project.run().assert_healthy()
    project.write(by_abs(0.51, ', budget=[Tolerance("sqnr", 40)]'))
    assert "relu_by_abs goes past its budget" in project.run().text


def test_one_that_matches_nothing_fails(project):
    project.write(by_abs().replace("aten.relu", "aten.tanh"))
    run = project.run("-k", "test_rewrite")
    assert run.failed == {"rewrite"}
    assert "relu_by_abs matched nothing" in run.text


def test_a_module_rewrite_may_match_only_what_an_earlier_one_makes(project):
    change = """
        first = rewrites.replace_calls("first", "a test", {"relu": lambda _, x: x.clamp(min=0)})
        second = rewrites.replace_calls(
            "second", "a test", {"clamp": lambda _, x, min: (x + x.abs()) * HALF}
        )
        recipe = replace(recipe, rewrites=[first, second])
    """
    project.write(change.replace("HALF", "0.5"))
    project.run("-k", "test_rewrite").assert_healthy()
    project.write(change.replace("HALF", "0.501"))
    assert "second is declared exact, and is not" in project.run("-k", "test_rewrite").text
