"""Real samples for a transformers or timm model, made by the processors that come with it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from pytest_edgeconform import signatures
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.sources.photos import Photo, photos
from pytest_edgeconform.sources.speech import SPEECH, waveform

#: Padded a little, a lot, almost wholly and not at all, at the default length.
_TEXTS: Sequence[str | tuple[str, str]] = (
    "The night train to Vienna was late, so we waited in the cafe and played a game of chess.",
    ("Where is the station?", "It is behind the old bridge."),
    "Quite awful!",
    " ".join(["In 1987, her team mapped 42 glaciers; nobody had expected such good weather."] * 40),
)
#: This one is padded on the other side, where a causal mask leaves some queries with no key.
_OTHER_SIDE = 2
_PHOTOS = ("coffee", "chelsea", "astronaut", "rocket")
#: Where in the clip each sample starts, in seconds, and how much of its length is sound.
_CUTS = ((0.0, 1.0), (1.2, 0.7), (0.6, 1.0), (2.0, 0.5))
_DECODER_LENGTH = 8

type Sample = dict[str, Any]


@dataclass(frozen=True)
class Sizes:
    """The sizes of a hub model's inputs. ``None`` leaves one to the model or the default."""

    #: An image's height and width. Default: what the model's processor makes of a square.
    image: tuple[int, int] | None = None
    #: The number of tokens. Default: 32.
    length: int | None = None
    #: The seconds of sound. Default: 2.
    seconds: float | None = None

    def __post_init__(self) -> None:
        for size in (*(self.image or ()), self.length, self.seconds):
            if size is not None and not 0 < size < math.inf:
                raise UsageError(f"a size must be a number above 0, got {size}")


def samples(
    model: Any, folder: Path, sizes: Sizes, given: Sequence[str | Path]
) -> tuple[list[Sample], list[Sample]]:
    """The keyword inputs of samples to search with, and of others to check with afterwards.

    The first are made of the texts, photos and sounds in ``given``, or are two of ours.
    """
    parameters = signatures.signature(model.forward).parameters
    makers = _makers(model, folder, sizes, parameters)
    own: dict[str, list[Any]] = {kind: [] for kind in makers}
    for one in given:
        if (kind := _kind(one)) not in makers:
            raise UsageError(f"the input {str(one)!r} is {kind}, which this model does not take")
        own[kind].append(one)

    def sample(turn: int, *, users: bool) -> Sample:
        made: Sample = {}
        for kind, make in makers.items():
            made |= make(own[kind][turn % len(own[kind])] if users and own[kind] else None, turn)
        made |= _decoder_inputs(model, folder, parameters, turn)
        return {name: made[name] for name in parameters if name in made}

    count = max(map(len, own.values())) or 2
    searched = [sample(turn, users=True) for turn in range(count)]
    return searched, [sample(turn, users=False) for turn in (2, 3)]


def _kind(given: str | Path) -> str:
    """Text may be anything, so only a name with the suffix of a photo or a sound is a file's."""
    suffix = Path(given).suffix.lower()
    if isinstance(given, str) and len(given.split()) > 1 and not Path(given[-255:]).is_file():
        return "text"
    if suffix in (".wav", ".flac", ".mp3", ".ogg", ".m4a"):
        return "sound"
    return (
        "a photo" if isinstance(given, Path) or suffix in Image.registered_extensions() else "text"
    )


def _makers(
    model: Any, folder: Path, sizes: Sizes, parameters: Mapping[str, Any]
) -> dict[str, Callable[[Any, int], Sample]]:
    """For each kind of input that the model takes, a function of the user's value and a turn."""
    makers: dict[str, Callable[[Any, int], Sample]] = {}
    if hasattr(model, "pretrained_cfg"):
        makers["a photo"] = partial(_timm_photo, model, next(iter(parameters)), sizes)
    if "pixel_values" in parameters:
        makers["a photo"] = partial(_photo, model, folder, sizes)
    if {"input_values", "input_features"} & parameters.keys():
        makers["sound"] = partial(_sound, _processor("AutoFeatureExtractor", folder), sizes)
    if "input_ids" in parameters:
        makers["text"] = partial(_text, _tokenizer(folder), sizes.length or 32)
    if not makers:
        raise UsageError(
            f"{type(model).__name__} takes no text, photo or sound; give its inputs in a .npz file"
        )
    for kind, size in (("a photo", sizes.image), ("text", sizes.length), ("sound", sizes.seconds)):
        if size and kind not in makers:
            raise UsageError(f"a size is given for {kind}, which this model does not take")
    return makers


def _processor(kind: str, folder: Path) -> Any:
    import transformers

    try:
        return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise UsageError(
            f"the model has no {kind.removeprefix('Auto')} that transformers can load "
            f"({str(error).strip().partition(chr(10))[0]}); give its inputs in a .npz file"
        ) from error


def _tokenizer(folder: Path) -> Any:
    tokenizer = _processor("AutoTokenizer", folder)
    # With no files to read, transformers makes a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UsageError("the model comes with no tokenizer; give its inputs in a .npz file")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def _text(tokenizer: Any, length: int, text: str | None, turn: int) -> Sample:
    parts = _TEXTS[turn % len(_TEXTS)] if text is None else text
    if isinstance(parts, tuple) and "token_type_ids" not in tokenizer.model_input_names:
        parts = " ".join(parts)
    options = {"padding": "max_length", "max_length": length, "truncation": True}
    if text is None and turn == _OTHER_SIDE:
        options["padding_side"] = "left" if tokenizer.padding_side == "right" else "right"
    words = parts if isinstance(parts, tuple) else (parts,)
    return dict(tokenizer(*words, return_tensors="pt", **options))


def _decoder_inputs(model: Any, folder: Path, parameters: Mapping[str, Any], turn: int) -> Sample:
    """A few tokens for the decoder of a model that generates. A classifier makes its own."""
    name = type(model).__name__
    if "decoder_input_ids" not in parameters or name.endswith(("Classification", "Answering")):
        return {}
    words = " ".join(_TEXTS[0].split()[turn % 4 :])  # type: ignore[union-attr]
    ids = _tokenizer(folder)(words, add_special_tokens=False)["input_ids"]
    start = getattr(model.config, "decoder_start_token_id", None) or 0
    return {"decoder_input_ids": torch.tensor([[start, *ids][:_DECODER_LENGTH]])}


def _image(path: str | Path | None, turn: int, size: tuple[int, int] | None) -> Image.Image:
    """Cut to ``size``, or else to a square, so that every photo gives inputs of one shape."""
    ours = _PHOTOS[turn % len(_PHOTOS)]
    image = (Photo(Path(path).expanduser()) if path else photos(ours)[ours]).image()
    return ImageOps.fit(image, size[::-1] if size else (min(image.size),) * 2)


def _photo(model: Any, folder: Path, sizes: Sizes, path: str | Path | None, turn: int) -> Sample:
    processor = _processor("AutoImageProcessor", folder)
    image = _image(path, turn, sizes.image)
    if not sizes.image:
        return dict(processor(image, return_tensors="pt"))
    kept = {key: False for key in ("do_resize", "do_center_crop") if getattr(processor, key, None)}
    return {**processor(image, return_tensors="pt", **kept), "interpolate_pos_encoding": True}


def _timm_photo(model: Any, name: str, sizes: Sizes, path: str | Path | None, turn: int) -> Sample:
    import timm.data

    config = timm.data.resolve_data_config(model=model)  # type: ignore[attr-defined, no-untyped-call]
    if sizes.image:
        config |= {"input_size": (3, *sizes.image), "crop_pct": 1.0}
    transform: Any = timm.data.create_transform(**config)  # type: ignore[attr-defined]
    return {name: transform(_image(path, turn, sizes.image))[None]}


def _sound(extractor: Any, sizes: Sizes, path: str | Path | None, turn: int) -> Sample:
    rate = extractor.sampling_rate
    count = round((sizes.seconds or 2) * rate)
    sound = waveform(Path(path).expanduser() if path else SPEECH, rate)[: count if path else None]
    if not path:
        start, share = _CUTS[turn % len(_CUTS)]
        sound = np.resize(np.roll(sound, -round(start * rate)), round(count * share))
    padded = np.pad(sound, (0, count - len(sound)))
    return dict(extractor(padded, sampling_rate=rate, return_tensors="pt"))
