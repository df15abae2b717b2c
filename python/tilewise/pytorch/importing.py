"""`tilewise.from_torch`: checks a module and its example, and makes a model with its state dict."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from tilewise import _engine
from tilewise.arrays import Spec, as_array
from tilewise.errors import UnsupportedError
from tilewise.imported import TorchModel
from tilewise.network import Network
from tilewise.options import Options
from tilewise.pytorch.importer import OUTPUT, Importer
from tilewise.pytorch.stored_graphs import plain_name, require_exact
from tilewise.pytorch.tracing import TraceFailure
from tilewise.sources import TARGET
from tilewise.state_dict import Entry


def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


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


def _arithmetic_of(tensors: Mapping[str, Any], examples: Mapping[str, Any]) -> str:
    learned = [
        x for x in tensors.values() if isinstance(x, torch.nn.Parameter) and x.is_floating_point()
    ]
    own = {_type_name(x.dtype) for x in learned}
    given = {
        _type_name(x.dtype) for x in examples.values() if x.is_floating_point() or x.is_complex()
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


def _refuse_gradient_hooks(module: Any) -> None:
    hooked = [
        name
        for name, one in module.named_parameters()
        if one._backward_hooks or one._post_accumulate_grad_hooks
    ]
    hooked += [
        path or "the module"
        for path, part in module.named_modules()
        if part._backward_hooks or part._backward_pre_hooks
    ]
    if hooked:
        raise UnsupportedError(
            f"{hooked[0]} has a hook on its gradient, which a model cannot run. "
            "Remove it, or use tilewise.compile."
        )


def _entries_of(tensors: Mapping[str, Any]) -> dict[int, Entry]:
    """By the identity of their tensors, so that tied keys share one."""
    entries: dict[int, Entry] = {}
    for key, values in tensors.items():
        if values.is_meta or torch.nn.parameter.is_lazy(values):
            raise UnsupportedError(f"the state dict's {key!r} is not a tensor with values.")
        new = Entry(plain_name(key), tuple(values.shape), _type_name(values.dtype))
        entries.setdefault(id(values), new)
    return entries


def import_module(
    module: Any, example: Any, choice: int | str | None, seed: int, options: Options
) -> TorchModel:
    _refuse_gradient_hooks(module)
    examples, keywords = _examples(example)
    state = module.state_dict(keep_vars=True)
    tensors = {key: values for key, values in state.items() if torch.is_tensor(values)}
    entries, dtype = _entries_of(tensors), _arithmetic_of(tensors, examples)
    inputs = {
        name: Spec(tuple(x.shape[1:]), _type_name(x.dtype), is_resizable=True)
        for name, x in examples.items()
    }
    batch_size = len(next(iter(examples.values())))
    importer = Importer(module, inputs, keywords, choice, dtype, entries)
    importer.begin(batch_size)
    try:
        for key, values in tensors.items():
            if entries[id(values)].weights in importer.graphs.variables:
                require_exact(values, dtype, repr(key))
    except TraceFailure as failure:
        raise UnsupportedError(f"{failure.reason}.") from None

    specs = {
        name: dataclasses.replace(spec, limit=importer.limits.get(name))
        for name, spec in inputs.items()
    }
    shape = importer.results(inputs).shapes(False, importer.batch_size)[0][1:]
    network = Network(importer.layers(), OUTPUT, specs, dtype, seed, shape)
    network.found_axis = importer.class_axis
    model = object.__new__(TorchModel)
    model._adopt(network, _engine.Session(), batch_size, options)
    model._entries = {key: entries[id(values)] for key, values in tensors.items()}
    model._importer = importer
    model._extras = {key: value for key, value in state.items() if key not in tensors}
    distinct = {entry.weights: key for key, entry in model._entries.items()}
    model._store({key: as_array(tensors[key]) for key in distinct.values()})
    model._store_constants()
    return model
