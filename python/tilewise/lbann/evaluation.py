"""Runs a model once, in this process."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewise import _engine
from tilewise.arrays import Array, Spec, as_array
from tilewise.display import listening, notify
from tilewise.graph import Parents
from tilewise.lbann.experiment import Model
from tilewise.network import Network
from tilewise.settings import Several, listed
from tilewise.sources import source_of


def evaluate(
    model: Model | Parents, inputs: ArrayLike, outputs: Several[str] | None = None, **launching: Any
) -> Array | tuple[Array, ...]:
    """Returns the outputs of the named layers (default: the leaves) for flattened samples."""
    if launching:
        notify(f"{', '.join(launching)} have no effect, since evaluate launches no job")
    model = model if isinstance(model, Model) else Model(0, model)
    names = listed(outputs) or [layer.name for layer in model.layers if not layer.children]
    samples = np.atleast_2d(as_array(inputs))
    samples = samples.reshape(len(samples), -1)
    specs = {"samples": Spec(samples.shape[1:])}

    def output_of(name: str) -> Array:
        experiment = Network(model.export_proto(), name, specs, "float32", 0).experiment(
            len(samples)
        )
        experiment.add_data("test", source_of(samples, None, specs))
        with listening() as listener:
            return _engine.Session().predict(experiment.request(listener), name)

    results = tuple(map(output_of, names))
    return results[0] if len(results) == 1 else results
