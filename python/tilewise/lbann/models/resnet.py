"""He et al., "Deep residual learning for image recognition" (2016).

The modules and their layers have LBANN's names, by which scripts and stored weights find them.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tilewise import initializers, layers, nn
from tilewise.architectures import RESNET_BLOCKS
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Convolution2dModule, FullyConnectedModule, NamedModule


class ConvBNRelu(NamedModule):
    """A convolution, batch normalization, and a ReLU if `relu` is set.

    Statistics are of groups of `bn_statistics_group_size` ranks, or of all ranks if it is below 1.
    """

    def __init__(
        self,
        out_channels: int,
        kernel_size: int,
        stride: int,
        padding: int,
        bn_zero_init: bool,
        bn_statistics_group_size: int,
        relu: bool,
        name: str | None = None,
    ) -> None:
        super().__init__("convbnrelu", name)
        self.conv = Convolution2dModule(
            out_channels, kernel_size, stride, padding, bias=False, name=f"{self.name}_conv"
        )
        starts = {"bn_scale": 0 if bn_zero_init else 1, "bn_bias": 0}
        self.bn_weights = self._filled(
            (), {slot: initializers.ConstantInitializer(value=x) for slot, x in starts.items()}
        )
        self.bn_statistics_group_size, self.relu = bn_statistics_group_size, relu

    def forward(self, x: Layer) -> Layer:
        self.instance += 1
        y = layers.BatchNormalization(
            self.conv(x),
            weights=self.bn_weights,
            statistics_group_size=self.bn_statistics_group_size or -1,
        )
        self._named(y, "bn")
        return self._named(layers.Relu(y), "relu") if self.relu else y


class _Block(NamedModule):
    """`branch1` is the shortcut's projection, if any. `branch2a` and on are the residual branch."""

    def __init__(
        self,
        in_channels: int,
        mid_channels: int,
        downsample: bool,
        zero_init_residual: bool,
        bn_statistics_group_size: int,
        name: str | None = None,
        width: float = 1,
    ) -> None:
        super().__init__(type(self).__name__.lower(), name)

        def unit(
            part: str, channels: int, kernel: int, stride: int, zero: bool, relu: bool
        ) -> ConvBNRelu:
            sizes = (channels, kernel, stride, kernel // 2)
            return ConvBNRelu(*sizes, zero, bn_statistics_group_size, relu, f"{self.name}_{part}")

        stride = 2 if downsample else 1
        steps = self._convolutions(mid_channels, int(mid_channels * width), stride)
        self.out_channels = steps[-1][0]
        self.branch1 = None
        if downsample or in_channels != self.out_channels:
            self.branch1 = unit("branch1", self.out_channels, 1, stride, False, False)
        self._parts = [f"branch2{letter}" for letter in "abc"[: len(steps)]]
        for part, step in zip(self._parts, steps, strict=True):
            is_last = part == self._parts[-1]
            setattr(self, part, unit(part, *step, is_last and zero_init_residual, not is_last))

    def _convolutions(self, channels: int, widened: int, stride: int) -> list[tuple[int, int, int]]:
        """The channels, kernel and stride of each."""
        raise NotImplementedError

    def forward(self, x: Layer) -> Layer:
        self.instance += 1
        shortcut = self.branch1(x) if self.branch1 else x
        for part in self._parts:
            x = getattr(self, part)(x)
        return self._named(layers.Relu(self._named(shortcut + x, "sum")), "relu")


class BasicBlock(_Block):
    def _convolutions(self, channels: int, widened: int, stride: int) -> list[tuple[int, int, int]]:
        return [(widened, 3, stride), (widened, 3, 1)]


class BottleneckBlock(_Block):
    """The 3x3 convolution has the stride, as in torchvision."""

    def _convolutions(self, channels: int, widened: int, stride: int) -> list[tuple[int, int, int]]:
        return [(widened, 1, 1), (widened, 3, stride), (4 * channels, 1, 1)]


class ResNet(NamedModule):
    """Stages of `layer_sizes` blocks, with `layer_channels` times `width` channels inside them.

    The linear head has no bias.
    """

    stem: ClassVar[str] = "resnet_module"

    def __init__(
        self,
        block: Callable[..., Any],
        output_size: int,
        layer_sizes: Sequence[int],
        layer_channels: Sequence[int],
        zero_init_residual: bool = True,
        bn_statistics_group_size: int = 1,
        name: str | None = None,
        width: float = 1,
    ) -> None:
        super().__init__(self.stem, name)
        if len(layer_sizes) != len(layer_channels):
            raise ValueError(
                f"a ResNet of {len(layer_sizes)} stages needs as many channel counts, "
                f"and not {len(layer_channels)}."
            )
        channels, group_size = layer_channels[0], bn_statistics_group_size
        self.conv1 = ConvBNRelu(channels, 7, 2, 3, False, group_size, True, f"{self.name}_conv1")
        self.blocks = []
        for stage, (count, inner) in enumerate(zip(layer_sizes, layer_channels, strict=True)):
            for i in range(count):
                own = f"{self.name}_layer{stage}_block{i}"
                halves = stage > 0 and i == 0
                self.blocks.append(
                    block(channels, inner, halves, zero_init_residual, group_size, own, width=width)
                )
                channels = self.blocks[-1].out_channels
        self.fc = FullyConnectedModule(output_size, bias=False, name=f"{self.name}_fc")

    def forward(self, x: Layer) -> Layer:
        self.instance += 1
        x = self._named(nn.pool(self.conv1(x), "max", 3, 2, 1), "pool1")
        for block in self.blocks:
            x = block(x)
        return self.fc.forward(self._named(layers.ChannelwiseMean(x), "avgpool"))


class _PublishedResNet(ResNet):
    depth: ClassVar[int]

    def __init__(
        self,
        output_size: int,
        zero_init_residual: bool = True,
        bn_statistics_group_size: int = 1,
        name: str | None = None,
        width: float = 1,
    ) -> None:
        super().__init__(
            BottleneckBlock if self.depth >= 50 else BasicBlock,
            output_size,
            RESNET_BLOCKS[self.depth],
            (64, 128, 256, 512),
            zero_init_residual,
            bn_statistics_group_size,
            name,
            width,
        )


class ResNet18(_PublishedResNet):
    depth, stem = 18, "resnet18_module"


class ResNet34(_PublishedResNet):
    depth, stem = 34, "resnet34_module"


class ResNet50(_PublishedResNet):
    depth, stem = 50, "resnet50_module"


class ResNet101(_PublishedResNet):
    depth, stem = 101, "resnet101_module"


class ResNet152(_PublishedResNet):
    depth, stem = 152, "resnet152_module"
