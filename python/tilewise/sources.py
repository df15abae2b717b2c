"""Turns arrays, data sets and readers into what the engine reads."""

import copy
import json
import random
import sys
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewise import _engine
from tilewise.arrays import Array, Spec, StoredArray, as_array
from tilewise.display import listening
from tilewise.graph import Shape
from tilewise.readers import Reader
from tilewise.schema import as_text, new_message
from tilewise.settings import fill

type Specs = Mapping[str, Spec]
TARGET = "labels"
# Common dictionary keys for a sample and its target.
INPUT_KEYS = ("samples", "image", "input_ids", "x")
TARGET_KEYS = ("labels", "label", "target", "y")


class Source(ABC):
    """Samples for a model's `inputs`, perhaps with targets."""

    # With the shapes that the samples have.
    inputs: Specs
    # The number of samples, if it is known.
    count: int | None = None
    target_field = TARGET
    target_shape: Shape | None = None
    # As NumPy names the kinds of type.
    target_kind = "f"
    orientation = ""

    def reader(self) -> Any:
        return Reader("memory").message

    def reader_to_follow(self) -> Any:
        """The reader's message with an explicit orientation, for other readers to inherit."""
        message = copy.deepcopy(self.reader())
        message.volumes.orientation = self.orientation
        return message

    @abstractmethod
    def samples(self, target: Spec | None) -> _engine.Samples | None:
        """The samples for the engine. If `target` is given, includes targets checked against it."""


def _named_inputs(x: Any, inputs: Specs) -> dict[str, Any]:
    if isinstance(x, Mapping):
        if len(inputs) == 1 and not inputs.keys() & x.keys():
            return {next(iter(inputs)): _pick(x, INPUT_KEYS, "input")}
        return {name: _pick(x, [name], "input") for name in inputs}
    parts = x if isinstance(x, tuple) or (isinstance(x, list) and len(inputs) > 1) else (x,)
    if len(parts) != len(inputs):
        raise ValueError(
            f"there are {len(parts)} input(s), but the model takes {len(inputs)}: {list(inputs)}."
        )
    return dict(zip(inputs, parts, strict=True))


def _pick(item: Mapping[str, Any], keys: Sequence[str], role: str) -> Any:
    for key in keys:
        if key in item:
            return item[key]
    raise ValueError(
        f"the data has the keys {list(item)}, but its {role} must be one of {list(keys)}."
    )


def _label(field: str, inputs: Specs) -> str:
    if field == TARGET:
        return "y"
    return "x" if len(inputs) == 1 else f"the input {field!r}"


def _array_of(value: Any) -> Array | StoredArray:
    return StoredArray(value) if StoredArray.takes(value) else as_array(value)


def _view(array: Array | StoredArray, spec: Spec, name: str) -> _engine.ArrayView:
    if not isinstance(array, StoredArray):
        return _engine.ArrayView.in_memory(spec.check(array, name, is_batch=True))
    spec.check_type_and_shape(array.outline(), name, is_batch=True)
    return _engine.ArrayView.in_storage(
        array.shape, lambda begin, end: spec.check_entries(array.read(begin, end), name)
    )


class Arrays(Source):
    def __init__(self, x: Any, y: Any, inputs: Specs) -> None:
        arrays = {name: _array_of(part) for name, part in _named_inputs(x, inputs).items()}
        self.inputs = {name: inputs[name].fitted_to(one.shape[1:]) for name, one in arrays.items()}
        self.views = {
            name: _view(array, self.inputs[name], _label(name, inputs))
            for name, array in arrays.items()
        }
        self.y = None if y is None else _array_of(y)
        everything = arrays | ({} if self.y is None else {TARGET: self.y})
        if len({array.shape[:1] for array in everything.values()}) > 1:
            shapes = (
                f"{_label(name, inputs)} has the shape {one.shape}"
                for name, one in everything.items()
            )
            raise ValueError(f"{', but '.join(shapes)}. Give them the same number of samples.")
        self.count = next(iter(arrays.values())).shape[0]
        if self.y is not None:
            self.target_shape, self.target_kind = self.y.shape[1:], self.y.dtype.kind

    def samples(self, target: Spec | None) -> _engine.Samples:
        if target is None or self.y is None:
            return _engine.Samples.from_arrays(self.views)
        return _engine.Samples.from_arrays(self.views | {TARGET: _view(self.y, target, "y")})


@contextmanager
def _seeded(dataset: Any, seed: int) -> Iterator[None]:
    """Seeds the generators, so a sample is the same under any split and in a resumed run."""
    generators: list[tuple[Any, Any, Any]] = [
        (random.getstate, random.setstate, random.seed),
        (np.random.get_state, np.random.set_state, np.random.seed),
    ]
    if torch := sys.modules.get("torch"):
        own = torch.default_generator
        generators.append((own.get_state, own.set_state, own.manual_seed))
    seed %= 2**32
    states = [get() for get, _, _ in generators]
    for _, _, reseed in generators:
        reseed(seed)
    # MONAI's transforms have generators of their own.
    for owner in (dataset, getattr(dataset, "transform", None)):
        if owner is not None and hasattr(owner, "set_random_state"):
            owner.set_random_state(seed=seed)
    try:
        yield
    finally:
        for (_, restore, _), state in zip(generators, states, strict=True):
            restore(state)


def _kept(part: Any) -> Array:
    """Copies `part`, since a data set may reuse its buffer. A memmap is read in place."""
    return as_array(part) if isinstance(part, np.memmap) else as_array(part).copy(order="K")


def _crops_in(item: Any) -> list[Any]:
    """MONAI's transforms give a list of samples if they take several crops of a scan."""
    is_list = isinstance(item, list) and bool(item)
    if is_list and any(all(isinstance(one, kind) for one in item) for kind in (Mapping, tuple)):
        return list(item)
    return [item]


def _subset_indices(dataset: Any) -> str:
    """Checksums of the indices of nested PyTorch `Subset`s, to distinguish folds."""
    checksums = []
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        checksums.append(f"{zlib.crc32(np.asarray(dataset.indices, '<i8').tobytes()):08x}")
        dataset = dataset.dataset
    return " ".join(checksums)


class Items(Source):
    """A map-style data set, whose items are x, (x, y), dictionaries or lists of the last two."""

    # Serializes reads, since the random generators are global to the process.
    _turn = threading.Lock()

    def __init__(self, dataset: Any, inputs: Specs) -> None:
        self.dataset, self.inputs = dataset, inputs
        if len(dataset) == 0:
            raise ValueError("the data set has no samples.")
        with self._turn, _seeded(dataset, 0):
            self.crops = len(_crops_in(dataset[0]))
        first = self._read(0, 0)
        self.inputs = {name: spec.fitted_to(first[name].shape) for name, spec in inputs.items()}
        self.count = len(dataset) * self.crops
        if TARGET in first:
            self.target_shape, self.target_kind = first[TARGET].shape, first[TARGET].dtype.kind

    def _read(self, index: int, seed: int) -> dict[str, Array]:
        with self._turn, _seeded(self.dataset, seed):
            item, crop = divmod(index, self.crops)
            crops = _crops_in(self.dataset[item])
            if len(crops) != self.crops:
                raise ValueError(
                    f"item {item} of the data set has {len(crops)} sample(s), but the first has "
                    f"{self.crops}. Give each the same number."
                )
            parts = {name: _kept(part) for name, part in self._parts(crops[crop]).items()}
        for name, spec in self.inputs.items():
            label = f"{_label(name, self.inputs)} of sample {index}"
            spec.fitted_to(parts[name].shape).check(parts[name], label, is_batch=False)
        return parts

    def _parts(self, item: Any) -> dict[str, Any]:
        x, y = item, None
        if isinstance(item, Mapping):
            y = next((item[key] for key in TARGET_KEYS if key in item), None)
        elif isinstance(item, tuple | list) and len(item) == len(self.inputs) + 1:
            x, y = item[0] if len(item) == 2 else tuple(item[:-1]), item[-1]
        return _named_inputs(x, self.inputs) | ({} if y is None else {TARGET: y})

    def samples(self, target: Spec | None) -> _engine.Samples:
        def fetch(index: int, seed: int) -> dict[str, Array]:
            parts = self._read(index, seed)
            y = parts.pop(TARGET, None)
            if target is not None:
                if y is None:
                    raise ValueError(f"sample {index} has no target, but sample 0 has one.")
                parts[TARGET] = target.check(y, f"y of sample {index}", is_batch=False)
            return parts

        samples = _engine.Samples.from_function(len(self.dataset) * self.crops, fetch)
        samples.identity = _subset_indices(self.dataset)
        return samples


class Rows:
    """Wraps lazy arrays, such as Dask's, as a data set that reads one sample at a time."""

    def __init__(self, *arrays: Any) -> None:
        if len({array.shape[0] for array in arrays}) > 1:
            raise ValueError(
                f"x has the shape {arrays[0].shape}, but y has {arrays[1].shape}. "
                "Give them the same number of samples."
            )
        self.arrays = arrays

    def __len__(self) -> int:
        return int(self.arrays[0].shape[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(array[index] for array in self.arrays)


class Files(Source):
    def __init__(self, reader: Reader, inputs: Specs) -> None:
        self.message = reader.message
        root = fill(
            new_message("LbannPB"),
            {"data_reader": {"reader": self.message}, "trainer": {"mini_batch_size": 1}},
        )
        root.data_reader.reader[0].role = "train"
        with listening() as listener:
            request = _engine.Request(as_text(root), [], {}, listener)
            found = json.loads(_engine.Session.outline(request, ""))
        self.orientation = found["orientation"]
        shapes = {name: tuple(shape) for name, shape in found["fields"].items()}
        self.inputs = {
            name: spec.fitted_to(_pick(shapes, [name], "input")) for name, spec in inputs.items()
        }
        for name, spec in self.inputs.items():
            if (shape := shapes[name]) != spec.shape:
                raise ValueError(
                    f"the reader's samples have the shape {shape}, "
                    f"but the model takes {spec.shape}."
                )
        for name in ("responses", "label_reconstruction", TARGET):
            if name in shapes:
                self.target_field, self.target_shape = name, shapes[name]
                self.target_kind = "i" if name == "label_reconstruction" else "f"

    def reader(self) -> Any:
        return self.message

    def samples(self, target: Spec | None) -> None:
        return None


def source_of(x: Any, y: Any, inputs: Specs) -> Source:
    if StoredArray.takes(x):
        return Arrays(x, y, inputs)
    if hasattr(x, "chunks") and hasattr(x, "shape"):
        return Items(
            Rows(x) if y is None else Rows(x, y if hasattr(y, "shape") else as_array(y)), inputs
        )
    has_items = isinstance(x, list) and bool(x) and isinstance(_crops_in(x[0])[0], tuple | Mapping)
    if hasattr(x, "__array__") or (isinstance(x, list | tuple | Mapping) and not has_items):
        return Arrays(x, y, inputs)
    is_map_style = (
        hasattr(x, "__len__") and hasattr(x, "__getitem__") and not isinstance(x, str | bytes)
    )
    if not is_map_style and not isinstance(x, Reader):
        raise TypeError(
            f"x has the type {type(x).__name__}, "
            f"but the model takes an array of {next(iter(inputs.values())).dtype}, a data set with "
            "__len__ and __getitem__, or one of tilewise.readers."
        )
    if y is not None:
        raise TypeError("a data set or a reader brings its own targets. Leave out y.")
    return Files(x, inputs) if isinstance(x, Reader) else Items(x, inputs)


def batch_sizes(batch_size: int, sources: Sequence[Source]) -> list[int]:
    """Those that passes over the sources may have, the greatest first."""
    sizes: set[int] = set()
    for source in sources:
        if source.count is None:
            sizes.update(range(1, batch_size + 1))
        else:
            sizes |= {min(batch_size, source.count), source.count % batch_size} - {0}
    return sorted(sizes, reverse=True)


def placeholder(inputs: Specs, target_shape: Shape | None = None, count: int = 1) -> Source:
    """Zeros that take no memory, for calls that need just the shapes."""

    def zeros(shape: Shape) -> Array:
        return np.broadcast_to(np.zeros((), bool), (count, *shape))

    unlimited = {name: Spec(spec.shape) for name, spec in inputs.items()}
    x = {name: zeros(spec.shape) for name, spec in inputs.items()}
    return Arrays(x, None if target_shape is None else zeros(target_shape), unlimited)
