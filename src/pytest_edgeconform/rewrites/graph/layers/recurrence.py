"""Writes an LSTM, a GRU or a plain RNN step by step, so that other rewrites can reach its ops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from pytest_edgeconform.rewrites.graph.base import GraphRewrite, Need, Phase
from pytest_edgeconform.rewrites.graph.changes import by_fixed_op
from pytest_edgeconform.rewrites.graph.layers import axes
from pytest_edgeconform.rewrites.graph.needs import (
    ONNX_GPU,
    WEBGPU,
    WEBGPU_LACKS,
    calling,
    on_litert_gpu,
)
from pytest_edgeconform.rewrites.graph.normal import aten

#: Takes the projected input, the projected hidden state and the state, and gives the next state.
type Cell = Callable[..., list[Tensor]]


def _lstm(given: Tensor, own: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    admit, forget, new, emit = (given + own).chunk(4, -1)
    memory = forget.sigmoid() * memory + admit.sigmoid() * new.tanh()
    return [emit.sigmoid() * memory.tanh(), memory]


def _gru(given: Tensor, own: Tensor, hidden: Tensor) -> list[Tensor]:
    (reset, keep, new), (own_reset, own_keep, own_new) = given.chunk(3, -1), own.chunk(3, -1)
    new = (new + (reset + own_reset).sigmoid() * own_new).tanh()
    return [new + (keep + own_keep).sigmoid() * (hidden - new)]


def _sweep(
    cell: Cell, x: Tensor, state: list[Tensor], weights: Sequence[Tensor], backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    """One layer in one direction. ``x`` is (1, steps, batch, features), as each state is."""
    of_input, of_state, *rest = weights
    biases = rest[:2] if len(rest) > 1 else (None, None)
    given, outputs = functional.linear(x, of_input, biases[0]), []
    for step in range(x.shape[1])[:: -1 if backwards else 1]:
        own = functional.linear(state[0], of_state, biases[1])
        state = cell(axes.part(given, 1, step, 1), own, *state)
        if len(rest) % 2:
            state[0] = functional.linear(state[0], rest[-1])
        outputs.append(state[0])
    return axes.joined(outputs[::-1] if backwards else outputs, 1), state


def _unrolled(cell: Cell, x: Tensor, first: Any, weights: Sequence[Tensor], *settings: Any) -> Any:
    _, layers, dropout, training, both_ways, batch_first = settings
    if training and dropout:
        return NotImplemented
    starts = [first[None]] if isinstance(first, Tensor) else [one[None] for one in first]
    x, ways = (axes.permuted(x, (1, 0, 2)) if batch_first else x)[None], 1 + both_ways
    count, ends = len(weights) // (layers * ways), []
    for layer in range(layers):
        outputs = []
        for index in range(layer * ways, (layer + 1) * ways):
            state = [axes.part(start, 1, index, 1) for start in starts]
            own = weights[index * count : (index + 1) * count]
            output, state = _sweep(cell, x, state, own, backwards=index % ways == 1)
            outputs.append(output)
            ends.append(state)
        x = axes.joined(outputs, -1)
    last = (axes.joined(states, 1).squeeze(0) for states in zip(*ends, strict=True))
    return [axes.permuted(x.squeeze(0), (1, 0, 2)) if batch_first else x.squeeze(0), *last]


_CELLS: dict[Any, Cell] = {
    aten.gru.input: _gru,
    aten.lstm.input: _lstm,
    aten.rnn_relu.input: lambda given, own, _: [(given + own).relu()],
    aten.rnn_tanh.input: lambda given, own, _: [(given + own).tanh()],
}
_HIDDEN = "the converter writes this recurrent layer with ops that the GPU lacks"

unroll_recurrence = GraphRewrite(
    "unroll_recurrence",
    "converters write a recurrent layer in their own way, which a GPU may lack or get wrong",
    by_fixed_op({op: partial(_unrolled, cell) for op, cell in _CELLS.items()}),
    needs=[
        on_litert_gpu(
            "the GPU lines up the first state of a batch along the wrong axes",
            calling(aten.gru.input, such_that=lambda x, first, *_: first.shape[1] > 1),
            ["litert.constant-broadcast/float-operand"],
        ),
        Need(WEBGPU, _HIDDEN, WEBGPU_LACKS, None),
        Need(ONNX_GPU, _HIDDEN, ["onnx.cpu-node"], None),
    ],
    phase=Phase.EXPAND,
)
