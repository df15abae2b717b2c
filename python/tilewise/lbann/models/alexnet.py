"""Krizhevsky et al., "ImageNet classification with deep convolutional neural networks" (2012)."""

from tilewise import layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Convolution2dModule, FullyConnectedModule, NamedModule

# Each convolution's channels, kernel, stride and padding.
CONVOLUTIONS = [(96, 11, 4, 0), (256, 5, 1, 2), (384, 3, 1, 1), (384, 3, 1, 1), (256, 3, 1, 1)]


class AlexNet(NamedModule):
    """As one tower: no convolution has groups."""

    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__("alexnet_module", name)
        self.conv1, self.conv2, self.conv3, self.conv4, self.conv5 = (
            Convolution2dModule(*sizes, activation=layers.Relu, name=f"{self.name}_conv{i}")
            for i, sizes in enumerate(CONVOLUTIONS, 1)
        )
        self.fc6, self.fc7 = (
            FullyConnectedModule(4096, activation=layers.Relu, name=f"{self.name}_fc{i}")
            for i in (6, 7)
        )
        self.fc8 = FullyConnectedModule(output_size, name=f"{self.name}_fc8")

    def forward(self, x: Layer) -> Layer:
        self.instance += 1
        for i in range(1, 6):
            x = getattr(self, f"conv{i}")(x)
            if i < 3:
                x = layers.LocalResponseNormalization(
                    x, window_width=5, lrn_alpha=1e-4, lrn_beta=0.75, lrn_k=2
                )
                self._named(x, f"norm{i}")
            if i in (1, 2, 5):
                x = self._named(nn.pool(x, "max", 3, 2), f"pool{i}")
        for i, linear in enumerate((self.fc6, self.fc7), 6):
            x = self._named(nn.dropout(linear(x), 0.5), f"drop{i}")
        return self.fc8.forward(x)
