"""Rewrites that work on any model, and the means to write more."""

from pytest_edgeconform.rewrites.attention import broadcast_padding_mask, explicit_attention
from pytest_edgeconform.rewrites.base import Rewrite, RewriteError, rewrite
from pytest_edgeconform.rewrites.broadcasts import flatten_constant_operand
from pytest_edgeconform.rewrites.calls import Scope, replace_calls
from pytest_edgeconform.rewrites.constants import fold_constants
from pytest_edgeconform.rewrites.frozen import freeze
from pytest_edgeconform.rewrites.graph.attention import attention_as_products
from pytest_edgeconform.rewrites.graph.base import GraphRewrite, by_op, rewrite_program
from pytest_edgeconform.rewrites.graph.constants import store_constants
from pytest_edgeconform.rewrites.graph.fp16.attention import centre_attention
from pytest_edgeconform.rewrites.graph.fp16.masks import shrink_masks
from pytest_edgeconform.rewrites.graph.fp16.norms import shrink_norms, shrink_residual_stream
from pytest_edgeconform.rewrites.graph.fp16.sums import split_long_sums, split_sums_finely
from pytest_edgeconform.rewrites.graph.gathers import (
    gathers_as_lookups,
    gathers_as_products,
    gathers_as_slices,
)
from pytest_edgeconform.rewrites.graph.graph import Graph
from pytest_edgeconform.rewrites.graph.integers import integer_math_as_floats, masks_as_floats
from pytest_edgeconform.rewrites.graph.layers.broadcasts import (
    expand_by_cat,
    raise_rank,
    spell_out_expand,
)
from pytest_edgeconform.rewrites.graph.layers.matmuls import regroup_matmul
from pytest_edgeconform.rewrites.graph.layers.norms import unfuse_l2_norm, write_out_norms
from pytest_edgeconform.rewrites.graph.layers.pads import write_out_pads
from pytest_edgeconform.rewrites.graph.layers.ranks import lower_rank
from pytest_edgeconform.rewrites.graph.layers.reductions import (
    reduce_last_axis,
    write_out_log_softmax,
    write_out_statistics,
)
from pytest_edgeconform.rewrites.graph.narrowing import narrow_to_int32
from pytest_edgeconform.rewrites.graph.outputs import separate_outputs
from pytest_edgeconform.rewrites.graph.recorder import is_constant
from pytest_edgeconform.rewrites.graph.scans import cumsum_as_product
from pytest_edgeconform.rewrites.graph.scatters import explicit_scatters
from pytest_edgeconform.rewrites.graph.sorting import explicit_sorting
from pytest_edgeconform.rewrites.graph.tables import split_large_tables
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
    "attention_as_products",
    "broadcast_padding_mask",
    "by_op",
    "centre_attention",
    "centre_group_norm",
    "contiguous_outputs",
    "copy_weight_views",
    "count_dims_from_the_end",
    "cumsum_as_product",
    "expand_addmm",
    "expand_by_cat",
    "explicit_attention",
    "explicit_scatters",
    "explicit_sorting",
    "flatten_constant_operand",
    "flatten_layer_norm",
    "fold_constants",
    "fold_layer_scale",
    "fp16_safe_norm",
    "freeze",
    "gathers_as_lookups",
    "gathers_as_products",
    "gathers_as_slices",
    "integer_math_as_floats",
    "integers_as_floats",
    "is_constant",
    "lower_rank",
    "masks_as_floats",
    "narrow_to_int32",
    "pad_layer_norm",
    "raise_rank",
    "rebind",
    "reduce_last_axis",
    "regroup_matmul",
    "replace_calls",
    "require_fired",
    "resize_by_matmul",
    "rewrite",
    "rewrite_program",
    "separate_outputs",
    "shift_softmax",
    "shrink_masks",
    "shrink_norms",
    "shrink_residual_stream",
    "signed_pow",
    "spell_out_expand",
    "split_large_tables",
    "split_long_sums",
    "split_qkv",
    "split_sums_finely",
    "store_constants",
    "unfuse_l2_norm",
    "unfuse_relu",
    "unit_rms_weight",
    "wrap_method",
    "wrap_negative_indices",
    "write_out_log_softmax",
    "write_out_norms",
    "write_out_pads",
    "write_out_statistics",
    "zero_stuff_conv_transpose",
]
