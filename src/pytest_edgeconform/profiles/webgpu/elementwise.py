"""Rules for ops that work element by element, for fills and for reductions."""

import math

from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.webgpu.common import (
    STRIDED,
    WHOLE_WORDS,
    dispatched,
    floats,
    ranked,
    scalars,
    typed,
)
from pytest_edgeconform.profiles.webgpu.rule import (
    OUT,
    Call,
    Check,
    Table,
    changed,
    each,
    refused,
    wrong,
)
from pytest_edgeconform.profiles.webgpu.signs import non_negative


@refused(
    "broadcast",
    "does not broadcast in comparisons, logical ops and SwiGLU",
    "expand both operands to the shape of the result, or compare with a Python number",
    "masks_as_floats",
)
def _same_size(call: Call) -> str | bool:
    differ = len({call.numel(0), call.numel(1), call.numel(OUT)}) > 1
    return differ and f"broadcasts {list(call.shape(0))} with {list(call.shape(1))}"


@refused(
    "rounding-mode",
    "has floor division only",
    "use rounding_mode='floor', or plain division with no rounding_mode",
)
def _floor(call: Call) -> str | bool:
    return call.arg(2) != "floor" and f"has rounding_mode={call.arg(2)!r}"


@wrong(
    "pow-negative-base",
    "then gives NaN",
    "take the power of its magnitude, and restore the sign",
    "signed_pow",
)
def _negative_base(call: Call) -> str | bool:
    if (base := call.constant(0)) is not None:
        return bool(base.min() < 0) and "has a constant base that is negative"
    # With any other exponent PyTorch gives NaN too, so the model must keep its base positive.
    whole = (power := call.constant(1)) is not None and bool((power % 1 == 0).all())
    signed = whole and not non_negative(call.graph, call.arg(0))
    return signed and "has a tensor of whole numbers as exponent, and a base that can be negative"


@wrong(
    "pow-zero-base",
    "does not give 1 where the base is 0",
    "write torch.ones_like(x) for x ** 0",
    "signed_pow",
)
def _zero_power(call: Call) -> str | bool:
    return call.arg(1) == 0 and "has the exponent 0"


@wrong(
    "floor-divide-rounding",
    "rounds the quotient before the floor, and so gives one too many at multiples, as in 1 // 0.1",
    "correct the quotient by the sign of its exact remainder, or use torch.floor(a / b) upstream",
    "exact_floor_division",
)
def _inexact_divisor(call: Call) -> str | bool:
    divisor = call.constant(1) if call.numel(1) == 1 else None
    if divisor is None or (value := divisor.item()) == float(f"{value:.7g}"):
        return False
    power_of_two = abs(math.frexp(value)[0]) == 0.5
    return not power_of_two and f"divides by {value:g}, which float32 does not hold exactly"


def _axes(call: Call) -> list[int]:
    """The reduced dimensions, sorted and not negative; none where the call names none."""
    given = call.arg(1)
    axes = given if isinstance(given, tuple) else () if given is None else (given,)
    return sorted(int(axis) % len(call.shape(0)) for axis in axes)


def _reduces(call: Call) -> str:
    axes = _axes(call)
    named = f"dimensions {axes}" if axes else "all dimensions, naming none,"
    return f"reduces {named} of a tensor of rank {len(call.shape(0))}"


_LAST = refused(
    "reduce-last",
    "finds extremes over the last dimension only, which must be named",
    "permute or flatten so that the reduced dimension is last, and pass dim=-1",
    "reduce_last_axis",
)


@_LAST
def _last_axis(call: Call) -> str | bool:
    return _axes(call) != [len(call.shape(0)) - 1] and _reduces(call)


#: A missing dim is read as 0, which is the last dimension of a vector.
_last_index = _last_axis.when(lambda call: len(call.shape(0)) > 1)


@refused(
    "reduce-adjacent",
    "sums over named, adjacent dimensions only",
    "name the dimensions, and reduce those that are apart in separate calls",
    "reduce_last_axis",
)
def _adjacent(call: Call) -> str | bool:
    axes = _axes(call)
    return (not axes or axes[-1] - axes[0] != len(axes) - 1) and _reduces(call)


_WORD_SIZED, _INTEGERS = floats(0)
_INTEGERS = _INTEGERS.before("integer-comparisons")
_BOOL_DISPATCH = dispatched(256).before("large-comparisons")
_COMPARISON = (_WORD_SIZED, scalars(1, float, int), _BOOL_DISPATCH)
#: As a float, a negative integer is NaN or negative too, so this one test of the sign holds.
_NOT_SIGN_TEST = _INTEGERS.when(lambda call: call.arg(1) != 0)

_UNARY = typed("float32", 0, OUT)
_BINARY = (typed("float32", 0, 1, OUT), STRIDED)
_NOT_SCALAR = ranked(1, 16, 0)
_BOOLS = typed("bool", 0, OUT)
_FILLED = (
    typed("float32", OUT).before("typed-fills"),
    typed("float32 int32 bool", OUT),
)


def _fill_value(position: int, *later_kinds: type) -> tuple[Check, Check]:
    return (
        scalars(position, float, int).before("typed-fills"),
        scalars(position, float, int, *later_kinds),
    )


def _not_counting(call: Call) -> bool:
    return not (call.arg(0).dtype == "bool" and changed(call.edition, "bool-sums"))


#: The ops whose result at one place depends on their operands at that place alone.
POINTWISE: Table = {
    **each("abs cos exp hardswish neg relu round rsqrt sigmoid sin sqrt tanh", _UNARY),
    **each("elu erf silu", _UNARY),
    **each("mul.Scalar", _UNARY, scalars(1, float, int)),
    **each("et_vk:swiglu", typed("float32", 0, 1, OUT), _same_size),
    **each("clamp hardtanh", _UNARY, scalars(1, float, int), scalars(2, float, int)),
    **each("pow.Tensor_Scalar", _UNARY, scalars(1, float, int), _zero_power),
    **each("gelu", *floats(0, OUT)),
    **each("leaky_relu", *floats(0, OUT), scalars(1, float, int)),
    **each("add.Tensor sub.Tensor mul.Tensor div.Tensor", *floats(0, 1, OUT), STRIDED),
    **each("minimum", *_BINARY),
    **each("pow.Tensor_Tensor", *_BINARY, _negative_base),
    **each("div.Tensor_mode", _floor, *_BINARY, _inexact_divisor),
    **each("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar", *_COMPARISON, _INTEGERS),
    **each("ge.Scalar", *_COMPARISON, _NOT_SIGN_TEST),
    **each("eq.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor", typed("float32", 0, 1), _same_size),
    **each("logical_not", _BOOLS, _BOOL_DISPATCH),
    **each("bitwise_not", _BOOLS, WHOLE_WORDS),
    **each(
        "logical_and logical_or bitwise_and.Tensor bitwise_or.Tensor",
        typed("bool", 0, 1, OUT),
        _same_size,
        WHOLE_WORDS,
    ),
}

TABLE: Table = {
    **POINTWISE,
    **each("zeros zeros_like ones ones_like", *_FILLED),
    **each("full full_like", *_FILLED, *_fill_value(1, bool)),
    **each("scalar_tensor", *_FILLED, *_fill_value(0, bool, Tensor)),
    **each(
        "arange.start_step",
        typed("float32 int32", OUT),
        scalars(0, float, int),
        scalars(1, float, int).before("dynamic-arange"),
        scalars(2, float, int),
    ),
    **each("any.dim", _BOOLS, _NOT_SCALAR, scalars(1, int)),
    **each("amax amin", _UNARY, _NOT_SCALAR, _last_axis),
    **each(
        "argmax argmin",
        typed("float32", 0),
        typed("int32", OUT),
        _NOT_SCALAR,
        _last_index,
        scalars(1, int).when(lambda call: call.arg(1)),
    ),
    **each("mean.dim", *floats(0, OUT), _NOT_SCALAR, _adjacent),
    **each(
        "sum.dim_IntList",
        *(check.when(_not_counting) for check in floats(0, OUT)),
        _NOT_SCALAR,
        _adjacent,
    ),
    **each(
        "_softmax _log_softmax",
        *floats(0, OUT),
        _NOT_SCALAR,
        scalars(1, int),
        dispatched(256, "lines", lambda call: call.numel(0) // call.shape(0)[call.arg(1)]),
    ),
}
