"""A network with its weights, which trains and predicts on all ranks of the job."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from tilewise import _engine
from tilewise.arrays import Array, Spec
from tilewise.class_axis import ClassAxis
from tilewise.display import listening
from tilewise.graph import Layer, Shape, export_graph
from tilewise.loading import NOTES_VERSION, StoredOptimizer, read_saved
from tilewise.losses import Loss
from tilewise.network import Experiment, Metrics, Network, datatype_of
from tilewise.optimizers import Adam, Frozen
from tilewise.options import FitOptions, Options, Path, as_flags
from tilewise.readers import Reader
from tilewise.results import History, Plan, figures_of
from tilewise.schema import new_message, parse_experiment
from tilewise.settings import Callback, Optimizer, fill
from tilewise.sources import Source, placeholder, source_of
from tilewise.state_dict import checked_state


class Model:
    """The layers that lead to `output`, for samples of `input_shape`.

    With several inputs, that is a dictionary by their `data_field`. `batch_size` and `options` are
    the defaults of every call. Under a launcher, all ranks make each call, with all the data.

    `class_axis` says whether the classes are on the "first" or the "last" axis of the output.
    It is needed only where neither the layers nor the targets' shape show that.
    """

    # The kinds of model that `load` gives, by a key that only their notes have.
    _kinds: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls, saved_with: str | None = None) -> None:
        super().__init_subclass__()
        if saved_with:
            cls._kinds[saved_with] = cls

    def __init__(
        self,
        output: Layer,
        input_shape: Sequence[int] | Mapping[str, Sequence[int] | Spec],
        *,
        dtype: DTypeLike = np.float32,
        batch_size: int = 32,
        class_axis: ClassAxis | None = None,
        seed: int = 42,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(output, Layer):
            raise TypeError(f"a model's output must be a Layer, and not {type(output).__name__}.")
        kind = np.dtype(dtype).name
        shapes = input_shape if isinstance(input_shape, Mapping) else {"samples": input_shape}
        inputs = {
            name: shape if isinstance(shape, Spec) else Spec(tuple(map(int, shape)), kind)
            for name, shape in shapes.items()
        }
        graph = export_graph([output], datatype=datatype_of(kind))
        self._adopt(
            Network(graph, output.name, inputs, kind, seed), _engine.Session(), batch_size, options
        )
        self.class_axis = class_axis

    def _adopt(
        self, network: Network, session: _engine.Session, batch_size: int, options: Options
    ) -> None:
        as_flags(options, Options, "a model")
        self._network, self._session = network, session
        self.batch_size, self.options = batch_size, options
        # Those of the last fit.
        self._loss: Loss | None = None
        self._metrics: Metrics = ()
        self._optimizer: Optimizer | None = None

    @property
    def class_axis(self) -> ClassAxis | None:
        """As it was stated. It may be set at any time, and is saved with the model."""
        return self._network.class_axis

    @class_axis.setter
    def class_axis(self, axis: ClassAxis | None) -> None:
        if axis not in ("first", "last", None):
            raise ValueError(f'class_axis is {axis!r}. Use "first" or "last".')
        self._network.class_axis = axis

    @property
    def input_shape(self) -> Shape:
        """Of one sample, and of the first input if there are several."""
        return next(iter(self._network.inputs.values())).shape

    @property
    def output_shape(self) -> Shape:
        return self._network.output_shape

    @property
    def output_layer(self) -> str:
        return self._network.output

    def __repr__(self) -> str:
        entries = sum(int(np.prod(shape)) for shape in self._network.weights.values())
        shapes = f"{self.input_shape} -> {self.output_shape}"
        return f"<tilewise.{type(self).__name__}: {shapes}, {entries:,} weights>"

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        validation: Any = None,
        metrics: Metrics | None = None,
        callbacks: Sequence[Callback] = (),
        l2_penalty: float = 0,
        progress: bool = True,
        **options: Unpack[FitOptions],
    ) -> History:
        """Trains for some more `epochs` (by default 1) or `steps`.

        `x` is an array, a map-style data set or one of `tilewise.readers`. `validation` is one of
        the last two, or a pair of arrays. `loss`, `metrics` and `optimizer` default to those of the
        last fit, and the first optimizer to Adam. Ctrl-C keeps the steps so far.
        """
        flags = as_flags({**self.options, **options}, FitOptions, "fit")
        loss, metrics = self._judges(loss, metrics)
        optimizer = self._checked(optimizer)
        source = self._source(x, y, is_training=True)
        held_out = []
        if validation is not None:
            is_pair = isinstance(validation, tuple) and len(validation) == 2
            x, y = validation if is_pair else (validation, None)
            held_out.append(self._source(x, y, source.reader_to_follow(), inputs=source.inputs))
        network, experiment = self._prepare(batch_size, source, *held_out, trains=True)
        target = network.judge(experiment, source, loss, metrics, held_out, flags=flags)
        experiment.add_data("train", source, target, shuffle)
        for other in held_out:
            experiment.add_data("validate", other, target)
        _limit_training(experiment.root, epochs, steps)
        fill(experiment.root, {"optimizer": optimizer, "model": {"callback": callbacks}})
        if l2_penalty:
            experiment.root.model.objective_function.l2_weight_regularization.add(
                scale_factor=l2_penalty, weights=experiment.trained
            )

        if self._optimizer is not None and self._optimizer.message != optimizer.message:
            self._session.forget_optimizer()
        self._loss, self._metrics, self._optimizer = loss, metrics, optimizer
        return History.of(self._run(experiment, flags, progress))

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        *,
        loss: Loss | None = None,
        metrics: Metrics | None = None,
        batch_size: int | None = None,
        **options: Unpack[Options],
    ) -> dict[str, float]:
        """The mean "loss" and each metric, by default those of the last fit."""
        flags = as_flags({**self.options, **options}, Options, "evaluate")
        source = self._source(x, y)
        network, experiment = self._prepare(batch_size, source)
        target = network.judge(
            experiment, source, *self._judges(loss, metrics), only_evaluates=True, flags=flags
        )
        experiment.add_data("test", source, target)
        fill(experiment.root, {"optimizer": Frozen()})
        return figures_of(self._run(experiment, flags, False)["passes"][-1])

    def predict(
        self, x: Any, *, batch_size: int | None = None, **options: Unpack[Options]
    ) -> Array:
        """The output for each sample, whole on every rank."""
        flags = as_flags({**self.options, **options}, Options, "predict")
        source = self._source(x, None)
        network, experiment = self._prepare(batch_size, source)
        experiment.add_data("test", source)
        with listening() as listener:
            outputs = self._session.predict(experiment.request(listener, flags), network.output)
        # A scan's prediction has the order of axes of its file.
        is_shaped = outputs.ndim == 1 + len(network.output_shape) and isinstance(x, Reader)
        return outputs if is_shaped else outputs.reshape(len(outputs), *network.output_shape)

    def plan(
        self,
        ranks: int | None = None,
        *,
        batch_size: int | None = None,
        optimizer: Optimizer | None = None,
        loss: Loss = "mse",
        target_shape: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> Plan:
        """What a training step would cost on that many ranks, by default those of the split.

        It runs on this rank alone, and needs no data. `target_shape` is that of one sample's
        target, and by default the output's.
        """
        flags = as_flags({**self.options, **options}, Options, "plan")
        shape = self.output_shape if target_shape is None else tuple(target_shape)
        source = placeholder(self._network.inputs, shape, self._batch_size(batch_size))
        network, experiment = self._prepare(batch_size, source, trains=True)
        network.judge(experiment, source, loss, (), flags=flags)
        experiment.add_data("train", source, Spec(shape))
        fill(experiment.root, {"optimizer": self._checked(optimizer), "model": {"num_epochs": 1}})
        lines: list[str] = []
        with listening() as listener:
            listener.line = lines.append
            request = experiment.request(
                listener, flags if ranks is None else [*flags, f"--ranks={ranks}"]
            )
            return Plan(report=json.loads(_engine.Session.plan(request)), table="\n".join(lines))

    def state_dict(self) -> dict[str, Any]:
        """A copy of the weights by name, whole on every rank."""
        self._initialize()
        return {
            name: self._session.weights(name).reshape(shape)
            for name, shape in self._network.weights.items()
        }

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Takes rank 0's values. Unless it is `strict`, names may be missing or unknown."""
        for name, array in checked_state(state, self._network.weights, strict).items():
            self._session.set_weights(name, array.astype(self._network.dtype, copy=False))

    def reset_optimizer(self) -> None:
        """The next fit starts without momentum or moments."""
        self._session.forget_optimizer()

    def save(self, folder: Path) -> None:
        """For `tilewise.load` and `tilewise predict`, with the optimizer's state."""
        self._initialize()
        self._session.notes = json.dumps(self._notes(), default=float)
        with listening() as listener:
            self._session.save(
                os.fspath(folder), self._network.blank(self.batch_size).request(listener)
            )

    @staticmethod
    def load(folder: Path, layer: str | None = None, **options: Unpack[Options]) -> "Model":
        """Opens what `save` wrote, or the latest checkpoint of `fit` or the program, on any ranks.

        The model's output is `layer`, or else what the objective compared with the targets.
        """
        network, session, batch_size, notes = read_saved(folder, layer)
        model = object.__new__(
            next((Model._kinds[key] for key in Model._kinds if key in notes), Model)
        )
        model._adopt(network, session, batch_size, options)
        model._take_notes(notes)
        return model

    def _take_notes(self, notes: Mapping[str, Any]) -> None:
        self._loss = notes.get("loss")
        self._optimizer = StoredOptimizer(*notes["optimizer"]) if notes.get("optimizer") else None

    def _notes(self) -> dict[str, Any]:
        network = self._network
        return {
            "version": NOTES_VERSION,
            "output": network.output,
            "output_shape": network.output_shape,
            "class_axis": network.class_axis,
            "found_axis": network.found_axis,
            "inputs": {name: dataclasses.asdict(spec) for name, spec in network.inputs.items()},
            "dtype": network.dtype,
            "loss": self._loss if isinstance(self._loss, str) else None,
            "optimizer": self._optimizer
            and [self._optimizer.message, self._optimizer.field_values()],
        }

    def _initialize(self) -> None:
        with listening() as listener:
            self._session.initialize(self._network.blank().request(listener), self._network.output)

    def _batch_size(self, batch_size: int | None) -> int:
        batch_size = self.batch_size if batch_size is None else batch_size
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}. Use 1 or more.")
        return batch_size

    def _prepare(
        self, batch_size: int | None, *sources: Source, trains: bool = False
    ) -> tuple[Network, Experiment]:
        """The network for these samples, and an experiment of it. It trains on the first source."""
        return self._network, self._network.experiment(self._batch_size(batch_size))

    def _judges(self, loss: Loss | None, metrics: Metrics | None) -> tuple[Loss, Metrics]:
        loss = self._loss if loss is None else loss
        if loss is None:
            raise TypeError(
                'the model has no loss yet. Pass one, as in loss="cross_entropy" or loss="mse".'
            )
        return loss, self._metrics if metrics is None else metrics

    def _checked(self, optimizer: object) -> Optimizer:
        optimizer = optimizer or self._optimizer or Adam()
        if not isinstance(optimizer, Optimizer):
            kind = type(optimizer)
            raise TypeError(
                f"the optimizer is a {kind.__module__}.{kind.__name__}. "
                "Use one such as tilewise.Adam(lr=1e-3)."
            )
        return optimizer

    def _source(
        self,
        x: Any,
        y: Any,
        trained: Any = None,
        is_training: bool = False,
        inputs: Mapping[str, Spec] | None = None,
    ) -> Source:
        """A reader follows `trained`, which by default is the reader of the last fit."""
        if isinstance(x, Reader):
            earlier = parse_experiment(self._session.training_reader()).data_reader.reader
            if trained is None and earlier:
                trained = earlier[0]
            if trained is not None:
                x = x.following(trained, with_transforms=not is_training)
        return source_of(x, y, inputs or self._network.inputs)

    def _run(self, experiment: Experiment, flags: Sequence[str], progress: bool) -> dict[str, Any]:
        for name, values in experiment.constants.items():
            self._session.set_weights(name, values)
        self._session.notes = json.dumps(self._notes(), default=float)
        with listening(progress) as listener, experiment.hosting():
            if progress:
                show = listener.end_of_pass
                listener.end_of_pass = lambda text: show(
                    json.dumps(experiment.without_ignored_samples(json.loads(text)))
                )
            report: dict[str, Any] = json.loads(
                self._session.train(experiment.request(listener, flags))
            )
        report["passes"] = list(map(experiment.without_ignored_samples, report["passes"]))
        return report


def _limit_training(root: Any, epochs: int | None, steps: int | None) -> None:
    if epochs is not None and steps is not None:
        raise TypeError("fit takes epochs or steps, and not both.")
    for name, count in {"epochs": epochs, "steps": steps}.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} is {count}. Use 1 or more.")
    if steps is None:
        fill(root.model, {"num_epochs": epochs or 1})
        return
    loop = fill(new_message("SGD"), {"stopping_criteria": {"max_batches": steps}})
    fill(root.trainer, {"training_algorithm": {"parameters": loop}})
