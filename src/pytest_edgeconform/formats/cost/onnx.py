"""The multiply-adds of ONNX's ops, and of those that ONNX Runtime adds."""

import re

from pytest_edgeconform.formats import onnx
from pytest_edgeconform.formats.cost import formulas
from pytest_edgeconform.formats.cost.call import Call, Formula

#: The names of ops that multiply and add. One of them that has no formula cannot be counted.
_HEAVY = re.compile(
    r"MatMul|Gemm(?!a)|Conv|Attention|LSTM|GRU|MoE|Search|Sampling|DeltaNet|Mamba|Proj|Mix$|SVM"
    r"|^Linear|EPContext|Snpe|GatedRelative|EngramGate"
)


def formula_for(op: str) -> Formula | None:
    """The formula of an op."""
    return _FORMULAS.get(op)


def is_free(op: str) -> bool:
    """Whether an op that has no formula is known to have no multiply-adds."""
    return op in onnx.op_names() and not _HEAVY.search(op)


def _gemm(call: Call) -> int:
    axis = 0 if call.attributes.get("transBatchA") else -2
    return formulas.product(
        call.result(), call.shape(0)[axis if call.attributes.get("transA") else -1]
    )


def _convolution(weight: int, *, transposed: bool = False) -> Formula:
    return lambda call: formulas.convolution(
        call.shape(0) if transposed else call.result(), call.shape(weight)
    )


def _past(call: Call, position: int) -> int:
    """The length of a cache of keys, which is optional."""
    return sum(shape[-2] for shape in call.shapes(position))


def _attention(call: Call) -> int:
    """ONNX and ONNX Runtime each have an op of this name."""
    if call.attributes[onnx.DOMAIN]:
        return _projected_attention(call, past=4)
    return formulas.attention(call.shape(0), call.result(), call.shape(1)[-2] + _past(call, 4))


def _projected_attention(call: Call, past: int) -> int:
    """Self-attention that also makes its queries, keys and values, with one matrix."""
    tokens, weight = call.shape(0), call.shape(1)
    query, _, value = call.attributes.get("qkv_hidden_sizes") or [weight[1] // 3] * 3
    keys = tokens[1] + _past(call, past)
    attended = formulas.attention((*tokens[:2], query), (*tokens[:2], value), keys)
    return formulas.at_each_position(tokens, [weight]) + attended


def _multi_head_attention(call: Call) -> int:
    """Keys may be split into heads, or packed with the values or with the queries too."""
    packed = call.operand(1) is None
    keys = call.shape(0 if packed else 1)
    length = keys[2 if len(keys) == 4 else 1] + _past(call, 6)
    return formulas.attention(call.result() if packed else call.shape(0), call.result(), length)


def _einsum(call: Call) -> int:
    return formulas.einsum(call.attributes["equation"], call.shapes(*range(len(call.operands))))


_BY_NAMES: dict[str, Formula] = {
    """
    MatMul MatMulInteger MatMulInteger16 MatMulIntegerToFloat QLinearMatMul DynamicQuantizeMatMul
    MatMulNBits MatMulBnb4 MatMulFpQ4 GemmFastGelu CDist
    """: formulas.matrix_product(),
    "Gemm FusedGemm QGemm GemmFloat8 FusedMatMul FusedMatMulActivation TransposeMatMul": _gemm,
    "Conv ConvInteger DeformConv FusedConv NhwcConv NhwcFusedConv": _convolution(1),
    "QLinearConv": _convolution(3),
    "ConvTranspose ConvTransposeWithDynamicPads": _convolution(1, transposed=True),
    "QLinearConvTranspose": _convolution(3, transposed=True),
    "LSTM GRU RNN DynamicQuantizeLSTM": formulas.with_weights(1, 2),
    "Einsum": _einsum,
    "Attention": _attention,
    "QAttention": lambda call: _projected_attention(call, past=8),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": lambda call: formulas.attention(
        call.result(), call.result(), call.result(1)[-2]
    ),
}
_FORMULAS = formulas.by_op(_BY_NAMES)
