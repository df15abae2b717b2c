"""A network as a list of LBANN layers, from which both sides of a benchmark are built."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOMENTUM = 0.9
Shape = tuple[int, ...]
Floats = NDArray[np.float32]


@dataclass
class Start:
    """Initial weights, which are normal with this mean and deviation."""

    shape: Shape
    mean: float = 0
    deviation: float = 0


@dataclass
class Layer:
    name: str
    kind: str
    settings: dict[str, Any]
    parents: list["Layer"]
    shape: Shape
    weights: dict[str, Start]


def as_text(value: Any) -> str:
    """Protobuf's text format."""
    if isinstance(value, dict):
        return "{ " + " ".join(f"{key}: {as_text(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_text, value)) + "]"
    return repr(value)


def matrix(shape: Shape, fan_in: int) -> Start:
    return Start(shape, deviation=math.sqrt(2 / fan_in))


class Network:
    """Each method adds a layer, and returns it."""

    def __init__(self, sample: Shape, batch: int, rate: float, steps: int) -> None:
        self.batch, self.rate, self.steps = batch, rate, steps
        self.layers: list[Layer] = []
        self.samples = self.read("samples", sample)

    def add(
        self,
        kind: str,
        parents: Sequence[Layer],
        shape: Shape | None = None,
        starts: Sequence[Start] = (),
        **settings: Any,
    ) -> Layer:
        name = f"{kind}{len(self.layers)}"
        weights = {f"{name}_{i}": start for i, start in enumerate(starts)}
        layer = Layer(name, kind, settings, list(parents), shape or parents[0].shape, weights)
        self.layers.append(layer)
        return layer

    def read(self, field: str, shape: Shape) -> Layer:
        return self.reshape(self.add("input", [], shape, data_field=field), shape)

    def reshape(self, x: Layer, shape: Shape) -> Layer:
        return self.add("reshape", [x], shape, dims=shape)

    def swap(self, x: Layer) -> Layer:
        return self.add("permute", [x], (x.shape[1], x.shape[0], x.shape[2]), axes=(1, 0, 2))

    def relu(self, x: Layer) -> Layer:
        return self.add("relu", [x])

    def leaky_relu(self, x: Layer) -> Layer:
        return self.add("leaky_relu", [x], negative_slope=0.3)

    def operator(self, x: Layer, name: str, **settings: float) -> Layer:
        parameters = {f"[type.googleapis.com/lbann_data.{name}Operator]": settings}
        return self.add("operator_layer", [x], ops={"parameters": parameters})

    def convolve(
        self, x: Layer, filters: int, size: int, stride: int = 1, bias: bool = False
    ) -> Layer:
        channels, *space = x.shape
        kernel = (filters, channels, *[size] * len(space))
        return self.add(
            "convolution",
            [x],
            (filters, *(-(-extent // stride) for extent in space)),
            [matrix(kernel, math.prod(kernel[1:])), *[Start((filters,))] * bias],
            out_channels=filters,
            kernel_size=size,
            stride=stride,
            padding=size // 2,
            has_bias={"value": bias},
        )

    def double_size(self, x: Layer, filters: int) -> Layer:
        channels, *space = x.shape
        return self.add(
            "deconvolution",
            [x],
            (filters, *(2 * extent for extent in space)),
            [matrix((channels, filters, *[2] * len(space)), channels)],
            out_channels=filters,
            kernel_size=2,
            stride=2,
            has_bias={"value": False},
        )

    def pool(self, x: Layer, size: int, stride: int, pad: int = 0, mode: str = "max") -> Layer:
        space = ((extent + 2 * pad - size) // stride + 1 for extent in x.shape[1:])
        return self.add(
            "pooling",
            [x],
            (x.shape[0], *space),
            pool_mode=mode,
            pool_dims_i=size,
            pool_strides_i=stride,
            pool_pads_i=pad,
        )

    def batch_norm(self, x: Layer) -> Layer:
        starts = [Start(x.shape[:1], mean) for mean in (1, 0)]
        return self.add(
            "batch_normalization", [x], None, starts, epsilon=1e-5, no_bessel_correction=True
        )

    def layer_norm(self, x: Layer) -> Layer:
        starts = [Start(x.shape[-1:], mean) for mean in (1, 0)]
        return self.add("layer_norm", [x], None, starts, scale=True, bias=True, start_dim=-1)

    def dense(self, x: Layer, features: int) -> Layer:
        size = math.prod(x.shape)
        starts = [matrix((features, size), size), Start((features,))]
        return self.add(
            "fully_connected", [x], (features,), starts, num_neurons=features, has_bias=True
        )

    def project(self, x: Layer, features: int) -> Layer:
        rows, size = x.shape
        starts = [matrix((features, size), 4 * size), Start((features,))]
        kind = "channelwise_fully_connected"
        return self.add(kind, [x], (rows, features), starts, output_channel_dims=features)

    def attend(self, q: Layer, k: Layer, v: Layer) -> Layer:
        heads, length, width = q.shape
        scores = self.add("matmul", [q, k], (heads, length, length), transpose_b=True)
        scores = self.operator(scores, "Scale", constant=width**-0.5)
        shares = self.add("channelwise_softmax", [scores], dim=-1, single_dim_mode=True)
        return self.add("matmul", [shares, v], v.shape)

    def classify(self, logits: Layer) -> "Network":
        self.add(
            "cross_entropy",
            [self.add("softmax", [logits]), self.read("responses", logits.shape)],
            (1,),
        )
        return self

    def regress(self, y: Layer, target: Layer | None = None) -> "Network":
        self.add("mean_squared_error", [y, target or self.read("responses", y.shape)], (1,))
        return self

    def arrays(self) -> dict[str, Floats]:
        """The initial weights and the one mini-batch, which are the same at every call."""
        dice = np.random.default_rng(1)
        arrays = {
            name: dice.normal(start.mean, start.deviation, start.shape)
            for layer in self.layers
            for name, start in layer.weights.items()
        }
        loss = self.layers[-1]
        size = math.prod(loss.parents[0].shape)
        arrays["samples"] = dice.normal(size=(self.batch, *self.samples.shape))
        arrays["responses"] = (
            np.eye(size)[dice.integers(size, size=self.batch)]
            if loss.kind == "cross_entropy"
            else dice.normal(size=(self.batch, size))
        )
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def experiment(self, reader: dict[str, Any], has_stored_weights: bool) -> str:
        lines = [
            f"trainer {{ mini_batch_size: {self.batch} }}",
            f"optimizer {{ sgd {{ learn_rate: {self.rate} momentum: {MOMENTUM} }} }}",
            "data_reader "
            + as_text({"reader": reader | {"role": "train", "fraction_of_data_to_use": 1}}),
            "model { num_epochs: 1",
            f"objective_function {{ layer_term {{ layer: '{self.layers[-1].name}' }} }}",
        ]
        for layer in self.layers:
            weights = list(layer.weights) if has_stored_weights else []
            for name in weights:
                initializer = {"numpy_initializer": {"file": f"{name}.npy"}}
                lines.append("weights " + as_text({"name": name, "initializer": initializer}))
            parents = [parent.name for parent in layer.parents]
            links = {"name": layer.name, "parents": parents, "weights": weights}
            lines.append("layer " + as_text(links | {layer.kind: layer.settings}))
        return "\n".join([*lines, "}"])

    def write(self, folder: Path) -> None:
        """Every step gets the same mini-batch, so a missing gradient shows in the objective."""
        arrays = self.arrays()
        samples, responses = (
            np.concatenate([arrays.pop(field)] * self.steps) for field in ("samples", "responses")
        )
        np.savez(folder / "data.npz", data=samples, responses=responses)
        for name, values in arrays.items():
            np.save(folder / name, values)
        reader = {"name": "numpy_npz", "data_filename": "data.npz", "disable_labels": True}
        (folder / "experiment.prototext").write_text(self.experiment(reader, True))
