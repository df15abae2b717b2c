"""nnU-Net's cropping, normalization and resampling, as volumes that are computed box by box."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.nnunet.cases import Box, Case, read, volume_of
from tilewise.nnunet.plans import Plans

type Values = NDArray[np.floating[Any]]
type Channel = Callable[[Box], Values]

SLAB_VOXELS = 1 << 22
LEAST_DEVIATION = 1e-8


def slabs(shape: Sequence[int]) -> Iterator[Box]:
    step = max(SLAB_VOXELS // math.prod(shape[1:]), 1)
    for first in range(0, shape[0], step):
        yield [(first, min(first + step, shape[0])), *((0, extent) for extent in shape[1:])]


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*side) for side in box)


def _other_axes(axis: int | None) -> tuple[int, ...]:
    return tuple(other for other in range(3) if other != axis)


def _is_nonzero(channels: Sequence[_engine.Volume], box: Box) -> NDArray[np.bool_]:
    return np.any([read(one, box) != 0 for one in channels], 0)


def _nonzero_box(channels: Sequence[_engine.Volume]) -> Box:
    """All of a volume of zeros."""
    shape = channels[0].shape
    used = [np.zeros(extent, bool) for extent in shape]
    for box in slabs(shape):
        is_nonzero = _is_nonzero(channels, box)
        for axis, side in enumerate(_slices(box)):
            used[axis][side] |= is_nonzero.any(_other_axes(axis))
    return [(int(line.argmax()), len(line) - int(line[::-1].argmax())) for line in used]


def _z_score(source: Channel, shape: Sequence[int], mask: Any) -> Channel:
    """With a mask, the voxels outside it neither count nor change."""
    count, sums, origin = 0, np.zeros(2), None
    for box in slabs(shape):
        values = source(box) if mask is None else source(box)[mask[_slices(box)]]
        if values.size:
            origin = float(values.mean()) if origin is None else origin
            centred = values.ravel() - np.float64(origin)
            count, sums = count + values.size, sums + np.array([centred.sum(), centred @ centred])
    shift, squares = (sums / max(count, 1)).tolist()
    mean, deviation = (origin or 0) + shift, math.sqrt(max(squares - shift * shift, 0))

    def normalized(box: Box) -> Values:
        values = source(box)
        scores = (values - mean) / max(deviation, LEAST_DEVIATION)
        return scores if mask is None else np.where(mask[_slices(box)], scores, values)

    return normalized


def _extremes(source: Channel, shape: Sequence[int], axis: int | None = None) -> tuple[Any, Any]:
    """The least and greatest values, of all or of each slice along an axis, with three axes."""
    others = _other_axes(axis)
    found = [
        (values.min(others, keepdims=True), values.max(others, keepdims=True))
        for values in map(source, slabs(shape))
    ]
    lows, highs = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return (lows, highs) if axis == 0 else (lows.min(0)[None], highs.max(0)[None])


class Preprocessed:
    """`stack` is what the network sees of the part `box` of a case, at the model's spacing."""

    def __init__(self, case: Case, plans: Plans, previous_mask: _engine.Volume | None) -> None:
        self._plans, self._name = plans, case.scan.stack.name
        self.box = _nonzero_box(case.channels)
        self._channels = [one.framed(self.box) for one in case.channels]
        self.cropped = self._channels[0].shape
        self._previous = previous_mask and previous_mask.framed(self.box)
        self._before = case.spacing
        self.spacing = case.spacing[: 3 - len(plans.spacing)] + plans.spacing
        triples = zip(self._before, self.spacing, self.cropped, strict=True)
        self.shape = [max(round(old / new * extent), 1) for old, new, extent in triples]
        parts = [self._resampled(self._normalized(i)) for i in range(plans.channels)]
        if self._previous:
            labels = self._resampled_mask(self._previous)
            parts += [lambda box, i=i: labels(tuple(box)) == i for i in plans.labels[1:]]  # type: ignore[misc]
        self.stack = volume_of(self._name, [len(parts), *self.shape], lambda i, box: parts[i](box))

    @functools.cached_property
    def _body(self) -> NDArray[np.bool_]:
        """Where any channel is not 0, with the holes filled."""
        mask = np.concatenate([_is_nonzero(self._channels, box) for box in slabs(self.cropped)])
        mask = ndimage.binary_fill_holes(mask)
        if self._previous:
            mask |= np.concatenate([read(self._previous, box) != 0 for box in slabs(self.cropped)])
        return mask  # type: ignore[no-any-return]

    def _normalized(self, channel: int) -> Channel:
        source = functools.partial(read, self._channels[channel])
        scheme = self._plans.schemes[channel]
        if scheme == "ZScore":
            return _z_score(
                source, self.cropped, self._body if self._plans.uses_mask[channel] else None
            )
        if scheme == "CT":
            low, high, mean, deviation = self._plans.intensities[channel]
            return lambda box: (
                (source(box).clip(low, high) - mean) / max(deviation, LEAST_DEVIATION)
            )
        if scheme == "No":
            return source
        low, high = (one.item() for one in _extremes(source, self.cropped))
        if scheme == "RescaleTo01":
            return lambda box: (source(box) - low) / max(high - low, LEAST_DEVIATION)
        if low < 0 or high > 255:
            raise InputError(f"the model takes colours from 0 to 255, and not {low} to {high}.")
        return lambda box: source(box) / 255

    def _resized(
        self, source: Channel, shape: Sequence[int], to: Sequence[int], orders: Sequence[int]
    ) -> Channel:
        return functools.partial(
            read, _engine.Volume.of_function(self._name, shape, source).resized(to, orders)
        )

    def _resampled(self, source: Channel) -> Channel:
        resampling = self._plans.data
        axis = resampling.coarse_axis(self._before, self.spacing)
        orders = resampling.orders(axis)
        if resampling.order < 3 or self.shape == self.cropped:
            return self._resized(source, self.cropped, self.shape, orders)
        # A spline overshoots, so it is clipped to the range of the volume, or of each thick slice.
        between = [self.cropped[i] if i == axis else self.shape[i] for i in range(3)]
        spline = self._resized(source, self.cropped, between, orders)
        low, high = (np.broadcast_to(x, between) for x in _extremes(source, self.cropped, axis))
        return self._resized(
            lambda box: spline(box).clip(low[_slices(box)], high[_slices(box)]),
            between,
            self.shape,
            orders,
        )

    def _resampled_mask(self, mask: _engine.Volume) -> Callable[[Any], Values]:
        """Each voxel gets the label that covers most of it. Its nearest neighbour's wins a tie."""
        assert self._plans.masks is not None
        orders = self._plans.masks.orders(self._plans.masks.coarse_axis(self._before, self.spacing))

        def marked(box: Box) -> Values:
            """The background outside the body competes as a label of its own."""
            return np.where(self._body[_slices(box)], read(mask, box), np.float32(-1))

        def indicator(label: int, box: Box) -> Values:
            return np.asarray(marked(box) == label, np.float32)

        shares = {
            label: self._resized(
                functools.partial(indicator, label), self.cropped, self.shape, orders
            )
            for label in [-1, *self._plans.labels]
        }
        nearest = self._resized(marked, self.cropped, self.shape, [0] * 3)

        @functools.lru_cache(1)
        def labels(box: Box) -> Values:
            neighbours = nearest(box)
            found, greatest = np.zeros_like(neighbours), np.zeros_like(neighbours)
            for label, share in shares.items():
                own = share(box) + np.float32(1e-6) * (neighbours == label)
                found[own > greatest] = label
                greatest = np.maximum(greatest, own)
            return found

        return labels
