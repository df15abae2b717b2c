"""What `fit` and `plan` return."""

import math
from dataclasses import dataclass, field
from typing import Any


def _number(value: float | None) -> float:
    """The JSON report stores non-finite numbers as null."""
    return math.nan if value is None else value


def figures_of(one_pass: dict[str, Any]) -> dict[str, float]:
    figures = {"loss": one_pass["objective"]} | one_pass["metrics"]
    return {name: _number(value) for name, value in figures.items()}


@dataclass(frozen=True)
class History:
    """The result of `fit`. Identical on every rank, except for the times."""

    # Per step: the mini-batch's objective before the update, and the wall time.
    losses: list[float] = field(repr=False)
    seconds: list[float] = field(repr=False)
    # Per epoch: the mean "loss", and each metric by its name.
    train: list[dict[str, float]]
    validation: list[dict[str, float]]

    @classmethod
    def of(cls, report: dict[str, Any]) -> "History":
        def passes(mode: str) -> list[dict[str, float]]:
            return [figures_of(one) for one in report["passes"] if one["mode"] == mode]

        steps = report["steps"]
        return cls(
            [_number(step["objective"]) for step in steps],
            [step["seconds"] for step in steps],
            passes("train"),
            passes("validation"),
        )


@dataclass(frozen=True, repr=False)
class Plan:
    """The result of `plan`. Prints as the table of `tilewise plan`; `report` is its JSON."""

    table: str
    report: dict[str, Any]

    @property
    def bytes_per_rank(self) -> int:
        """The maximum planned memory over ranks, without the program's own overhead."""
        return int(self.report["planned_bytes"])

    @property
    def scratch_bytes(self) -> int:
        """The disk space that running out of core takes, or 0."""
        return int(self.report["scratch_bytes"])

    @property
    def seconds_per_step(self) -> float:
        """The step time that the cost model predicts."""
        return float(self.report["predicted_seconds"])

    def __repr__(self) -> str:
        return self.table
