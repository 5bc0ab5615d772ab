"""Rewrites that work on any model, and the means to write more."""

from pytest_edgeconform.rewrites.attention import broadcast_padding_mask, explicit_attention
from pytest_edgeconform.rewrites.base import Rewrite, RewriteError, rewrite
from pytest_edgeconform.rewrites.broadcasts import flatten_constant_operand
from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.constants import fold_constants
from pytest_edgeconform.rewrites.frozen import freeze
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, rewrite_program
from pytest_edgeconform.rewrites.graph.changes import by_op
from pytest_edgeconform.rewrites.graph.fp16.attention import centre_attention
from pytest_edgeconform.rewrites.graph.fp16.masks import shrink_masks
from pytest_edgeconform.rewrites.graph.fp16.norms import shrink_norms, shrink_residual_stream
from pytest_edgeconform.rewrites.graph.fp16.stems import convolve_differences
from pytest_edgeconform.rewrites.graph.fp16.sums import split_long_sums, split_sums_finely
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.layers.arithmetic import (
    plain_arithmetic,
    round_by_floor_division,
    widen_unit_clamp,
)
from pytest_edgeconform.rewrites.graph.layers.broadcasts import (
    expand_by_cat,
    raise_rank,
    spell_out_expand,
)
from pytest_edgeconform.rewrites.graph.layers.convolutions import convolve_in_2d, convolve_one_image
from pytest_edgeconform.rewrites.graph.layers.functions import logarithm_by_pow, write_out_functions
from pytest_edgeconform.rewrites.graph.layers.matmuls import regroup_matmul
from pytest_edgeconform.rewrites.graph.layers.moves import move_by_slices
from pytest_edgeconform.rewrites.graph.layers.norms import unfuse_l2_norm, write_out_norms
from pytest_edgeconform.rewrites.graph.layers.pads import write_out_pads
from pytest_edgeconform.rewrites.graph.layers.pools import fix_adaptive_pools, write_out_pools
from pytest_edgeconform.rewrites.graph.layers.ranks import lower_rank
from pytest_edgeconform.rewrites.graph.layers.recurrence import unroll_recurrence
from pytest_edgeconform.rewrites.graph.layers.reductions import (
    fold_softmax_of_one,
    reduce_last_axis,
    write_out_log_softmax,
    write_out_statistics,
)
from pytest_edgeconform.rewrites.graph.layers.resizes import (
    resize_by_axis,
    sample_by_products,
    sample_with_border,
)
from pytest_edgeconform.rewrites.graph.layers.sizes import (
    split_large_moves,
    split_long_convolutions,
)
from pytest_edgeconform.rewrites.graph.layers.transposed import transposed_conv_by_phases
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.silent.axes import (
    avoid_misread_axes,
    expand_steep_leaky_relu,
)
from pytest_edgeconform.rewrites.graph.silent.constant_operands import align_constant_operands
from pytest_edgeconform.rewrites.graph.silent.convolutions import (
    pad_conv_channels,
    regroup_convolutions,
)
from pytest_edgeconform.rewrites.graph.silent.dynamic import (
    follow_dynamic_sizes,
    level_dynamic_joins,
)
from pytest_edgeconform.rewrites.graph.silent.extremes import extremes_by_where
from pytest_edgeconform.rewrites.graph.silent.gelu import write_out_tanh_gelu
from pytest_edgeconform.rewrites.graph.silent.lowering import (
    row_major_boundary,
    separate_scalar_types,
    store_weight_views,
    unfuse_activations,
)
from pytest_edgeconform.rewrites.graph.silent.masking import floor_softmax_scores
from pytest_edgeconform.rewrites.graph.silent.merges import copy_merged_outputs, keep_ops_apart
from pytest_edgeconform.rewrites.graph.silent.norms import (
    centre_groups,
    complete_layer_norms,
    weigh_rms_norms,
)
from pytest_edgeconform.rewrites.graph.silent.quantized import (
    clamp_before_quantizing,
    keep_linear_rank,
)
from pytest_edgeconform.rewrites.graph.silent.values import (
    exact_floor_division,
    keep_pooled_infinities,
    power_of_magnitude,
    subtract_softmax_maximum,
)
from pytest_edgeconform.rewrites.graph.values.attention import attention_as_products
from pytest_edgeconform.rewrites.graph.values.constants import store_constants
from pytest_edgeconform.rewrites.graph.values.empties import drop_empty_tensors
from pytest_edgeconform.rewrites.graph.values.experts import dense_experts
from pytest_edgeconform.rewrites.graph.values.gathers import (
    gathers_as_lookups,
    gathers_as_products,
    gathers_as_slices,
)
from pytest_edgeconform.rewrites.graph.values.integers import (
    integer_math_as_floats,
    masks_as_floats,
)
from pytest_edgeconform.rewrites.graph.values.narrowing import narrow_to_int32
from pytest_edgeconform.rewrites.graph.values.outputs import separate_outputs
from pytest_edgeconform.rewrites.graph.values.rotary import rotate_in_reals
from pytest_edgeconform.rewrites.graph.values.scans import cumsum_as_product, scans_by_doubling
from pytest_edgeconform.rewrites.graph.values.scatters import explicit_scatters
from pytest_edgeconform.rewrites.graph.values.selects import align_selects
from pytest_edgeconform.rewrites.graph.values.sorting import explicit_sorting
from pytest_edgeconform.rewrites.graph.values.tables import split_large_tables
from pytest_edgeconform.rewrites.integers import integers_as_floats, wrap_negative_indices
from pytest_edgeconform.rewrites.layout import contiguous_outputs
from pytest_edgeconform.rewrites.names import rebind
from pytest_edgeconform.rewrites.norms import (
    add_zero_bias,
    flatten_layer_norm,
    fp16_safe_norm,
    pad_layer_norm,
    unit_rms_weight,
)
from pytest_edgeconform.rewrites.projections import fold_layer_scale, split_qkv
from pytest_edgeconform.rewrites.ranges import centre_group_norm, shift_softmax, signed_pow
from pytest_edgeconform.rewrites.record import Record, require_fired, wrap_method
from pytest_edgeconform.rewrites.spatial import resize_by_matmul, zero_stuff_conv_transpose
from pytest_edgeconform.rewrites.spelling import (
    copy_weight_views,
    count_dims_from_the_end,
    expand_addmm,
    unfuse_relu,
)

__all__ = [
    "Graph",
    "GraphRewrite",
    "Record",
    "Rewrite",
    "RewriteError",
    "Scope",
    "add_zero_bias",
    "align_constant_operands",
    "align_selects",
    "attention_as_products",
    "avoid_misread_axes",
    "broadcast_padding_mask",
    "by_op",
    "centre_attention",
    "centre_group_norm",
    "centre_groups",
    "clamp_before_quantizing",
    "complete_layer_norms",
    "contiguous_outputs",
    "convolve_differences",
    "convolve_in_2d",
    "convolve_one_image",
    "copy_merged_outputs",
    "copy_weight_views",
    "count_dims_from_the_end",
    "cumsum_as_product",
    "dense_experts",
    "drop_empty_tensors",
    "exact_floor_division",
    "expand_addmm",
    "expand_by_cat",
    "expand_steep_leaky_relu",
    "explicit_attention",
    "explicit_scatters",
    "explicit_sorting",
    "extremes_by_where",
    "fix_adaptive_pools",
    "flatten_constant_operand",
    "flatten_layer_norm",
    "floor_softmax_scores",
    "fold_constants",
    "fold_layer_scale",
    "fold_softmax_of_one",
    "follow_dynamic_sizes",
    "fp16_safe_norm",
    "freeze",
    "gathers_as_lookups",
    "gathers_as_products",
    "gathers_as_slices",
    "integer_math_as_floats",
    "integers_as_floats",
    "is_constant",
    "keep_linear_rank",
    "keep_ops_apart",
    "keep_pooled_infinities",
    "level_dynamic_joins",
    "logarithm_by_pow",
    "lower_rank",
    "masks_as_floats",
    "move_by_slices",
    "narrow_to_int32",
    "pad_conv_channels",
    "pad_layer_norm",
    "plain_arithmetic",
    "power_of_magnitude",
    "raise_rank",
    "rebind",
    "reduce_last_axis",
    "regroup_convolutions",
    "regroup_matmul",
    "replace_calls",
    "require_fired",
    "resize_by_axis",
    "resize_by_matmul",
    "rewrite",
    "rewrite_program",
    "rotate_in_reals",
    "round_by_floor_division",
    "row_major_boundary",
    "sample_by_products",
    "sample_with_border",
    "scans_by_doubling",
    "separate_outputs",
    "separate_scalar_types",
    "shift_softmax",
    "shrink_masks",
    "shrink_norms",
    "shrink_residual_stream",
    "signed_pow",
    "spell_out_expand",
    "split_large_moves",
    "split_large_tables",
    "split_long_convolutions",
    "split_long_sums",
    "split_qkv",
    "split_sums_finely",
    "store_constants",
    "store_weight_views",
    "subtract_softmax_maximum",
    "transposed_conv_by_phases",
    "unfuse_activations",
    "unfuse_l2_norm",
    "unfuse_relu",
    "unit_rms_weight",
    "unroll_recurrence",
    "weigh_rms_norms",
    "widen_unit_clamp",
    "wrap_method",
    "wrap_negative_indices",
    "write_out_functions",
    "write_out_log_softmax",
    "write_out_norms",
    "write_out_pads",
    "write_out_pools",
    "write_out_statistics",
    "write_out_tanh_gelu",
    "zero_stuff_conv_transpose",
]
