"""Vaswani et al., "Attention is all you need" (2017), on sequences of vectors."""

from collections.abc import Callable
from typing import Any

from tilewise import initializers, layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import NamedModule, with_options
from tilewise.lbann.modules.transformer.attention import MultiheadAttention
from tilewise.lbann.modules.transformer.encoding import SequenceEncoding
from tilewise.lbann.modules.transformer.normalization import LayerNorm as LayerNorm


class _Block(NamedModule):
    """Residual branches: attention, then a feed-forward network.

    A script may fill `extra_layer_args` with options for all layers, and `extra_ffn_args` with
    options for those of the feed-forward network.
    """

    def __init__(
        self,
        embed_dim: int = 512,
        num_heads: int = 8,
        feedforward_dim: int = 2048,
        dropout: float = 0.1,
        attn_dropout: float = 0,
        pre_layernorm: bool = False,
        activation: Callable[..., Layer] = layers.Relu,
        parallel_attention_heads: int = 0,
        attention_bias: Layer | None = None,
        positional_encoding: SequenceEncoding | None = None,
        attention_module: Callable[..., Any] = MultiheadAttention,
        name: str | None = None,
    ) -> None:
        super().__init__(type(self).__name__.lower(), name)
        self.embed_dim, self.feedforward_dim, self.dropout_prob = (
            embed_dim,
            feedforward_dim,
            dropout,
        )
        self.pre_layernorm, self.activation = pre_layernorm, activation
        self.extra_layer_args: dict[str, Any] = {}
        self.extra_ffn_args: dict[str, Any] = {}
        zero = initializers.ConstantInitializer(value=0)
        self.fc1_weights, self.fc2_weights = (
            self._filled((), {f"{part}_matrix": start, f"{part}_bias": zero})
            for part, start in (
                ("fc1", initializers.HeNormalInitializer()),
                ("fc2", initializers.GlorotNormalInitializer()),
            )
        )

        def attention(part: str, self_attention: bool) -> Any:
            return attention_module(
                embed_dim,
                num_heads,
                self_attention=self_attention,
                dropout=attn_dropout,
                subgraph_branches=parallel_attention_heads,
                bias=attention_bias,
                positional_encoding=positional_encoding if self_attention else None,
                name=f"{self.name}_{part}",
            )

        self._add_parts(attention, lambda i: LayerNorm(embed_dim, f"{self.name}_norm{i}"))

    def _add_parts(
        self, attention: Callable[[str, bool], Any], norm: Callable[[int], LayerNorm]
    ) -> None:
        raise NotImplementedError

    def _residual(
        self, x: Layer, branch: Callable[[Layer], Layer], norm: LayerNorm, name: str
    ) -> Layer:
        options = self.extra_layer_args
        y = branch(norm(x, **options) if self.pre_layernorm else x)
        total = layers.Sum(x, nn.dropout(y, self.dropout_prob), name=name)
        with_options(total, (x, y), options)
        return total if self.pre_layernorm else norm.forward(total, **options)

    def _attend(
        self, module: Any, memory: Layer | None, mask: Layer | None, length: int | None = None
    ) -> Callable[[Layer], Layer]:
        """The branch that attends to `memory`, or else to its own input."""
        options = self.extra_layer_args | ({"seqlen": length} if length else {})
        return lambda x: module(x, memory or x, memory or x, mask=mask, **options)

    def _feed_forward(self, x: Layer) -> Layer:
        name = f"{self.name}_instance{self.instance}"
        y: Layer = layers.ChannelwiseFullyConnected(
            x,
            weights=self.fc1_weights,
            output_channel_dims=self.feedforward_dim,
            name=f"{name}_fc1",
        )
        y = self.activation(y)
        y.name = f"{name}_ffn_act"
        y = layers.ChannelwiseFullyConnected(
            nn.dropout(y, self.dropout_prob),
            weights=self.fc2_weights,
            output_channel_dims=self.embed_dim,
            name=f"{name}_fc2",
        )
        return with_options(y, [x], self.extra_layer_args | self.extra_ffn_args)


class TransformerEncoderLayer(_Block):
    def _add_parts(
        self, attention: Callable[[str, bool], Any], norm: Callable[[int], LayerNorm]
    ) -> None:
        self.attention = attention("attention", True)
        self.norm1, self.norm2 = map(norm, (1, 2))

    def forward(self, x: Layer, mask: Layer | None = None) -> Layer:
        name = self._next_instance()
        x = self._residual(x, self._attend(self.attention, None, mask), self.norm1, f"{name}_sum1")
        return self._residual(x, self._feed_forward, self.norm2, f"{name}_sum2")


class TransformerDecoderLayer(_Block):
    def _add_parts(
        self, attention: Callable[[str, bool], Any], norm: Callable[[int], LayerNorm]
    ) -> None:
        self.attention1, self.attention2 = (
            attention("attention1", True),
            attention("attention2", False),
        )
        self.norm1, self.norm2, self.norm3 = map(norm, (1, 2, 3))

    def forward(
        self,
        x: Layer,
        memory: Layer | None,
        src_mask: Layer | None = None,
        tgt_mask: Layer | None = None,
        seqlen: int | None = None,
    ) -> Layer:
        """`tgt_mask` is for self-attention. `src_mask` is for the attention to `memory`, if any."""
        name = self._next_instance()
        branch = self._attend(self.attention1, None, tgt_mask, seqlen)
        x = self._residual(x, branch, self.norm1, f"{name}_sum1")
        if memory is not None:
            branch = self._attend(self.attention2, memory, src_mask)
            x = self._residual(x, branch, self.norm2, f"{name}_sum2")
        return self._residual(x, self._feed_forward, self.norm3, f"{name}_sum3")


class Transformer(NamedModule):
    """An encoder and a decoder, either of which may have no layers.

    The caller embeds the tokens and adds their positions. `positional_encoding` is only applied
    inside self-attention, as rotary embeddings are.
    """

    separate_heads = False

    def __init__(
        self,
        hidden_size: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        feedforward_size: int | None = None,
        dropout: float = 0.1,
        attn_dropout: float = 0,
        pre_layernorm: bool = False,
        activation: Callable[..., Layer] = layers.Relu,
        parallel_attention_heads: int = 0,
        attention_bias: Layer | None = None,
        positional_encoding: SequenceEncoding | None = None,
        attention_module: Callable[..., Any] = MultiheadAttention,
        name: str | None = None,
    ) -> None:
        super().__init__("transformer", name)
        self.hidden_size, self.num_heads = hidden_size, num_heads
        self.feedforward_size = feedforward_size or 4 * hidden_size
        self.dropout, self.attn_dropout = dropout, attn_dropout
        self.pre_layernorm, self.activation = pre_layernorm, activation
        self.parallel_attention_heads = parallel_attention_heads
        sizes = (hidden_size, num_heads, self.feedforward_size, dropout, attn_dropout)
        attention = (
            parallel_attention_heads,
            attention_bias,
            positional_encoding,
            attention_module,
        )
        settings = (*sizes, pre_layernorm, activation, *attention)
        self.encoder = [
            TransformerEncoderLayer(*settings, f"{self.name}_encoder{i}")
            for i in range(num_encoder_layers)
        ]
        self.decoder = [
            TransformerDecoderLayer(*settings, f"{self.name}_decoder{i}")
            for i in range(num_decoder_layers)
        ]

    def forward(
        self,
        source: Layer,
        target: Layer,
        target_length: int,
        target_mask: Layer | None = None,
        cross_attention: Layer | None = None,
    ) -> Layer:
        """`target_mask` is added to the decoder's scores, and is causal by default. Without an
        encoder, the decoder attends to `cross_attention` if that is given."""
        self.instance += 1
        for encoder in self.encoder:
            source = encoder(source)
        if not self.decoder:
            return source
        memory = source if self.encoder else cross_attention
        mask = target_mask or nn.causal_mask(target_length)
        for decoder in self.decoder:
            target = decoder(target, memory, tgt_mask=mask, seqlen=target_length)
        return target
