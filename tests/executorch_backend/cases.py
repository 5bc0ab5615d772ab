"""Ops in the forms that models use, each with its inputs."""

import executorch.backends.vulkan.custom_ops_lib  # noqa: F401
import torch
from torch import nn
from torch.nn import functional as F

from tests.executorch_backend.programs import randn, scrambled

vk = torch.ops.et_vk
X, Y, ROW, MAP = randn(2, 3, 8), randn(2, 3, 8, seed=1), randn(8), randn(1, 4, 6, 8)
POSITIVE, IDS = X.abs() + 0.1, torch.tensor([[2, 0, 1, 2]])
HEADS = [randn(1, 2, 5, 8, seed=seed) for seed in range(3)]

UNARY = "abs cos exp neg relu round sigmoid sin tanh".split()  # noqa: SIM905
COMPARISONS = "eq ne lt le gt ge".split()  # noqa: SIM905

ELEMENTWISE = {
    **{name: (getattr(torch, name), X * 2) for name in UNARY},
    **{name: (getattr(torch, name), X.round(), Y.round()) for name in COMPARISONS},
    **{f"{n} scalar": (lambda x, n=n: getattr(x, n)(1), X.round()) for n in COMPARISONS},
    "roots": (lambda x: (x.sqrt(), x.rsqrt()), POSITIVE),
    "gelu": (lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")), X),
    "elu and silu": (lambda x: (F.elu(x, 0.5), F.silu(x)), X),
    "swiglu": (lambda x, y: F.silu(x) * y, X, Y),
    "hardswish": (F.hardswish, X * 3),
    "leaky relu": (lambda x: F.leaky_relu(x, 0.2), X),
    "clamps": (lambda x: (x.clamp(min=0), x.clamp(max=0.5), F.relu6(x * 9)), X),
    "alpha": (lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=0.5)), X, ROW),
    "numbers": (lambda x: (1 - x, x * 1.0, x / 3, 2 / x), X),
    "division": (lambda x, y: (x / y, x.div(y, rounding_mode="floor")), X, Y),
    "powers": (lambda x, y: (y**3, x**-0.5, x**y), POSITIVE, Y),
    "minimum": (torch.minimum, X, ROW),
    "bitwise": (lambda a, b: (a & b, a | b, ~a), X > 0, Y > 0),
    "logical": (lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_not()), X > 0, Y > 0),
    "where": (lambda x, y: (torch.where(x > 0, x, y), x.masked_fill(y > 0, -1e4)), X, Y),
    "casts": (lambda x, ids: ((x > 0).float(), (x * 4).int(), ids.float()), X, IDS),
    "fills": (lambda x: (x + torch.full((8,), 2.5), x * torch.full_like(x, 1)), X),
    "zeros": (lambda x: (x + torch.zeros(8) + torch.ones(8), torch.ones_like(x) - x), X),
    "extremes": (lambda x: (x.amax(-1), x.amin(2, keepdim=True)), X),
    "arg extremes": (lambda x: (x.argmax(-1), x.argmin(2, keepdim=True)), X),
    "sums": (lambda x: (x.sum(1), x.mean((2, 3), keepdim=True), x.sum(), x.mean()), MAP),
    "sum of rows": (lambda x: x.sum(-1, keepdim=True), X[0]),
    "softmax": (lambda x: (x.softmax(1), x.log_softmax(-1)), X),
}

MOVEMENT = {
    "views": (lambda x: (x.reshape(6, -1) * 2, x[None].permute(3, 0, 1, 2).flatten(1)), X),
    "squeezes": (lambda x: (x.squeeze(0).relu(), x.unsqueeze(-1).relu()), MAP),
    "slices": (lambda x: (x[:, 1:], x[..., ::3], x[..., -3:-1], x[1], x[:, -1]), X),
    "slice after a float zero": (lambda x: F.pad(x, (1, 1), value=0.0)[..., 0:4], X),
    "split": (lambda x: [part * 2 for part in x.split([3, 5], -1)], X),
    "cat": (lambda x, y: (torch.cat([x, y, x], -1), torch.stack([x, y], 1)), X, Y),
    "expand": (lambda x: x[:, :1].expand(-1, 4, -1).clone(), X),
    "repeat": (lambda x: x.repeat(2, 1, 2, 1), X),
    "flip": (lambda x: x.flip(0, 2), X),
    "pad": (lambda x: F.pad(x, (1, 2, 0, 3), value=1), MAP),
    "pixel shuffle": (nn.PixelShuffle(2), MAP),
    "embedding": (nn.Embedding(3, 8), IDS),
    "gather": (lambda x, ids: x.gather(1, ids), randn(1, 3), IDS),
    "index": (lambda x, ids: x[ids], ROW, IDS[0]),
    "index select": (lambda x, ids: x.index_select(1, ids), X, IDS[0]),
}


def _rms_norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * weight


class RmsNorm(nn.Linear):
    def forward(self, x):
        return _rms_norm(x, self.bias)


def _sampled(x, grid):
    return F.grid_sample(x, grid, padding_mode="border", align_corners=True)


def _resized(**options):
    return (nn.Upsample(**options), MAP)


LAYERS = {
    "linear": (nn.Linear(8, 5), X),
    "linear with no bias": (nn.Linear(8, 4, bias=False), X[0]),
    "products": (lambda x, y: (x @ y.mT, x[0] @ y[0].T, x[0] @ y[0].view(8, 3)), X, Y),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=2), ROW, randn(3, 2), X[:, 0]),
    "convolution": (nn.Conv2d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), MAP),
    "convolution and relu": (nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.ReLU()), MAP),
    "convolution and norm": (nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU6()), MAP),
    "transposed": (nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1), MAP),
    "1-D convolution": (nn.Conv1d(3, 3, 3, padding=1, groups=3), X[:1]),
    "batch norm": (nn.BatchNorm2d(4), MAP),
    "group norm": (nn.GroupNorm(2, 4), MAP),
    "layer norm": (nn.LayerNorm(8), X),
    "bare layer norm": (nn.LayerNorm(8, elementwise_affine=False), X),
    "rms norm": (RmsNorm(1, 8), X),
    "max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), MAP),
    "default stride": (lambda x: (F.max_pool2d(x, 2), F.avg_pool2d(x, 2)), MAP),
    "average pool": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), MAP),
    "nearest": _resized(scale_factor=2),
    "bilinear": _resized(size=(9, 5), mode="bilinear"),
    "bilinear by corners": _resized(scale_factor=2, mode="bilinear", align_corners=True),
    "grid sample": (_sampled, MAP, randn(1, 3, 5, 2)),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *HEADS),
}

FUSED = {
    "fused attention": (lambda *a: vk.sdpa(*a, 0.3), *HEADS, randn(1, 2, 5, 5)),
    "fused attention, no scale": (vk.sdpa, *HEADS),
    "grid priors": (lambda x: vk.grid_priors(x, 8, 0.5), randn(3, 5)),
    "rotary": (vk.apply_rotary_emb, *HEADS[:2], randn(2, 4), randn(2, 4, seed=1)),
    "rotary halves": (
        lambda *a: vk.apply_rotary_emb_hf(*a, 0),
        *HEADS[:2],
        randn(2, 4).repeat(1, 2),
        randn(2, 4, seed=1).repeat(1, 2),
    ),
    "rotary interleaved": (vk.apply_rotary_emb_interleaved, X, randn(3, 8)),
}

#: The partitioner leaves some or all of each to the CPU kernels.
CPU = {
    "cumsum": (lambda x: (x.cumsum(1), (x > 0).cumsum(-1)), X),
    "topk": (lambda x: tuple(x.topk(2)), X),
    "max": (lambda x: (*x.max(1), x.max()), X),
    "erf": (lambda x: (x.erf(), x.sign(), x.floor(), x.abs().log1p()), X),
    "arange": (lambda x: x + torch.arange(8) + torch.arange(0, 4, 0.5), X),
    "any": (lambda x: ((x > 1).any(-1), (x > -1).all(1)), X),
    "variance": (lambda x: x.var(-1, correction=0), X),
    "reflection": (lambda x: (F.pad(x, (1,) * 4, "reflect"), F.pad(x, (1,) * 4, "replicate")), MAP),
    "adaptive pool": (nn.AdaptiveAvgPool2d((4, 3)), MAP),
    "index put": (lambda x, ids: x.index_put((ids,), torch.tensor(1.0)), ROW, IDS[0]),
    "index with a gap": (lambda x, ids: x[:, ids], X, IDS[0]),
    "scatter": (lambda x, ids: x.scatter(1, ids, 2.0), randn(1, 3), IDS),
    "slice scatter": (lambda x, y: x.slice_scatter(y[:, :2], 1, 1), X, Y),
    "integers": (lambda ids: (ids % 2, ids // 2, ids * 3 + 1), IDS),
    "rank 5": (lambda x: x.view(1, 2, 2, 6, 8).permute(2, 0, 3, 1, 4).unbind(), MAP),
    "roll": (lambda x: x.roll((1, -2), (2, 3)), MAP),
    "triangle": (lambda x: x.tril(), X),
}

FAMILIES = {"elementwise": ELEMENTWISE, "movement": MOVEMENT, "layers": LAYERS}
FAMILIES |= {"fused": FUSED, "cpu": CPU}

for _function, *_ in (case for family in FAMILIES.values() for case in family.values()):
    if isinstance(_function, nn.Module):
        scrambled(_function)
