"""Rules for fused attention, its cache and rotary embeddings."""

import math

from pytest_edgeconform.profiles.webgpu.common import (
    BUFFER,
    dispatched,
    floats,
    oversized,
    ranked,
    scalars,
    typed,
)
from pytest_edgeconform.profiles.webgpu.rule import OUT, Call, Check, Table, changed, each, refused


@refused(
    "attention-head-size",
    "reads heads in fours",
    "pad the heads with zeros to a multiple of 4 and pass the scale, or write the attention out",
)
def _head_size(call: Call) -> str | bool:
    size = call.shape(0)[-1]
    return size % 4 != 0 and f"has a head size of {size}"


@refused(
    "attention-shapes",
    "needs keys and values of one shape, which differs from the queries' only in its length",
    "expand the keys and values to the queries' batch and heads, and pad to one head size",
)
def _same_heads(call: Call) -> str | bool:
    query, key, value = map(call.shape, range(3))
    fits = key == value and (query[:-2], query[-1]) == (key[:-2], key[-1])
    return not fits and "attends with {}, {} and {}".format(*call.values(0, 1, 2))


def _scores(call: Call) -> list[int]:
    return [*call.shape(0)[:-1], call.shape(1)[-2]]


@refused(
    "attention-mask",
    "neither broadcasts nor converts a mask",
    "make the mask additive and float32, and repeat it to the shape of the scores",
)
def _mask(call: Call) -> str | bool:
    mask, scores = call.arg(3), _scores(call)
    fits = mask is None or (mask.dtype == "float32" and call.numel(3) == math.prod(scores))
    return not fits and f"has the mask {mask} for scores of {scores}"


@BUFFER
def _score_buffer(call: Call) -> str | bool:
    return oversized(call, "scores", 4 * math.prod(_scores(call)))


_CACHE = refused(
    "kv-cache",
    "keeps a cache only for causal attention at batch 1, with no dropout, and before 1.7 no mask, "
    "and updates one alone only at a fixed position",
    "export at batch 1 with sdpa_with_kv_cache and is_causal=True",
)


@_CACHE
def _one_batch(call: Call) -> str | bool:
    batch = math.prod(call.shape(0)[:-3])
    return batch != 1 and f"has a batch of {batch}"


@_CACHE
def _causal(call: Call) -> str | bool:
    if (mask := call.arg(7)) is not None and changed(call.edition, "masked-cache"):
        fits = mask.dtype == "float32" and mask.rank == 2 and not call.arg(8)
        covers = fits and call.shape(7)[0] >= call.shape(0)[-3]
        covers = covers and call.shape(7)[1] >= call.shape(3)[-3]
        return not covers and f"has dropout, or the mask {mask} for the cache {call.arg(3)}"
    other = call.arg(7) is not None or call.arg(8) or call.arg(9) is False
    return bool(other) and "has a mask or dropout, or is not causal"


@_CACHE
def _fixed_position(call: Call) -> str | bool:
    return not isinstance(call.arg(2), int) and "has a position that is not a fixed integer"


@BUFFER
def _cached_score_buffer(call: Call) -> str | bool:
    length, start = call.shape(0)[-3], call.arg(5)
    context = start + length if isinstance(start, int) else call.shape(3)[-3]
    return oversized(call, "scores", 4 * math.prod(call.shape(0)[:-1]) * context)


_ROTARY = refused(
    "rotary-shape",
    "rotates whole heads only, with one table for the whole batch",
    "slice off the part of each head that does not rotate, and share the table",
)


def _rotary(table: int, length_axis: int, halved: int) -> Check:
    """The table has one row for each position, of a head's size over ``halved``."""

    def test(call: Call) -> str | bool:
        shape = call.shape(0)
        fits = call.numel(table) * halved == shape[length_axis] * shape[-1]
        return not fits and f"rotates {call.arg(0)} by {call.arg(table)}"

    return _ROTARY(test)


@_ROTARY
def _rotary_halves(call: Call) -> str | bool:
    fits = call.shape(2)[1:] == call.shape(0)[-1:]
    return not fits and f"rotates {call.arg(0)} by {call.arg(2)}"


_HEADS = ranked(3, 16, 0, 1)

TABLE: Table = {
    **each(
        "et_vk:sdpa",
        *floats(0, 1, 2, OUT),
        _HEADS,
        _head_size,
        _same_heads,
        _mask,
        scalars(4, float),
        dispatched(256),
        _score_buffer,
    ),
    "sdpa_with_kv_cache.default": (
        typed("float32", 0, 1, 2, 3, 4, OUT),
        _HEADS,
        _one_batch,
        _head_size,
        _causal,
        scalars(10, float),
        dispatched(256, "new keys' elements", lambda call: call.numel(1)),
        _cached_score_buffer,
    ),
    "update_cache.default": (
        *floats(0, 1),
        ranked(4, 16, 0, 1),
        _one_batch,
        _fixed_position,
        dispatched(256, count=lambda call: call.numel(0)),
    ),
    **each(
        "et_vk:apply_rotary_emb",
        *floats(0, 1, 2, 3),
        _HEADS,
        ranked(2, 16, 2),
        _rotary(2, -3, 2),
        dispatched(128),
    ),
    **each("et_vk:apply_rotary_emb_hf", typed("float32", 0, 1, 2, 3), _HEADS, _rotary_halves),
    **each("et_vk:apply_rotary_emb_interleaved", *floats(0, 1), ranked(3, 3, 0), _rotary(1, -2, 1)),
}
