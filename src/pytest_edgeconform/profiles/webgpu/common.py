"""The checks that many handlers share: dtypes, ranks, scalars, and limits of size."""

from collections.abc import Callable

from pytest_edgeconform.formats.graph import Tensor
from pytest_edgeconform.profiles.webgpu.rule import (
    OUT,
    Call,
    Check,
    nbytes,
    numel,
    refused,
    wrong,
)

#: The workgroups along one axis of a dispatch that every adapter allows, and few exceed.
MAX_WORKGROUPS = 65_535
MIB = 1 << 20

_DTYPE = refused(
    "dtype",
    "has no shader for that type in this op",
    "compute in float32, and cast before or after the op",
)
_INTEGERS = wrong(
    "integer-arithmetic",
    "reads their bits as floats",
    "cast the operands to float32 first, or do the arithmetic outside the model",
    "integers_as_floats",
)
_RANK = refused(
    "rank", "has no shader for other ranks in this op", "reshape before and after the op"
)
_DISPATCH = refused(
    "dispatch-limit",
    f"runs this op in at most {MAX_WORKGROUPS:,} workgroups",
    "split the tensor into parts, or export at a smaller size",
)
_WORDS = refused(
    "packed-bytes",
    "packs bools and bytes in fours, and takes whole words only",
    "pad that size to a multiple of 4, or keep the tensor in float32",
    "masks_as_floats",
)
_MERGED = (
    "lowering stores equal scalars once, so 1 and 1.0 get the type of the first; "
    "write both with one type, or count a dimension from the end",
    "separate_scalar_types",
)
_SCALAR = refused("scalar-type", "takes no other type for that argument", *_MERGED)
_IGNORED = wrong("scalar-ignored", "then reads the argument as zero or absent", *_MERGED)
BUFFER = wrong(
    "buffer-limit",
    "returns zeros on an adapter that cannot bind so large a buffer",
    "split the tensor, or raise the setting max_buffer_mib if all your adapters bind more",
)


def _kind(value: object) -> str:
    return value.dtype if isinstance(value, Tensor) else f"the scalar {value!r}"


def typed(allowed: str, *positions: int) -> Check:
    """The arguments at those positions are tensors of the listed dtypes."""
    dtypes = allowed.split()

    def test(call: Call) -> str | None:
        for value in call.values(*positions):
            if (kind := _kind(value)) not in dtypes:
                return f"has {kind} where it needs {dtypes[0]}"
        return None

    return _DTYPE(test)


def floats(*positions: int) -> tuple[Check, Check]:
    """For a handler that checks only that its elements are four bytes wide."""
    return typed("float32 int32", *positions), _INTEGERS(
        lambda call: (
            any(value.dtype == "int32" for value in call.values(*positions))
            and "computes on integers"
        )
    )


def ranked(least: int, most: int, *positions: int) -> Check:
    wanted = str(least) if least == most else f"{least} to {most}"

    def test(call: Call) -> str | None:
        for position in positions:
            if not least <= (rank := len(call.shape(position))) <= most:
                return f"has a tensor of rank {rank} where it needs {wanted}"
        return None

    return _RANK(test)


#: The shaders that walk strides keep them in arrays of eight.
STRIDED = ranked(0, 8, 0, OUT)


def _largest_output(call: Call) -> int:
    return max(map(numel, call.node.outputs))


def dispatched(
    per_workgroup: int, what: str = "elements", count: Callable[[Call], int] = _largest_output
) -> Check:
    """For a handler that lays its work along one axis of a dispatch."""
    most = per_workgroup * MAX_WORKGROUPS
    return _DISPATCH(
        lambda call: (found := count(call)) > most and f"has {found:,} {what}, over {most:,}"
    )


def in_words(what: str, count: Callable[[Call], int]) -> Check:
    return _WORDS(lambda call: (found := count(call)) % 4 != 0 and f"has {found:,} {what}")


WHOLE_WORDS = in_words("bytes", lambda call: min(map(nbytes, call.values(0, OUT))))


def _mistyped(values: list[object], *kinds: type) -> str | None:
    for value in values:
        if type(value) not in kinds:
            found = "a size known only at run time" if isinstance(value, Tensor) else repr(value)
            return f"has {found} where it needs {' or '.join(kind.__name__ for kind in kinds)}"
    return None


def scalars(position: int, *kinds: type) -> Check:
    """For an argument whose stored type the handler checks, or whose misreading it refuses."""
    return _SCALAR(lambda call: _mistyped(call.values(position), *kinds))


def read_as(kind: type, *positions: int) -> Check:
    """For arguments that the handler reads as one type without looking: another gives zero."""
    return _IGNORED(lambda call: _mistyped([v for v in call.values(*positions) if v], kind))


def oversized(call: Call, what: str, size: int) -> str | bool:
    limit = call.max_buffer_bytes
    return size > limit and f"has {what} of {size / MIB:,.1f} MiB, over {limit // MIB:,} MiB"


@refused(
    "half-precision",
    "has float32 shaders only, which refuse half precision or misread it",
    "export in float32, without force_fp16",
)
def _half(call: Call) -> str | bool:
    return any(t.dtype == "float16" for t in call.node.tensors()) and "works on float16"


@refused("empty-tensor", "cannot bind an empty buffer", "leave the empty tensor out of the model")
def _empty(call: Call) -> str | bool:
    # Further outputs, such as a batch norm's statistics, may be empty and are then not bound.
    bound = (*filter(None, call.node.inputs), call.node.outputs[0])
    return not all(map(numel, bound)) and "has a tensor with no elements"


@BUFFER
def _buffer(call: Call) -> str | bool:
    return oversized(call, "a tensor", max(map(nbytes, call.node.tensors())))


#: What holds for every op that runs a shader.
SHADER = (_half, _empty, _buffer)
