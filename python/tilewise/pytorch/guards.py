"""Checks that the Python state behind a trace is still the same."""

import operator
from typing import Any

import torch

from tilewise.pytorch.watching import HOOKS, Watch, is_plain, same_array

_requires_grad = operator.attrgetter("requires_grad")


def signature(tensor: Any) -> tuple[Any, ...]:
    """All that a trace may depend on, besides the entries."""
    if tensor.layout != torch.strided or torch.nn.parameter.is_lazy(tensor):
        return (id(tensor),)
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad


def are_equal(a: Any, b: Any, read: Any = ()) -> bool:
    """Tensors are equal if their signatures are, unless their identities are among `read`."""
    if a is b:
        return True
    if torch.is_tensor(a) and torch.is_tensor(b):
        return id(a) not in read and signature(a) == signature(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return list(a) == list(b) and are_equal(list(a.values()), list(b.values()), read)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(are_equal(*pair, read) for pair in zip(a, b, strict=True))
    return is_plain(a) and bool(a == b)


class Guard:
    """`tensors` are those that the trace read. An entry may get another of the same signature."""

    def __init__(self, watch: Watch, tensors: list[Any]) -> None:
        # PyTorch never replaces a module's tables of hooks, most of which are empty.
        empty = {id(container) for container, copy in watch.copies if not copy}
        entries = [one for one in watch.entries if id(one.value) not in empty or one.key not in HOOKS]
        self._containers, self._keys, self._values = (
            [one[part] for one in entries] for part in range(3)
        )
        self._sized = [container for container, _ in watch.copies]
        self._lengths = [len(copy) for _, copy in watch.copies]
        self._arrays = watch.arrays
        self.tensors = tensors
        self._signatures = list(map(signature, tensors))
        self._note_memory()

    def _note_memory(self) -> None:
        # The aliases keep the memory, so that no other tensor can get its address.
        self._aliases = [tensor.detach() for tensor in self.tensors]
        self._gradients = list(map(_requires_grad, self.tensors))

    def holds(self) -> bool:
        try:
            values = list(map(operator.getitem, self._containers, self._keys))
        except LookupError:
            return False
        if not all(map(operator.is_, values, self._values)) and not self._follow(values):
            return False
        if list(map(len, self._sized)) != self._lengths:
            return False
        if self._arrays and not all(same_array(*pair) for pair in self._arrays):
            return False
        return self._have_same_memory() or self._have_same_signatures()

    def _have_same_memory(self) -> bool:
        if list(map(_requires_grad, self.tensors)) != self._gradients:
            return False
        try:
            return all(map(torch.Tensor.is_set_to, self.tensors, self._aliases))
        except RuntimeError:
            return False

    def _have_same_signatures(self) -> bool:
        if list(map(signature, self.tensors)) != self._signatures:
            return False
        self._note_memory()
        return True

    def _follow(self, values: list[Any]) -> bool:
        """Takes new values that are as good as the old ones."""
        read, successors = set(map(id, self.tensors)), {}  # type: ignore[var-annotated]
        for old, new in zip(self._values, values, strict=True):
            if id(old) in read:
                # Tied entries must stay tied.
                if not torch.is_tensor(new) or successors.setdefault(id(old), new) is not new:
                    return False
            elif not are_equal(old, new, read):
                return False
        tensors = [successors.get(id(tensor), tensor) for tensor in self.tensors]
        if len(set(map(id, tensors))) < len(tensors):
            return False
        # A new container is compared on each call, since only the old one is watched.
        self._values = [
            new if torch.is_tensor(new) or is_plain(new) else old
            for old, new in zip(self._values, values, strict=True)
        ]
        self.tensors = tensors
        return True
