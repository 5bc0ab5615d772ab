"""``edgeconform port`` from end to end, and the recipe that it writes."""

import ast
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pytest_edgeconform as edge
from pytest_edgeconform.port import script
from pytest_edgeconform.rewrites import GraphRewrite
from pytest_edgeconform.sources.models import Source
from tests.port.library import install
from tests.port.test_inputs import bert

MODELS = """
import torch
from torch import nn


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.LayerNorm(8, bias=False)
        nn.init.normal_(self.norm.weight)

    def forward(self, x, y, scale=1):
        return {"sum": self.norm(self.linear(x)) + y, "more": [x * scale]}


class Traced(nn.Linear):
    def forward(self, x, mask):
        if torch.compiler.is_exporting():
            mask = torch.arange(8) < 6
        return super().forward(x) * mask


class Calibrated(nn.Linear):
    centre = None

    def forward(self, x):
        if self.centre is None:
            self.centre = x.mean(0)
        return super().forward(x) - self.centre


class Decoder(nn.Linear):
    def forward(self, x, mask):
        hidden = 1 - torch.ones(8, 8).tril() * mask[:, None].float()
        scores = super().forward(x) @ x.transpose(1, 2)
        return (scores + hidden * torch.finfo(torch.float32).min).softmax(-1) @ x


class Untidy(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.kinds = nn.utils.weight_norm(nn.Linear(8, 8)), nn.Embedding(1, 8)

    def forward(self, x, kinds, scale):
        x *= scale
        return self.linear(x) + self.kinds(kinds), object()


class Padded(nn.Module):
    def forward(self, x, mask):
        return (x @ x.mT).masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1)


def padded():
    return Padded(), (torch.randn(1, 16, 4), (torch.arange(16) < 12).long()[None])


def stateful():
    return Calibrated(8, 8), torch.randn(2, 8)


def noisy():
    return nn.FractionalMaxPool2d(2, 3), torch.randn(1, 4, 9, 9)


def decoder():
    return Decoder(8, 8), (torch.randn(1, 8, 8), (torch.arange(8) < 6).long()[None])


def untidy():
    return Untidy(), (torch.randn(2, 8), torch.zeros(2).long(), torch.tensor(2.0).numpy()[()])


def exits():
    raise SystemExit(0)


def not_a_number():
    return nn.Tanh(), torch.tensor([torch.nan, 1])


def brain_floats():
    return nn.Tanh(), torch.randn(4).bfloat16()


def two():
    return Two(), {"y": torch.randn(2, 8), "x": torch.randn(2, 8), "scale": 3}


def frozen():
    return Traced(8, 8), (torch.randn(2, 8), (torch.arange(8) < 6).float())


def unfit():
    return Two(), (torch.randn(3), torch.randn(3))
"""
PORT = ("port", "--out=out", "--backend=onnx")


@pytest.fixture(autouse=True)
def _models(repo):
    Path("models.py").write_text(MODELS)


def test_a_port_is_released_and_its_recipe_passes_after_a_move(edgeconform, pytester, monkeypatch):
    assert edgeconform("port", "models.py:two", "--backend=webgpu", "--out=out") == 0, (
        edgeconform.out
    )
    assert "two.pte conforms on webgpu" in edgeconform.out
    assert all(word in edgeconform.out for word in ("unseen2", "    why: ", "    cost: "))
    release = json.loads(Path("out/two/webgpu/recipe.json").read_text())
    assert release["rewrites"]
    assert release["programs"]["two"]["inputs"] == ["y: float32[2,8]", "x: float32[2,8]"]
    assert release["programs"]["two"]["outputs"] == ["sum: float32[2,8]", "more_0: float32[2,8]"]
    assert json.loads(Path("out/two/webgpu/validation.json").read_text())["validated"]
    moved = pytester.mkdir("moved")
    for name in ("out", "models.py"):
        shutil.move(name, moved)
    monkeypatch.chdir(pytester.mkdir("elsewhere"))
    assert pytester.inline_run(moved / "out", "--edge-out=again").ret == 0
    assert json.loads(Path("again/two/webgpu/recipe.json").read_text())["files"] == release["files"]


def test_what_only_other_inputs_show_fails_and_nothing_is_written(edgeconform):
    assert edgeconform(*PORT, "models.py:frozen") == 1
    assert all(words in edgeconform.out for words in ("unseen1", "stage: export", "what was tried"))
    assert not Path("out").exists()


def test_a_failed_port_says_that_an_earlier_release_is_still_there(edgeconform):
    Path("out/frozen/onnx").mkdir(parents=True)
    assert edgeconform(*PORT, "models.py:frozen") == 1
    assert "out/frozen/onnx is as it was" in edgeconform.out


def test_a_fault_that_only_the_other_padding_side_shows_is_cured():
    done = edge.port("models.py:decoder", "webgpu", out="out")
    assert "subtract_softmax_maximum" in [one.rewrite.name for one in done.rewrites]


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
def test_what_the_file_leaves_out_and_what_went_untried_are_noted():
    done = edge.port("models.py:untidy", "webgpu", out="my out")
    assert done.notes == [
        "kinds is the same in every sample, so no other was tried",
        "the file does not return output_1 (object), which is no tensor",
        "the model writes to its input x, and the file does not",
    ]
    assert "pytest 'my out/test_untidy.py' '--edge-out=my out'" in str(done)


def test_no_file_of_the_users_is_replaced_unasked(edgeconform):
    assert edgeconform(*PORT, "models.py:two") == 0
    assert edgeconform(*PORT, "models.py:two") == 0
    assert "the port of ../models.py:two" in edgeconform.refusal(*PORT, "other.py:two")
    for path in map(Path, ("out/two/onnx/two.onnx", "out/test_two.py")):
        path.write_text("# mine")
        assert f"{path} has been edited" in edgeconform.refusal(*PORT, "models.py:two")
    Path("out/test_mine.py").write_text("# mine")
    assert "is there already" in edgeconform.refusal(*PORT, "models.py:two", "--name=mine")
    assert edgeconform(*PORT, "models.py:two", "--force") == 0
    assert edgeconform("port", "models.py:two", "--out=out", "--backend=portable") == 0
    names = {path.name for path in Path("out").glob("*.py")}
    assert names == {"test_two.py", "test_two_portable.py", "test_mine.py"}


def test_a_pt2_takes_the_users_own_inputs(pytester):
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())
    torch.export.save(torch.export.export(model, (torch.randn(2, 8),)), "my net.pt2")
    np.savez("own.npz", values := np.random.default_rng(0).random((2, 8), np.float32))
    done = edge.port("my net.pt2", "onnx", out="out", inputs="own.npz", settings={"opset": 18})
    assert done.file == Path("out/my_net/onnx/my_net.onnx")
    stored = edge.read_samples("out/snapshots/my_net/samples.pt")
    np.testing.assert_array_equal(stored["sample1"][0], values)
    assert pytester.inline_run(done.recipe).ret == 0


def test_a_pt2_may_have_keywords_and_constants():
    model, inputs = runpy.run_path("models.py")["two"]()
    torch.export.save(torch.export.export(model, (inputs.pop("x"),), inputs), "two.pt2")
    edge.port("two.pt2", "onnx", out="out")
    release = json.loads(Path("out/two/onnx/recipe.json").read_text())
    assert release["programs"]["two"]["inputs"] == ["x: float32[2,8]", "y: float32[2,8]"]


def test_a_folder_of_transformers_is_pinned(edgeconform, pytester):
    bert(pytester.path / "bert")
    assert edgeconform(*PORT, "bert", "--length=8", f"--name={'long_' * 9}") == 0, (
        edgeconform.out + edgeconform.err
    )
    assert "the licence of the weights is none" in edgeconform.out
    assert pytester.inline_run("out").ret == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["models.py"], "name the function"),
        (["./absent"], "it is no folder"),
        (["models.py:tow"], "did you mean 'two'?"),
        (["models.py:unfit"], "the model does not run on sample1"),
        (["models.py:stateful"], "keeps state between calls"),
        (["models.py:noisy"], "draws random numbers"),
        (["models.py:exits"], "SystemExit: 0"),
        (["models.py:not_a_number"], "the model itself gives NaN in output on sample1"),
        (["models.py:brain_floats"], "load the model in float32"),
        (["models.py:two", "--input=words"], "needs a processor"),
        (["models.py:two", "--length=4"], "sizes are for"),
        (["models.py:two", "--size=big"], "HEIGHTxWIDTH"),
        (["models.py:two", "--name=../up"], "letters, digits and underscores"),
        (["models.py:two", "--set=verison=1"], "did you mean 'version'?"),
        (["models.py:two", "--budget=error=some"], "not a number"),
        (["models.py:two", "--out=models.py/below"], "is a file"),
    ],
)
def test_bad_input_is_named(edgeconform, arguments, message):
    assert edgeconform(*PORT, *arguments) == 2
    assert message in edgeconform.err
    assert not Path("out").exists()


@pytest.mark.parametrize("count", [0, 3, 15, 30])
def test_a_recipe_is_short_and_text_stays_text(monkeypatch, count):
    chosen = [GraphRewrite(f"a_long_rewrite_name_{n}", "", len) for n in range(count)]
    install(monkeypatch, *chosen)
    odd = "it's \"odd\"\\\n''' \N{SNOWMAN}"
    target = edge.Target("onnx", {"runner": odd}, ["fp32"])
    listed = [rewrite.within(odd) if n == 1 else rewrite for n, rewrite in enumerate(chosen)]
    recipe = edge.Recipe("toy", len, [edge.Program("toy")], [target], rewrites=listed)
    text = script.script(recipe, Source("function", Path(f"{odd}.py"), "make"), Path())
    assert len(text.splitlines()) <= 25
    assert text.count("a_long_rewrite_name") == count
    texts = [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
    assert (texts.count(odd), texts.count(f"{odd}.py")) == (1 + (count > 1), 1)


def test_port_stays_a_function_after_its_package_is_imported():
    assert script.__package__ == "pytest_edgeconform.port"
    assert callable(edge.port)


@pytest.mark.gpu
def test_a_failure_in_fp16_gets_the_rewrite_that_the_simulation_points_to():
    source = "def loud():\n    return nn.LayerNorm(64), torch.randn(1, 4, 64) * 2000\n"
    Path("models.py").write_text(MODELS + source)
    done = edge.port("models.py:loud", "litert-gpu", precision="fp16", out="out")
    (applied,) = done.rewrites
    assert applied.rewrite.name == "shrink_norms"
    assert "fp16 ends at 65504" in applied.why


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_padding_with_infinities_may_be_on_the_left_on_litert(precision):
    done = edge.port("models.py:padded", "litert-gpu", precision=precision, out="out")
    assert "floor_softmax_scores" in [one.rewrite.name for one in done.rewrites]
    assert "    limit: each integer must fit int32" in str(done)
