"""Recurrent cells. Each takes an input and a state, and returns an output and the next state."""

from tilewise import initializers, layers, nn
from tilewise.graph import Layer, Parents, Weights
from tilewise.lbann.modules.base import (
    ChannelwiseFullyConnectedModule,
    FullyConnectedModule,
    NamedModule,
    with_options,
)
from tilewise.settings import Initializer, Several, listed

GRU_SLOTS = ("ih_matrix", "ih_bias", "hh_matrix", "hh_bias")


def _uniform(size: int) -> Initializer:
    return initializers.UniformInitializer(min=-(size**-0.5), max=size**-0.5)


def _gates(x: Layer, size: int, count: int, axis: int = 0) -> list[Layer]:
    return [nn.piece(x, axis, i * size, (i + 1) * size) for i in range(count)]


def _gru_step(from_input: Layer, from_state: Layer, state: Layer, size: int, axis: int) -> Layer:
    """The gates are in PyTorch's order."""
    (reset, update, new), (old_reset, old_update, old_new) = (
        _gates(x, size, 3, axis) for x in (from_input, from_state)
    )
    candidate = layers.Tanh(new + layers.Sigmoid(reset + old_reset) * old_new)
    return candidate + layers.Sigmoid(update + old_update) * (state - candidate)


class LSTMCell(NamedModule):
    """An LSTM cell. Its matrix's rows are the cell update, then the forget, input, output gates."""

    def __init__(
        self,
        size: int,
        bias: bool = True,
        weights: Several[Weights] = (),
        name: str | None = None,
        data_layout: str | None = None,
    ) -> None:
        super().__init__("lstmcell", name)
        self.size = size
        self.weights = self._filled(weights, dict.fromkeys(("matrix", "bias"), _uniform(size)))
        self.fc = FullyConnectedModule(
            4 * size, bias, weights=self.weights, name=f"{self.name}_fc", data_layout=data_layout
        )

    def forward(
        self, x: Layer, prev_state: tuple[Layer, Layer]
    ) -> tuple[Layer, tuple[Layer, Layer]]:
        output, cell = prev_state
        update, *gates = _gates(self.fc(layers.Concatenation(x, output)), self.size, 4)
        forget, admit, show = map(layers.Sigmoid, gates)
        cell = forget * cell + admit * layers.Tanh(update)
        output = show * layers.Tanh(cell)
        return output, (output, cell)


class GRU(NamedModule):
    def __init__(
        self,
        size: int,
        bias: bool = True,
        weights: Several[Weights] = (),
        name: str | None = None,
        data_layout: str | None = None,
        datatype: int | None = None,
        weights_datatype: int | None = None,
    ) -> None:
        super().__init__("gru", name)
        self.size, self.datatype = size, datatype
        self.weights = self._filled(weights, dict.fromkeys(GRU_SLOTS, _uniform(size)))
        for one in self.weights:
            one.datatype = one.datatype or weights_datatype
        self.ih_fc, self.hh_fc = (
            FullyConnectedModule(
                3 * size, bias, weights=pair, name=f"{self.name}_{part}_fc", data_layout=data_layout
            )
            for part, pair in (("ih", self.weights[:2]), ("hh", self.weights[2:]))
        )

    def forward(self, x: Layer, prev_state: Parents) -> tuple[Layer, Layer]:
        """The state is a layer, or a list of one."""
        (before,) = listed(prev_state)
        state = _gru_step(self.ih_fc(x), self.hh_fc(before), before, self.size, 0)
        with_options(state, (x, before), {"datatype": self.datatype})
        return state, state


class ChannelwiseGRU(NamedModule):
    """A GRU cell applied to each row of a matrix."""

    def __init__(
        self,
        num_channels: int,
        size: int,
        bias: bool = True,
        weights: Several[Weights] = (),
        name: str | None = None,
    ) -> None:
        super().__init__("channelwisegru", name)
        self.size, self.num_channels = size, num_channels
        self.weights = self._filled(weights, dict.fromkeys(GRU_SLOTS, _uniform(size)))
        self.ih_fc, self.hh_fc = (
            ChannelwiseFullyConnectedModule(3 * size, bias, pair, name=f"{self.name}_{part}_fc")
            for part, pair in (("ih", self.weights[:2]), ("hh", self.weights[2:]))
        )

    def forward(self, x: Layer, prev_state: Layer) -> tuple[Layer, Layer]:
        rows = layers.Reshape(prev_state, dims=(self.num_channels, self.size))
        state = _gru_step(self.ih_fc(x), self.hh_fc(rows), rows, self.size, 1)
        return state, state
