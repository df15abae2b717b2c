"""LeCun et al., "Gradient-based learning applied to document recognition" (1998)."""

from tilewise import layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Convolution2dModule, FullyConnectedModule, NamedModule


class LeNet(NamedModule):
    """LeNet-5 with ReLU and max pooling."""

    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__("lenet_module", name)
        self.conv1, self.conv2 = (
            Convolution2dModule(channels, 5, activation=layers.Relu, name=f"{self.name}_conv{i}")
            for i, channels in enumerate((6, 16), 1)
        )
        self.fc1, self.fc2 = (
            FullyConnectedModule(size, activation=layers.Relu, name=f"{self.name}_fc{i}")
            for i, size in enumerate((120, 84), 1)
        )
        self.fc3 = FullyConnectedModule(output_size, name=f"{self.name}_fc3")

    def forward(self, x: Layer) -> Layer:
        self.instance += 1
        for i, convolution in enumerate((self.conv1, self.conv2), 1):
            x = self._named(nn.pool(convolution(x), "max"), f"pool{i}")
        return self.fc3.forward(self.fc2(self.fc1(x)))
