"""A model that came from PyTorch, and keeps its state dict's names. It runs without PyTorch."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import asdict
from types import MappingProxyType
from typing import Any

import numpy as np

from tilewise import _engine
from tilewise.arrays import Array
from tilewise.display import notify
from tilewise.model import Model
from tilewise.network import Experiment, Network, only_evaluate
from tilewise.sources import Source
from tilewise.state_dict import Entry, checked_state


class TorchModel(Model, saved_with="state_dict"):
    """What `tilewise.from_torch` returns."""

    _entries: dict[str, Entry]
    # The items of the state dict that are not tensors. They are not saved.
    _extras: Mapping[str, Any] = MappingProxyType({})
    # Traces the module again, for sizes that the stored calls refuse. A loaded model has none.
    _importer: Any = None

    def _prepare(
        self, batch_size: int | None, *sources: Source, trains: bool = False
    ) -> tuple[Network, Experiment]:
        batch_size = self._batch_size(batch_size)
        inputs, network = sources[0].inputs, self._network
        if self._importer and self._importer.cover(inputs, batch_size, sources, trains):
            network.model = self._importer.layers()
            self._store_constants()
        if any(spec.shape != network.inputs[name].shape for name, spec in inputs.items()):
            network = network.resized(inputs, trains)
        if self._importer:
            network.results = self._importer.results(inputs)
        experiment = network.experiment(batch_size)
        if not trains:
            only_evaluate(experiment.root.model)
        return network, experiment

    def _store_constants(self) -> None:
        for name, values in self._importer.take_constants().items():
            self._session.set_weights(name, values)

    def state_dict(self) -> dict[str, Any]:
        """Tensors for the original module's `load_state_dict`, whole on every rank."""
        import torch

        tensors: dict[str, Any] = {}
        state = OrderedDict(self._extras)
        for key, entry in self._entries.items():
            if entry.weights not in tensors and (array := self._values(key, entry)) is not None:
                dtype, values = getattr(torch, entry.dtype), torch.from_numpy(array)
                values = (
                    torch.view_as_complex(values.reshape(-1, 2)) if dtype.is_complex else values
                )
                tensors[entry.weights] = values.reshape(entry.shape).to(dtype)
            if entry.weights in tensors:
                state[key] = tensors[entry.weights]
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        shapes = {key: entry.shape for key, entry in self._entries.items()}
        has_complex = any(entry.dtype.startswith("complex") for entry in self._entries.values())
        state = {key: value for key, value in state.items() if key not in self._extras}
        arrays = checked_state(state, shapes, strict, has_complex)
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
                if entry.dtype.startswith("complex"):
                    array = np.stack([array.real, array.imag], -1)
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
