"""Upstream's network on a CPU, with its checkpoint, and the module that is exported."""

import functools
import math
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pytest_edgeconform.errors import Unavailable
from pytest_edgeconform.params import Size
from pytest_edgeconform.recipes.code import importable
from pytest_edgeconform.recipes.rewriting import rewritten
from pytest_edgeconform.rewrites import replace_calls
from pytest_edgeconform.sources.weights import WeightsError, load_weights, read_checkpoint

MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Network(NamedTuple):
    checkpoint: str
    sha256: str | None
    size: Size
    #: What each side of the input must be a multiple of.
    stride: int


_VIT, _CONVNEXT = (Size(616, 1064), 28), (Size(544, 1216), 32)
NETWORKS = {
    "metric3d_vit_small": Network(
        "metric_depth_vit_small_800k.pth",
        "b34b2a2be9148054991cef7e417930e1320602ba7bc503b0ee4e7888543728f6",
        *_VIT,
    ),
    "metric3d_vit_large": Network(
        "metric_depth_vit_large_800k.pth",
        "15328ffc42b528b95f188687418f6f03b3f123eb34ccdbd686c112abbea6d972",
        *_VIT,
    ),
    "metric3d_vit_giant2": Network("metric_depth_vit_giant2_800k.pth", None, *_VIT),
    "metric3d_convnext_tiny": Network("convtiny_hourglass_v1.pth", None, *_CONVNEXT),
    "metric3d_convnext_large": Network(
        "convlarge_hourglass_0.3_150_step750k_v1.1.pth", None, *_CONVNEXT
    ),
}

skip_nan_logging = replace_calls(
    "skip_nan_logging",
    "the decoder branches on its data to print a warning, which stops torch.export",
    dict.fromkeys(("isnan", "isinf"), lambda scope, tensor: np.False_),
    within="depth_model.decoder",
)


class Normalised(nn.Module):
    """RGB from 0 to 255 in, depth for the canonical camera out."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net
        self.mean = nn.Buffer(torch.tensor(MEAN).view(1, 3, 1, 1))
        self.deviation = nn.Buffer(torch.tensor(DEVIATION).view(1, 3, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        depth: Tensor = self.net.inference({"input": (image - self.mean) / self.deviation})[0]
        return depth


def load(snapshot: Path, code: Path, variant: str) -> nn.Module:
    net = build(code, variant)
    path = snapshot / NETWORKS[variant].checkpoint
    state = read_checkpoint(path).get("model_state_dict")
    if state is None:
        raise WeightsError(f"the checkpoint {path} has no model_state_dict")
    own = net.state_dict()
    lacking, extra = sorted(own.keys() - state.keys()), sorted(state.keys() - own.keys())
    used = _used_weights(net, 8 * NETWORKS[variant].stride) if lacking else set()
    unused = [key for key in lacking if own[key].data_ptr() not in used]
    load_weights(net, state, missing=unused, unexpected=extra)
    for key in unused:
        # Upstream leaves some weights as uninitialised memory.
        own[key].zero_()
    if unused or extra:
        warnings.warn(
            f"{path.name} lacks {unused}, which the depth does not use, "
            f"and holds {extra}, which the network does not have",
            stacklevel=1,
        )
    return net


def build(code: Path, variant: str) -> nn.Module:
    """Upstream's network with no weights, and with what it would make on "cuda" made here."""
    with importable(code), _substitute_mmcv():
        try:
            net: Any = torch.hub.load(str(code), variant, source="local", pretrain=False)
        except ModuleNotFoundError as error:
            raise Unavailable(
                f"Metric3D needs {error.name}: pip install matplotlib mmengine-lite timm"
            ) from error
    decoder = net.depth_model.decoder
    bounds = math.log(decoder.min_val), math.log(decoder.max_val)
    anchor = torch.linspace(*bounds, decoder.num_depth_regressor_anchor).exp()[None]
    decoder.register_buffer("depth_expectation_anchor", anchor, persistent=False)
    decoder.create_mesh_grid = functools.partial(decoder.create_mesh_grid, device="cpu")
    return net.eval()  # type: ignore[no-any-return]


@contextmanager
def _substitute_mmcv() -> Iterator[None]:
    """Upstream imports ``collect_env`` from mmcv and never calls it; mmengine does the rest."""
    utils = types.ModuleType("mmcv.utils")
    vars(utils)["collect_env"] = dict
    substitutes = {"mmcv": types.ModuleType("mmcv"), "mmcv.utils": utils}
    real = {name: sys.modules[name] for name in substitutes if name in sys.modules}
    sys.modules.update(substitutes)
    try:
        yield
    finally:
        for name in substitutes:
            del sys.modules[name]
        sys.modules.update(real)


def _used_weights(net: nn.Module, side: int) -> set[int]:
    """The addresses of the parameters and buffers that the exported graph reads."""
    module = Normalised(rewritten(net, [skip_nan_logging]))
    program = torch.export.export(module, (torch.zeros(1, 3, side, side),), strict=False)
    program.graph.eliminate_dead_code()
    paths = {
        **program.graph_signature.inputs_to_parameters,
        **program.graph_signature.inputs_to_buffers,
    }
    read = {paths[node.name] for node in program.graph.nodes if node.name in paths and node.users}
    weights = net.state_dict(prefix="net.")
    return {weights[path].data_ptr() for path in read & weights.keys()}
