"""Remedies that a user follows by editing the model. Each edit comes before the faulty model."""

from functools import partial

import torch
from executorch.backends.vulkan import custom_ops_lib  # noqa: F401 - registers the ops of et_vk
from torch.nn import functional as f

from tests.remedies.models import Fault, litert, webgpu
from tests.remedies.silent import HEADS, IMAGE, KERNEL, LINE, LOWEST, PLANE, ROWS, X
from tests.rewrites.helpers import noise

ROW, ONES, SQUARE = noise(4), torch.ones(4), noise(4, 4)
IDS, PAIRS = torch.tensor([1, 0, 1, 1]).int(), noise(4, 2, 3)
SIX, KEYS, MASK = noise(1, 3, 5, 6), noise(1, 1, 5, 4), noise(5, 5)
TALL = noise(1 << 14, 17)
SUNK = noise(1, 3, 5, 5).index_fill(2, torch.tensor(0), LOWEST)
sdpa = torch.ops.et_vk.sdpa


def in_one_row(x, weight, **options):
    return f.conv2d(x[:, :, None], weight, **options).squeeze(2)


def padded_heads(x):
    wide = f.pad(x, [0, 2])
    return sdpa(wide, wide.sin(), wide.tanh(), None, 0.5)[..., :6]


def undelegated(by):
    model = partial(f.conv_transpose1d, weight=LINE, padding=1)
    return Fault("webgpu", "coverage.delegate", model, (noise(1, 4, 9),), by, "; if you did")


def on_the_cpu(by, opens):
    """One cumsum between two ops that the partitioner takes."""
    model = lambda x: x.relu().cumsum(1).tanh()  # noqa: E731
    return Fault("webgpu", "coverage.cpu-kernel", model, (PLANE,), by, opens=opens)


TRIANGLE = torch.ones(4, 4).triu()
FAULTS = {
    "logarithm": webgpu("unregistered-op", lambda x: x * 1.0, lambda x: (10**x).log10(), PLANE),
    "integer-minimum": webgpu(
        "dtype", lambda a, b: a.float().minimum(b.float()).int(), torch.minimum, IDS, IDS * 2 - 1
    ),
    "large-buffer": webgpu(
        "buffer-limit", {"settings": {}}, torch.tanh, TALL, settings={"max_buffer_mib": 1}
    ),
    "compared-with-a-row": webgpu(
        "broadcast", lambda x, y: x < y.expand(2, 4).contiguous(), torch.lt, PLANE, ROW
    ),
    "truncated": webgpu(
        "rounding-mode",
        lambda x, y: x.div(y, rounding_mode="floor"),
        lambda x, y: x.div(y, rounding_mode="trunc"),
        ROW.abs() * 9,
        ROW.exp(),
    ),
    "cropping-pad": webgpu(
        "negative-pad", lambda x: f.pad(x[:, 1:], [0, 2]), lambda x: f.pad(x, [-1, 2]), PLANE
    ),
    "expand-with-minus-one": webgpu(
        "expand-size", lambda x: x.expand(3, 4).sin(), lambda x: x.expand(3, -1).sin(), ROW[None]
    ),
    "bool-to-integer": webgpu(
        "cast", lambda x: (x > 0).float().int(), lambda x: (x > 0).int(), ROW
    ),
    "six-bools": webgpu(
        "packed-bytes",
        lambda x: (x > 0).float() * (x < 1).float(),
        lambda x: ((x > 0) & (x < 1)).float(),
        X[0, 0],
    ),
    "two-groups-on-a-line": webgpu(
        "conv1d",
        lambda x: in_one_row(x, PAIRS[:, :, None], groups=2),
        lambda x: f.conv1d(x, PAIRS, groups=2),
        noise(1, 4, 6),
    ),
    "group-norm-alone": webgpu(
        "group-norm-affine",
        lambda x: f.group_norm(x, 2, ONES, ONES * 0),
        lambda x: f.group_norm(x, 2),
        IMAGE,
    ),
    "heads-of-six": webgpu(
        "attention-head-size", padded_heads, lambda x: sdpa(x, x.sin(), x.tanh(), None, 0.5), SIX
    ),
    "one-head-of-keys": webgpu(
        "attention-shapes",
        lambda q, k: sdpa(q, *[k.repeat(1, 3, 1, 1)] * 2),
        lambda q, k: sdpa(q, k, k),
        HEADS,
        KEYS,
    ),
    "one-mask-for-all-heads": webgpu(
        "attention-mask",
        lambda q, mask: sdpa(q, q, q, mask.repeat(1, 3, 1, 1)),
        lambda q, mask: sdpa(q, q, q, mask),
        HEADS,
        MASK,
    ),
    "row-of-finfo-min": webgpu(
        "sdpa-masked-row",
        {"inputs": (HEADS, SUNK.clamp(min=-1e4))},
        lambda q, mask: sdpa(q, q, q, mask),
        HEADS,
        SUNK,
        opens="mask with a moderate value such as -1e4",
    ),
    "large-ids": webgpu(
        "int64-range",
        {"inputs": (IDS.long(),)},
        lambda ids: ids.float(),
        IDS.long() << 40,
        opens="keep integer inputs",
    ),
    "dynamic-flip": webgpu("dynamic-op", {"dynamic": None}, lambda x: x.flip(2), ROWS, dynamic=1),
    "dynamic-columns": webgpu(
        "dynamic-view",
        {"dynamic": None},
        lambda x: x.sin().view(3, -1).cos(),
        noise(1, 3, 5),
        dynamic=2,
    ),
    "dynamic-slice": webgpu(
        "dynamic-unknown", {"dynamic": None}, lambda x: x[..., :4].flip(2), ROWS, dynamic=1
    ),
    "cumsum-as-a-product": on_the_cpu(
        lambda x: (x.relu() @ TRIANGLE).tanh(), "rewrite it in ops that the partitioner"
    ),
    "cumsum-between-delegates": on_the_cpu(
        lambda x: (x.relu() @ TRIANGLE).tanh(), "rewrite the ops between"
    ),
    "nothing-delegated": undelegated("convolve_in_2d"),
    "nothing-to-delegate": undelegated({"backend": "portable"}),
    "no-kernel": Fault(
        "portable",
        "executorch.missing-kernel",
        lambda x: f.adaptive_avg_pool3d(x, 2),
        (IMAGE[None],),
        lambda x: x.reshape(2, 2, 2, 3, 2, 3).mean((1, 3, 5))[None, None],
    ),
    "no-lowering": Fault(
        "portable",
        "executorch.lowering",
        lambda x: x @ torch.linalg.qr(SQUARE).Q,
        (PLANE,),
        lambda x, q=torch.linalg.qr(SQUARE).Q.contiguous(): x @ q,  # noqa: B008
        opens="write it with other ops",
    ),
    "no-conversion": litert(
        "convert",
        lambda x: x * x * 2 - 1,
        lambda x: torch.special.chebyshev_polynomial_t(x, 2),
        PLANE,
        opens="write it in ops that litert-torch",
    ),
    "dynamic-conversion": litert(
        "convert",
        {"dynamic": None},
        lambda x: f.conv2d(x, KERNEL).flatten(2).softmax(-1),
        noise(2, 4, 6, 6),
        dynamic=0,
        opens="fix the size of",
    ),
}
