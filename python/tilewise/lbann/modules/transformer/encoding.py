"""Encodings of a token's position in its sequence."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewise import initializers, layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Module, NamedModule, with_options


def _angles(length: int, width: int, base: float = 10000) -> NDArray[np.float64]:
    """A row for each position, and a column for each pair of features."""
    return np.outer(np.arange(length), float(base) ** (-np.arange(0, width, 2) / width))


def _require_fit(length: int, limit: int) -> None:
    if length > limit:
        raise ValueError(f"a sequence of {length} tokens exceeds max_sequence_length, {limit}.")


class SequenceEncoding(Module):
    """An encoding overrides either method. A call applies `apply_input`."""

    def apply_input(self, x: Layer, length: int, **options: Any) -> Layer:
        """For the tokens' embeddings."""
        return x

    def apply_layer(
        self, q: Layer, k: Layer, v: Layer, length: int | None, **options: Any
    ) -> tuple[Layer, Layer, Layer]:
        """For the projected queries, keys and values of each self-attention."""
        return q, k, v

    def forward(self, *args: Any, **kwargs: Any) -> Layer:
        return self.apply_input(*args, **kwargs)


class _AddedEncoding(NamedModule, SequenceEncoding):
    def __init__(self, stem: str, name: str | None, embed_dim: int, dropout: float) -> None:
        super().__init__(stem, name)
        self.embed_dim, self.dropout_prob = embed_dim, dropout

    def _add(self, x: Layer, table: Layer, options: dict[str, Any]) -> Layer:
        y = layers.Add(x, table, name=f"{self._next_instance()}_peadd")
        return with_options(nn.dropout(y, self.dropout_prob), (x, table), options)


class PositionalEncoding(_AddedEncoding):
    """The sines and cosines of Vaswani et al. (2017)."""

    def __init__(self, embed_dim: int, dropout: float = 0, name: str | None = None) -> None:
        super().__init__("posenc", name, embed_dim, dropout)

    def apply_input(self, x: Layer, length: int, **options: Any) -> Layer:
        angles = _angles(length, self.embed_dim)
        pairs = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, -1)
        return self._add(x, nn.constant(pairs[:, : self.embed_dim]), options)


class LearnedInputEncoding(_AddedEncoding):
    """A learned vector for each position, as in GPT."""

    def __init__(
        self, embed_dim: int, max_sequence_length: int, dropout: float = 0, name: str | None = None
    ) -> None:
        super().__init__("learnedenc", name, embed_dim, dropout)
        self.max_sequence_length = max_sequence_length
        start = initializers.NormalInitializer(standard_deviation=0.01)
        (self.encoding_weights,) = self._filled((), {"weights": start})

    def compute_embeddings(self) -> Layer:
        """The vectors of all positions, which several calls may share as `learned_encoding`."""
        return layers.Embedding(
            nn.constant(np.arange(self.max_sequence_length)),
            weights=self.encoding_weights,
            num_embeddings=self.max_sequence_length,
            embedding_dim=self.embed_dim,
        )

    def apply_input(
        self, x: Layer, length: int, learned_encoding: Layer | None = None, **options: Any
    ) -> Layer:
        _require_fit(length, self.max_sequence_length)
        table = learned_encoding or self.compute_embeddings()
        return self._add(x, nn.piece(table, 0, 0, length), options)


class RotaryPositionalEmbedding(NamedModule, SequenceEncoding):
    """Su et al., "RoFormer" (2021). `freq_dim` is the width of a head, whose features i and
    i + freq_dim / 2 turn together."""

    def __init__(
        self,
        freq_dim: int,
        max_sequence_length: int,
        num_heads: int,
        embed_values: bool = False,
        theta: float = 10000,
        name: str | None = None,
    ) -> None:
        super().__init__("rope", name)
        if freq_dim % 2:
            raise ValueError(f"freq_dim is {freq_dim}. Use an even number.")
        self.dim, self.max_sequence_length, self.num_heads = (
            freq_dim,
            max_sequence_length,
            num_heads,
        )
        self.embed_values, self.theta = embed_values, theta
        self._tables: dict[int, list[Layer]] = {}

    def _rotate(self, x: Layer, length: int) -> Layer:
        if length not in self._tables:
            angles = _angles(length, self.dim, self.theta)[:, None, None]
            self._tables[length] = [nn.constant(turn(angles)) for turn in (np.cos, np.sin)]
        halves = layers.Reshape(x, dims=(length, self.num_heads, 2, self.dim // 2))
        real, imaginary = (nn.piece(halves, 2, i, i + 1) for i in range(2))
        cos, sin = (layers.Tessellate(table, hint_layer=real) for table in self._tables[length])
        turned = (real * cos - imaginary * sin, real * sin + imaginary * cos)
        return layers.Reshape(layers.Concatenation(turned, axis=2), dims=(length, -1))

    def apply_layer(
        self, q: Layer, k: Layer, v: Layer, length: int | None, **options: Any
    ) -> tuple[Layer, Layer, Layer]:
        length = length or self.max_sequence_length
        _require_fit(length, self.max_sequence_length)

        def rotated(x: Layer) -> Layer:
            return with_options(self._rotate(x, length), [x], options)

        return rotated(q), rotated(k), rotated(v) if self.embed_values else v
