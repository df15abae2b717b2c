"""Training algorithms, and tournament strategies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewise.schema import new_message
from tilewise.settings import Several, Text, build

__all__ = [
    "KFAC",
    "LTFB",
    "BatchedIterativeOptimizer",
    "MutationStrategy",
    "RandomPairwiseExchange",
    "RegularizedEvolution",
    "TrainingAlgorithm",
    "TruncationSelectionExchange",
]


@dataclass
class TrainingAlgorithm:
    name: str

    def parameters(self) -> Any:
        raise NotImplementedError

    def export_proto(self) -> Any:
        return build("TrainingAlgorithm", name=self.name, parameters=self.parameters())


@dataclass
class BatchedIterativeOptimizer(TrainingAlgorithm):
    """Gradient descent, with at most one of the three stopping criteria."""

    num_iterations: int = 0
    epoch_count: int = 0
    max_seconds: float = 0

    def parameters(self) -> Any:
        limits = {
            "max_batches": self.num_iterations,
            "max_epochs": self.epoch_count,
            "max_seconds": self.max_seconds,
        }
        chosen = {name: limit for name, limit in limits.items() if limit}
        if len(chosen) > 1:
            raise ValueError(
                f"the algorithm {self.name!r} has several limits. "
                "Keep one of num_iterations, epoch_count and max_seconds."
            )
        return build("SGD", stopping_criteria=chosen or {"max_epochs": 0})


class KFAC(TrainingAlgorithm):
    """K-FAC preconditioning. `settings` are fields of the `KFAC` message."""

    def __init__(
        self, name: str, first_order_optimizer: BatchedIterativeOptimizer, **settings: Any
    ) -> None:
        super().__init__(name)
        self.first_order_optimizer, self.settings = first_order_optimizer, settings

    def parameters(self) -> Any:
        return build("KFAC", sgd=self.first_order_optimizer.parameters(), **self.settings)


def _choice(path: str, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    known = [field.name for field in new_message(path).DESCRIPTOR.oneofs[0].fields]
    if name not in known:
        raise ValueError(f"there is no strategy {name!r}. Use one of {', '.join(known)}.")
    return {name: settings}


@dataclass(frozen=True)
class MutationStrategy:
    strategy: str = "null_mutation"

    def export_proto(self) -> Any:
        return build("MutationStrategy", **_choice("MutationStrategy", self.strategy, {}))


class MetaLearningStrategy:
    class MetricStrategy:
        LOWER_IS_BETTER = 0
        HIGHER_IS_BETTER = 1


@dataclass
class RandomPairwiseExchange(MetaLearningStrategy):
    @dataclass(frozen=True)
    class ExchangeStrategy:
        strategy: str = "checkpoint_binary"
        weights_names: Several[str] = ()
        exchange_hyperparameters: bool = False
        checkpoint_dir: Text | None = None

        def export_proto(self) -> Any:
            path = "RandomPairwiseExchange.ExchangeStrategy"
            # The checkpoint strategies always exchange hyperparameters.
            settings = {"checkpoint_dir": self.checkpoint_dir} if self.checkpoint_dir else {}
            if self.strategy == "sendrecv_weights":
                return build(
                    path,
                    weights_name=self.weights_names,
                    sendrecv_weights=settings
                    | {"exchange_hyperparameters": self.exchange_hyperparameters},
                )
            return build(
                path, weights_name=self.weights_names, **_choice(path, self.strategy, settings)
            )

    metric_strategies: Mapping[str, int]
    exchange_strategy: ExchangeStrategy = ExchangeStrategy()
    mutation_strategy: MutationStrategy = MutationStrategy()

    def export_proto(self) -> Any:
        return build(
            "RandomPairwiseExchange",
            metric_name_strategy_map=self.metric_strategies,
            exchange_strategy=self.exchange_strategy,
            mutation_strategy=self.mutation_strategy,
        )


@dataclass
class TruncationSelectionExchange(MetaLearningStrategy):
    metric_strategies: Mapping[str, int]
    truncation_k: int = 0

    def export_proto(self) -> Any:
        return build(
            "TruncationSelectionExchange",
            metric_name_strategy_map=self.metric_strategies,
            truncation_k=self.truncation_k,
        )


@dataclass
class RegularizedEvolution(MetaLearningStrategy):
    metric_name: str
    metric_strategy: int = 0
    mutation_strategy: MutationStrategy = MutationStrategy()
    sample_size: int = 0

    def export_proto(self) -> Any:
        return build("RegularizedEvolution", **vars(self))


@dataclass
class LTFB(TrainingAlgorithm):
    local_algo: TrainingAlgorithm
    metalearning: MetaLearningStrategy
    metalearning_steps: int = 1

    def parameters(self) -> Any:
        return build(
            "LTFB",
            local_training_algorithm=self.local_algo,
            meta_learning_strategy=self.metalearning,
            stopping_criteria={"max_tournaments": self.metalearning_steps},
        )
