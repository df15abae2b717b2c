"""Checks that the Python state behind a trace is still the same."""

import operator
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from tilewise import _engine
from tilewise.pytorch.watching import Entry, Watch, is_plain, same_array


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


def _is_quiet(container: Any) -> bool:
    """A dictionary other than a module's globals, which a script changes all the time."""
    return isinstance(container, dict) and "__builtins__" not in container


class _Expectation:
    """Some entries and lengths of containers."""

    def __init__(self, entries: list[Entry], copies: list[tuple[Any, Any]]) -> None:
        self.containers, self.keys, self.values = ([one[i] for one in entries] for i in range(3))
        self.sized = [container for container, _ in copies]
        self.lengths = [len(copy) for _, copy in copies]

    def present_values(self) -> list[Any] | None:
        """None if a key or a length has changed."""
        if list(map(len, self.sized)) != self.lengths:
            return None
        try:
            return list(map(operator.getitem, self.containers, self.keys))
        except LookupError:
            return None

    def holds(self) -> bool:
        values = self.present_values()
        return values is not None and all(map(operator.is_, values, self.values))


class Guard:
    """`tensors` are those that the trace read. An entry may get another of the same signature."""

    def __init__(self, watch: Watch, tensors: list[Any]) -> None:
        # The quiet containers are read only once the interpreter has reported a change to one.
        self._quiet, self._others = (
            _Expectation(
                [one for one in watch.entries if _is_quiet(one.container) == is_quiet],
                [one for one in watch.copies if _is_quiet(one[0]) == is_quiet],
            )
            for is_quiet in (True, False)
        )
        _engine.watch_dicts(self._quiet.containers + self._quiet.sized)
        self._checked_at = -1
        self._arrays = watch.arrays
        self.tensors = tensors
        self._signatures = list(map(signature, tensors))
        self._note_tensors()

    def _note_tensors(self) -> None:
        self._tensor_guards = TensorGuards(
            *self.tensors,
            dynamic_dims_sizes=[list(tensor.shape) for tensor in self.tensors],
            dynamic_dims_strides=[list(tensor.stride()) for tensor in self.tensors],
        )

    def holds(self) -> bool:
        changes = _engine.dict_changes()
        if (changes == self._checked_at or self._quiet.holds()) and self._others.holds():
            self._checked_at = changes
        elif not self._follow():
            return False
        if self._arrays and not all(same_array(*pair) for pair in self._arrays):
            return False
        # PyTorch's check is quick, but also fails in another mode of the dispatcher.
        if not self._tensor_guards.check(*self.tensors):
            if list(map(signature, self.tensors)) != self._signatures:
                return False
            self._note_tensors()
        return True

    def _follow(self) -> bool:
        """Takes new values that are as good as the old ones."""
        read = set(map(id, self.tensors))
        successors: dict[int, Any] = {}
        found = []
        for part in (self._quiet, self._others):
            if (values := part.present_values()) is None:
                return False
            found.append((part, values))
            for old, new in zip(part.values, values, strict=True):
                if id(old) in read:
                    # Tied entries must stay tied.
                    if not torch.is_tensor(new) or successors.setdefault(id(old), new) is not new:
                        return False
                elif not are_equal(old, new, read):
                    return False
        tensors = [successors.get(id(tensor), tensor) for tensor in self.tensors]
        if len(set(map(id, tensors))) < len(tensors):
            return False
        for part, values in found:
            # A new container is compared on each call, since only the old one is watched.
            part.values = [
                new if torch.is_tensor(new) or is_plain(new) else old
                for old, new in zip(part.values, values, strict=True)
            ]
        if not all(map(operator.is_, tensors, self.tensors)):
            self.tensors = tensors
        return True
