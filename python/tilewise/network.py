"""A model's graph without weight values, and the experiments built from it."""

import copy
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewise import _engine, layers, losses
from tilewise.arrays import IGNORED_LABEL, Array, Spec
from tilewise.class_axis import ClassAxis, find_class_axis
from tilewise.comparison import Comparison
from tilewise.display import listening
from tilewise.graph import Layer, Shape, export_graph
from tilewise.losses import Loss
from tilewise.optimizers import SGD
from tilewise.schema import as_text, new_message
from tilewise.settings import fill
from tilewise.sources import Files, Source, batch_sizes, placeholder

type Metrics = Sequence[str] | Mapping[str, Loss]
# Internal metrics: the fraction of samples that have a label, and the loss without penalties.
LABELLED, BARE_LOSS = "labelled samples", "loss without penalty"


@dataclass
class Experiment:
    root: Any
    # The names of the weights that it trains.
    trained: list[str]
    data: dict[str, _engine.Samples] = field(default_factory=dict)
    # Values of the frozen weights that the losses created.
    constants: dict[str, Array] = field(default_factory=dict)
    # The metrics that are 0 for a sample whose labels are all ignored.
    skipping: list[str] = field(default_factory=list)
    # Engine flags that the loss needs.
    flags: list[str] = field(default_factory=list)
    # The Python functions that its graphs call, by name.
    host_functions: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def hosting(self) -> Iterator[None]:
        try:
            for name, function in self.host_functions.items():
                _engine.register_host_function(name, function)
            yield
        finally:
            for name in self.host_functions:
                _engine.register_host_function(name, None)

    def without_ignored_samples(self, one_pass: dict[str, Any]) -> dict[str, Any]:
        """Turns a pass's means over all samples into means over those that have a label."""
        if not self.skipping:
            return one_pass
        metrics, objective = dict(one_pass["metrics"]), one_pass["objective"]
        share, bare = metrics.pop(LABELLED), metrics.get(BARE_LOSS)
        for name in self.skipping:
            metrics[name] = metrics[name] / share if share and metrics[name] is not None else None
        if BARE_LOSS in metrics:
            loss = metrics.pop(BARE_LOSS)
            objective = None if None in (loss, objective) else objective + (loss - bare)
        return one_pass | {"objective": objective, "metrics": metrics}

    def add_data(
        self, role: str, source: Source, target: Spec | None = None, shuffle: bool = False
    ) -> None:
        reader = self.root.data_reader.reader.add()
        reader.CopyFrom(source.reader())
        reader.role, reader.shuffle = role, shuffle
        if target is not None and target.ignored == IGNORED_LABEL and isinstance(source, Files):
            _require_channel_for_each_class(reader, source, target)
        if (samples := source.samples(target)) is not None:
            self.data[role] = samples

    def request(self, listener: _engine.Listener, flags: Sequence[str] = ()) -> _engine.Request:
        return _engine.Request(as_text(self.root), [*flags, *self.flags], self.data, listener)


def _has_range(reader: Any) -> bool:
    """Whether the reader itself rejects labels other than its classes and -100."""
    is_binary = reader.volumes.binary_labels
    return reader.name in ("volumes", "hdf5") and bool(reader.num_labels or is_binary)


def _require_channel_for_each_class(reader: Any, source: Files, target: Spec) -> None:
    has_numbers = reader.name == "volumes" or reader.hdf5_hyperslab_labels
    limit = target.limit or (2 if target.is_share else None)
    classes = 2 if reader.volumes.binary_labels else reader.num_labels
    if has_numbers and source.target_field != "responses" and limit and classes > limit:
        raise ValueError(
            f"the reader has {classes} classes, but the model's output has channels for {limit}. "
            "Predict all classes, or give the reader the right number."
        )


def _ignores(source: Source, whole_samples: bool = False) -> bool | None:
    """Whether any label is ignored or, with `whole_samples`, all labels of any sample are.

    Returns None if the targets are not in memory.
    """
    if source.target_shape is None:
        return False
    y = getattr(source, "y", None)
    if not isinstance(y, np.ndarray):
        return None
    if y.dtype.kind not in "if":
        return False
    # In chunks, since the array may be memory-mapped.
    for part in np.array_split(y, max(min(y.size // 2**22 + 1, len(y)), 1)):
        found = (part == IGNORED_LABEL).all(tuple(range(1, y.ndim)) if whole_samples else ())
        if found.any():
            return True
    return False


def only_evaluate(model: Any) -> None:
    """The engine checks a model in training too, where a stored graph may refuse these sizes."""
    for layer in model.layer:
        if layer.HasField("stored_graph"):
            layer.stored_graph.training[:] = layer.stored_graph.evaluation


class Network:
    """The layers that lead to one `output`. The constructor validates them."""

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
        self.trained: list[str] = []
        with listening() as listener:
            found = json.loads(_engine.Session.outline(self.blank().request(listener), output))
        self.output_shape: Shape = tuple(found["shape"]) if output_shape is None else output_shape
        self.weights: dict[str, Shape] = {
            name: tuple(shape) for name, shape in found["weights"].items()
        }
        self.trained = found["trained"]
        # What the user has stated, and what the layers show.
        self.class_axis: ClassAxis | None = None
        self.found_axis = find_class_axis(model, output, self.output_shape)
        # All that an imported module returns, for a PyTorch loss.
        self.results: Any = None

    def resized(self, inputs: Mapping[str, Spec], trains: bool) -> "Network":
        """The same layers on samples of other shapes."""
        model, shape = copy.deepcopy(self.model), None if self.output_shape else ()
        if not trains:
            only_evaluate(model)
        other = Network(model, self.output, inputs, self.dtype, self.seed, shape)
        other.class_axis, other.found_axis = self.class_axis, self.found_axis
        return other

    def experiment(self, batch_size: int) -> Experiment:
        trainer = {"mini_batch_size": batch_size, "random_seed": self.seed}
        root = fill(new_message("LbannPB"), {"model": self.model, "trainer": trainer})
        return Experiment(root, list(self.trained))

    def blank(self, batch_size: int = 1) -> Experiment:
        """An experiment with placeholder data, for calls that need only shapes."""
        count = max(1, *(layer.stored_graph.batch_size for layer in self.model.layer))
        experiment = self.experiment(batch_size if batch_size > 1 else count)
        experiment.add_data("test", placeholder(self.inputs, count=count))
        fill(experiment.root, {"optimizer": SGD()})
        return experiment

    def judge(
        self,
        experiment: Experiment,
        source: Source,
        loss: Loss,
        metrics: Metrics,
        held_out: Sequence[Source] = (),
        only_evaluates: bool = False,
        flags: Sequence[str] = (),
    ) -> Spec | None:
        """Adds the objective and the metrics. Returns the spec that the targets must meet."""
        sources = [source, *held_out]
        target: Layer | None = None
        shape = source.target_shape
        if shape is not None:
            target = layers.Input(data_field=source.target_field, name="loss/target")
        elif loss == "next_token":
            first, spec = next(iter(self.inputs.items()))
            target, shape = layers.Input(data_field=first, name="loss/target"), spec.shape
        output = layers.Identity(name="loss/output")
        ignoring = [_ignores(one) for one in sources]
        is_limited = experiment.root.trainer.mini_batch_size > 1 and any(
            flag.startswith("--memory-limit") for flag in flags
        )
        pair = Comparison(
            output,
            self.output_shape,
            target,
            shape or (),
            self.dtype,
            self.class_axis,
            self.found_axis,
            may_hold_ignored=any(one is not False for one in ignoring),
            may_run_in_parts=is_limited and True not in ignoring,
            target_kind=source.target_kind,
            batch_sizes=batch_sizes(experiment.root.trainer.mini_batch_size, sources),
            modes=[not only_evaluates, *[False] * bool(held_out)],
            results=self.results,
            uses_gpu="--device=gpu" in flags,
        )
        if not isinstance(metrics, Mapping):
            metrics = {name: name for name in ([metrics] if isinstance(metrics, str) else metrics)}
        objective = losses.apply(loss, pair, losses.LOSSES)
        if self.results is not None and not only_evaluates:
            experiment.trained = self.results.train_for(pair.results_used, experiment.root.model)
        measures = {name: losses.apply(one, pair, losses.METRICS) for name, one in metrics.items()}
        found = [_ignores(one, whole_samples=True) for one in sources if pair.may_hold_ignored]
        # The internal metrics would appear in training logs, so add them only where needed.
        is_cheap = only_evaluates or math.prod(pair.target_shape) == 1
        if True in found or (None in found and is_cheap):
            figures = {BARE_LOSS: loss, **metrics}
            experiment.skipping = [name for name, one in figures.items() if one in losses.SKIPPING]
        if experiment.skipping:
            measures |= {BARE_LOSS: objective} if BARE_LOSS in experiment.skipping else {}
            measures[LABELLED] = pair.is_labelled
        ends = [objective, *measures.values()]
        files = [one.reader() for one in sources if isinstance(one, Files)]
        if files and pair.classes and not pair.can_ignore:
            experiment.flags.append("--refuse-ignored-labels")
        if experiment.flags or not all(map(_has_range, files)):
            ends += pair.label_checks(source.target_field == "label_reconstruction")
        part = export_graph(ends, "loss/", datatype_of(self.dtype))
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
        experiment.constants, experiment.host_functions = pair.constants, pair.host_functions
        return None if source.target_shape is None else pair.spec


def datatype_of(dtype: str) -> str | None:
    """The schema's name for `dtype`, or None for the default, float32."""
    if dtype not in ("float32", "float64"):
        raise TypeError(
            f"a model computes in float32 or float64, and not in {dtype}. "
            "For narrower products, pass precision=."
        )
    return "DOUBLE" if dtype == "float64" else None
