"""The module base classes, and the modules that wrap one learned layer."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from tilewise import initializers, layers
from tilewise.graph import Layer, LayerOptions, Weights, require_known
from tilewise.settings import Initializer, Several, listed

type Activation = type[Layer] | Layer | None


def with_options(
    output: Layer, inputs: Iterable[Layer | None], options: Mapping[str, Any]
) -> Layer:
    """Gives options such as `datatype` to the layers between `inputs` and `output`, unless they
    have their own."""
    placement = LayerOptions.__annotations__.keys() - {"parents", "children", "weights", "name"}
    require_known(options, placement, "a module's call")
    seen = {output, *inputs}
    waiting = [output] if any(options.values()) else []
    for layer in waiting:
        for name, value in options.items():
            setattr(layer, name, getattr(layer, name) or value)
        waiting += [parent for parent in dict.fromkeys(layer.parents) if parent not in seen]
        seen.update(layer.parents)
    return output


class Module:
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)


class NamedModule(Module):
    """A module whose default name is `stem` followed by a counter."""

    _counts: ClassVar[Counter[str]] = Counter()

    def __init__(self, stem: str, name: str | None) -> None:
        self._counts[stem] += 1
        self.name = name or f"{stem}{self._counts[stem]}"
        self.instance = 0

    def _next_instance(self) -> str:
        """Counts a call, and returns the start of its layers' names."""
        self.instance += 1
        return f"{self.name}_instance{self.instance}"

    def _named(self, layer: Layer, part: str) -> Layer:
        """Names a layer of the current call."""
        layer.name = f"{self.name}_{part}_instance{self.instance}"
        return layer

    def _filled(self, given: Several[Weights], slots: Mapping[str, Initializer]) -> list[Weights]:
        """The given weights, and new ones for the slots that are left."""
        weights = listed(given)
        if len(weights) > len(slots):
            raise ValueError(
                f"{type(self).__name__} takes up to {len(slots)} weights, and not {len(weights)}."
            )
        rest = list(slots.items())[len(weights) :]
        return weights + [Weights(start, name=f"{self.name}_{suffix}") for suffix, start in rest]


class LearnedModule(NamedModule):
    """One layer with a matrix or kernel and a bias, and then an activation. Both get `options`."""

    def __init__(
        self,
        stem: str,
        name: str | None,
        factor: str,
        weights: Several[Weights],
        bias: bool,
        activation: Activation,
        **options: Any,
    ) -> None:
        super().__init__(stem, name)
        slots = {
            factor: initializers.HeNormalInitializer(),
            "bias": initializers.ConstantInitializer(value=0),
        }
        self.weights = self._filled(weights, slots)[: 1 + bias]
        self.bias, self.options = bias, options
        kind: Any = type(activation) if isinstance(activation, Layer) else activation
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, Layer)):
            raise TypeError(f"an activation is a class of layer, and not {activation!r:.60}.")
        self.activation = kind
        self._activation_settings = (
            activation.field_values() if isinstance(activation, Layer) else {}
        )

    def _apply(self, kind: Any, suffix: str, x: Layer, **settings: Any) -> Layer:
        name = self._next_instance()
        own = f"{name}_{suffix}" if self.activation else name
        y: Layer = kind(x, name=own, weights=self.weights, **settings, **self.options)
        if self.activation:
            y = self.activation(
                y, name=f"{name}_activation", **self._activation_settings, **self.options
            )
        return y


class FullyConnectedModule(LearnedModule):
    def __init__(
        self,
        size: int,
        bias: bool = True,
        transpose: bool = False,
        weights: Several[Weights] = (),
        activation: Activation = None,
        name: str | None = None,
        data_layout: str | None = None,
        parallel_strategy: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            "fcmodule",
            name,
            "matrix",
            weights,
            bias,
            activation,
            data_layout=data_layout,
            parallel_strategy=parallel_strategy,
            **options,
        )
        self.size, self.transpose = size, transpose

    def forward(self, x: Layer) -> Layer:
        return self._apply(
            layers.FullyConnected,
            "fc",
            x,
            num_neurons=self.size,
            has_bias=self.bias,
            transpose=self.transpose,
        )


class ChannelwiseFullyConnectedModule(LearnedModule):
    def __init__(
        self,
        size: Several[int],
        bias: bool = False,
        weights: Several[Weights] = (),
        activation: Activation = None,
        transpose: bool = False,
        name: str | None = None,
        parallel_strategy: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            "channelwisefc",
            name,
            "matrix",
            weights,
            bias,
            activation,
            parallel_strategy=parallel_strategy,
            **options,
        )
        self.size, self.transpose = size, transpose

    def forward(self, x: Layer) -> Layer:
        return self._apply(
            layers.ChannelwiseFullyConnected,
            "fc",
            x,
            output_channel_dims=self.size,
            bias=self.bias,
            transpose=self.transpose,
        )


class ConvolutionModule(LearnedModule):
    def __init__(
        self,
        num_dims: int,
        out_channels: int,
        kernel_size: Several[int],
        stride: Several[int] = 1,
        padding: Several[int] = 0,
        dilation: Several[int] = 1,
        groups: int = 1,
        bias: bool = True,
        weights: Several[Weights] = (),
        activation: Activation = None,
        name: str | None = None,
        transpose: bool = False,
        parallel_strategy: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            "convmodule",
            name,
            "kernel",
            weights,
            bias,
            activation,
            parallel_strategy=parallel_strategy,
            **options,
        )
        self.num_dims, self.out_channels, self.kernel_size = num_dims, out_channels, kernel_size
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.transpose = groups, transpose

    def forward(self, x: Layer) -> Layer:
        names = (
            "num_dims",
            "out_channels",
            "kernel_size",
            "stride",
            "padding",
            "dilation",
            "groups",
        )
        kind, suffix = (
            (layers.Deconvolution, "deconv") if self.transpose else (layers.Convolution, "conv")
        )
        return self._apply(
            kind, suffix, x, has_bias=self.bias, **{name: getattr(self, name) for name in names}
        )


class Convolution2dModule(ConvolutionModule):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(2, *args, **kwargs)


class Convolution3dModule(ConvolutionModule):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(3, *args, **kwargs)
