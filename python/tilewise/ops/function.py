"""A compiled graph that runs on NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewise import _engine
from tilewise._engine import Frame, InputError
from tilewise.ops.graph import Graph

__all__ = ["Frame", "Function"]


def _dense(values: ArrayLike) -> NDArray[Any]:
    return np.require(values, requirements=["C_CONTIGUOUS", "ALIGNED"])


def _empty(dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    return np.empty(shape, dtype)


class Function:
    """A graph, compiled for the CPUs of this job's ranks. Each passes and gets whole arrays.

    `differentiable` names the inputs and variables whose gradients `backward` returns. `split` is
    as in `{"depth": 2}`, and by default gives each rank some of the samples.
    """

    def __init__(
        self,
        graph: Graph,
        differentiable: Sequence[str] = (),
        *,
        split: Mapping[str, int] | None = None,
        threads: int | None = None,
    ) -> None:
        self._names = [differentiable] if isinstance(differentiable, str) else list(differentiable)
        self._function = _engine.Function(graph.dumps(), self._names, dict(split or {}), threads)

    def adopt(self, variable: str, array: NDArray[Any]) -> None:
        """Uses an array's memory for a variable: each run reads it, and updates write it."""
        if not (isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative):
            raise InputError(f"'{variable}' needs an array that is writable and C-contiguous.")
        self._function.adopt(variable, array)

    def forward(self, /, **inputs: ArrayLike) -> tuple[list[NDArray[Any]], Frame]:
        """Returns the outputs, and the frame that their backward pass needs."""
        outputs = [_empty(*each) for each in self._function.output_types()]
        arrays = {name: _dense(values) for name, values in inputs.items()}
        return outputs, self._function.forward(arrays, outputs)

    def backward(
        self, frame: Frame, output_gradients: Sequence[ArrayLike | None]
    ) -> dict[str, NDArray[Any]]:
        """Returns the gradients by name. An output that is not of floats takes None for its own."""
        gradients = {name: _empty(*self._function.type(name)) for name in self._names}
        given = [None if each is None else _dense(each) for each in output_gradients]
        self._function.backward(frame, given, gradients)
        return gradients
