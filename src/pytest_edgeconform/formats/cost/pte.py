"""The multiply-adds of ATen's ops and ExecuTorch's, in a ``.pte`` or in an exported torch graph."""

import math
import re

from pytest_edgeconform.formats import pte
from pytest_edgeconform.formats.cost import formulas
from pytest_edgeconform.formats.cost.call import Call, Formula, largest_shape
from pytest_edgeconform.formats.cost.formulas import matrix_product, with_weights
from pytest_edgeconform.formats.xnnpack_operands import TRANSPOSED

#: The names of ops that multiply and add. One of them that has no formula cannot be counted.
_HEAVY = re.compile(
    r"conv(?!ert)|(?<![a-z])(linear|dot)|_trilinear$|mm(_|$)|matmul|attention|sdpa|lstm|gru|rnn"
    r"|transformer|cdist|pdist|euclidean|matrix_(power|exp)|delta_rule|moe|fallback|fused_ce"
)
_LIGHT = ("aten.upsample_", "aten._upsample_")
_NAMESPACES = ("aten.", "prims.", "quantized_decomposed.", "executorch_prim.", "dim_order_ops.")
_KNOWN = {*pte.op_names(), "update_cache.default"}


def formula_for(op: str) -> Formula | None:
    """The formula of an op, whatever its overload."""
    return _FORMULAS.get(op.rpartition(".")[0])


def is_free(op: str) -> bool:
    """Whether an op that has no formula is known to have no multiply-adds."""
    heavy = _HEAVY.search(op.rpartition(".")[0]) and not op.startswith(_LIGHT)
    return not heavy and (op.startswith(_NAMESPACES) or op in _KNOWN)


def _convolution(call: Call) -> int:
    if kind := call.attributes.get("kind"):  # Only XNNPACK has kinds, and it is channels-last.
        image = call.shape(0) if kind == TRANSPOSED else call.result()
        return formulas.at_each_position(image, call.shapes(1))
    return _transposed(call) if call.operand(6) else _forward(call)


def _forward(call: Call) -> int:
    return formulas.convolution(call.result(), call.shape(1))


def _transposed(call: Call) -> int:
    return formulas.convolution(call.shape(0), call.shape(1))


def _packed_convolution(call: Call) -> int:
    """Vulkan pads quantized weights, so the kernel's size comes from the arguments."""
    taps = call.shape(0)[1] // call.operand(13) * math.prod(call.operand(9))
    return formulas.product(call.result(), taps)


def _packed_transposed(call: Call) -> int:
    taps = call.result()[1] // call.operand(14) * math.prod(call.operand(9))
    return formulas.product(call.shape(0), taps)


def _attention(call: Call) -> int:
    return formulas.attention(call.shape(0), call.result(), call.shape(1)[-2])


def _cached_attention(cache: int) -> Formula:
    """It is counted with a full cache, whose axes are batch, sequence, heads and size."""
    return lambda call: formulas.attention(call.shape(0), call.result(), call.shape(cache)[1])


def _recurrent(call: Call) -> int:
    """The last list holds the weights and biases of every layer and direction."""
    *_, parameters = (operand for operand in call.operands if isinstance(operand, list))
    weights = [shape for shape in map(largest_shape, parameters) if len(shape) == 2]
    return formulas.at_each_position(call.shape(0), weights)


def _einsum(call: Call) -> int:
    shapes = list(map(largest_shape, call.operand(1)))
    return formulas.einsum(call.operand(0), shapes, call.operand(2))


def _tensordot(call: Call) -> int:
    return formulas.product(call.result(), math.prod(call.shape(0)[at] for at in call.operand(2)))


_BY_NAMES: dict[str, Formula] = {
    """
    aten.linear aten.matmul aten.linalg_matmul aten.mm aten.bmm aten.mv aten.dot aten.vdot
    aten.inner aten._int_mm aten._scaled_mm aten._weight_int8pack_mm aten._weight_int4pack_mm
    aten.cdist aten._cdist_forward aten._euclidean_dist
    quantized_decomposed.mixed_linear quantized_decomposed.mixed_mm
    et_vk.linear_qcs4w et_vk.linear_q4gsw et_vk.linear_dq8ca_q4gsw et_vk.linear_q8ta_q8csw
    et_vk.q8ta_linear et_vk.q8ta_linear_gemv
    """: matrix_product(),
    """
    aten.addmm aten.addmm_ aten.baddbmm aten.baddbmm_ aten.addmv aten.addmv_ aten._addmm_activation
    """: matrix_product(1),
    "aten.addbmm aten.addbmm_": lambda call: formulas.product(call.shape(1), call.result()[-1]),
    "aten.bilinear": lambda call: formulas.product(call.result(), math.prod(call.shape(2)[1:])),
    "aten.einsum": _einsum,
    "aten.tensordot": _tensordot,
    "aten.convolution aten._convolution et_vk.conv_with_clamp": _convolution,
    "aten.conv1d aten.conv2d aten.conv3d aten._convolution_mode et_vk.conv2d": _forward,
    "aten.conv_transpose1d aten.conv_transpose2d aten.conv_transpose3d": _transposed,
    "et_vk.q8ta_conv2d et_vk.q8ta_conv2d_dw et_vk.q8ta_conv2d_pw": _packed_convolution,
    "et_vk.q8ta_conv2d_transposed": _packed_transposed,
    """
    aten.scaled_dot_product_attention aten._scaled_dot_product_attention_math
    aten._scaled_dot_product_flash_attention_for_cpu et_vk.sdpa
    """: _attention,
    "llama.custom_sdpa": _cached_attention(1),
    "llama.sdpa_with_kv_cache sdpa_with_kv_cache": _cached_attention(3),
    "aten.lstm aten.gru aten.rnn_tanh aten.rnn_relu": _recurrent,
    "aten.lstm_cell aten.gru_cell aten.rnn_tanh_cell aten.rnn_relu_cell": with_weights(2, 3),
    "aten.mkldnn_rnn_layer": with_weights(1, 2),
}
_FORMULAS = formulas.by_op(_BY_NAMES)
