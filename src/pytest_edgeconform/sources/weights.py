"""Strict loading: a missing, unexpected or mismatched key fails unless it is listed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pytest_edgeconform.errors import EdgeError

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module


class WeightsError(EdgeError):
    """A checkpoint does not fit its model."""


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A ``.safetensors`` file, or a PyTorch checkpoint that holds only tensors and plain data.

    A sharded checkpoint is named by its index, such as ``model.safetensors.index.json``.
    """
    if not Path(path).name.endswith(".index.json"):
        return _read_file(path)
    state: dict[str, Any] = {}
    for shard in _shards(Path(path)):
        part = _read_file(shard)
        if twice := sorted(state.keys() & part.keys()):
            raise WeightsError(f"two shards of {path} hold {twice[0]}; {shard.name} is one")
        state |= part
    return state


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(map(Path, set(json.loads(index.read_bytes())["weight_map"].values())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise WeightsError(f"cannot read the weight_map of {index}: {error}") from error
    for name in names:
        if name.is_absolute() or ".." in name.parts:
            raise WeightsError(f"{index} names the shard {name}, which is outside its folder")
        if not (index.parent / name).is_file():
            raise WeightsError(f"{index} names the shard {name}, which is missing or not pinned")
    return [index.parent / name for name in names]


def _read_file(path: str | Path) -> dict[str, Any]:
    import safetensors.torch
    import torch

    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        raise WeightsError(f"cannot read the checkpoint {path}: {error}") from error


def load_weights(
    model: Module,
    state: Mapping[str, Tensor] | str | Path,
    *,
    missing: Sequence[str] = (),
    unexpected: Sequence[str] = (),
) -> Module:
    """Load a state dict or a checkpoint. ``missing`` and ``unexpected`` are glob patterns."""
    state = state if isinstance(state, Mapping) else read_checkpoint(state)
    own = model.state_dict()
    _require_fit(
        model,
        missing=_unlisted(own.keys() - state.keys(), missing),
        unexpected=_unlisted(state.keys() - own.keys(), unexpected),
        mismatched=[key for key in own if key in state and own[key].shape != state[key].shape],
    )
    model.load_state_dict(state, strict=False)
    return model.eval()


def from_pretrained(
    cls: Any,
    folder: Path,
    *,
    missing: Sequence[str] = (),
    unexpected: Sequence[str] = (),
    **options: Any,
) -> Module:
    """A transformers model, which would otherwise fill a missing weight with random numbers."""
    model, info = cls.from_pretrained(
        folder, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    _require_fit(
        model,
        missing=_unlisted(info["missing_keys"], missing),
        unexpected=_unlisted(info["unexpected_keys"], unexpected),
        mismatched=[entry[0] for entry in info["mismatched_keys"]],
    )
    return cast("Module", model.eval())


def _unlisted(keys: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return sorted(key for key in keys if not any(fnmatchcase(key, p) for p in patterns))


def _require_fit(model: Module, **faults: Sequence[str]) -> None:
    lines = [
        f"  {len(keys)} {kind}: {', '.join(keys[:5])}{', ...' if keys[5:] else ''}"
        for kind, keys in faults.items()
        if keys
    ]
    if lines:
        raise WeightsError("\n".join([f"the weights do not fit {type(model).__name__}", *lines]))
