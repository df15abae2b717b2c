"""A model without its weights' values, and the experiments that are made of it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewise import _engine, layers, losses
from tilewise.arrays import Array, Spec
from tilewise.display import listening
from tilewise.graph import Layer, Shape, export_graph
from tilewise.losses import Comparison, Loss
from tilewise.optimizers import SGD
from tilewise.schema import as_text, new_message
from tilewise.settings import fill
from tilewise.sources import Source, placeholder

type Metrics = Sequence[str] | Mapping[str, Loss]


@dataclass
class Experiment:
    root: Any
    data: dict[str, _engine.Samples] = field(default_factory=dict)
    # The values of frozen weights that its losses have made.
    constants: dict[str, Array] = field(default_factory=dict)

    def add_data(
        self, role: str, source: Source, target: Spec | None = None, shuffle: bool = False
    ) -> None:
        reader = self.root.data_reader.reader.add()
        reader.CopyFrom(source.reader())
        reader.role, reader.shuffle = role, shuffle
        if (samples := source.samples(target)) is not None:
            self.data[role] = samples

    def request(self, listener: _engine.Listener, flags: Sequence[str] = ()) -> _engine.Request:
        return _engine.Request(as_text(self.root), flags, self.data, listener)


class Network:
    """The layers that lead to one `output`. Making one checks them."""

    def __init__(
        self,
        model: Any,
        output: str,
        inputs: Mapping[str, Spec],
        dtype: str,
        seed: int,
        output_shape: Shape | None = None,
    ) -> None:
        self.model, self.output, self.inputs, self.dtype, self.seed = (
            model,
            output,
            dict(inputs),
            dtype,
            seed,
        )
        with listening() as listener:
            found = json.loads(_engine.Session.outline(self.blank().request(listener), output))
        self.output_shape: Shape = tuple(found["shape"]) if output_shape is None else output_shape
        self.weights: dict[str, Shape] = {
            name: tuple(shape) for name, shape in found["weights"].items()
        }
        self.trained: list[str] = found["trained"]

    def experiment(self, batch_size: int) -> Experiment:
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}. Use 1 or more.")
        trainer = {"mini_batch_size": batch_size, "random_seed": self.seed}
        return Experiment(fill(new_message("LbannPB"), {"model": self.model, "trainer": trainer}))

    def blank(self, batch_size: int = 1) -> Experiment:
        """For calls that need just the data's shapes."""
        experiment = self.experiment(batch_size)
        experiment.add_data("test", placeholder(self.inputs))
        fill(experiment.root, {"optimizer": SGD()})
        return experiment

    def judge(
        self, experiment: Experiment, source: Source, loss: Loss, metrics: Metrics
    ) -> Spec | None:
        """Adds the objective and the metrics. It returns what the source's targets must be."""
        target: Layer | None = None
        shape = source.target_shape
        if shape is not None:
            target = layers.Input(data_field=source.target_field, name="loss/target")
        elif loss == "next_token":
            first, spec = next(iter(self.inputs.items()))
            target, shape = layers.Input(data_field=first, name="loss/target"), spec.shape
        output = layers.Identity(name="loss/output")
        pair = Comparison(output, self.output_shape, target, shape or (), self.dtype)
        if not isinstance(metrics, Mapping):
            metrics = {name: name for name in ([metrics] if isinstance(metrics, str) else metrics)}
        objective = losses.apply(loss, pair, losses.LOSSES)
        measures = {name: losses.apply(one, pair, losses.METRICS) for name, one in metrics.items()}
        part = export_graph([objective, *measures.values()], "loss/", datatype_of(self.dtype))
        for layer in part.layer:
            if layer.name == output.name:
                layer.parents.append(self.output)
        terms = {
            "objective_function": {"layer_term": {"layer": objective}},
            "metric": [
                {"layer_metric": {"layer": layer, "name": name}} for name, layer in measures.items()
            ],
        }
        experiment.root.model.MergeFrom(fill(part, terms))
        experiment.constants = pair.constants
        return None if source.target_shape is None else pair.spec


def datatype_of(dtype: str) -> str | None:
    """The schema's name, or None for its default."""
    if dtype not in ("float32", "float64"):
        raise TypeError(
            f"a model computes in float32 or float64, and not in {dtype}. "
            "For narrower products, pass precision=."
        )
    return "DOUBLE" if dtype == "float64" else None
