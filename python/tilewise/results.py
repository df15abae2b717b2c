"""What `fit` and `plan` return."""

import math
from dataclasses import dataclass, field
from typing import Any


def _number(value: float | None) -> float:
    """JSON has null for what is not finite."""
    return math.nan if value is None else value


def figures_of(one_pass: dict[str, Any]) -> dict[str, float]:
    figures = {"loss": one_pass["objective"]} | one_pass["metrics"]
    return {name: _number(value) for name, value in figures.items()}


@dataclass(frozen=True)
class History:
    """It is the same on every rank, times aside."""

    # Of each step: the mini-batch's objective before the update, and the wall time.
    losses: list[float] = field(repr=False)
    seconds: list[float] = field(repr=False)
    # Of each epoch: the mean "loss", and each metric by its name.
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
    """It prints as the table of `tilewise plan`, and `report` is that command's JSON."""

    table: str
    report: dict[str, Any]

    @property
    def bytes_per_rank(self) -> int:
        """Of the fullest rank, without the program itself."""
        return int(self.report["planned_bytes"])

    @property
    def seconds_per_step(self) -> float:
        """As predicted."""
        return float(self.report["predicted_seconds"])

    def __repr__(self) -> str:
        return self.table
