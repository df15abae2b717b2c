"""Multi-head attention."""

from typing import Any

from tilewise import initializers, layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import NamedModule


class MultiheadAttention(NamedModule):
    """With `self_attention`, one matrix projects the queries, keys and values.

    A mask or bias has shape (queries, keys) or (heads, queries, keys). Heads always run as one
    batch, so `batch_heads` has no effect.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        self_attention: bool = False,
        batch_heads: bool = True,
        dropout: float = 0,
        subgraph_branches: int = 0,
        bias: Layer | None = None,
        positional_encoding: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__("multiheadattention", name)
        if subgraph_branches:
            raise ValueError(
                "subgraph_branches is not supported. "
                "Pass --split=filter=N or --split=auto in lbann_args."
            )
        self.embed_dim, self.num_heads, self.self_attention = embed_dim, num_heads, self_attention
        self.dropout, self.bias, self.positional_encoding = dropout, bias, positional_encoding
        for part in ("qkv", "output") if self_attention else ("query", "key", "value", "output"):
            slots = {
                f"{part}_matrix": initializers.GlorotNormalInitializer(),
                f"{part}_bias": initializers.ConstantInitializer(value=0),
            }
            setattr(self, f"{part}_weights", self._filled((), slots))

    def _project(self, x: Layer, part: str, count: int = 1) -> Layer:
        weights = getattr(self, f"{part}_weights")
        return layers.ChannelwiseFullyConnected(
            x, weights=weights, output_channel_dims=count * self.embed_dim
        )

    def forward(
        self,
        queries: Layer,
        keys: Layer,
        values: Layer,
        mask: Layer | None = None,
        seqlen: int | None = None,
    ) -> Layer:
        width = self.embed_dim
        if not self.self_attention:
            parts = [
                self._project(queries, "query"),
                self._project(keys, "key"),
                self._project(values, "value"),
            ]
        elif queries is keys is values:
            together = self._project(queries, "qkv", 3)
            parts = [nn.piece(together, 1, i * width, (i + 1) * width) for i in range(3)]
        else:
            raise ValueError("with self_attention, the queries, keys and values must be one layer.")
        if self.positional_encoding is not None:
            parts = self.positional_encoding.apply_layer(*parts, seqlen)
        masks = [one for one in (mask, self.bias) if one is not None]
        y = self._project(
            nn.attention(parts[0], parts[1], parts[2], width, self.num_heads, masks, self.dropout),
            "output",
        )
        self.instance += 1
        y.name = f"{self.name}_instance{self.instance}"
        return y
