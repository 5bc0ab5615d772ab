"""The photos, and the prompts on each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from pytest_edgeconform import Photo
from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz import Point, Prompt

#: For the photos that ship, in the form that ``photos.toml`` takes.
_SHIPPED: dict[str, dict[str, Any]] = {
    "coffee": {
        "click": {"positive": [[290, 150]]},
        "exclusion": {"positive": [[290, 150]], "negative": [[150, 290]]},
        "two_clicks": {"positive": [[290, 150], [150, 290]]},
        "box": {"box": [170, 15, 412, 310]},
    },
    "chelsea": {
        "click": {"positive": [[230, 150]]},
        "exclusion": {"positive": [[230, 150]], "negative": [[425, 60]]},
        "two_clicks": {"positive": [[172, 114], [317, 135]]},
        "box": {"box": [135, 85, 210, 148]},
    },
}


@dataclass(frozen=True)
class Query:
    photo: Photo
    prompt: Prompt


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    positive: tuple[tuple[float, float], ...] = ()
    negative: tuple[tuple[float, float], ...] = ()
    box: tuple[float, float, float, float] | None = None


def queries(photos: Mapping[str, Photo], shipped: bool, max_points: int) -> dict[str, Query]:
    """Each photo's own prompts. One that has none gets those of ours that fit the decoder."""
    found = {}
    for name, photo in photos.items():
        width, height = photo.image().size
        ours = _SHIPPED[name] if shipped else _central(width, height)
        for label, table in (photo.prompts or ours).items():
            try:
                written = msgspec.convert(table, _Written)
            except msgspec.ValidationError as error:
                raise UsageError(f"the prompt {label} of {photo.path}: {error}") from error
            points = [Point(x, y) for x, y in written.positive]
            points += [Point(x, y, False) for x, y in written.negative]
            if photo.prompts or len(points) + 2 * bool(written.box) <= max_points:
                prompt = Prompt(width, height, tuple(points), written.box)
                found[f"{name}/{label}"] = Query(photo, prompt)
    return found


def _central(width: int, height: int) -> dict[str, Any]:
    centre, aside = [width / 2, height / 2], [width / 4, height / 4]
    return {
        "click": {"positive": [centre]},
        "exclusion": {"positive": [centre], "negative": [aside]},
        "two_clicks": {"positive": [centre, aside]},
        "box": {"box": [*aside, width * 3 / 4, height * 3 / 4]},
    }
