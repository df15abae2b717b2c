"""Liu et al., "RoBERTa" (2019), with the settings of a Hugging Face configuration.

One sample is `config.input_shape`: some sequences, of some tokens each. `load_weights` is a folder
of NumPy files with names such as encoder.layer.0.attention.self.query.weight.npy, or False for
random weights. True means the folder pretrained_weights.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tilewise import initializers, layers, nn, options
from tilewise.graph import Layer, Weights
from tilewise.lbann.modules import functions
from tilewise.lbann.modules.base import Module
from tilewise.lbann.modules.pytorch import PytorchLayerNorm
from tilewise.settings import Initializer

ACTIVATIONS: dict[str, Callable[[Layer], Layer]] = {
    "gelu": functions.Gelu,
    "gelu_new": functions.Gelu_approx,
    "relu": layers.Relu,
    "sigmoid": layers.Sigmoid,
    "silu": functions.Silu,
    "swish": functions.Silu,
    "tanh": layers.Tanh,
}


class _Parts(Module):
    """Builds layers on matrices that have a row for each token of the sample."""

    def __init__(self, config: Any, load_weights: bool | options.Path) -> None:
        self.config, self.input_shape = config, tuple(config.input_shape)
        folder = "pretrained_weights" if load_weights is True else load_weights
        self._folder = Path(folder).absolute() if folder else None
        self._known: dict[str, Weights] = {}
        if isinstance(kind := config.hidden_act, str) and kind not in ACTIVATIONS:
            raise ValueError(f"hidden_act is {kind!r}. Use one of {', '.join(ACTIVATIONS)}.")
        self._activation: Callable[[Layer], Layer] = ACTIVATIONS.get(kind, kind)

    def _weights(self, name: str, start: Initializer | None = None) -> Weights:
        if self._folder:
            if not (file := self._folder / f"{name}.npy").is_file():
                raise FileNotFoundError(
                    f"there is no '{file}'. Pass load_weights=False to start from random weights."
                )
            start = initializers.NumpyInitializer(file=file)
        start = start or initializers.NormalInitializer(standard_deviation=0.02)
        return self._known.setdefault(name, Weights(start))

    def _linear(self, x: Layer, size: int, name: str) -> Layer:
        bias = self._weights(f"{name}.bias", initializers.ConstantInitializer(value=0))
        return layers.ChannelwiseFullyConnected(
            x, weights=[self._weights(f"{name}.weight"), bias], output_channel_dims=size
        )

    def _norm(self, x: Layer, name: str) -> Layer:
        width = self.config.hidden_size
        start = initializers.ValueInitializer(values=np.repeat([1, 0], width))
        weights = self._weights(f"{name}.weightbias", start)
        return PytorchLayerNorm(x, self.config.layer_norm_eps, (-1, width), weights)


class RoBERTa(_Parts):
    """Returns a vector for each sequence, or for each token if there is no pooling layer."""

    def __init__(
        self, config: Any, add_pooling_layer: bool = True, load_weights: bool | options.Path = True
    ) -> None:
        super().__init__(config, load_weights)
        if (kind := getattr(config, "position_embedding_type", "absolute")) != "absolute":
            raise ValueError(f"position_embedding_type is {kind!r}. Tilewise has only 'absolute'.")
        self.add_pooling_layer = add_pooling_layer

    def _embed(self, indices: Layer, part: str, count: int, padding: int | None = None) -> Layer:
        return layers.Embedding(
            layers.Reshape(indices, dims=-1),
            weights=self._weights(f"embeddings.{part}_embeddings.weight"),
            num_embeddings=count,
            embedding_dim=self.config.hidden_size,
            padding_idx=padding,
        )

    def _positions(self, tokens: Layer) -> Layer:
        """Tokens count from just after the padding's index, which the padding keeps."""
        padding: int = self.config.pad_token_id
        counts = layers.NotEqualConstant(
            layers.Reshape(tokens, dims=self.input_shape), constant=padding
        )
        return functions.Cumsum(counts, self.input_shape, 1) * counts + padding

    def _attend(self, x: Layer, masks: list[Layer], name: str) -> Layer:
        """Side by side, the sequences are one sequence with that many times the heads."""
        config, (sequences, length) = self.config, self.input_shape
        width = config.hidden_size

        def swapped(y: Layer, first: int, second: int, columns: int) -> Layer:
            y = layers.TensorPermute(layers.Reshape(y, dims=(first, second, width)), axes=(1, 0, 2))
            return layers.Reshape(y, dims=(-1, columns))

        q, k, v = (
            swapped(self._linear(x, width, f"{name}.{part}"), sequences, length, sequences * width)
            for part in ("query", "key", "value")
        )
        heads, drop = sequences * config.num_attention_heads, config.attention_probs_dropout_prob
        mixed = nn.attention(q, k, v, sequences * width, heads, masks, drop)
        return swapped(mixed, length, sequences, width)

    def _add(self, x: Layer, branch: Layer, name: str) -> Layer:
        y = self._linear(branch, self.config.hidden_size, f"{name}.dense")
        return self._norm(x + nn.dropout(y, self.config.hidden_dropout_prob), f"{name}.layernorm")

    def forward(
        self,
        input_ids: Layer,
        attention_mask: Layer | None = None,
        token_type_ids: Layer | None = None,
        position_ids: Layer | None = None,
    ) -> Layer:
        """`attention_mask` is 1 for the tokens to attend to, and 0 for the others."""
        config, (sequences, length) = self.config, self.input_shape
        padding = config.pad_token_id
        # One reader, since a slice gives each of its children a different piece.
        tokens = layers.Identity(input_ids)
        kinds = token_type_ids or layers.Constant(value=0, num_neurons=self.input_shape)
        places = position_ids or self._positions(tokens)
        x: Layer = layers.Sum(
            self._embed(tokens, "word", config.vocab_size, padding),
            self._embed(kinds, "token_type", config.type_vocab_size),
            self._embed(places, "position", config.max_position_embeddings, padding),
        )
        x = nn.dropout(self._norm(x, "embeddings.layernorm"), config.hidden_dropout_prob)
        masks: list[Layer] = []
        if attention_mask is not None:
            hidden = (layers.Reshape(attention_mask, dims=(sequences, 1, length)) - 1) * 1e9
            by_head = layers.Tessellate(
                hidden, dims=(sequences, config.num_attention_heads, length)
            )
            masks.append(layers.Reshape(by_head, dims=(-1, 1, length)))
        for level in range(config.num_hidden_layers):
            name = f"encoder.layer.{level}"
            x = self._add(
                x, self._attend(x, masks, f"{name}.attention.self"), f"{name}.attention.output"
            )
            y = self._linear(x, config.intermediate_size, f"{name}.intermediate.dense")
            x = self._add(x, self._activation(y), f"{name}.output")
        x = layers.Reshape(x, dims=(sequences, length, config.hidden_size))
        if not self.add_pooling_layer:
            return x
        return layers.Tanh(self._linear(nn.piece(x, 1, 0, 1), config.hidden_size, "pooler.dense"))


class RoBERTaMLM(_Parts):
    """Returns each token's logits over the vocabulary."""

    def __init__(self, config: Any, load_weights: bool | options.Path = True) -> None:
        super().__init__(config, load_weights)
        self.roberta = RoBERTa(config, add_pooling_layer=False, load_weights=load_weights)

    def forward(self, input_ids: Layer, attention_mask: Layer | None = None) -> Layer:
        width = self.config.hidden_size
        x: Layer = layers.Reshape(self.roberta(input_ids, attention_mask), dims=(-1, width))
        x = self._norm(
            functions.Gelu(self._linear(x, width, "lm_head.dense")), "lm_head.layer_norm"
        )
        logits = self._linear(x, self.config.vocab_size, "lm_head.decoder")
        return layers.Reshape(logits, dims=(*self.input_shape, -1))
