"""Applies modules to a whole volume at once, out of core if need be."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.display import notify
from tilewise.module_settings import Settings
from tilewise.pytorch.devices import device_of
from tilewise.pytorch.inference import Inference, first_output
from tilewise.pytorch.ranks import RunningRanks
from tilewise.pytorch.windows import require_classes

# A network that halves its input more often than this is not padded for.
MOST_HALVINGS = 8
LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def _size_that_fits(module: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """The least size from the sample's up at which it gives an output for each voxel.

    If there is none, it is the sample's own.
    """
    channels, *space = shape
    sizes = (tuple(-(-n >> i) << i for n in space) for i in range(MOST_HALVINGS + 1))
    for size in dict.fromkeys(sizes):
        attempt = Inference(functools.partial(first_output, module), [module], (1, channels, *size))
        output = attempt.output_shape
        if output and output[2:] == size:
            return size
        if not attempt.refusal and (output is None or len(output) != 2 + len(size)):
            break
    return tuple(space)


class WholePredictor:
    """An ensemble, compiled for samples of `shape`, whose outputs are resized to `space`."""

    def __init__(
        self,
        modules: Sequence[Any],
        shape: Sequence[int],
        space: Sequence[int],
        mirrors: Sequence[Sequence[int]],
        has_classes: bool,
        settings: Settings,
    ) -> None:
        self.shape, self.space, self._has_classes = tuple(shape), tuple(space), has_classes
        size = _size_that_fits(modules[0], shape)
        if size != self.shape[1:]:
            notify(
                f"inputs of {self.shape[1:]} are padded to {size}, and their predictions cut back"
            )
        margins = [(padded - own) // 2 for padded, own in zip(size, shape[1:], strict=True)]
        self._frame = [(-first, n - first) for first, n in zip(margins, size, strict=True)]
        kept = [slice(first, first + n) for first, n in zip(margins, shape[1:], strict=True)]
        is_resized = self.shape[1:] != self.space

        def logits(x: Any) -> Any:
            terms = []
            for flips in ([2 + axis for axis in axes] for axes in mirrors):
                for module in modules:
                    y = first_output(module, x.flip(flips) if flips else x)
                    terms.append(y.flip(flips) if flips and y.dim() == x.dim() else y)
            y = sum(terms[1:], terms[0]) / len(terms) if terms[1:] else terms[0]
            if y.shape[2:] != x.shape[2:]:
                if is_resized and y.dim() == x.dim():
                    raise InputError("spacing needs an output for each voxel")
                return y[:, None] if y.dim() == 1 else y
            y = y[:, :, *kept]
            mode = LINEAR_MODES.get(len(space))
            return torch.nn.functional.interpolate(y, space, mode=mode) if is_resized else y

        batch = (1, shape[0], *size)
        settings.require_fit(batch)
        self._network = Inference(logits, modules, batch)
        self._logits, self.outputs = logits, (self._network.output_shape or (0, 0))[1]
        if has_classes:
            self._network = Inference(self._classes, modules, batch)
        self._ranks = RunningRanks(settings, device_of(modules))
        self._network.compile(self._ranks)

    def _classes(self, x: Any) -> Any:
        y = self._logits(x)
        require_classes(y.shape[1])
        if not self.outputs:
            self.outputs = y.shape[1]
        return y.argmax(1, keepdim=True).float()

    def predict(self, stack: _engine.Volume, show: Callable[[float], None]) -> _engine.Volume:
        """`stack` has samples, channels and space."""
        samples, channels = stack.shape[:2]
        holds_bytes = self._has_classes and 0 < self.outputs <= 256
        whole = None
        for sample in range(samples):
            self._ranks.show_progress(lambda done, first=sample: show((first + done) / samples))  # type: ignore[misc]
            source = stack.framed([(sample, sample + 1), (0, channels), *self._frame])
            own = self._network.stream(source, holds_bytes)
            if samples == 1:
                return own
            whole = whole or _engine.TileStore.make(
                stack.name, [samples, *own.shape[1:]], holds_bytes
            )
            whole.put_volume(own, sample)
            show((sample + 1) / samples)
        assert whole is not None
        return whole.volume()
