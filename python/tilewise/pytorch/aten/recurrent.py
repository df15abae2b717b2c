"""Recurrent layers, unrolled over time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition

# Beyond this many cells, compiling would take longer than it saves.
MOST_CELLS = 512
# Takes the projections of the input and of the hidden state, and the state. Gives the next state.
type Cell = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


def _lstm_cell(x: Tensor, hidden: Tensor, state: list[Tensor]) -> list[Tensor]:
    entry, forget, candidate, exit_gate = (x + hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + entry.sigmoid() * candidate.tanh()
    return [exit_gate.sigmoid() * memory.tanh(), memory]


def _gru_cell(x: Tensor, hidden: Tensor, state: list[Tensor]) -> list[Tensor]:
    (x_reset, x_update, x_new), (reset, update, new) = x.chunk(3, -1), hidden.chunk(3, -1)
    candidate = (x_new + (x_reset + reset).sigmoid() * new).tanh()
    return [candidate + (x_update + update).sigmoid() * (state[0] - candidate)]


def _unrolled(cell: Cell, x: Tensor, start: Any, weights: list[Tensor], *settings: Any) -> Any:
    has_biases, layers, dropout, is_training, is_bidirectional, batch_first = settings
    time, directions = int(batch_first), 1 + is_bidirectional
    if x.shape[time] * layers * directions > MOST_CELLS:
        return IN_PYTORCH
    starts = start if isinstance(start, list) else [start]
    count = len(weights) // (layers * directions)
    ends = []
    for layer in range(layers):
        x = torch.dropout(x, dropout, is_training) if layer else x
        sequences = []
        for direction in range(directions):
            number = layer * directions + direction
            own = weights[number * count : (number + 1) * count]
            biases = own[2:4] if has_biases else (None, None)
            state, outputs = [one[number] for one in starts], []
            order = -1 if direction else 1
            for step in linear(x, own[0], biases[0]).unbind(time)[::order]:
                state = cell(step, linear(state[0], own[1], biases[1]), state)
                # An LSTM may project its hidden state.
                state[0] = linear(state[0], own[-1]) if count % 2 else state[0]
                outputs.append(state[0])
            sequences.append(torch.stack(outputs[::order], time))
            ends.append(state)
        x = torch.cat(sequences, -1)
    return [x, *(torch.stack(parts) for parts in zip(*ends, strict=True))]


def _one_step(cell: Cell, x: Tensor, start: Any, w: Tensor, own: Tensor, *biases: Any) -> Any:
    state, biases = start if isinstance(start, list) else [start], (*biases, None, None)
    return cell(linear(x, w, biases[0]), linear(state[0], own, biases[1]), state)


for name, cell in {
    "lstm": _lstm_cell,
    "gru": _gru_cell,
    "rnn_tanh": lambda x, hidden, _state: [(x + hidden).tanh()],
    "rnn_relu": lambda x, hidden, _state: [(x + hidden).relu()],
}.items():
    decomposition(getattr(aten, name).input)(functools.partial(_unrolled, cell))
    decomposition(getattr(aten, f"{name}_cell").default)(functools.partial(_one_step, cell))
