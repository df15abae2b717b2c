"""Serves the samples of a user's Python data set to Tilewise, over descriptor 3.

A request is a sample's number and a seed, as two 64-bit integers. A reply is the length of a JSON
header, the header, and the entries of each field as doubles. The first reply comes unasked.
"""

import array
import importlib
import importlib.util
import json
import pickle
import random
import signal
import socket
import struct
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

FIELDS = {"samples": "sample", "labels": "label", "responses": "response"}
# The number of samples, each field's extents, and a function that returns a sample's fields.
Source = tuple[int, dict[str, Any], Callable[[int], dict[str, Any]]]


def from_functions(settings: dict[str, str]) -> Source:
    module = importlib.import_module(settings["module"])
    count, dims, sample = (
        getattr(module, settings[f"{name}_function"])
        for name in ("num_samples", "sample_dims", "sample")
    )
    return count(), {"samples": dims()}, lambda index: {"samples": sample(index)}


class Parts:
    """Stands in for LBANN's Sample and SampleDims."""

    def __init__(self, sample: Any = None, label: Any = None, response: Any = None) -> None:
        self.sample, self.label, self.response = sample, label, response


def provide_lbann_classes() -> None:
    """A pickled data set derives from a class of LBANN's, which need not be installed."""
    if importlib.util.find_spec("lbann") is not None:
        return
    top, util, data = map(types.ModuleType, ("lbann", "lbann.util", "lbann.util.data"))
    vars(top).update(util=util)
    vars(util).update(data=data)
    vars(data).update(Dataset=type("Dataset", (), {}), Sample=Parts, SampleDims=Parts)
    sys.modules.update({module.__name__: module for module in (top, util, data)})


def from_pickle(settings: dict[str, str]) -> Source:
    provide_lbann_classes()
    with open(settings["dataset_path"], "rb") as file:
        dataset = pickle.load(file)

    def parts(whole: Any) -> dict[str, Any]:
        found = {field: getattr(whole, name, None) for field, name in FIELDS.items()}
        return {field: part for field, part in found.items() if part is not None}

    return len(dataset), parts(dataset.get_sample_dims()), lambda index: parts(dataset[index])


def as_doubles(values: Any) -> bytes:
    if hasattr(values, "__array__"):
        return bytes(sys.modules["numpy"].asarray(values, dtype="d").tobytes())
    if not hasattr(values, "__iter__"):
        return struct.pack("d", values)
    items = list(values)
    try:
        return array.array("d", items).tobytes()
    except TypeError:
        if any(isinstance(item, str) for item in items):
            raise
        return b"".join(map(as_doubles, items))


def seed_all(seed: int) -> None:
    """A sample gets the same random numbers in any worker, and in a resumed run."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def reply(channel: socket.socket, header: dict[str, Any], *blocks: bytes) -> None:
    text = json.dumps(header).encode()
    channel.sendall(struct.pack("q", len(text)) + text)
    for block in blocks:
        channel.sendall(block)


def report(channel: socket.socket, error: BaseException) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith("<")]
    lines = traceback.format_exception_only(type(error), error) + traceback.format_list(own)
    reply(channel, {"error": "".join(lines).strip().encode(errors="replace").decode()})


def serve(channel: socket.socket, settings: dict[str, str]) -> None:
    sys.path.insert(0, settings["module_dir"] or ".")
    # Every worker must build the same data set.
    if importlib.util.find_spec("numpy") is not None:
        importlib.import_module("numpy")
    seed_all(int(settings["seed"]))
    size, dims, fetch = (from_pickle if "dataset_path" in settings else from_functions)(settings)
    shapes = {
        field: [int(extent) for extent in (shape if hasattr(shape, "__iter__") else [shape])]
        for field, shape in dims.items()
    }
    reply(channel, {"size": int(size), "shapes": shapes})
    while request := channel.recv(16, socket.MSG_WAITALL):
        index, seed = struct.unpack("qq", request)
        seed_all(seed)
        blocks = {field: as_doubles(part) for field, part in sorted(fetch(index).items())}
        sizes = {field: len(block) // 8 for field, block in blocks.items()}
        reply(channel, {"entries": sizes}, *blocks.values())


def main() -> None:
    # Ignore job-wide signals: Tilewise handles them, and still needs its last step's samples.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    with socket.socket(fileno=3) as channel:
        channel.set_inheritable(False)
        try:
            serve(channel, dict(zip(sys.argv[1::2], sys.argv[2::2])))  # noqa: B905
        except BaseException as error:
            report(channel, error)


if __name__ == "__main__":
    main()
