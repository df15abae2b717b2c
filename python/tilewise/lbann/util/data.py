"""Data sets for the `python_dataset` reader."""

import inspect
import pickle
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tilewise import _engine, options
from tilewise.settings import build


class Sample:
    """One sample, with an attribute for each part that is not None."""

    def __init__(self, sample: Any = None, label: Any = None, response: Any = None) -> None:
        parts = {"sample": sample, "label": label, "response": response}
        vars(self).update({name: part for name, part in parts.items() if part is not None})


class SampleDims(Sample):
    """The shape of each part."""


class Dataset(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Sample: ...

    @abstractmethod
    def get_sample_dims(self) -> SampleDims: ...


class DistConvDataset(Dataset):
    """A data set that returns whole samples. The engine gives each rank its shard."""

    rank = 0
    num_io_partitions = 1


def construct_python_dataset_reader(
    dataset: Dataset,
    dataset_path: options.Path | None = None,
    role: str = "train",
    shuffle: bool = True,
    fraction_of_data_to_use: float = 1,
    validation_fraction: float = 0,
    load_module: bool = True,
    prefetch_factor: int | None = None,
    *,
    overwrite: bool = False,
) -> Any:
    """Pickles the data set, and returns a Reader message for it."""
    kind = type(dataset)
    if kind.__module__ == "__main__":
        raise ValueError(
            f"the job cannot import {kind.__name__} from the script itself. "
            "Define it in a module of its own."
        )
    path = Path(dataset_path or f"{role}_dataset.pkl").absolute()
    _engine.write_output(str(path), pickle.dumps(dataset), overwrite)
    file = Path(inspect.getfile(kind)).absolute()
    root = file.parents[kind.__module__.count(".") + (file.stem == "__init__")]
    return build(
        "Reader",
        name="python_dataset",
        role=role,
        shuffle=shuffle,
        fraction_of_data_to_use=fraction_of_data_to_use,
        validation_fraction=validation_fraction,
        python_dataset={
            "dataset_path": path,
            "module_dir": root if load_module else None,
            "prefetch_factor": prefetch_factor,
        },
    )
