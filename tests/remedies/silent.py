"""A tiny model for each way in which a runtime gives wrong numbers, with its cure."""

import torch
import torch.ao.quantization.fx._decomposed
from torch.nn import functional as f

from tests.remedies.models import Fault, litert, webgpu
from tests.rewrites.helpers import noise

W, B, SCALE, ROWS = noise(8, 6), noise(8), noise(8) + 2, noise(1, 5, 8)
X, IMAGE, HEADS, KERNEL = noise(1, 5, 6), noise(1, 4, 6, 6), noise(1, 3, 5, 4), noise(4, 4, 3, 3)
BIAS, TABLE, VECTOR = noise(1, 3, 5, 5), noise(5, 6), noise(6)
NARROW, MANY, WIDENING = noise(6, 2, 3, 3), noise(24, 2, 3, 3), noise(8, 1, 1, 1)
SIX, STACK, GROUPED, FACTORS = noise(4, 6, 3), noise(3, 5, 6), noise(8, 4, 1, 1), noise(8, 1, 1)
LAST, LOWEST = torch.channels_last, torch.finfo().min
ROW, PLANE, ONE, VIEW = noise(1, 6), noise(2, 4), noise(1), noise(3, 8)[1]
POWERS = torch.tensor([3.0, 2, 0, 1])
EIGHT, SQUARE, SHIFT = noise(8, 4, 3, 3), noise(32, 32) / 6, noise(32)
LINE, CHANNELS_LAST = noise(4, 4, 3), KERNEL.contiguous(memory_format=LAST)
COLUMN, FIVE = SCALE[:, None].clone(), VECTOR[:5].clone()
JSEP = {"version": "1.31", "build": "jsep"}


def dense(x):
    return f.linear(x, W, B)


def hidden_and_logits(x):
    hidden = rms_norm(x) * VECTOR
    return hidden, dense(hidden)


def hidden_and_pooled(x):
    hidden = x + x.sin()
    return hidden, hidden.mean(1)


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def symmetric(x):
    return torch.ops.quantized_decomposed.quantize_per_tensor(x, 1 / 64, 0, -127, 127, torch.int8)


def quantize_weights(path):
    from ai_edge_quantizer import quantizer, recipe

    made = quantizer.Quantizer(str(path), recipe.dynamic_wi8_afp32()).quantize()
    path.write_bytes(made.quantized_model)


def aligned(model, *inputs):
    return litert("constant-broadcast", "align_constant_operands", model, *inputs)


def apart(rule, model, *inputs):
    return litert(rule, "keep_ops_apart", model, *inputs)


def regrouped(rule, model, *inputs):
    return litert(rule, "regroup_convolutions", model, *inputs)


#: Between the tensor and its constant stands an op that the converter drops or moves.
BEHIND_MOVES = {
    "slice-of-everything": lambda x: dense(x).cos().narrow(2, 0, 8) * SCALE,
    "join-of-one": lambda x: torch.cat([dense(x * 2).tanh()]).expand(1, 5, 8) * SCALE,
    "transposed-rows": lambda x: dense(x * 3).mT.tanh() + COLUMN,
    "transposed-batch": lambda x: x[0].sin().t() * FIVE,
    "batch-second": lambda x: dense(x.sin().reshape(5, 1, 6)).transpose(0, 1) * SCALE,
}
FAULTS = {
    "layer-scale": aligned(lambda x: dense(x).tanh() * SCALE + ROWS, X),
    "position-embedding": aligned(lambda x: dense(x).tanh() * 2 + ROWS, X),
    "bias-of-scores": aligned(lambda q: (q @ q.sin().mT * 0.5 + BIAS).softmax(-1), HEADS),
    "bias-of-attention": aligned(
        lambda q: f.scaled_dot_product_attention(q, q.sin(), q.cos(), BIAS), HEADS
    ),
    "constant-with-a-batch": aligned(lambda x: (x[0] * TABLE, STACK - x.sin()), X),
    "constant-behind-moves": aligned(lambda x: [move(x) for move in BEHIND_MOVES.values()], X),
    "narrow-groups": regrouped("conv-groups", lambda x: f.conv2d(x, NARROW, groups=2), IMAGE),
    "many-groups": regrouped(
        "conv-groups", lambda x: f.conv2d(x, MANY, groups=12), noise(1, 24, 4, 4)
    ),
    "depth-multiplier": regrouped(
        "depth-multiplier", lambda x: f.conv2d(x, WIDENING, B, groups=4), IMAGE
    ),
    "output-also-read": litert("lost-output", "copy_merged_outputs", hidden_and_logits, X),
    "output-also-pooled": litert("lost-output", "copy_merged_outputs", hidden_and_pooled, X),
    "maximum-of-a-sum": apart("merged-sum", lambda x: (x + x.sin()).amax(-1), X),
    "input-returned": litert(
        "lost-output", "separate_outputs", lambda x: (x, x.sin()), X, opens="leave that"
    ),
    "output-repeated": litert(
        "lost-output", "separate_outputs", lambda x: (x.sin(),) * 3, X, opens="return it once"
    ),
    "padded-average": apart("merged-padding", lambda x: f.avg_pool2d(x, 3, 2, 1), IMAGE),
    "padded-maximum": apart(
        "merged-padding",
        lambda x: f.max_pool2d(f.pad(x, [0, 0, 1, 1, 1, 1]).permute(0, 3, 1, 2), 3),
        IMAGE,
    ),
    "widened-channel": apart("merged-broadcast", lambda x: f.linear(x, ROW) * SCALE, TABLE),
    "scale-before-groups": apart(
        "merged-scale",
        lambda x: f.conv2d(f.conv2d(x, EIGHT).sin() * FACTORS, GROUPED, groups=2),
        IMAGE,
    ),
    "computed-weights": apart("dropped-bias", lambda x, w: f.linear(x, w, B), X, W),
    "pad-with-a-batch": litert(
        "wrong-axis", "write_out_pads", lambda x: f.pad(x, [0] * 6 + [1, 2]), IMAGE
    ),
    "softmax-of-a-vector": litert(
        "wrong-axis", "avoid_misread_axes", lambda x: x.softmax(0), B, opens="reshape to rank 4"
    ),
    "left-padding": litert(
        "softmax-masked-start",
        "floor_softmax_scores",
        lambda x, mask: torch.where(mask > 0, x, -torch.inf).softmax(-1),
        ROWS,
        (torch.arange(8.0) - 4).reshape(1, 1, 8),
    ),
    "appended-value": Fault(
        "litert-web",
        "litert.channels-of-four",
        lambda x: f.pad(x, [0, 3], value=2.0),
        (IMAGE,),
        "avoid_misread_axes",
        settings={"version": "2.5"},
    ),
    "flipped-rows": litert("channels-of-four", "avoid_misread_axes", lambda x: x.flip(-1, 1), X),
    "int8-residual": litert(
        "dense-shape",
        "keep_linear_rank",
        lambda x: x + f.linear(x, SQUARE, SHIFT),
        noise(1, 12, 32),
        predicted=False,
        afterwards=quantize_weights,
    ),
    "shared-keys": litert(
        "matmul-broadcast",
        "regroup_matmul",
        lambda q, k: (q @ k.mT, k @ q.mT),
        HEADS,
        noise(1, 1, 2, 4),
    ),
    "steep-slope": litert(
        "leaky-slope", "expand_steep_leaky_relu", lambda x: f.leaky_relu(x, 2), X
    ),
    "odd-scale-in-a-browser": Fault(
        "onnx-web",
        "onnx.resize-rounding",
        lambda x: f.interpolate(x, scale_factor=1.3, mode="bilinear"),
        (IMAGE,),
        "resize_by_axis",
        settings=JSEP,
    ),
    "dilated-pool": Fault(
        "onnx-web",
        "onnx.pool-dilations",
        lambda x: f.max_pool2d(x, 2, dilation=2),
        (IMAGE,),
        "write_out_pools extremes_by_where",
        settings=JSEP,
    ),
    "odd-scale-on-a-graph": webgpu(
        "resize-scale",
        "resize_by_axis",
        lambda x: f.interpolate(x, scale_factor=1.3, mode="bilinear"),
        IMAGE,
    ),
    "six-channels": Fault(
        "onnx-webgpu",
        "onnx.conv-channels",
        lambda x: f.conv1d(x, SIX),
        (noise(1, 6, 9),),
        "pad_conv_channels",
    ),
    "lone-weight": webgpu(
        "layer-norm-bias", "complete_layer_norms", lambda x: f.layer_norm(x, [8], SCALE), ROWS
    ),
    "lone-bias": webgpu(
        "layer-norm-weight", "complete_layer_norms", lambda x: f.layer_norm(x, [8], None, B), ROWS
    ),
    "norm-of-a-plane": webgpu(
        "layer-norm-dims",
        "complete_layer_norms",
        lambda x: f.layer_norm(x, [2, 4], PLANE, PLANE),
        noise(3, 2, 4),
    ),
    "one-rms-weight": webgpu(
        "rms-norm-weight", "weigh_rms_norms", lambda x: ONE * rms_norm(x), ROWS
    ),
    "far-mean": webgpu(
        "group-norm-cancellation",
        "centre_groups",
        lambda x: f.group_norm(x, 1, SCALE, B),
        noise(1, 8, 4, 4) + 100,
        predicted=False,
    ),
    "masked-line": webgpu(
        "softmax-masked-line",
        "subtract_softmax_maximum",
        lambda x: x.softmax(-1),
        PLANE + torch.tensor([[0], [LOWEST]]),
        predicted=False,
    ),
    "whole-powers": webgpu("pow-negative-base", "power_of_magnitude", lambda x: x**POWERS, PLANE),
    "zeroth-power": webgpu("pow-zero-base", "power_of_magnitude", lambda x: x**0 + x, PLANE),
    "tenths": webgpu(
        "floor-divide-rounding", "exact_floor_division", lambda x: x // 0.1, torch.arange(-4.0, 4)
    ),
    "masked-window": webgpu(
        "max-pool-infinity",
        "keep_pooled_infinities",
        lambda x: f.max_pool2d(x, 2).exp() + (f.max_pool2d(x, 2) > LOWEST).float(),
        IMAGE.masked_fill(IMAGE < 1, -torch.inf),
        opens="mask with a finite",
        predicted=False,
    ),
    "narrow-range": webgpu("quantized-range", "clamp_before_quantizing", symmetric, ROWS * 2),
    "split-along-one": webgpu(
        "scalar-ignored", "separate_scalar_types", lambda x: x.clamp(max=1.0).split(2, 1), PLANE
    ),
    "one-as-a-dimension": webgpu(
        "scalar-type", "separate_scalar_types", lambda x: x.clamp(-1.0, 1.0).softmax(1), PLANE
    ),
    "zero-as-a-dimension": webgpu(
        "scalar-type",
        "separate_scalar_types",
        lambda x: torch.cat([f.conv2d(x, KERNEL, padding=1).relu(), x]),
        IMAGE,
    ),
    "weight-view": Fault(
        "webgpu", "compare.values", lambda x: x * VIEW, (ROWS,), "store_weight_views"
    ),
    "fused-relu": webgpu(
        "fused-clamp", "unfuse_activations", lambda x: f.relu6(f.conv1d(x, LINE)), noise(1, 4, 6)
    ),
    "channels-last-weights": webgpu(
        "output-layout", "row_major_boundary", lambda x: f.conv2d(x, CHANNELS_LAST), IMAGE
    ),
    "channels-last-input": webgpu(
        "input-layout",
        "row_major_boundary",
        lambda x: f.conv2d(x, KERNEL),
        IMAGE.contiguous(memory_format=LAST),
    ),
    "skip-connection": webgpu(
        "dynamic-join",
        "level_dynamic_joins",
        lambda x: torch.where(x > 0, x.tanh().sin().exp(), x + f.linear(dense(x).relu(), W.t())),
        X,
        dynamic=1,
    ),
    "dynamic-norm": webgpu(
        "dynamic-op",
        "follow_dynamic_sizes level_dynamic_joins",
        lambda x: f.leaky_relu(f.layer_norm(x, [8], SCALE, B)),
        ROWS,
        dynamic=1,
        predicted=False,
    ),
}
