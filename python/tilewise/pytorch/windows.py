"""Applies modules to sliding windows, and streams their outputs into the engine's blender."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.lazy_array import LazyArray
from tilewise.module_settings import Settings
from tilewise.pytorch.devices import device_of
from tilewise.pytorch.inference import Inference, first_output
from tilewise.pytorch.ranks import RunningRanks


@dataclasses.dataclass(frozen=True)
class Readout:
    """The blended outputs are resized to `space`, and maybe become classes."""

    space: Sequence[int]
    # Of the interpolation along each axis.
    orders: Sequence[int]
    has_classes: bool
    region_labels: Sequence[int] = ()


class WindowPredictor:
    """An ensemble, compiled for windows of `shape`, which has the channels first.

    With `sums_in_half`, the blend rounds as nnU-Net's does.
    """

    def __init__(
        self,
        modules: Sequence[Any],
        shape: Sequence[int],
        settings: Settings,
        sums_in_half: bool = False,
    ) -> None:
        self.shape, self._sums_in_half = tuple(shape), sums_in_half
        batch = (1, *shape)
        settings.require_fit(batch)
        self._networks = [
            Inference(functools.partial(first_output, one), [one], batch) for one in modules
        ]
        # Modules that share a sum cannot have heads of their own.
        self._heads = [
            one.split_head() for one in self._networks if sums_in_half or not modules[1:]
        ]
        self._output: Any = None
        self._blending_bytes = _engine.usual_blending_bytes
        if settings.memory_limit:
            self._blending_bytes = settings.memory_limit // 4
            # A window and its output are outside the plan.
            held = sum(map(math.prod, (batch, self._networks[0].output_shape or ()))) * 4
            left = max(settings.memory_limit - self._blending_bytes - held, 1)
            settings = dataclasses.replace(settings, memory_limit=left)
        self._ranks = RunningRanks(settings, device_of(modules))
        for network in self._networks:
            if network.output_shape:
                self._require_dense(network.output_shape[2:])
            network.compile(self._ranks, has_channels_last=True)

    def _require_dense(self, space: Sequence[int]) -> None:
        if tuple(space) != self.shape[1:]:
            raise InputError(
                f"for a window of {self.shape[1:]} the module gives {tuple(space)}. Windows need "
                "an output for each of their voxels."
            )

    def predict(
        self,
        stack: _engine.Volume,
        grid: _engine.WindowGrid,
        mirrors: Sequence[Sequence[int]],
        readout: Readout,
        show: Callable[[float], None],
    ) -> tuple[_engine.Volume, int]:
        """`stack` has samples, channels and space. Also returns the number of outputs."""
        samples, channels, *space = stack.shape
        corners = list(itertools.product(*grid.starts))
        passes = len(self._networks) * (1 if self._sums_in_half else len(mirrors))
        heads = [head for head in self._heads if head]

        def show_window(done: int, part: float) -> None:
            show((done + part) / (samples * len(corners)))

        store = blender = None
        width = outputs = 0
        for done, (sample, corner) in enumerate(itertools.product(range(samples), corners)):
            box = [(start, start + size) for start, size in zip(corner, grid.size, strict=True)]
            window = stack.framed([(sample, sample + 1), (0, channels), *box])
            x = torch.from_numpy(np.asarray(LazyArray.of(window)))
            found = self._passes(x, mirrors, functools.partial(show_window, done))
            for number, (flips, y) in enumerate(found):
                self._require_dense(y.shape[1:-1])
                if store is None:
                    width = y.shape[-1]
                    outputs = len(heads[0].biases) if heads else width
                    store = self._store(stack, outputs, readout)
                if y.shape[-1] != width:
                    raise InputError(f"the modules give {width} and {y.shape[-1]} channels.")
                if corner == corners[0] and number == 0:
                    del blender
                    blender = _engine.Blender(
                        grid,
                        self._engine_readout(space, readout),
                        width,
                        passes,
                        self._blending_bytes,
                        store,
                        sample,
                        self._ranks.total_threads,
                    )
                assert blender is not None
                blender.add(y.data_ptr(), flips)
        assert store is not None
        return store.volume(), outputs

    def _passes(
        self, x: Any, mirrors: Sequence[Sequence[int]], show: Callable[[float], None]
    ) -> Iterator[tuple[Sequence[int], Any]]:
        """The outputs to blend, each with its flips. Each lasts until the next."""
        runs = list(itertools.product(self._networks, mirrors))
        for number, (network, flips) in enumerate(runs):
            show(number / len(runs))
            y = self._output = network.run(x.flip([2 + axis for axis in flips]), self._output)
            if not self._sums_in_half or len(mirrors) == 1:
                yield flips, y
                continue
            if number % len(mirrors) == 0:
                mean = torch.zeros_like(y)
            # A plane at a time, so that no flipped copy exists whole.
            for total, plane in zip(
                mean[0], y[0].unbind()[:: -1 if 0 in flips else 1], strict=True
            ):
                total += plane.flip([axis - 1 for axis in flips if axis]) / len(mirrors)
            if (number + 1) % len(mirrors) == 0:
                yield (), mean

    @staticmethod
    def _store(stack: _engine.Volume, outputs: int, readout: Readout) -> _engine.TileStore:
        if readout.has_classes and not readout.region_labels:
            require_classes(outputs)
        shape = [stack.shape[0], 1 if readout.has_classes else outputs, *readout.space]
        largest = max(readout.region_labels, default=outputs - 1)
        return _engine.TileStore.make(stack.name, shape, readout.has_classes and largest < 256)

    def _engine_readout(self, space: Sequence[int], readout: Readout) -> _engine.Readout:
        axes = zip(space, readout.space, readout.orders, strict=True)
        return _engine.Readout(
            list(itertools.starmap(_engine.Interpolation, axes)),
            [weight for head in self._heads if head for weight in head.weights],
            [bias for head in self._heads if head for bias in head.biases],
            readout.has_classes,
            readout.region_labels,
            self._sums_in_half,
        )


def require_classes(outputs: int) -> None:
    if outputs == 1:
        raise InputError(
            "classes=True picks the greatest channel, but the module gives one. Leave it out, and "
            "apply a threshold."
        )
