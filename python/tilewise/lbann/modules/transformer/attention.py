"""Multi-head attention."""

from typing import Any

from tilewise import initializers, layers, nn
from tilewise.display import notify
from tilewise.graph import Layer
from tilewise.lbann.modules.base import NamedModule, with_options
from tilewise.lbann.modules.transformer.encoding import SequenceEncoding


class MultiheadAttention(NamedModule):
    """With `self_attention`, one matrix projects the queries, keys and values.

    A mask or bias has shape (queries, keys) or (heads, queries, keys). Heads always run as one
    batch, so `batch_heads` has no effect.
    """

    separate_heads = False

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        self_attention: bool = False,
        batch_heads: bool = True,
        dropout: float = 0,
        subgraph_branches: int = 0,
        bias: Layer | None = None,
        positional_encoding: SequenceEncoding | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__("multiheadattention", name)
        if subgraph_branches:
            notify("attention's branches have no effect. --split=filter=N splits the heads")
        self.embed_dim, self.num_heads, self.self_attention = embed_dim, num_heads, self_attention
        self.head_dim = embed_dim // num_heads
        self.dropout, self.bias, self.positional_encoding = dropout, bias, positional_encoding
        for part in ("qkv", "output") if self_attention else ("query", "key", "value", "output"):
            slots = {
                f"{part}_matrix": initializers.GlorotNormalInitializer(),
                f"{part}_bias": initializers.ConstantInitializer(value=0),
            }
            setattr(self, f"{part}_weights", self._filled((), slots))

    def _project(self, x: Layer, part: str, name: str, count: int = 1) -> Layer:
        weights = getattr(self, f"{part}_weights")
        return layers.ChannelwiseFullyConnected(
            x, weights=weights, output_channel_dims=count * self.embed_dim, name=name
        )

    def forward(
        self,
        queries: Layer,
        keys: Layer,
        values: Layer,
        mask: Layer | None = None,
        seqlen: int | None = None,
        **options: Any,
    ) -> Layer:
        name, width = self._next_instance(), self.embed_dim
        if not self.self_attention:
            q = self._project(queries, "query", f"{name}_queries_fc")
            k = self._project(keys, "key", f"{name}_keys_fc")
            v = self._project(values, "value", f"{name}_values_fc")
        elif queries is keys is values:
            together = self._project(queries, "qkv", f"{name}_qkv_fc", 3)
            q, k, v = (nn.piece(together, 1, i * width, (i + 1) * width) for i in range(3))
        else:
            raise ValueError("with self_attention, the queries, keys and values must be one layer.")
        if self.positional_encoding is not None:
            q, k, v = self.positional_encoding.apply_layer(q, k, v, seqlen)
        masks = [one for one in (mask, self.bias) if one is not None]
        mixed = nn.attention(q, k, v, width, self.num_heads, masks, self.dropout)
        y = self._project(mixed, "output", name)
        return with_options(y, (queries, keys, values, *masks), options)
