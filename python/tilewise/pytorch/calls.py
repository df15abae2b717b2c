"""The arguments of one call of a module, and the key of its program."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tilewise.lazy_array import LazyArray
from tilewise.pytorch.devices import autocast_type, gpu_settings
from tilewise.pytorch.file_tensors import FileTensor
from tilewise.pytorch.guards import signature
from tilewise.pytorch.programs import Program
from tilewise.pytorch.tape import Untraceable
from tilewise.pytorch.tracing import Trace, trace
from tilewise.pytorch.trees import flatten
from tilewise.pytorch.watching import is_plain


def _is_record(value: Any) -> bool:
    """A dataclass that brings tensors, such as a mini-batch."""
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    fields = getattr(value, "__dict__", {}).values() if is_instance else ()
    return any(isinstance(field, torch.Tensor | LazyArray) for field in fields)


class Call:
    """The arguments of one call, and all else outside the module that decides its program."""

    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.arguments = module, (args, kwargs)
        self._structure = None
        self._leaves: Any = args
        if kwargs or not all(map(torch.is_tensor, args)):
            self._leaves, self._structure = flatten((args, kwargs), _is_record)
            if files := {id(x): FileTensor(x) for x in self._leaves if isinstance(x, LazyArray)}:
                self._leaves = [files.get(id(x), x) for x in self._leaves]
                self.arguments = self._structure.build(self._leaves)
        self.tensors = list({id(x): x for x in self._leaves if torch.is_tensor(x)}.values())
        places = {id(x): place for place, x in enumerate(self.tensors)}
        modes = (
            torch.is_grad_enabled(),
            autocast_type("cpu"),
            torch.cuda.is_initialized() and (autocast_type("cuda"), gpu_settings()),
            torch.get_default_dtype(),
            torch.get_num_threads(),
        )
        self.shapes = ([(type(x), *signature(x)) for x in self.tensors], modes)
        self.key = (
            self.shapes,
            self._structure,
            [places.get(id(x)) or _key_of(x) for x in self._leaves],
        )

    def trace(self, forward: Callable[..., Any], device: Any) -> Trace:
        def call(*stand_ins: Any) -> Any:
            by_identity = dict(zip(map(id, self.tensors), stand_ins, strict=True))
            leaves = [by_identity.get(id(leaf), leaf) for leaf in self._leaves]
            if self._structure is None:
                return forward(*leaves)
            arguments = self._structure.build(leaves)
            result = forward(*arguments[0], **arguments[1])
            after, structure = flatten(arguments, _is_record)
            if structure != self._structure or list(map(id, after)) != list(map(id, leaves)):
                raise Untraceable("it changes a list or a dictionary among its arguments")
            return result

        others = [leaf for leaf in self._leaves if not torch.is_tensor(leaf)]
        return trace(call, self.tensors, [self.module, forward, *others], device=device)

    def run(self, program: Program) -> Any:
        if not torch.overrides.has_torch_function(self.tensors):
            return program.run(self.tensors)
        # A subclass such as MONAI's MetaTensor wraps the results, as it does any function's.
        structures = []

        @functools.wraps(Program.run)
        def run_flat(*tensors: Any) -> Any:
            with torch._C.DisableTorchFunctionSubclass():
                leaves, structure = pytree.tree_flatten(program.run(tensors))
            structures.append(structure)
            return leaves

        leaves = torch.overrides.handle_torch_function(run_flat, self.tensors, *self.tensors)
        return pytree.tree_unflatten(leaves, structures[0])


class _Identity:
    """Compares an object by identity, and keeps it alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _key_of(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return 0
    return (type(leaf), leaf) if is_plain(leaf) else _Identity(leaf)
