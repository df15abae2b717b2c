"""Where data sets are: under the folder that TILEWISE_DATASETS names, whatever the `system`."""

import os

VARIABLE = "TILEWISE_DATASETS"
_PARTS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def _inside(path: str) -> str:
    if not os.environ.get(VARIABLE):
        raise FileNotFoundError(
            f"Tilewise does not know where the data is. Set {VARIABLE} to a folder that has {path}."
        )
    return os.path.abspath(os.path.join(os.environ[VARIABLE], path))


def _part(data_set: str) -> str:
    if data_set.lower() not in _PARTS:
        raise ValueError(f"ImageNet has no part {data_set!r}. Use train, val or test.")
    return _PARTS[data_set.lower()]


def mnist_dir(system: str | None = None) -> str:
    return _inside("mnist") + "/"


def cifar10_dir(system: str | None = None) -> str:
    return _inside("cifar10") + "/"


def imagenet_dir(
    system: str | None = None, data_set: str = "train", num_classes: int = 1000
) -> str:
    """A subset of the classes has the same images, and a list of its own."""
    return _inside(f"imagenet/{_part(data_set)}") + "/"


def imagenet_labels(
    system: str | None = None, data_set: str = "train", num_classes: int = 1000
) -> str:
    subset = "" if num_classes == 1000 else f"_{num_classes}"
    return _inside(f"imagenet/{_part(data_set)}{subset}.txt")
