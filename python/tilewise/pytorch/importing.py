"""Makes a model of a module: its inputs, its state dict, and its two modes."""

from collections.abc import Mapping
from typing import Any

import torch

from tilewise import _engine, layers
from tilewise.arrays import Spec, as_array
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, export_graph, in_running_order
from tilewise.imported import TorchModel
from tilewise.network import Network, datatype_of
from tilewise.options import Options
from tilewise.pytorch import tensors
from tilewise.pytorch.gradients import refuse_gradient_hooks
from tilewise.pytorch.lowering import (
    Lowered,
    Problem,
    describe_problems,
    plain_name,
)
from tilewise.pytorch.programs import State, lower, type_name
from tilewise.pytorch.rules import Shared
from tilewise.pytorch.tensors import Constants
from tilewise.pytorch.tracing import Wrapper, in_mode, trace
from tilewise.sources import TARGET


def _forms(output: Layer, shared: Shared, numbers: dict[Any, int]) -> dict[Layer, int]:
    """The same number for layers that compute the same in evaluation."""
    forms: dict[Layer, int] = {}
    for layer in in_running_order([output]):
        if layer in shared.idle or isinstance(layer, layers.Reshape):
            forms[layer] = forms[shared.idle.get(layer, layer.parents[0])]
            continue
        settings = layer.export_settings().SerializeToString()
        key = (
            type(layer),
            settings,
            *(one.name for one in layer.weights),
            *(forms[one] for one in layer.parents),
        )
        forms[layer] = numbers.setdefault(key, len(numbers))
    return forms


def _difference_of_modes(training: Layer, evaluation: Layer, shared: Shared) -> list[Problem]:
    numbers: dict[Any, int] = {}
    first, second = (_forms(output, shared, numbers) for output in (training, evaluation))
    if first[training] == second[evaluation]:
        return []
    common = set(first.values()) & set(second.values())
    stray = next(
        (
            layer
            for layer, form in (first | second).items()
            if form not in common and layer.parents and layer not in shared.idle
        ),
        training,
    )
    path = stray.name.partition(":")[0] or "the module itself"
    return [
        Problem(
            "self.training",
            "only dropout and batch normalization may differ between training and evaluation",
            path,
        )
    ]


def _examples(example: Any) -> tuple[dict[str, Any], list[str] | None]:
    """The tensors by their data field, and their keywords if they have some."""
    keys = list(example) if isinstance(example, Mapping) else None
    parts = (
        list(example.values())
        if keys
        else list(example)
        if isinstance(example, tuple | list)
        else [example]
    )
    if not parts or not all(
        hasattr(part, "__array__") and len(part.shape) > 0 and 0 not in part.shape for part in parts
    ):
        raise TypeError(
            "example_input must be a mini-batch: a tensor or array, "
            "or a tuple or dictionary of them."
        )
    found = [
        part if isinstance(part, torch.Tensor) else torch.tensor(as_array(part).copy())
        for part in parts
    ]
    if len({len(part) for part in found}) > 1:
        raise ValueError(
            f"the example's parts have the shapes {[tuple(part.shape) for part in found]}. "
            "Give them the same samples along axis 0."
        )
    if keys and TARGET in keys:
        raise ValueError(f"the example has {TARGET!r}, which are for fit. Leave them out.")
    names = (
        keys
        if keys and len(keys) > 1
        else ["samples", *(f"input{i}" for i in range(1, len(found)))]
    )
    return dict(zip(names, found, strict=True)), keys


def _arithmetic_of(state: State, examples: Mapping[str, Any]) -> str:
    learned = [
        x
        for x in state.tensors.values()
        if isinstance(x, torch.nn.Parameter) and x.is_floating_point()
    ]
    own = {type_name(x.dtype) for x in learned}
    given = {
        type_name(x.dtype) for x in examples.values() if x.is_floating_point() or x.is_complex()
    }
    if len(own) > 1 or own - {"float32", "float64"}:
        raise TypeError(
            f"the module's parameters have the types {sorted(own)}. "
            "Call its float(), and pass precision= for narrower products."
        )
    if own and given - own:
        raise TypeError(
            f"the example has the type {min(given - own)}, "
            f"but the module's parameters have {min(own)}."
        )
    return max(own | given, default="float32")


def _token_limit(source: Layer, needed: set[Layer]) -> int | None:
    """How many vectors the embeddings have that read an input as it is."""
    readers = [child for child in source.children if child in needed]
    limits = [_token_limit(one, needed) for one in readers if isinstance(one, layers.Reshape)]
    limits += [one.num_embeddings for one in readers if isinstance(one, layers.Embedding)]
    return min(filter(None, limits), default=None)


def import_module(
    module: Any, example: Any, choice: int | str | None, seed: int, options: Options
) -> TorchModel:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, and not a {type(module).__name__}.")
    refuse_gradient_hooks(module)
    examples, keys = _examples(example)
    state = State(module)
    dtype = _arithmetic_of(state, examples)
    datatype = datatype_of(dtype)
    shapes = {name: tuple(x.shape[1:]) for name, x in examples.items()}
    starts = {name: layers.Input(data_field=name, name=plain_name(name)) for name in examples}
    inputs = [
        Lowered(tensors.tensor(starts[name], (1, *shape)), 1) for name, shape in shapes.items()
    ]
    # Tracing would take a size of 1 for a constant. It never touches the values.
    traced = [
        torch.empty(2, *x.shape[1:], dtype=x.dtype, device=x.device) for x in examples.values()
    ]

    wrapper, shared = Wrapper(module, keys, choice), Shared(Constants())
    outputs, problems = [], []
    for is_training in (True, False):
        with in_mode(module, is_training):
            output, found = lower(
                wrapper, trace(wrapper, traced, True), inputs, state, shared, is_training
            )
        outputs.append(output)
        problems += found
    if problems := problems or _difference_of_modes(outputs[0].layer, outputs[1].layer, shared):
        raise UnsupportedError(describe_problems(problems))

    shape = outputs[0].shape
    end = layers.Identity(outputs[0].natural, name="output")
    needed = set(in_running_order([end]))
    specs = {
        name: Spec(shapes[name], type_name(x.dtype), _token_limit(starts[name], needed))
        for name, x in examples.items()
    }
    network = Network(
        export_graph([end], datatype=datatype),
        end.name,
        specs,
        dtype,
        seed,
        shape[1:] if shape[:1] == (1,) else shape,
    )

    model = object.__new__(TorchModel)
    model._adopt(network, _engine.Session(), len(next(iter(examples.values()))), options)
    state.settle()
    model._entries = state.entries
    distinct = {entry.weights: key for key, entry in state.entries.items()}
    model._store({key: as_array(state.tensors[key]) for key in distinct.values()})
    for name in sorted(shared.constants.values.keys() & network.weights.keys()):
        model._session.set_weights(name, shared.constants.values[name])
    return model
