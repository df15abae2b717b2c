"""Finds the Python state that a module's code may read or change while it is traced.

It watches the attributes, globals and closure variables that the running code names, and all that
the lists and dictionaries among them hold. It takes each before the code that names it starts.
"""

import collections
import contextlib
import enum
import functools
import logging
import os
import random
import re
import sys
import sysconfig
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import torch

from tilewise.pytorch.side_effects import LOGS, is_output, outside_read
from tilewise.pytorch.tape import Untraceable

PLAIN = (
    *(bool, int, float, complex, str, bytes, type(None), type(...), enum.Enum, range, np.generic),
    *(torch.dtype, torch.device, torch.memory_format, torch.layout, PurePath),
)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Stands for a key that a container lacks.
MISSING = object()

_TORCH = str(Path(torch.__file__).parent)
_FIXED = (_TORCH, str(Path(__file__).parents[1]), "<frozen")
_STANDARD, _INSTALLED = sysconfig.get_path("stdlib"), ("site-packages", "dist-packages")
# The library's code that looks at files on its caller's behalf.
_PATHS = (f"{_STANDARD}/pathlib", "<frozen genericpath")


def is_plain(value: Any) -> bool:
    """Whether it is hashable, and never changes."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_plain, value))
    return isinstance(value, PLAIN)


@functools.cache
def _is_fixed_file(path: str) -> bool:
    """The state of PyTorch, Tilewise and Python's own library is no part of a module's."""
    is_installed = any(folder in path for folder in _INSTALLED)
    return path.startswith(_FIXED) or (path.startswith(_STANDARD) and not is_installed)


def _is_fixed(owner: type | types.ModuleType) -> bool:
    home = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if home is None or vars(home).get("__name__") == "__main__":
        return False
    return _is_fixed_file(vars(home).get("__file__") or "<frozen")


def _is_importing(frame: types.FrameType | None) -> bool:
    """Whether the traced code has begun an import, which runs just once."""
    while frame and frame.f_globals.get("__name__") != "tilewise.pytorch.tracing":
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


class Cell:
    """A closure variable, as a container with one key."""

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def __getitem__(self, _key: Any) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return MISSING

    def __setitem__(self, _key: Any, value: Any) -> None:
        self.cell.cell_contents = value


class ClassAttributes:
    """A class's own attributes, as a container that can be written to."""

    def __init__(self, owner: type) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return vars(self.owner)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.owner, name, value)


class Entry(NamedTuple):
    container: Any
    key: Any
    value: Any


def look_up(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict.get(container, key, MISSING)
    try:
        return container[key]
    except LookupError:
        return MISSING


def _generator_state(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """The getter and the setter of the state of a random generator of Python or NumPy."""
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return generator.getstate, generator.setstate
    if isinstance(generator, np.random.RandomState):
        return functools.partial(generator.get_state, legacy=False), generator.set_state
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return lambda: bits.state, functools.partial(setattr, bits, "state")
    return None


class Watch:
    def __init__(self, *roots: Any) -> None:
        self.entries: list[Entry] = []
        # The containers whose keys matter, each with a shallow copy.
        self.copies: list[tuple[Any, Any]] = []
        self.arrays: list[tuple[Any, Any]] = []
        self.has_drawn = False
        self.has_printed = False
        self._generators: list[tuple[Any, Any, Any]] = []
        self._seen: dict[int, Any] = {}
        self._names = {"_parameters", "_buffers", "_modules", "training", "forward", *HOOKS}
        # The namespaces that have each name that no code has used yet.
        self._waiting: dict[str, list[Any]] = collections.defaultdict(list)
        self._globals: set[tuple[int, str]] = set()
        self._unvisited = [*roots, random.random.__self__, np.random.mtrand._rand]  # type: ignore[attr-defined]
        self._visit_all()

    def _add(self, container: Any, key: Any) -> None:
        value = look_up(container, key)
        if value is not MISSING:
            self.entries.append(Entry(container, key, value))
            self._unvisited.append(value)

    def _add_namespace(self, namespace: Any, names: Any) -> None:
        for name in list(names):
            if name in self._names:
                self._add(namespace, name)
            else:
                self._waiting[name].append(namespace)

    def _use_name(self, name: str) -> None:
        self._names.add(name)
        for namespace in self._waiting.pop(name, ()):
            self._add(namespace, name)

    def _visit_all(self) -> None:
        while self._unvisited:
            value = self._unvisited.pop()
            if type(value) is str:
                self._use_name(value)
            elif not isinstance(value, PLAIN) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def _visit(self, value: Any) -> None:
        if isinstance(value, torch.Tensor | logging.Logger) or hasattr(type(value), "is_unwatched"):
            return
        if isinstance(value, np.ndarray):
            self.arrays.append((value, value.copy()))
        elif state := _generator_state(value):
            self._generators.append((*state, state[0]()))
        elif isinstance(value, type):
            if not _is_fixed(value):
                self._add_namespace(ClassAttributes(value), vars(value))
                self._unvisited += value.__bases__
        elif isinstance(value, types.ModuleType):
            if not _is_fixed(value):
                self._add_namespace(vars(value), vars(value))
        elif isinstance(value, types.FunctionType):
            for cell in value.__closure__ or ():
                self._add(Cell(cell), None)
            self._unvisited += [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
        elif isinstance(value, types.MethodType):
            self._unvisited += [value.__self__, value.__func__]
        elif isinstance(value, functools.partial):
            self._unvisited += [value.func, value.args, value.keywords]
        elif isinstance(value, staticmethod | classmethod | property):
            self._unvisited.append(value.fget if isinstance(value, property) else value.__func__)
        else:
            self._visit_object(value)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, dict) and type(value).__getitem__ is not dict.__getitem__:
            # Reading its entries would run code.
            self.copies.append((value, dict(dict.items(value))))
            self._unvisited += dict.values(value)
            return
        if isinstance(value, dict | list | set | collections.deque):
            self.copies.append((value, dict(value) if isinstance(value, dict) else list(value)))
        if isinstance(value, dict | list | tuple | collections.deque) and not is_plain(value):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._add(value, key)
        elif isinstance(value, tuple):
            self._unvisited += value
        if type(value) is not collections.OrderedDict:
            self._unvisited.append(type(value))
            with contextlib.suppress(AttributeError):
                attributes = object.__getattribute__(value, "__dict__")
                self.copies.append((attributes, dict(attributes)))
                self._add_namespace(attributes, attributes)

    def _enter(self, code: types.CodeType, frame: types.FrameType) -> bool:
        """Returns false if it should see the code's next start too."""
        path = code.co_filename
        is_fixed = _is_fixed_file(path)
        self.has_printed |= code is LOGS
        if is_fixed and path != random.__file__ and not path.startswith(f"{_TORCH}/nn"):
            return True
        if _is_importing(frame):
            return False
        self.has_drawn |= path == random.__file__
        texts = [constant for constant in code.co_consts if isinstance(constant, str)]
        for name in (*code.co_names, *texts):
            self._use_name(name)
        if not is_fixed:
            for name in code.co_names:
                if (id(frame.f_globals), name) not in self._globals:
                    self._globals.add((id(frame.f_globals), name))
                    self._add(frame.f_globals, name)
            if {"environ", "getenv"}.intersection(code.co_names):
                self._unvisited.append(os.environ._data)  # type: ignore[attr-defined]
        if "getattr" in code.co_names:
            # As in getattr(self, f"scale{i}").
            stems = tuple(filter(None, (re.split("[%{]", text)[0] for text in texts)))
            for name in [name for name in self._waiting if str(name).startswith(stems)]:
                self._use_name(name)
        self._visit_all()
        return True

    def _call(self, function: Any, argument: Any, frame: types.FrameType) -> None:
        """Refuses a read that no guard can check, before it happens."""
        reason = outside_read(function, argument)
        if function is next and self.has_seen(argument):
            reason = "it advances an iterator"
        if (reason or is_output(function, argument)) and not _is_importing(frame):
            if reason:
                raise Untraceable(reason)
            self.has_printed = True

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Follows the code that this thread starts."""
        monitoring, events, thread = sys.monitoring, sys.monitoring.events, threading.get_ident()
        tool = next((tool for tool in (4, 3, 5, 2) if monitoring.get_tool(tool) is None), None)
        if tool is None:
            raise Untraceable("other tools have taken all of Python's monitoring")

        def on_start(code: types.CodeType, _offset: int) -> Any:
            is_done = threading.get_ident() == thread and self._enter(code, sys._getframe(1))
            return monitoring.DISABLE if is_done else None

        def on_call(code: types.CodeType, _offset: int, function: Any, argument: Any) -> Any:
            if _is_fixed_file(code.co_filename) and not code.co_filename.startswith(_PATHS):
                return monitoring.DISABLE
            if threading.get_ident() == thread:
                self._call(function, argument, sys._getframe(1))
            return None

        callbacks: dict[int, Any] = {events.PY_START: on_start, events.CALL: on_call}
        monitoring.use_tool_id(tool, "tilewise")
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        monitoring.restart_events()
        monitoring.set_events(tool, sum(callbacks))
        try:
            yield
        finally:
            monitoring.set_events(tool, 0)
            for event in callbacks:
                monitoring.register_callback(tool, event, None)
            monitoring.free_tool_id(tool)
            self.has_drawn |= any(repr(get()) != repr(state) for get, _, state in self._generators)

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen

    def changes(self) -> list[Entry]:
        """The entries that have changed, gone or come, with their present values."""
        found = {
            (id(container), key): Entry(container, key, now)
            for container, key, value in self.entries
            if (now := look_up(container, key)) is not value
        }
        for container, before in self.copies:
            if isinstance(container, dict):
                for key in container.keys() | before.keys():
                    if (now := look_up(container, key)) is not before.get(key, MISSING):
                        found[id(container), key] = Entry(container, key, now)
        return list(found.values())

    def has_resized(self) -> bool:
        """Whether a list has another length, or an array other entries."""
        return any(
            len(container) != len(before)
            for container, before in self.copies
            if not isinstance(container, dict)
        ) or not all(same_array(*pair) for pair in self.arrays)

    def restore(self) -> None:
        for container, before in self.copies:
            if isinstance(container, dict):
                for key in container.keys() - before.keys():
                    del container[key]
                for key, value in before.items():
                    if look_up(container, key) is not value:
                        container[key] = value
            elif len(container) != len(before):
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(before)
        for container, key, value in self.entries:
            if look_up(container, key) is not value:
                container[key] = value
        for array, before in self.arrays:
            if not same_array(array, before):
                array[...] = before
        for _, put, state in self._generators:
            put(state)


def same_array(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.tobytes() == b.tobytes())
