"""Opens saved models and checkpoints."""

import json
import os
from typing import Any, Unpack

from tilewise import _engine
from tilewise.arrays import Spec
from tilewise.display import listening
from tilewise.imported import Entry, TorchModel
from tilewise.model import NOTES_VERSION, Model
from tilewise.network import Network
from tilewise.options import Options, Path
from tilewise.schema import parse_experiment
from tilewise.settings import Optimizer


class StoredOptimizer(Optimizer):
    """The one that a model was last trained with."""

    def __init__(self, message: str, values: dict[str, Any]) -> None:
        vars(self).update(values, message=message, fields=tuple(values))


def load(folder: Path, layer: str | None = None, **options: Unpack[Options]) -> Model:
    """Opens what `save` wrote, or the latest checkpoint of `fit` or of the program, on any ranks.

    The model's output is `layer`, or else what the objective compared with the targets.
    """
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

    model = object.__new__(TorchModel if "state_dict" in notes else Model)
    network = Network(root.model, output, inputs, dtype, root.trainer.random_seed, shape)
    model._adopt(network, session, root.trainer.mini_batch_size, options)
    model.class_axis = None if shape is None else notes.get("class_axis")
    model._loss = notes.get("loss")
    model._optimizer = StoredOptimizer(*notes["optimizer"]) if notes.get("optimizer") else None
    if isinstance(model, TorchModel):
        model._entries = {
            key: Entry(**entry | {"shape": tuple(entry["shape"])})
            for key, entry in notes["state_dict"].items()
        }
    return model
