"""Traces code for a stored graph, which stands for all later calls and keeps no Python state."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewise.pytorch.tape import Ref
from tilewise.pytorch.tracing import Trace, TraceFailure, trace


def trace_for_storing(
    function: Callable[..., Any], examples: Sequence[Any], root: Any, device: Any
) -> Trace:
    """With symbolic sizes, unless the code cannot take them. It leaves no change behind."""
    attempt = functools.partial(
        trace, function, examples, [root], device=device, traces_backward=True
    )
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        with contextlib.suppress(TraceFailure):
            found = _steady(functools.partial(attempt, is_symbolic=True))
            if all(node.has_rule for node in found.tape.nodes_behind(found.output.refs)):
                return found
        return _steady(attempt)


def _steady(attempt: Callable[[], Trace]) -> Trace:
    """If the first call changes something, the second shows whether that was just a cache."""
    first = attempt()
    read = set(map(id, first.captured.values()))
    stored = [one for one in first.assignments if id(one.old) not in read]
    if not (stored or first.has_side_effects):
        return first
    stand_ins = {
        ref: torch.zeros((), dtype=ref.dtype).expand(ref.meta.shape)
        for one in stored
        for ref in one.value.refs
    }
    try:
        for container, key, value, _ in stored:
            container[key] = value.build(stand_ins)
        second = attempt()
        second.watch.restore()
    finally:
        first.watch.restore()
    if second.has_side_effects or len(second.writes) != len(first.writes):
        raise TraceFailure("each call changes an attribute, or other state in Python")
    read = set(map(id, second.captured.values()))
    recalled = [ref for ref, tensor in stand_ins.items() if id(tensor) in read]
    if any(map(_reads_entries, recalled)):
        raise TraceFailure("it reads a tensor that an earlier call has stored in Python")
    return first if stored else second


def _reads_entries(ref: Ref) -> bool:
    """Whether it depends on more of an input or a parameter than its shape."""
    seen, waiting = {ref}, [ref]
    for one in waiting:
        if one.node is None and not one.is_constant:
            return True
        new = [x for x in (one.node.operands if one.node else ()) if x not in seen]
        seen.update(new)
        waiting += new
    return False
