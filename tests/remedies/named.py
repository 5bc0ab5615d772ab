"""A tiny model for each rule that names a rewrite, other than the cures of ``silent``."""

import torch
from torch import nn
from torch.nn import functional as f

from tests.remedies.models import Fault, litert, webgpu
from tests.remedies.silent import HEADS, IMAGE, LOWEST, PLANE, ROWS, X, rms_norm
from tests.rewrites.helpers import Net, noise, randomised

INTEGERS = torch.tensor([3, -1, 2, -4], dtype=torch.int32)
STRICT = {"profile": "conservative"}


def net(function, *shape, **parts):
    return randomised(Net(function, weight=nn.Parameter(torch.empty(shape)), **parts))


def layers(*modules):
    return randomised(nn.Sequential(*modules))


def attend(net, x):
    query, key, value = net.qkv(x).reshape(1, 5, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
    return (query @ key.mT).softmax(-1) @ value


def masked_attention(x, mask):
    return f.scaled_dot_product_attention(x, x, x, mask > 0)


FAULTS = {
    "no-bias": webgpu(
        "layer-norm-bias", "add_zero_bias", layers(nn.LayerNorm(8, bias=False)), ROWS
    ),
    "no-weight": webgpu(
        "layer-norm-weight",
        "add_zero_bias",
        net(lambda net, x: f.layer_norm(x, [8], None, net.weight), 8),
        ROWS,
    ),
    "two-dimensions": webgpu(
        "layer-norm-dims", "flatten_layer_norm", layers(nn.LayerNorm([5, 8])), ROWS
    ),
    "width-of-six": webgpu("layer-norm-width", "pad_layer_norm", layers(nn.LayerNorm(6)), X),
    "odd-scale": webgpu(
        "resize-scale", "resize_by_matmul", nn.Upsample(None, 1.7, "bilinear"), IMAGE
    ),
    "rounded-pixel": webgpu(
        "nearest-rounding", "resize_by_matmul", nn.Upsample((82, 4)), noise(1, 1, 2, 4)
    ),
    "integers": webgpu("integer-arithmetic", "integers_as_floats", lambda x: x * x + 3, INTEGERS),
    "padded-integers": webgpu(
        "mixed-dtypes", "integers_as_floats", lambda x: f.pad(x, (1, 3), value=7), INTEGERS
    ),
    "cast-to-bool": webgpu("cast", "masks_as_floats", lambda x: x.bool().float(), INTEGERS),
    "compared-with-a-row": webgpu(
        "broadcast", "masks_as_floats", lambda x: (x < x[:1]).float(), PLANE
    ),
    "thirty-bools": webgpu(
        "packed-bytes", "masks_as_floats", lambda x: ((x > 0) & (x < 1)).float(), X
    ),
    "returned-weight": webgpu(
        "constant-output",
        "separate_outputs",
        net(lambda net, x: (x + net.weight, net.weight.clone()), 6),
        X,
    ),
    "broadcast-branch": litert(
        "select-broadcast",
        "align_selects expand_by_cat",
        lambda x: torch.where(x > 0, x.sin(), x[:, :1]),
        HEADS,
    ),
    "triangle-of-heads": litert("mask-rank", "align_selects", torch.triu, HEADS),
    "negative-index": webgpu(
        "negative-index", "wrap_negative_indices", net(lambda net, x: net.weight[x], 5), INTEGERS
    ),
    "scaled-rms-norm": webgpu(
        "rms-norm-weight", "unit_rms_weight", net(lambda net, x: rms_norm(x) * net.weight, 1), ROWS
    ),
    "negative-base": webgpu(
        "pow-negative-base", "signed_pow", lambda x: (x - 0.5) ** x, INTEGERS.float()
    ),
    "power-of-zero": webgpu("pow-zero-base", "signed_pow", lambda x: x**0 + x, PLANE),
    "zero-to-the-zero": webgpu(
        "pow-zero-base", "signed_pow", lambda x: x**x, torch.arange(4.0), opens="clamp the base"
    ),
    "line-of-finfo-min": webgpu(
        "softmax-masked-line",
        "shift_softmax",
        nn.Softmax(-1),
        PLANE + torch.tensor([[0], [LOWEST]]),
        opens="mask with a moderate value such as -1e4, not",
    ),
    "group-far-from-zero": webgpu(
        "group-norm-cancellation",
        "centre_group_norm",
        layers(nn.GroupNorm(1, 2)),
        noise(1, 2, 8, 8) + 100,
        opens="subtract each group's",
    ),
    "relu-of-a-line": webgpu(
        "fused-clamp", "unfuse_relu", layers(nn.Conv1d(5, 4, 3), nn.ReLU()), X
    ),
    "channels-last-output": webgpu(
        "output-layout",
        "contiguous_outputs",
        layers(nn.Conv2d(4, 4, 3)).to(memory_format=torch.channels_last),
        IMAGE,
    ),
    "factors-after-a-linear": litert(
        "constant-broadcast",
        "fold_layer_scale",
        net(lambda net, x: net.dense(x) * net.weight, 8, dense=nn.Linear(6, 8)),
        X,
    ),
    "rows-after-a-linear": litert(
        "constant-broadcast",
        "flatten_constant_operand",
        net(lambda net, x: net.dense(x) + net.weight, 1, 5, 8, dense=nn.Linear(6, 8)),
        X,
    ),
    "resized-constant": litert(
        "constant-operand",
        "fold_constants",
        net(lambda net, x: x + f.interpolate(net.weight, (6, 6), mode="bilinear"), 1, 4, 3, 3),
        IMAGE,
    ),
    "constant-on-the-left": litert(
        "constant-operand", "regroup_matmul", net(lambda net, x: net.weight @ x, 3, 2, 5), HEADS
    ),
    "maximum-of-columns": webgpu(
        "reduce-last", "reduce_last_axis", lambda x: x.amax(1, keepdim=True), IMAGE
    ),
    "sum-of-axes-apart": webgpu(
        "reduce-adjacent", "reduce_last_axis", lambda x: x.sum((1, 3), keepdim=True), IMAGE
    ),
    "cropping-pad": webgpu("negative-pad", "write_out_pads", lambda x: f.pad(x, [-1, 2]), IMAGE),
    "size-of-minus-one": webgpu(
        "expand-size", "spell_out_expand", lambda x: x.expand(3, -1).sin(), noise(1, 4)
    ),
    "line-in-groups": webgpu(
        "conv1d", "convolve_in_2d", layers(nn.Conv1d(4, 4, 3, groups=2)), noise(1, 4, 6)
    ),
    "bare-group-norm": webgpu(
        "group-norm-affine", "write_out_norms", nn.GroupNorm(2, 4, affine=False), noise(1, 4, 3, 3)
    ),
    "channel-shuffle": litert("rank", "lower_rank", nn.ChannelShuffle(2), noise(1, 6, 3, 3)),
    "computed-scalar": litert("scalar-operand", "raise_rank", lambda x: x - x.mean(), IMAGE),
    "fused-projections": litert("rank", "split_qkv", net(attend, qkv=nn.Linear(6, 24)), X),
    "transposed-and-relu": litert(
        "op-version",
        "zero_stuff_conv_transpose",
        layers(nn.ConvTranspose2d(4, 4, 2, 2), nn.ReLU()),
        IMAGE,
    ),
    "transposed-on-a-phone": litert(
        "conservative",
        "zero_stuff_conv_transpose",
        layers(nn.ConvTranspose2d(4, 4, 2, 2)),
        IMAGE,
        settings=STRICT,
    ),
    "corners-on-a-phone": litert(
        "conservative",
        "resize_by_matmul",
        nn.Upsample((9, 9), mode="bilinear", align_corners=True),
        IMAGE,
        settings=STRICT,
    ),
    "squares-past-fp16": Fault(
        "litert-gpu",
        "fp16.",
        layers(nn.LayerNorm(8)),
        (ROWS * 300,),
        "fp16_safe_norm",
        "scale the norm's input",
        settings={"precision": "fp16"},
    ),
    "nan-test-in-attention": Fault(
        "onnx-webgpu",
        "onnx.cpu-node",
        masked_attention,
        (HEADS, noise(1, 1, 5, 5) + 1),
        "explicit_attention",
        opens="list it in allowed_cpu_ops, or if",
        settings={"opset": 18},
    ),
}
