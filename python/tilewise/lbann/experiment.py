"""The model, its objective and metrics, and the trainer."""

from dataclasses import asdict, dataclass
from typing import Any

from tilewise.graph import Layer, Parents, Weights, weights_of
from tilewise.layers import Input
from tilewise.lbann.algorithms import TrainingAlgorithm
from tilewise.lbann.traversal import traverse_layer_graph
from tilewise.settings import Callback, Several, Text, build, listed

__all__ = [
    "AmpOptions",
    "ExecutableMetric",
    "L2WeightRegularization",
    "LayerTerm",
    "Metric",
    "Model",
    "ObjectiveFunction",
    "PythonMetric",
    "Trainer",
]


@dataclass
class LayerTerm:
    layer: Layer
    scale: float = 1

    def export_proto(self) -> Any:
        return build("ObjectiveFunction.LayerTerm", layer=self.layer, scale_factor=self.scale)


@dataclass
class L2WeightRegularization:
    """An L2 penalty on `weights`, or on all weights if none are given."""

    weights: Several[Weights] = ()
    scale: float = 1

    def __post_init__(self) -> None:
        # Scripts often pass a set, whose order changes from run to run.
        self.weights = sorted(listed(self.weights), key=lambda one: str(getattr(one, "name", one)))

    def export_proto(self) -> Any:
        return build(
            "ObjectiveFunction.L2WeightRegularization",
            weights=self.weights,
            scale_factor=self.scale,
        )


type Term = Layer | LayerTerm | L2WeightRegularization


class ObjectiveFunction:
    def __init__(self, terms: Several[Term] = ()) -> None:
        self.terms: list[LayerTerm | L2WeightRegularization] = []
        for term in listed(terms):
            self.add_term(term)

    def add_term(self, term: Term) -> None:
        if not isinstance(term, Layer | LayerTerm | L2WeightRegularization):
            raise TypeError(
                f"a term of the objective is a layer or a regularization, and not {term!r:.60}."
            )
        self.terms.append(LayerTerm(term) if isinstance(term, Layer) else term)

    def export_proto(self) -> Any:
        # The engine treats a scale of 0 as unset, which means 1.
        terms = [term for term in self.terms if term.scale != 0]
        return build(
            "ObjectiveFunction",
            layer_term=[term for term in terms if isinstance(term, LayerTerm)],
            l2_weight_regularization=[term for term in terms if not isinstance(term, LayerTerm)],
        )


@dataclass
class Metric:
    layer: Layer
    name: str | None = None
    unit: str = ""

    def __post_init__(self) -> None:
        self.name = self.name or self.layer.name

    def export_proto(self) -> Any:
        return build("Metric", layer_metric=vars(self))


@dataclass
class ExecutableMetric:
    """Unsupported: the engine rejects an experiment with this metric."""

    name: str | None = None
    filename: Text | None = None
    other_args: Text = ""

    def export_proto(self) -> Any:
        return build("Metric", executable_metric=asdict(self))


@dataclass
class PythonMetric:
    """Unsupported: the engine rejects an experiment with this metric."""

    name: str | None = None
    module: str | None = None
    module_dir: Text | None = None
    function: str | None = None

    def export_proto(self) -> Any:
        return build("Metric", python_metric=asdict(self))


@dataclass
class AmpOptions:
    enabled: bool = False
    init_scale: float | None = None
    growth_factor: float | None = None
    backoff_factor: float | None = None
    growth_interval: int | None = None


class Model:
    """A model of all layers connected to the given ones, and their weights."""

    def __init__(
        self,
        epochs: int,
        layers: Parents = (),
        weights: Several[Weights] = (),
        objective_function: ObjectiveFunction | Several[Term] | None = None,
        metrics: Several[Metric | ExecutableMetric | PythonMetric] = (),
        callbacks: Several[Callback] = (),
        name: str | None = None,
        summary_dir: Text | None = None,
        subgraph_communication: int | None = None,
        subgraph_topology: bool = False,
        subgraph_num_common_resources: int = 0,
        amp: AmpOptions | None = None,
    ) -> None:
        self.epochs, self.name, self.summary_dir, self.amp = epochs, name, summary_dir, amp
        self.layers = list(traverse_layer_graph(layers))
        self.weights: set[Weights] = {*listed(weights), *weights_of(self.layers)}
        if not isinstance(objective_function, ObjectiveFunction):
            objective_function = ObjectiveFunction(listed(objective_function))
        self.objective_function = objective_function
        self.metrics, self.callbacks = listed(metrics), listed(callbacks)
        self.subgraph_communication = subgraph_communication
        self.subgraph_topology = subgraph_topology
        self.subgraph_num_common_resources = subgraph_num_common_resources

    def export_proto(self) -> Any:
        for layer in self.layers:
            if isinstance(layer, Input):
                layer.data_field = layer.data_field or "samples"
        return build(
            "Model",
            name=self.name,
            num_epochs=self.epochs,
            layer=self.layers,
            # Sorted, so that the experiment file is deterministic.
            weights=sorted({*self.weights, *weights_of(self.layers)}, key=lambda one: one.name),
            objective_function=self.objective_function,
            metric=self.metrics,
            callback=self.callbacks,
            summarizer=self.summary_dir and {"dir": self.summary_dir},
            subgraph_communication=self.subgraph_communication,
            enable_subgraph_topology=self.subgraph_topology,
            subgraph_parent_grid_resources=self.subgraph_num_common_resources,
            amp=self.amp and asdict(self.amp),
        )


class Trainer:
    def __init__(
        self,
        mini_batch_size: int,
        name: str | None = None,
        random_seed: int | None = None,
        serialize_io: bool | None = None,
        training_algo: TrainingAlgorithm | None = None,
        callbacks: Several[Callback] = (),
    ) -> None:
        self.mini_batch_size, self.name, self.random_seed = mini_batch_size, name, random_seed
        self.serialize_io, self.training_algo = serialize_io, training_algo
        self.callbacks = listed(callbacks)

    def export_proto(self) -> Any:
        return build(
            "Trainer",
            mini_batch_size=self.mini_batch_size,
            name=self.name,
            random_seed=self.random_seed,
            serialize_io=self.serialize_io,
            training_algorithm=self.training_algo,
            callback=self.callbacks,
        )
