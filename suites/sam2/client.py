"""The prompt encoder as a client runs it: from the tables, with no model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pytest_edgeconform.errors import UsageError
from pytest_edgeconform.fuzz import Prompt

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


class Token(NamedTuple):
    """``kind`` names the table that holds the token's embedding."""

    kind: str
    x: float = 0.0
    y: float = 0.0


PAD = Token("not_a_point")


def tokens(prompt: Prompt, length: int | None = None) -> list[Token]:
    """Positive points, negative ones, the box's corners, SAM's own pad, and pads to ``length``."""
    found = [Token("point_embed_fg", x, y) for x, y, positive in prompt.points if positive]
    found += [Token("point_embed_bg", x, y) for x, y, positive in prompt.points if not positive]
    if prompt.box:
        found += [Token("box_tl", *prompt.box[:2]), Token("box_br", *prompt.box[2:])]
    if not found:
        raise UsageError("the prompt is empty; give it a point or a box")
    found.append(PAD)
    if length is not None and len(found) > length:
        raise UsageError(
            f"the prompt needs {len(found)} tokens (one per point, two for a box and one pad), "
            f"and the decoder takes {length}; export it with prompt_tokens={len(found)} or more"
        )
    return found + [PAD] * ((length or 0) - len(found))


def encode(
    prompt: Prompt,
    tables: Mapping[str, Array],
    size: int,
    length: int | None = None,
    *,
    round_coordinates: bool = False,
) -> Array:
    """The decoder's ``sparse`` input.

    ``round_coordinates`` first rounds to 0.1 px, as some clients do. That departs from upstream.
    """
    rows = []
    for token in tokens(prompt, length):
        row = tables[f"prompt_{token.kind}.bin"].astype(np.float64)
        if token != PAD:
            point = np.array([token.x, token.y], np.float64)
            point = np.floor(point * 10 + 0.5) / 10 if round_coordinates else point
            point = point * size / (prompt.width, prompt.height) + 0.5
            angles = 2 * np.pi * (2 * point / size - 1) @ tables["prompt_gaussian.bin"]
            row += np.concatenate([np.sin(angles), np.cos(angles)])
        rows.append(row)
    return np.array(rows, np.float32)[None, None]
