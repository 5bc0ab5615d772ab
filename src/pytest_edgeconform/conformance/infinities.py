"""Which values past fp16's range do no harm: masks, and values on their way into a saturation."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pytest_edgeconform.conformance.sums import kind
from pytest_edgeconform.formats.graph import Node, Tensor

if TYPE_CHECKING:
    from pytest_edgeconform.formats.graph import Array


LIMIT = 65504
#: Anything nearer to ``LIMIT`` than this is rounded to it, and not to Inf.
INFINITE = 65520


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


#: These only move or choose values, so an infinite input matters only if it shows in the result.
MOVERS = _ops(
    "cast castlike tocopy todimordercopy dequantize prepack identity where select selectv2 "
    "maskedfill trilu clone clonedimorder full fulllike fill scalartensor constantofshape "
    "broadcastto tile repeat reshape viewcopy etview flatten transpose permutecopy slice slicecopy "
    "selectcopy gather gathernd gatherelements index indexselect embedding embeddinglookup expand "
    "expandcopy expanddims unsqueeze unsqueezecopy squeeze squeezecopy concat concatenation cat "
    "pack unpack split splitv splitwithsizescopy pad padv2 constantpadnd stridedslice scatternd "
    "dynamicupdateslice indexput slicescatter clip clamp min max minimum maximum reducemax amax "
    "maxpool maxpool2d maxpool2dwithindices topk topkv2 if while loop scan stablehlocase "
    "stablehlowhile"
)
#: These give the same answer for an infinite operand of either sign.
COMPARISONS = _ops(
    "equal eq notequal ne less lt lessorequal lessequal le greater gt greaterorequal greaterequal "
    "ge argmax shape size symsize zeroslike oneslike"
)
SOFTMAXES = _ops("softmax safesoftmax logsoftmax")
#: These take the -Inf of a mask as they take its -1e9.
ABSORBERS = _ops("sdpa attention multiheadattention exp sigmoid logistic tanh relu relu6")

_SATURATIONS = _ops("tanh sigmoid logistic erf")
#: Past this, those give what they give for Inf.
_SATURATED = 12
_KEEP_INFINITE = _ops("add sub mul neg cast identity")


def carries_mask(node: Node, position: int, inputs: Sequence[Array | None], fixed: bool) -> bool:
    """Whether -Inf as this input comes out as -Inf or not at all, and never as NaN.

    ``fixed`` says that the node's other inputs are constants.
    """
    op = kind(node)
    if op in ("mul", "div") and fixed and (op == "mul" or position == 0):
        others = [array for place, array in enumerate(inputs) if place != position]
        return all(array is not None and (array > 0).all() for array in others)
    return op in MOVERS or op in ("add", "logsoftmax") or (op == "sub" and position == 0)


class Saturations[T: Hashable]:
    """Follows overflows through arithmetic, to see which end in a tanh or a sigmoid alone.

    The cube in GELU's tanh form is one: it overflows from 41 up, and the result is right.
    """

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self._outputs = set(outputs)
        #: For each tensor that holds Inf in fp16: where, and from which overflows.
        self._infinite: dict[Tensor, tuple[Array, frozenset[T]]] = {}
        self._saturated: set[T] = set()
        self._escaped: set[T] = set()

    def harmless(self, overflow: T) -> bool:
        return overflow in self._saturated and overflow not in self._escaped

    def start(self, overflow: T, tensor: Tensor, values: Array) -> None:
        self._mark(tensor, np.abs(values) >= INFINITE, frozenset([overflow]))

    def see(
        self, node: Node, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
    ) -> None:
        met = [self._infinite[tensor] for tensor in node.inputs if tensor in self._infinite]
        if not met:
            return
        op, (places, overflows) = kind(node), met[0]
        if op in _SATURATIONS and inputs[0] is not None:
            least = np.abs(inputs[0][places]).min(initial=math.inf)
            (self._saturated if least >= _SATURATED else self._escaped).update(overflows)
        elif op in _KEEP_INFINITE and len(met) == 1 and outputs[0] is not None:
            self._mark(node.outputs[0], np.broadcast_to(places, outputs[0].shape), overflows)
        else:
            self._escaped.update(*(overflows for _, overflows in met))

    def _mark(self, tensor: Tensor, places: Array, overflows: frozenset[T]) -> None:
        self._infinite[tensor] = places, overflows
        if tensor in self._outputs:
            self._escaped |= overflows
