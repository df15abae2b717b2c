"""The entries of a state dict, and the check of one that is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewise.arrays import Array, Spec, as_array
from tilewise.graph import Shape


@dataclass
class Entry:
    """One key of a PyTorch module's state dict."""

    # Tied entries have the same.
    weights: str
    shape: Shape
    dtype: str
    # Its values are built into the layers, as only in notes of version 1.
    is_fixed: bool = False
    # A counter of training steps is `start + rate * steps`.
    rate: int = 0
    start: int = 0


def checked_state(
    state: Mapping[str, Any], shapes: Mapping[str, Shape], strict: bool, takes_complex: bool = False
) -> dict[str, Array]:
    """The entries that a model has a use for, once all have been found to fit."""
    missing, unknown = sorted(shapes.keys() - state.keys()), sorted(state.keys() - shapes.keys())
    if strict and (missing or unknown):
        raise ValueError(
            f"the state lacks {missing}, and the model lacks {unknown}. "
            "Pass strict=False to load the rest."
        )
    arrays = {name: as_array(state[name]) for name in shapes if name in state}
    for name, array in arrays.items():
        Spec(shapes[name]).check(array.real if takes_complex else array, repr(name), is_batch=False)
    return arrays
