"""A model that came from PyTorch, and keeps its state dict's names. It runs without PyTorch."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tilewise import _engine
from tilewise.arrays import Array
from tilewise.display import notify
from tilewise.model import Model
from tilewise.state_dict import Entry, checked_state


class TorchModel(Model, saved_with="state_dict"):
    """What `tilewise.from_torch` returns."""

    _entries: dict[str, Entry]

    def state_dict(self) -> dict[str, Any]:
        """Tensors for the original module's `load_state_dict`, whole on every rank."""
        import torch

        tensors: dict[str, Any] = {}
        state = OrderedDict()
        for key, entry in self._entries.items():
            if entry.weights not in tensors and (array := self._values(key, entry)) is not None:
                tensors[entry.weights] = torch.from_numpy(array.reshape(entry.shape)).to(
                    getattr(torch, entry.dtype)
                )
            if entry.weights in tensors:
                state[key] = tensors[entry.weights]
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        arrays = checked_state(
            state, {key: entry.shape for key, entry in self._entries.items()}, strict
        )
        for key, array in arrays.items():
            entry = self._entries[key]
            if entry.is_fixed and not np.array_equal(
                array, self._session.weights(entry.weights).reshape(entry.shape)
            ):
                raise ValueError(
                    f"{key!r} is built into the layers, and differs. "
                    "Load it into the module, and import that."
                )
        self._store(arrays)

    def _store(self, arrays: Mapping[str, Array]) -> None:
        for key, array in arrays.items():
            entry = self._entries[key]
            if entry.rate:
                entry.start = int(array) - entry.rate * self._session.steps()
            elif array.size:
                is_narrow = array.dtype.kind == "f" and array.itemsize <= 4
                self._session.set_weights(
                    entry.weights, array.astype(np.float32 if is_narrow else np.float64, copy=False)
                )

    def _values(self, key: str, entry: Entry) -> Array | None:
        if entry.rate:
            return np.array(entry.start + entry.rate * self._session.steps())
        if 0 in entry.shape:
            return np.zeros(entry.shape)
        try:
            return self._session.weights(entry.weights)
        except _engine.InputError:
            notify(
                f"{key!r} is left out, since a checkpoint has only the weights that the layers use"
            )
            return None

    def _notes(self) -> dict[str, Any]:
        return super()._notes() | {
            "state_dict": {key: asdict(one) for key, one in self._entries.items()}
        }

    def _take_notes(self, notes: Mapping[str, Any]) -> None:
        super()._take_notes(notes)
        self._entries = {
            key: Entry(**entry | {"shape": tuple(entry["shape"])})
            for key, entry in notes["state_dict"].items()
        }
