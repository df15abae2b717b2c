"""Runs a module's code once on tensors without entries, and collects all that it did."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tilewise.pytorch.guards import are_equal
from tilewise.pytorch.interception import intercepting, one_at_a_time
from tilewise.pytorch.symbolic import SYMBOLIC
from tilewise.pytorch.tape import Ref, Tape, Untraceable, leaves, meta_like
from tilewise.pytorch.traced import Slot, Traced
from tilewise.pytorch.tracer import MODULE_CALL, Tracer, require_plain
from tilewise.pytorch.trees import Tree, flatten
from tilewise.pytorch.watching import MISSING, Watch, is_plain, look_up


class Assignment(NamedTuple):
    """The code has stored tensors in an attribute, a list or a dictionary."""

    container: Any
    key: Any
    value: Tree
    old: Any


@dataclass
class Trace:
    tape: Tape
    # One for each tensor among the arguments.
    inputs: list[Ref]
    # The parameters, buffers and other tensors that the code read.
    captured: dict[Ref, Any]
    output: Tree
    # The last version of each input and captured tensor that was written to.
    writes: dict[Ref, Ref]
    assignments: list[Assignment]
    watch: Watch
    # Other Python state has changed too, so that a replay would not do all that the code does.
    has_side_effects: bool
    # The dictionaries, such as a module's attributes, in which it has.
    changed: list[Any]
    device: Any
    # In a trace for a GPU: the tensors that the code has returned or stored on the CPU.
    on_host: set[Ref]


class TraceFailure(Exception):
    """`module` is the innermost one that was running. All Python state is as it was."""

    def __init__(self, reason: str, module: Any = None, is_fault: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.module = reason, module
        # The code has raised an error, and may well do so on real tensors too.
        self.is_fault = is_fault


def _innermost_module(error: BaseException) -> Any:
    found, level = None, error.__traceback__
    while level:
        if level.tb_frame.f_code is MODULE_CALL:
            found = level.tb_frame.f_locals["self"]
        level = level.tb_next
    return found


def trace(
    function: Callable[..., Any],
    tensors: Sequence[Any],
    roots: Sequence[Any],
    *,
    device: Any,
    is_symbolic: bool = False,
    traces_backward: bool = False,
) -> Trace:
    """Calls `function` with a stand-in for each of `tensors`, and watches what `roots` lead to.

    Tensors that the code stored are taken out again. Its other changes stay.
    """
    settings = _Settings(device, is_symbolic, traces_backward, is_compiling=False)
    with one_at_a_time:
        try:
            return _attempt(function, tensors, roots, settings)
        except TraceFailure as failure:
            if failure.is_fault:
                raise
            # Libraries such as transformers avoid control flow on data for torch.compile.
            with contextlib.suppress(TraceFailure):
                return _attempt(function, tensors, roots, settings._replace(is_compiling=True))
            raise


class _Settings(NamedTuple):
    device: Any
    is_symbolic: bool
    traces_backward: bool
    is_compiling: bool


def _attempt(
    function: Callable[..., Any], tensors: Sequence[Any], roots: Sequence[Any], settings: _Settings
) -> Trace:
    tracer, watch = Tracer(settings.device), Watch(*roots)
    try:
        found = _run(function, tensors, tracer, watch, settings)
        if not _survivors(tracer):
            return found
        failure = TraceFailure("it keeps a tensor where Tilewise cannot follow it")
    except Untraceable as error:
        failure = TraceFailure(str(error), _innermost_module(error), error.is_fault)
    except Exception as error:
        cause = f"it raises {type(error).__name__}: {error}".strip().partition("\n")[0]
        failure = TraceFailure(cause, _innermost_module(error), True)
    except BaseException:
        watch.restore()
        raise
    watch.restore()
    raise failure


def _run(
    function: Callable[..., Any],
    tensors: Sequence[Any],
    tracer: Tracer,
    watch: Watch,
    settings: _Settings,
) -> Trace:
    for tensor in tensors:
        if not tensor.is_meta:
            require_plain(tensor, tracer.device)
    inputs = [Ref(meta_like(x), None, x.requires_grad, settings.is_symbolic) for x in tensors]
    stand_ins = list(map(tracer.stand_in, inputs, tensors))
    slots = {ref: x.slot for ref, x in zip(inputs, stand_ins, strict=True)}
    with intercepting(tracer, settings.traces_backward, settings.is_compiling), watch.running():
        result = function(*stand_ins)
    if watch.has_drawn:
        raise Untraceable("it draws random numbers in Python or NumPy")

    def latest(slot: Slot) -> Ref:
        # A source that was written to is itself returned, as by an in-place activation.
        first = next((ref for ref, own in slots.items() if own is slot), None)
        return first or tracer.read(slot)

    def is_new(value: Any) -> bool:
        """Objects that the code has made, such as a dataclass, are made anew each time."""
        kind: Any = type(value)
        is_object = hasattr(value, "__dict__") and kind.__new__ is object.__new__
        is_known = is_plain(value) or isinstance(value, SYMBOLIC) or watch.has_seen(value)
        return is_object and not (callable(value) or is_known)

    def as_tree(value: Any) -> Tree:
        found, structure = flatten(value, is_new)
        known = [tracer.slot_of(leaf) if torch.is_tensor(leaf) else leaf for leaf in found]
        slots.update({ref: slot for _, ref, slot in tracer.captured.values()})
        pairs = zip(found, known, strict=True)
        on_host.update(
            latest(x) for leaf, x in pairs if isinstance(x, Slot) and tracer.is_on_host(leaf)
        )
        return Tree([latest(x) if isinstance(x, Slot) else x for x in known], structure)

    on_host: set[Ref] = set()
    output, assignments = as_tree(result), []
    before = {(id(container), key): value for container, key, value in watch.entries}
    changed = []
    for container, key, value in watch.changes():
        old = before.get((id(container), key), MISSING)
        parts = list(leaves(flatten(value, is_new)[0]))
        if any(isinstance(part, SYMBOLIC) for part in parts):
            raise Untraceable("it keeps a symbolic size")
        if any(isinstance(part, Traced) for part in parts):
            assignments.append(Assignment(container, key, as_tree(value), old))
            container[key] = None if old is MISSING else old
        elif not are_equal(old, look_up(container, key)):
            changed.append(container)

    captured = {ref: tensor for tensor, ref, _ in tracer.captured.values()}
    writes = {ref: last for ref, slot in slots.items() if (last := slot.ref) is not ref}
    _refuse_shared_memory({**dict(zip(inputs, tensors, strict=True)), **captured}, writes)
    has_side_effects = bool(changed) or watch.has_resized()
    return Trace(
        tracer.tape,
        inputs,
        captured,
        output,
        writes,
        assignments,
        watch,
        has_side_effects,
        changed,
        tracer.device,
        on_host,
    )


def _refuse_shared_memory(tensors: dict[Ref, Any], writes: dict[Ref, Ref]) -> None:
    storages = [x.untyped_storage()._cdata for x in tensors.values()] if writes else []
    if any(storages.count(tensors[ref].untyped_storage()._cdata) > 1 for ref in writes):
        raise Untraceable("it writes to a tensor that shares its memory with another")


def _survivors(tracer: Tracer) -> bool:
    """Whether anything still holds a traced tensor."""
    if any(made() is not None for made in tracer.made):
        gc.collect()
    return any(made() is not None for made in tracer.made)
