"""`tilewise.open`: an array in a file, of which only the boxes in use are read."""

import operator
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewise import _engine
from tilewise.options import Path


class _Axis(NamedTuple):
    """An axis of the file, or one of extent 1 that an index has added."""

    number: int | None
    begin: int
    end: int


def affine_of(geometry: _engine.Geometry) -> NDArray[np.float64]:
    return np.vstack([np.transpose([*geometry.steps, geometry.origin]), [0, 0, 0, 1]])


class LazyArray:
    """Float32 entries, which `numpy.asarray` reads. Integers, slices and None give views."""

    dtype = np.dtype(np.float32)

    def __init__(self, path: str, key: str, indices: tuple[Any, ...] = ()) -> None:
        self._path, self._key = path, key
        self._take(*_engine.open_scan(path, key))
        for index in indices:
            vars(self).update(vars(self[index]))

    def _take(self, volume: _engine.Volume, geometry: _engine.Geometry | None) -> None:
        self._volume, self._geometry, self._indices = volume, geometry, ()
        self._box = [(0, extent) for extent in volume.shape]
        self._axes = [_Axis(number, *span) for number, span in enumerate(self._box)]

    @classmethod
    def of(cls, volume: _engine.Volume) -> "LazyArray":
        """For Tilewise's own use. It cannot be pickled."""
        array = object.__new__(cls)
        array._path = volume.name
        array._take(volume, None)
        return array

    def __reduce__(self) -> Any:
        return LazyArray, (self._path, self._key, self._indices)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.end - axis.begin for axis in self._axes)

    @property
    def ndim(self) -> int:
        return len(self._axes)

    @property
    def spacing(self) -> tuple[float | None, ...]:
        """The size of a voxel along each axis, in the file's unit, or None where it gives none."""
        geometry = self._geometry
        known: Any = dict(zip(geometry.axes, geometry.spacing, strict=False)) if geometry else {}
        return tuple(known.get(axis.number) or None for axis in self._axes)

    @property
    def affine(self) -> NDArray[np.float64] | None:
        """From the indices along the axes of space to x, y and z, or None if the file has none.

        In a medical scan these grow to the right, anterior and superior, as in nibabel. The columns
        of the axes that a view has dropped come after the others.
        """
        if self._geometry is None or not any(self._geometry.spacing):
            return None
        affine, axes = affine_of(self._geometry), self._geometry.axes
        affine[:, 3] += affine[:, : len(axes)] @ [self._box[axis][0] for axis in axes]
        kept = [axes.index(axis.number) for axis in self._axes if axis.number in axes]
        return affine[:, kept + [i for i in range(4) if i not in kept]]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyArray({self._path!r}, shape={self.shape})"

    def __getitem__(self, index: Any) -> "LazyArray":
        view = object.__new__(LazyArray)
        vars(view).update(vars(self), _box=list(self._box), _axes=[])
        view._indices = (*self._indices, index)  # type: ignore[assignment]
        axes = iter(self._axes)
        for part in self._expanded(index):
            if part is None:
                view._axes.append(_Axis(None, 0, 1))
                continue
            axis = next(axes)
            entries = range(axis.begin, axis.end)
            chosen = entries[part] if isinstance(part, slice) else entries[part:][:1]
            if not isinstance(part, slice) and not -len(entries) <= part < len(entries):
                raise IndexError(f"index {part} is outside an axis of {len(entries)} entries.")
            if chosen.step != 1:
                raise IndexError("a lazy array takes no step. Read it with numpy.asarray first.")
            span = (chosen.start, chosen.start + len(chosen))
            if axis.number is not None:
                view._box[axis.number] = span
            if isinstance(part, slice):
                view._axes.append(_Axis(axis.number, *span))
        return view

    def _expanded(self, index: Any) -> Iterator[Any]:
        """One part for each axis, and None for each new one."""
        parts = list(index) if isinstance(index, tuple) else [index]
        dots = sum(part is ... for part in parts)
        spare = self.ndim - sum(part is not None for part in parts) + dots
        if spare < 0 or dots > 1:
            raise IndexError(f"{index!r} does not index an array of {self.ndim} axes.")
        for part in parts + [...] * (not dots):
            if part is ...:
                yield from [slice(None)] * spare
            else:
                yield part if part is None or isinstance(part, slice) else operator.index(part)

    def view(self) -> _engine.VolumeView:
        return self._volume.view(self._box, self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a lazy array has no memory to share.")
        array = np.empty(self.shape, self.dtype)
        self.view().read_into(array.ctypes.data)
        return array.astype(dtype or self.dtype, copy=False)


def open(path: Path, key: str = "") -> LazyArray:
    """Opens an array in any format of volumes, without reading its entries.

    `key` names one in a file that has several. A compiled module takes the result as an input, and
    each rank reads only its box.
    """
    return LazyArray(os.path.abspath(path), key)
