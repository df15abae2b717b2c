"""LBANN's networks, as modules. All but the transformer end in a softmax."""

from typing import ClassVar

import numpy as np

from tilewise import architectures, layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.attention import MultiheadAttention
from tilewise.lbann.modules.base import NamedModule
from tilewise.lbann.refusals import refusing


class _Network(NamedModule):
    def __init__(self, name: str | None) -> None:
        super().__init__(type(self).__name__.lower() + "_module", name)
        self.scope = nn.Scope(f"{self.name}.")


class LeNet(_Network):
    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__(name)
        self.output_size = output_size

    def forward(self, x: Layer) -> Layer:
        return layers.Softmax(architectures.lenet(x, self.scope, self.output_size))


class AlexNet(LeNet):
    def forward(self, x: Layer) -> Layer:
        # Each convolution's channels, kernel, stride and padding.
        steps = [(96, 11, 4, 0), (256, 5, 1, 2), (384, 3, 1, 1), (384, 3, 1, 1), (256, 3, 1, 1)]
        for i, step in enumerate(steps, 1):
            x = layers.Relu(nn.conv(x, *step, scope=self.scope / f"conv{i}"))
            if i < 3:
                x = layers.LocalResponseNormalization(
                    x, window_width=5, lrn_alpha=1e-4, lrn_beta=0.75, lrn_k=2
                )
            x = nn.pool(x, "max", 3, 2) if i in (1, 2, 5) else x
        for i in (6, 7):
            x = nn.dropout(layers.Relu(nn.linear(x, 4096, scope=self.scope / f"fc{i}")), 0.5)
        return layers.Softmax(nn.linear(x, self.output_size, scope=self.scope / "fc8"))


class _ResNet(_Network):
    depth: ClassVar[int]

    def __init__(
        self,
        output_size: int,
        zero_init_residual: bool = True,
        bn_statistics_group_size: int = 1,
        name: str | None = None,
        width: int = 1,
    ) -> None:
        super().__init__(name)
        self.output_size, self.zero_init_residual = output_size, zero_init_residual
        self.group_size, self.width = bn_statistics_group_size, width

    def _norm(self, x: Layer, scope: nn.Scope, ends_branch: bool) -> Layer:
        weights = [
            scope.weights("weight", 0 if ends_branch and self.zero_init_residual else 1),
            scope.weights("bias", 0),
        ]
        return layers.BatchNormalization(
            x, weights=weights, statistics_group_size=self.group_size or -1
        )

    def forward(self, x: Layer) -> Layer:
        features = architectures.resnet_features(x, self.scope, self.depth, self._norm, self.width)
        return layers.Softmax(
            nn.linear(features, self.output_size, bias=False, scope=self.scope / "fc")
        )


class ResNet18(_ResNet):
    depth = 18


class ResNet34(_ResNet):
    depth = 34


class ResNet50(_ResNet):
    depth = 50


class ResNet101(_ResNet):
    depth = 101


class ResNet152(_ResNet):
    depth = 152


class Transformer(_Network):
    """The encoder and decoder of "Attention is all you need", on sequences of vectors."""

    def __init__(
        self,
        hidden_size: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        filter_size: int | None = None,
        dropout: float = 0.1,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.hidden_size, self.num_heads, self.dropout = hidden_size, num_heads, dropout
        self.filter_size = filter_size or 4 * hidden_size
        self.depths = num_encoder_layers, num_decoder_layers
        self._attentions: dict[str, MultiheadAttention] = {}

    def _add(self, x: Layer, branch: Layer, scope: nn.Scope) -> Layer:
        return nn.layer_norm(x + nn.dropout(branch, self.dropout), scope=scope / "norm")

    def _attend(self, x: Layer, memory: Layer, mask: Layer | None, scope: nn.Scope) -> Layer:
        if scope.path not in self._attentions:
            self._attentions[scope.path] = MultiheadAttention(
                self.hidden_size, self.num_heads, name=scope.path[:-1]
            )
        return self._add(x, self._attentions[scope.path](x, memory, memory, mask), scope)

    def _feed_forward(self, x: Layer, scope: nn.Scope) -> Layer:
        y = nn.dropout(
            layers.Relu(nn.token_linear(x, self.filter_size, scope=scope / "fc1")), self.dropout
        )
        return self._add(x, nn.token_linear(y, self.hidden_size, scope=scope / "fc2"), scope)

    def _with_positions(self, x: Layer, length: int) -> Layer:
        places, features = np.ogrid[:length, : self.hidden_size]
        angles = places / 10000 ** (features // 2 * 2 / self.hidden_size)
        return x + nn.constant(np.where(features % 2, np.cos(angles), np.sin(angles)))

    def forward(
        self, source: Layer, source_length: int, target: Layer, target_length: int
    ) -> Layer:
        memory, x = (
            self._with_positions(source, source_length),
            self._with_positions(target, target_length),
        )
        for level in range(self.depths[0]):
            own = self.scope / f"encoder{level}"
            memory = self._feed_forward(self._attend(memory, memory, None, own / "attention"), own)
        mask = nn.causal_mask(target_length)
        for level in range(self.depths[1]):
            own = self.scope / f"decoder{level}"
            x = self._attend(
                self._attend(x, x, mask, own / "attention1"), memory, None, own / "attention2"
            )
            x = self._feed_forward(x, own)
        return x


__getattr__ = refusing(
    __name__,
    dict.fromkeys(("RoBERTa", "RobertaModel"), "tilewise.from_torch on the model of transformers"),
)
