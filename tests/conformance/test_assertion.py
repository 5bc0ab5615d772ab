"""``assert_conforms`` and ``check --against``, on files from an export script of the user's own."""

import json
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from pytest_edgeconform import KnownFailure, assert_conforms
from pytest_edgeconform.errors import UsageError
from tests.diagnosis.vit import PIXELS, lowered, vit


def small():
    model = vit()
    model.blocks = model.blocks[:3]
    return model


def export(model, args, path="net.onnx", **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, args, path, dynamo=False, **options)
    return path


@pytest.mark.parametrize("backend", ["onnx", "litert-cpu", "webgpu", "xnnpack"])
def test_it_passes_an_export_and_names_the_layer_of_another_eps(backend, tmp_path):
    model = small()
    path = lowered(model, tmp_path, backend).model.path
    assert_conforms(path, model, (PIXELS,), backend=backend)
    model.blocks[1].norm2.eps = 1e-2
    with pytest.raises(AssertionError, match=r"first module .* is blocks\.1\.norm2"):
        assert_conforms(path, model, [(PIXELS,), (PIXELS.flip(2),)], backend=backend)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.drop = nn.Embedding(9, 4), nn.BatchNorm1d(5), nn.Dropout()

    def forward(self, ids, mask, loud=False):
        hidden = self.drop(self.norm(self.table(ids))) * mask[..., None]
        return {"hidden": hidden, "pooled": hidden.sum(1)}


IDS, MASK = torch.tensor([[1, 5, 2, 8, 0]]), torch.tensor([[1, 1, 1, 0, 0]])


@pytest.mark.usefixtures("repo")
def test_keywords_go_by_name_and_the_model_is_left_as_it_was():
    model = Tagger()
    export(model, (IDS.int(), MASK.int()), input_names=["ids", "mask"])
    before = {name: value.clone() for name, value in model.train().state_dict().items()}
    assert_conforms("net.onnx", model, {"mask": MASK, "loud": True, "ids": IDS}, backend="onnx")
    assert model.training
    assert model.drop.training
    torch.testing.assert_close(dict(model.state_dict()), before)


@pytest.mark.usefixtures("repo")
def test_a_file_that_drops_a_result_fails():
    model = Tagger().eval()
    hook = model.register_forward_hook(lambda _, args, results: results["hidden"])
    export(model, (IDS, MASK))
    hook.remove()
    with pytest.raises(AssertionError, match="result 1"):
        assert_conforms("net.onnx", model, (IDS, MASK), backend="onnx")


@pytest.mark.usefixtures("repo")
@pytest.mark.parametrize(
    ("inputs", "message"),
    [([IDS, MASK], "give one sample as a tuple"), ((IDS[:, :3], MASK), "does not fit the file")],
)
def test_inputs_that_do_not_fit(inputs, message):
    model = Tagger().eval()
    export(model, (IDS, MASK))
    with pytest.raises(UsageError, match=message):
        assert_conforms("net.onnx", model, inputs, backend="onnx")


class Fn(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, *args):
        return self.function(self.layer, *args)


SEQUENCE = torch.randn(1, 5, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.usefixtures("repo")
@pytest.mark.parametrize(("length", "baked"), [(lambda x: x.shape[1], False), (lambda x: 5, True)])
def test_the_model_shows_a_size_that_was_traced_into_the_numbers(length, baked):
    dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {1: "n"}}}
    export(Fn(lambda _, x: x.sum(1) / length(x)), (SEQUENCE,), **dynamic)
    with pytest.raises(AssertionError, match="were generated") if baked else nullcontext():
        assert_conforms("net.onnx", Fn(lambda _, x: x.mean(1)), (SEQUENCE,), backend="onnx")


@pytest.mark.usefixtures("repo")
@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("cell", [False, True], ids=["layer", "unrolled"])
def test_a_zero_state_is_evidence_only_after_a_second_step(steps, cell):
    def unrolled(layer, x, state):
        for step in x.unbind(1):
            state = layer(step, state)
        return state

    if cell:
        model, state = Fn(unrolled, nn.GRUCell(4, 4)), torch.zeros(1, 4)
    else:
        model, state = nn.GRU(4, 4, batch_first=True), torch.zeros(1, 1, 4)
    inputs = (SEQUENCE[:, :steps], state)
    export(model, inputs)
    with pytest.raises(AssertionError, match="one value") if steps == 1 else nullcontext():
        assert_conforms("net.onnx", model, inputs, backend="onnx")


@pytest.mark.usefixtures("repo")
def test_a_known_failure_excuses_no_other_output():
    export(Fn(lambda _, x: (x * 1.002, x.log())), (SEQUENCE,))
    known = [KnownFailure("onnx", ["shipped"], ": error against", "drift")]
    check = partial(assert_conforms, "net.onnx", backend="onnx", known_failures=known)
    check(Fn(lambda _, x: (x, x.log())), (SEQUENCE.abs(),))
    with pytest.raises(AssertionError, match="NaN"):
        check(Fn(lambda _, x: (x, x.abs().log())), (SEQUENCE,))


@pytest.mark.usefixtures("repo")
def test_inference_mode_leaves_the_model_trainable():
    model = Tagger()
    export(model, (IDS, MASK))
    with torch.inference_mode():
        assert_conforms("net.onnx", model, (IDS, MASK), backend="onnx")
    assert not model.norm.running_mean.is_inference()


def test_a_missing_file_fails_the_assertion(tmp_path):
    with pytest.raises(AssertionError, match="does not exist"):
        assert_conforms(tmp_path / "net.onnx", small(), (PIXELS,), backend="onnx")


def test_it_obeys_the_options_of_its_run_and_joins_the_reports(pytester):
    export(small(), (PIXELS,))
    pytester.makepyfile("""
        import pytest_edgeconform as edge
        from tests.conformance.test_assertion import PIXELS, small

        def test_it():
            edge.assert_conforms("net.onnx", small(), (PIXELS,), backend="onnx")
    """)
    result = pytester.runpytest()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["net.onnx on onnx 1.*", "*passed*runtime*shipped*"])
    pytester.runpytest("--edge-require=device").assert_outcomes(failed=1)


def test_against_a_function_and_an_exported_program(edgeconform):
    export(small(), (PIXELS,))
    source = (
        "from tests.conformance.test_assertion import PIXELS, small\n"
        "def right():\n    print('loading')\n    return small(), (PIXELS,)\n"
        "def other():\n    model = small()\n    model.blocks[2].norm1.eps = 0.01\n"
        "    return model, [(PIXELS,)]\n"
    )
    Path("source.py").write_text(source)
    torch.export.save(torch.export.export(small(), (PIXELS,)), "net.pt2")
    check = ("check", "net.onnx", "--backend=onnx", "--against")
    assert edgeconform(*check, "source.py:right", "--json") == 0
    assert json.loads(edgeconform.out)["artifacts"][0]["level"] == "runtime"
    assert edgeconform(*check, "source.py:other") == 1
    assert "blocks.2.norm1" in edgeconform.out
    assert "did you mean 'right'" in edgeconform.refusal(*check, "source.py:rihgt")
    assert edgeconform(*check, "net.pt2") == 0
    assert "conforms on onnx: compared with its model on 1 sample" in edgeconform.out
    wrong = small()
    wrong.blocks[1].norm1.eps = 0.01
    torch.export.save(torch.export.export(wrong, (PIXELS,)), "net.pt2")
    assert edgeconform(*check, "net.pt2") == 1
    assert "blocks.1.norm1" in edgeconform.out


def test_against_a_folder_of_transformers(edgeconform):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = BertConfig(vocab_size=50, num_hidden_layers=1, initializer_range=0.5, **sizes)
    model = BertForSequenceClassification(config).eval()
    model.save_pretrained("bert")
    torch.onnx.export(model, (IDS, MASK), "net.onnx", verbose=False)
    check = ("check", "net.onnx", "--backend=onnx", "--against=bert")
    assert edgeconform(*check) == 0, edgeconform.out + edgeconform.err
    model.classifier.weight.data *= -1
    model.save_pretrained("bert")
    assert edgeconform(*check) == 1
