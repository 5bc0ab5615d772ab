"""The samples that a port finds, and those that it makes from them."""

import json
import wave

import numpy as np
import pytest
import torch
import transformers

import pytest_edgeconform as edge
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.port import subject
from pytest_edgeconform.port.variations import varied
from pytest_edgeconform.sources import stored
from pytest_edgeconform.sources.calls import Call
from pytest_edgeconform.sources.hashing import HashMismatch
from pytest_edgeconform.sources.models import Source
from pytest_edgeconform.sources.processors import Sizes
from pytest_edgeconform.sources.speech import waveform

SMALL = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 1}


class Text(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds = torch.nn.Embedding(5000, 2), torch.nn.Embedding(1, 2)

    def forward(self, ids, mask, kinds, positions, scale):
        assert (mask.sum(-1) > 0).all()
        return (self.words(ids) + self.kinds(kinds)) * mask[..., None] * scale.log(), positions


def found(folder, inputs=None, **sizes):
    return subject.find(Source.parse(str(folder)), inputs, Sizes(**sizes))


def bert(folder):
    transformers.BertModel(transformers.BertConfig(vocab_size=60, **SMALL)).save_pretrained(folder)
    letters = [start + chr(code) for code in range(97, 123) for start in ("", "##")]
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters]))
    return folder


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("left", [False, True])
def test_other_inputs_differ_and_stay_valid(seed, left):
    mask = (torch.arange(12) < 9).long()[None]
    given = {
        "ids": torch.ones(1, 12, dtype=torch.long) * 7,
        "mask": mask.flip(1) if left else mask,
        "kinds": torch.zeros(1, 12, dtype=torch.long),
        "positions": torch.arange(12),
        "scale": torch.tensor([2.0, 3.0]),
    }
    new = varied(Text(), Call((), given), seed).kwargs
    assert [name for name in given if torch.equal(given[name], new[name])] == ["kinds"]
    assert new["ids"].max() > 500
    same_side = (new["mask"].diff() * (1 if left else -1) >= 0).all()
    assert same_side == seed % 2
    assert (new["positions"].diff() == 1).all()


@pytest.mark.parametrize("blank", [torch.zeros(2, 4), torch.ones(2, 4), torch.zeros(4).bool()])
def test_a_blank_input_gets_values(blank):
    (new,) = varied(torch.nn.Identity(), Call((blank,), {}), 0).args
    assert (new.dtype, new.shape) == (blank.dtype, blank.shape)
    assert len(new.unique()) > 1


def test_a_model_that_takes_nothing_else_has_no_other_inputs():
    class Strict(torch.nn.Module):
        def forward(self, x):
            return x / (x == 3)

    assert varied(Strict(), Call((torch.full((4,), 3.0),), {}), 0) is None


def test_sentences_have_different_padding_and_the_users_come_first(tmp_path):
    samples = found(bert(tmp_path), length=90).samples
    assert list(samples["sample1"]) == ["input_ids", "attention_mask", "token_type_ids"]
    lengths = [int(sample["attention_mask"].sum()) for sample in samples.values()]
    assert len(set(lengths)) == 4
    assert max(lengths) == 90
    assert samples["sample2"]["token_type_ids"].any()
    assert [int(sample["attention_mask"][0, 0]) for sample in samples.values()] == [1, 1, 0, 1]
    own = found(tmp_path, ["a b", "see fig.png"]).samples
    assert [int(own[name]["attention_mask"].sum()) for name in ("sample1", "sample2")] == [4, 12]


def test_photos_take_the_size_that_is_asked_for(tmp_path):
    config = transformers.ViTConfig(image_size=16, patch_size=8, **SMALL)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path)
    assert found(tmp_path).samples["unseen2"]["pixel_values"].shape == (1, 3, 16, 16)
    own = found(tmp_path, [edge.photos()["coffee"].path], image=(24, 32)).samples
    assert {
        name: tuple(one["pixel_values"].shape[2:]) for name, one in own.items()
    } == dict.fromkeys(["sample1", "unseen1", "unseen2"], (24, 32))
    with pytest.raises(UsageError, match="'some words' is text, which this model does not take"):
        found(tmp_path, ["some words"])


def test_a_timm_folder_gets_its_own_preprocessing(tmp_path):
    import timm

    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet"), tmp_path, safe_serialization=True
    )
    assert found(tmp_path).samples["sample1"]["x"].shape == (1, 3, 160, 160)


def test_speech_is_cut_to_length_and_resampled(tmp_path):
    sizes = {"conv_dim": [4], "conv_kernel": [10], "conv_stride": [50]}
    config = transformers.Wav2Vec2Config(num_conv_pos_embedding_groups=2, **sizes, **SMALL)
    transformers.Wav2Vec2Model(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as clip:
        clip.setparams((2, 2, 8000, 0, "NONE", ""))
        clip.writeframes((np.sin(np.arange(800) * np.pi / 10) * 2**14).repeat(2).astype("<i2"))
    tone = np.sin(np.arange(1600) * np.pi / 20) / 2
    np.testing.assert_allclose(waveform(tmp_path / "tone.wav", 16000), tone, atol=1e-3)
    samples = found(tmp_path, [str(tmp_path / "tone.wav")], seconds=0.5).samples
    assert [one["input_values"].shape for one in samples.values()] == [(1, 8000)] * 3


@pytest.mark.parametrize(
    "change",
    [
        {"architectures": ["OwnModel"], "auto_map": {"AutoModel": "own.OwnModel"}},
        {"attn_implementation": "someone/kernel"},
    ],
)
def test_a_repos_own_code_is_never_run(tmp_path, change):
    config = bert(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(UsageError, match="is never run"):
        found(tmp_path)


def test_a_checkpoint_is_read_as_tensors_alone(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (bert(tmp_path) / "model.safetensors").unlink()
    torch.save({"weight": Marker()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UsageError, match="cannot load"):
        found(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_folders_pin_notices_other_weights(tmp_path):
    pin = stored.FolderPin.of(bert(tmp_path / "bert"))
    (tmp_path / "pin.json").write_bytes(stored.pin_bytes(pin))
    assert edge.read_pin(tmp_path / "pin.json") == pin
    bert(tmp_path / "bert")
    with pytest.raises(HashMismatch, match=r"model\.safetensors"):
        pin.resolve(None, ["none"], tmp_path / "linked")
