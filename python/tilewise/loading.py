"""Opens saved models and checkpoints."""

import json
import os
from typing import Any, NamedTuple

from tilewise import _engine
from tilewise.arrays import Spec
from tilewise.display import listening
from tilewise.network import Network
from tilewise.options import Path
from tilewise.schema import parse_experiment
from tilewise.settings import Optimizer

# Of the notes that a saved model has beside its checkpoint.
NOTES_VERSION = 2


class StoredOptimizer(Optimizer):
    """The one that a model was last trained with."""

    def __init__(self, message: str, values: dict[str, Any]) -> None:
        vars(self).update(values, message=message, fields=tuple(values))


class Saved(NamedTuple):
    network: Network
    session: _engine.Session
    batch_size: int
    # Empty for a checkpoint of the program.
    notes: dict[str, Any]


def read_saved(folder: Path, layer: str | None) -> Saved:
    session = _engine.Session()
    with listening() as listener:
        found = json.loads(session.load(os.fspath(folder), layer or "", listener))
    notes = json.loads(session.notes) if session.notes.startswith('{"version"') else {}
    if notes.get("version", 0) > NOTES_VERSION:
        raise ValueError(f"a later release of Tilewise saved '{folder}'. Use that one.")
    root = parse_experiment(found["experiment"])
    if notes.get("version") == 1:
        # That version gave PyTorch's batch norm a floor on its variance, which only training has.
        for one in root.model.layer:
            if one.batch_normalization.unbiased_running_variance:
                one.batch_normalization.no_variance_floor = True
    output = found["layer"]
    fields = [one.input.data_field for one in root.model.layer if one.HasField("input")]
    inputs = {name: Spec(tuple(found["fields"][name])) for name in fields}
    if notes:
        inputs = {
            name: Spec(**spec | {"shape": tuple(spec["shape"])})
            for name, spec in notes["inputs"].items()
        }
    shape = tuple(notes["output_shape"]) if output == notes.get("output") else None
    dtype = notes.get("dtype", "float32")
    network = Network(root.model, output, inputs, dtype, root.trainer.random_seed, shape)
    network.class_axis = None if shape is None else notes.get("class_axis")
    if shape is not None:
        network.found_axis = notes.get("found_axis", network.found_axis)
    return Saved(network, session, root.trainer.mini_batch_size, notes)
