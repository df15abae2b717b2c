"""Checks users' arrays against the types, shapes and ranges that a model expects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewise.graph import Shape

type Array = NDArray[Any]
# As in PyTorch, a position with this label is ignored.
IGNORED_LABEL = -100


def as_array(value: Any) -> Array:
    """Converts to NumPy. Copies only if the engine cannot read the entries in place."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy lacks bfloat16 and PyTorch's 8-bit floats.
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    if any(map(np.ma.is_masked, value if isinstance(value, list | tuple) else [value])):
        raise TypeError("a masked array has entries without a value. Use its filled().")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return array
    dtype = array.dtype.newbyteorder("=") if array.itemsize <= 8 else np.dtype(np.float64)
    is_odd = any(stride % array.itemsize for stride in array.strides) or not array.flags.aligned
    return array.astype(dtype, copy=is_odd)


class StoredArray:
    """An h5py, Zarr or netCDF4 array, of which each rank reads its own regions."""

    LIBRARIES = ("h5py", "zarr", "netCDF4", "h5netcdf")

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape: Shape = tuple(array.shape)
        self.dtype = np.dtype(array.dtype)

    @classmethod
    def takes(cls, value: Any) -> bool:
        library = type(value).__module__.partition(".")[0]
        return library in cls.LIBRARIES and bool(getattr(value, "shape", ()))

    def outline(self) -> Array:
        """Zeros of the array's shape and dtype, broadcast so that they take no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def read(self, begin: Sequence[int], end: Sequence[int]) -> Array:
        return as_array(self.array[tuple(map(slice, begin, end))])


def show_batch(shape: Shape) -> str:
    return f"({', '.join(['N', *map(str, shape)])}{'' if shape else ','})"


@dataclass(frozen=True)
class Spec:
    """The required shape, dtype and value range of one sample of a field."""

    shape: Shape
    dtype: str = "float32"
    # If set, entries are integers below this, such as tokens or class indices.
    limit: int | None = None
    may_ignore: bool = False
    # Whether entries are probabilities, from 0 to 1.
    is_share: bool = False
    # Whether samples may have other extents.
    is_resizable: bool = False
    # The label that `may_ignore` allows.
    ignored: int = IGNORED_LABEL

    def fitted_to(self, shape: Shape) -> "Spec":
        """For data whose first sample has that shape. The others must have it too."""
        fits = self.is_resizable and len(shape) == len(self.shape) and 0 not in shape
        return replace(self, shape=tuple(shape) if fits else self.shape, is_resizable=False)

    def check(self, array: Array, name: str, is_batch: bool) -> Array:
        self.check_type_and_shape(array, name, is_batch)
        return self.check_entries(array, name)

    def check_type_and_shape(self, array: Array, name: str, is_batch: bool) -> None:
        if array.dtype.kind not in "biuf" or (
            array.dtype.kind == "f" and np.dtype(self.dtype).kind != "f"
        ):
            raise TypeError(f"{name} has the type {array.dtype}, but the model takes {self.dtype}.")
        if array.shape[is_batch:] != self.shape or array.ndim < is_batch:
            wanted = f"{show_batch(self.shape)}: N samples of " if is_batch else ""
            raise ValueError(
                f"{name} has the shape {array.shape}, but the model takes {wanted}{self.shape}."
            )
        if is_batch and array.size == 0:
            raise ValueError(f"{name} has the shape {array.shape}, and so no samples.")

    def check_entries(self, array: Array, name: str) -> Array:
        if self.limit is not None or self.is_share:
            # In chunks, since the array may be memory-mapped.
            for part in np.array_split(np.atleast_1d(array), array.size // 2**22 + 1):
                self._check_range(part, name)
        return array

    def _check_range(self, part: Array, name: str) -> None:
        most = 1 if self.limit is None else self.limit - 1
        is_good = (part >= 0) & (part <= most)
        if self.limit is not None and part.dtype.kind == "f":
            is_good &= part == np.floor(part)
        if self.may_ignore and part.dtype.kind != "b":
            is_good |= part == self.ignored
        if not is_good.all():
            kind = "numbers" if self.limit is None else "whole numbers"
            found = part[~is_good][0]
            cause = " It cannot ignore any with this loss, metric, input or memory_limit." * (
                float(found) == IGNORED_LABEL
            )
            raise ValueError(
                f"{name} holds {found}, but the model takes {kind} from 0 to {most}.{cause}"
            )
