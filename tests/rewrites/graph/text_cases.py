"""Small functions with the ops of text models. Each takes the tensors of ``inputs``."""

import torch
from torch.nn import functional

attend = functional.scaled_dot_product_attention
_random = torch.Generator().manual_seed(0)
TABLE = torch.randn(40, 8, generator=_random)
BIAS = torch.randn(1, 4, 6, 6, generator=_random)
ORDER = torch.randint(0, 6, (60,), generator=_random)
PLACES = torch.randint(0, 8, (1, 1, 6, 20), generator=_random)
CAUSAL = torch.ones(6, 6, dtype=torch.bool).tril()


def inputs(seed):
    """Heads of shape (2, 4, 6, 8), ids, and a mask that pads on the left for an odd seed."""
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(2, 6, (2, 1), generator=random)
    mask = (torch.arange(6) < lengths).long()
    ids = torch.randint(0, 40, (2, 6), generator=random)
    return torch.randn(2, 4, 6, 8, generator=random), ids, mask.flip(1) if seed % 2 else mask


def keys(mask):
    return mask.bool()[:, None, None]


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def shifted(ids):
    result = ids.new_zeros(ids.shape)
    result[:, 1:] = ids[:, :-1]
    result[:, 0] = 2
    return result.masked_fill(result == 5, 1)


def rotated(x):
    turns = torch.polar(torch.ones(6, 4), torch.arange(24.0).reshape(6, 4))
    return torch.view_as_real(torch.view_as_complex(x.reshape(2, 4, 6, 4, 2)) * turns).flatten(3)


ATTENTION = {
    "plain": lambda x, ids, mask: attend(x, x.sin(), x.cos()),
    "causal": lambda x, ids, mask: attend(x[:, :, :4], x.sin(), x.cos(), is_causal=True),
    "hidden_rows": lambda x, ids, mask: attend(x, x.sin(), x.cos(), keys(mask) & CAUSAL),
    "grouped": lambda x, ids, mask: attend(x, x[:, :2], x[:, 2:], scale=0.3, enable_gqa=True),
    "bias": lambda x, ids, mask: attend(x, x.sin(), x.cos(), BIAS),
    "infinite": lambda x, ids, mask: attend(
        x, x.sin(), x.cos(), torch.where(keys(mask) & CAUSAL, BIAS, -torch.inf)
    ),
}
MASKS = {
    "logic": lambda x, ids, mask: ((mask.bool() | (ids.float() > 20)) ^ ~mask.bool()[:1]).float(),
    "any_all": lambda x, ids, mask: [
        each.float() for each in ((x > 2).any(-1), (x > -1).all(1, True), (x > 3).any()[None])
    ],
    "moved": lambda x, ids, mask: torch.cat([mask.bool()[:, 1:], (x > 0)[:, 0, 0]], 1).t().float(),
    "compared": lambda x, ids, mask: ((x > x[:, :1]) & (x != x.relu())).float(),
    "filled": lambda x, ids, mask: x.masked_fill(~mask.bool()[:, None, :, None], -9.0),
    "triangle": lambda x, ids, mask: (x > 0).tril().float() + x.triu(1),
    "counted": lambda x, ids, mask: (x > 0).sum(-1) * 0.5 + (x * (x < 1)).sum(-1),
    "not_finite": lambda x, ids, mask: torch.where(x.isnan() | x.isinf(), 0.0, x),
}
INTEGERS = {
    "positions": lambda x, ids, mask: functional.embedding(mask.cumsum(1) * mask + 1, TABLE),
    "divided": lambda x, ids, mask: [
        (ids - 20) // 3,
        (ids - 20) % -7,
        torch.div(ids - 20, mask + 2, rounding_mode="trunc"),
        torch.fmod(ids - 20, 6),
        ids / 4,
    ],
    "compared": lambda x, ids, mask: [
        op(ids, other).float()
        for op in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
        for other in (20, ids[:, :1])
    ],
    "extremes": lambda x, ids, mask: [
        ids.argmax(-1),
        *ids.min(1),
        ids.max()[None],
        mask.argmin(1, keepdim=True),
        x.argmax(1) + 1,
        torch.maximum(ids, mask * 30).clamp(5, 35),
    ],
    "signs": lambda x, ids, mask: (
        (ids - 20).sign() * (ids - 9).abs() ** 2 + (x[:, 0, :, 0] * 3).long()
    ),
    "one_hot": lambda x, ids, mask: functional.one_hot(ids, 40).float(),
    "chosen": lambda x, ids, mask: torch.where(mask > 0, ids, 3 - ids),
}
SLICES = {
    "mask": lambda x, ids, mask: mask.bool()[
        torch.arange(2)[:, None, None, None], torch.arange(6)[None, None, None]
    ].float(),
    "diagonal": lambda x, ids, mask: x.diagonal(-1, 2, 3),
    "runs": lambda x, ids, mask: x[:, :, [4, 5, 0, 2, -2]],
    "two_axes": lambda x, ids, mask: x[:, :, torch.tensor([[1], [3]]), torch.tensor([7, 0, 1])],
}
GATHERS = {
    "shuffled": lambda x, ids, mask: (x[:, :, ORDER], x.index_select(3, ORDER)),
    "relative": lambda x, ids, mask: x.gather(-1, PLACES.expand(2, 4, 6, 20)),
    "pooled": lambda x, ids, mask: x[:, 0][torch.arange(2), ids.argmax(-1)],
    "last": lambda x, ids, mask: x[torch.arange(2), :, mask.sum(1) - 7],
    "rows": lambda x, ids, mask: x.gather(2, mask[:, None, :, None].expand(2, 4, 6, 8)),
    "two_indices": lambda x, ids, mask: x[:, mask, ids % 6],
    "table": lambda x, ids, mask: TABLE[ids] + functional.embedding(ids, x.reshape(48, 8)),
    "diagonal": lambda x, ids, mask: x.diagonal(1, 1, 3),
    "integers": lambda x, ids, mask: ids.gather(1, mask * 3),
}
SCATTERS = {
    "slices": lambda x, ids, mask: [
        assigned(x, (..., slice(2, 5)), x[..., :3].sin()),
        assigned(x, (..., slice(1, None, 2)), x[..., :4].sin()),
        assigned(x, (slice(None), -1), 2.0),
    ],
    "shifted": lambda x, ids, mask: functional.embedding(shifted(ids), TABLE),
    "masked": lambda x, ids, mask: assigned(x, x > 1, 0.5),
    "rows": lambda x, ids, mask: assigned(x, (slice(None), [3, 0]), x[:, 1:3].sin()),
    "put": lambda x, ids, mask: assigned(x, (torch.arange(2), ids[:, 0] % 4), x[:, 0].sin()),
    "scatter": lambda x, ids, mask: [
        x[:, 0, 0].scatter(1, ids % 8, x[:, 1, 1]),
        x[:, 0, 0].scatter(1, ids % 8, 1.5),
        x[:, 0, 0].scatter_add(1, ids % 8, x[:, 1, 1]),
    ],
    "image_tokens": lambda x, ids, mask: [
        x[:, 0].masked_scatter(mask.bool()[..., None].expand(2, 6, 8), x[:, 1]),
        x[0, 0].masked_scatter(x[0, 1] > 0, x[1, 1]),
    ],
    "added": lambda x, ids, mask: x.index_add(2, ids[0] % 6, x.sin()),
}
SUMS = {
    "short": lambda x, ids, mask: (x.cumsum(-1), x[0].cumsum(0)),
    "long": lambda x, ids, mask: x.reshape(1, -1)[:, :333].cumsum(1),
}
SORTS = {
    "topk": lambda x, ids, mask: (*x.topk(3), *x.topk(2, 1, largest=False)),
    "few_of_many": lambda x, ids, mask: tuple(x.reshape(2, -1).topk(2)),
    "buckets": lambda x, ids, mask: [
        torch.bucketize(x, torch.linspace(-1, 1, 7)),
        torch.searchsorted(torch.arange(0, 40, 3), ids, side="right"),
    ],
    "ties": lambda x, ids, mask: tuple((ids % 3).sort(stable=True, descending=True)),
}
SCANS = {"all": lambda x, ids, mask: (x.cumprod(2), x.cummax(-1)[0], mask.cumprod(1))}
ROTARY = {"complex": lambda x, ids, mask: rotated(x)}
EMPTIES = {"cache": lambda x, ids, mask: torch.cat([torch.tensor([]), x], -2).tanh()}
OUTPUTS = {
    "repeated": lambda x, ids, mask: (y := x.tanh(), y, y),
    "input": lambda x, ids, mask: (x.tanh(), x, mask),
    "constant": lambda x, ids, mask: (x.tanh(), TABLE * 2, torch.arange(3), x.new_zeros(())),
}
