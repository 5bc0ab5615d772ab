"""The real loaders, on stand-ins that are saved in upstream's file layout."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from omegaconf import OmegaConf
from transformers import DPTImageProcessorPil

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.formats.files import sha256_of
from pytest_edgeconform.sources.code import content_hash
from pytest_edgeconform.sources.hashing import HashMismatch
from pytest_edgeconform.sources.pins import LicenceRefused
from pytest_edgeconform.sources.weights import WeightsError
from suites.depth_anything_3 import model as da3_model
from suites.depth_anything_3 import recipe as da3
from suites.depth_anything_v2 import recipe as v2
from suites.metric3d import model as metric3d_model
from suites.metric3d import recipe as metric3d
from tests.depth import small

#: A hub entry with what the loader relies on in Metric3D's: its imports, and its ways with CUDA.
HUBCONF = """
import torch
from mmcv.utils import collect_env
from torch import nn

class Decoder(nn.Module):
    min_val, max_val, num_depth_regressor_anchor = 0.1, 200, 4

    def __init__(self):
        super().__init__()
        self.bins, self.normals = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 3, 1)

    def create_mesh_grid(self, width, device="cuda"):
        return torch.arange(width, device=device)

    def forward(self, x):
        if torch.isnan(x).any():
            print("NaN")
        depth = self.bins(x).softmax(1) * self.depth_expectation_anchor[..., None, None]
        return depth.sum(1, keepdim=True) + self.create_mesh_grid(x.shape[3]), self.normals(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.depth_model = nn.ModuleDict({"decoder": Decoder()})

    def inference(self, data):
        return self.depth_model["decoder"](data["input"])

def metric3d_vit_small(pretrain):
    assert not pretrain
    return Net()
"""


def real(recipe, pin, folder, folders=None, **params):
    """The recipe with no stand-in, pinned to the files in ``folder``."""
    pin = replace(pin, sha256={name: sha256_of(folder / name) for name in pin.sha256})
    folders = {pin.repo: folder, **(folders or {})}
    return small.build(replace(recipe, pin=pin), standin=False, folders=folders, size=56, **params)


def depth_of(build):
    (outputs,) = build.upstream.expected(next(iter(build.variant.programs)), "coffee").values()
    return torch.tensor(outputs)


def drop(path, ending):
    state = safetensors.torch.load_file(path)
    del state[next(key for key in state if key.endswith(ending))]
    safetensors.torch.save_file(state, path.with_suffix(".new"), {"format": "pt"})
    path.with_suffix(".new").replace(path)


def test_depth_anything_v2(tmp_path):
    pin = v2.PINS["small"]
    with small.build(v2.recipe, size=56) as standin:
        net, expected = standin.upstream.model(), depth_of(standin)
    assert sum(weight.numel() for weight in net.parameters()) == 24_785_089
    net.save_pretrained(tmp_path)
    DPTImageProcessorPil(
        keep_aspect_ratio=True, ensure_multiple_of=14, image_mean=[0] * 3, image_std=[1] * 3
    ).save_pretrained(tmp_path)
    with real(v2.recipe, pin, tmp_path) as build:
        torch.testing.assert_close(depth_of(build), expected)
    with real(v2.recipe, pin, tmp_path, preprocess="processor") as build:
        # The snapshot's own settings, which here leave the colours between 0 and 1.
        assert build.upstream.inputs("depth", "coffee")["pixel_values"].min() >= 0
    with (
        small.build(v2.recipe, standin=False, folders={pin.repo: tmp_path}) as build,
        pytest.raises(HashMismatch),
    ):
        build.upstream.model()
    drop(tmp_path / "model.safetensors", "head.conv3.bias")
    with real(v2.recipe, pin, tmp_path) as build, pytest.raises(WeightsError, match="1 missing"):
        build.upstream.model()


@pytest.mark.parametrize("weights", ["base", "large"])
@pytest.mark.parametrize(
    ("standin", "error", "message"),
    [(False, LicenceRefused, "is cc-by-nc-4.0"), (True, UsageError, "has no stand-in")],
)
def test_the_non_commercial_sizes_are_refused(weights, standin, error, message):
    with (
        small.build(v2.recipe, standin=standin, weights=weights) as build,
        pytest.raises(error, match=message),
    ):
        build.upstream.model()


def test_depth_anything_3(tmp_path):
    with small.build(da3.recipe, size=56) as standin:
        net, expected = standin.upstream.model(), depth_of(standin)
        config = OmegaConf.to_object(da3_model.small_config(standin.upstream.sources()["code"]))
    (tmp_path / "config.json").write_text(json.dumps({"model_name": "da3-small", "config": config}))
    checkpoint = tmp_path / "model.safetensors"
    safetensors.torch.save_model(torch.nn.ModuleDict({"model": net}), checkpoint)
    lacking = net.state_dict(prefix="model.").keys() - safetensors.torch.load_file(checkpoint)
    assert lacking == {
        f"model.head.scratch.output_conv2_aux.{level}.2.{kind}"
        for level in (1, 2, 3)
        for kind in ("weight", "bias")
    }
    recipe = replace(da3.recipe, code=da3.recipe.standin.code)
    with real(recipe, da3.WEIGHTS, tmp_path) as build:
        torch.testing.assert_close(depth_of(build), expected)
    drop(checkpoint, "output_conv2_aux.0.2.bias")
    with real(recipe, da3.WEIGHTS, tmp_path) as build, pytest.raises(WeightsError, match="1 miss"):
        build.upstream.model()


@pytest.fixture
def load_metric3d(tmp_path):
    """Loads a checkpoint, which ``change`` makes from a whole one, and gives both depth maps."""
    (tmp_path / "hubconf.py").write_text(HUBCONF)
    code = replace(metric3d.CODE, sha256=content_hash({"hubconf.py": HUBCONF.encode()}))
    recipe, pin = replace(metric3d.recipe, code=code), metric3d.weights("metric3d_vit_small")
    net = metric3d_model.build(tmp_path, "metric3d_vit_small")

    def load(change):
        torch.save(change(net.state_dict()), tmp_path / next(iter(pin.sha256)))
        with real(recipe, pin, tmp_path, {code.repo: tmp_path}) as build, torch.no_grad():
            image = torch.tensor(build.upstream.inputs("metric3d_vit_small", "coffee")["image"])
            return depth_of(build), metric3d_model.Normalised(net)(image)

    return load


def without(part):
    return lambda state: {"model_state_dict": {k: v for k, v in state.items() if part not in k}}


def test_metric3d(load_metric3d):
    torch.testing.assert_close(*load_metric3d(lambda state: {"model_state_dict": state}))


def test_metric3d_reports_missing_weights_that_the_depth_does_not_use(load_metric3d):
    with pytest.warns(UserWarning, match=r"lacks .*normals.bias"):
        torch.testing.assert_close(*load_metric3d(without("normals")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("bins.bias"), "1 missing: depth_model.decoder.bins.bias"),
        (lambda state: state, "has no model_state_dict"),
        (lambda state: {"model_state_dict": state, "more": range(3)}, "Weights only load failed"),
    ],
)
def test_metric3d_refuses_a_checkpoint_that_is_incomplete_or_pickled(
    load_metric3d, change, message
):
    with pytest.raises(WeightsError, match=message):
        load_metric3d(change)
