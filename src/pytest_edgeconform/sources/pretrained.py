"""A transformers or timm model from the hub or a folder, with samples that fit a file."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pytest_edgeconform import progress, signatures
from pytest_edgeconform.errors import Unavailable, UsageError
from pytest_edgeconform.formats.binding import io_names
from pytest_edgeconform.formats.graph import Graph, Tensor
from pytest_edgeconform.sources import hub
from pytest_edgeconform.sources.calls import Call
from pytest_edgeconform.sources.original import Original
from pytest_edgeconform.sources.photos import photos
from pytest_edgeconform.sources.weights import from_pretrained

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array

#: For each sample, the size of a dynamic batch, length and side of an image.
_SIZES = ((1, 16, 224), (2, 24, 224))
#: The arguments that follow a model's main input, in the order in which exporters take them.
_FOLLOWERS = ("attention_mask", "token_type_ids", "pixel_mask", "position_ids")
#: Weights that many checkpoints leave out, because only training reads them.
_TRAINING_ONLY = ("*masked_spec_embed",)
#: transformers downloads and imports a kernel that a configuration names by its repo.
_HUB_KERNEL = re.compile(r'_implementation\w*": (?:\{[^}]*)?"([^"]*/[^"]*)"')


def load(source: str) -> Original:
    """The library's own class for the repo. No code from the repo is ever run."""
    folder = Path(source).expanduser()
    with progress.step(f"loading {source}"):
        model = load_pretrained(folder if folder.is_dir() else source)
    return Original(model, partial(_calls, model), len(_SIZES), leading=True)


def load_pretrained(source: str | Path) -> Any:
    """A transformers or timm model in float32, from its folder or its name on the hub.

    It is of the library's own class that its configuration names. No code from the repo is ever
    run, a checkpoint is read as tensors alone, and a missing weight is an error.
    """
    try:
        return _model(str(source), Path(source).is_dir()).eval()
    except ModuleNotFoundError as error:
        raise Unavailable(f"{source} needs {error.name}: pip install {error.name}") from None


def _model(source: str, local: bool) -> Any:
    file = Path(source, "config.json")
    if local and not file.exists():
        raise UsageError("the model has no config.json, so it is none of transformers or timm")
    text = (file if local else Path(hub.client().hf_hub_download(source, file.name))).read_bytes()
    if kernel := _HUB_KERNEL.search(json.dumps(config := json.loads(text))):
        raise UsageError(f"config.json asks for the code at {kernel[1]}, which is never run")
    if "pretrained_cfg" in config:
        import timm

        return timm.create_model(f"{'local-dir' if local else 'hf-hub'}:{source}", pretrained=True)
    import transformers

    name = (config.get("architectures") or ["AutoModel"])[0]
    cls = getattr(transformers, name, None)
    if not hasattr(cls, "from_pretrained"):
        raise UsageError(
            f"transformers has no {name}, and a repo's own code is never run; "
            "load the model in a FILE.py:FUNCTION"
        )
    options: dict[str, Any] = {"dtype": torch.float32, "trust_remote_code": False}
    return from_pretrained(cls, Path(source), missing=_TRAINING_ONLY, unexpected=["*"], **options)


def _calls(model: Any, graph: Graph) -> list[Call]:
    names = _parameters(model, graph)
    return [
        Call((), {n: _value(model, n, t, turn) for n, t in zip(names, graph.inputs, strict=True)})
        for turn in range(len(_SIZES))
    ]


def _parameters(model: Any, graph: Graph) -> Sequence[str]:
    """The model's parameter for each of the file's inputs."""
    own, names = list(signatures.signature(model.forward).parameters), io_names(graph.inputs)
    if set(names) <= set(own):
        return names
    usual = [own[0], *(name for name in _FOLLOWERS if name in own)]
    if len(usual) < len(names):
        raise UsageError(
            f"the file's inputs ({', '.join(names)}) are not named as the model's; "
            "give the model with its inputs as FILE.py:FUNCTION"
        )
    return usual[: len(names)]


def _value(model: Any, name: str, tensor: Tensor, turn: int) -> torch.Tensor:
    batch, length, side = _SIZES[turn]
    dims = tensor.bounds or tensor.shape or ()
    free = (batch, 3, side, side) if len(dims) == 4 else (batch, *[length] * len(dims))
    shape = [dim if isinstance(dim, int) else size for dim, size in zip(dims, free, strict=False)]
    random = np.random.default_rng(turn)
    values: Array
    if name.endswith("mask"):
        values = np.ones(shape, np.int64)
        if turn and name == "attention_mask":
            values[..., -(shape[-1] // 4) or shape[-1] :] = 0
    elif name == "token_type_ids":
        second = turn and getattr(model.config, "type_vocab_size", 1) > 1
        values = np.broadcast_to(np.arange(shape[-1]) * second >= shape[-1] / 2, shape).astype(int)
    elif name == "position_ids":
        values = np.broadcast_to(np.arange(shape[-1]), shape)
    elif not tensor.dtype.startswith("float"):
        values = random.integers(0, model.get_input_embeddings().num_embeddings, shape)
    elif len(shape) == 4 and shape[1] == 3:
        crops = list(photos().values())[turn].crops()
        rows = (crops[row % len(crops)].pixels((shape[2], shape[3])) for row in range(shape[0]))
        values = np.concatenate(list(rows))
    else:
        values = random.standard_normal(shape, np.float32)
    return torch.tensor(values)
