"""Catches the calls that never reach ATen's dispatcher, and would otherwise be lost in a trace."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.function import FunctionCtx, FunctionMeta, _SingleLevelFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from tilewise.pytorch.aten.gradients import custom_gradient
from tilewise.pytorch.registry import this_thread
from tilewise.pytorch.tape import Untraceable, entries_of, leaves
from tilewise.pytorch.traced import Traced
from tilewise.pytorch.tracer import Tracer, without_autograd

Tensor = torch.Tensor
READING = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
ABOUT_HISTORY = (Tensor.grad_fn.__get__, Tensor.is_leaf.__get__)
UNTRACEABLE = {
    torch.autograd.grad: "it takes a gradient itself",
    torch.autograd.backward: "it takes a gradient itself",
    Tensor.backward: "it takes a gradient itself",
    Tensor.grad.__get__: "it reads a gradient",
    Tensor.retain_grad: "it retains a gradient",
    Tensor.data.__set__: "it replaces the data of a tensor",
    Tensor.requires_grad_: "it changes requires_grad",
    Tensor.requires_grad.__set__: "it changes requires_grad",
    Tensor.data_ptr: "it reads the address of a tensor",
    Tensor.untyped_storage: "it reads the address of a tensor",
    Tensor.__deepcopy__: "it copies a tensor with deepcopy",
    Tensor.__reduce_ex__: "it saves a tensor",
    Tensor.__repr__: "it prints a tensor",
    Tensor.__format__: "it prints a tensor",
}


class _Context(FunctionCtx):  # type: ignore[misc]
    to_save: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


class Interceptor(TorchFunctionMode):  # type: ignore[misc]
    """With `traces_backward`, custom gradients become part of the tape."""

    def __init__(self, tracer: Tracer, traces_backward: bool) -> None:
        super().__init__()
        self.tracer, self.traces_backward = tracer, traces_backward
        # The grad mode of an `apply` that has begun, until it calls `forward`.
        self.applying: list[bool] = []

    def __torch_function__(self, call: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The dispatcher hides this from the tracer.
        self.tracer.is_autocasting = torch.is_autocast_enabled(
            "cuda" if self.tracer.device.type == "cuda" else "cpu"
        )
        if call in UNTRACEABLE:
            raise Untraceable(UNTRACEABLE[call])
        if call in ABOUT_HISTORY and isinstance(args[0], Traced) and args[0].requires_grad:
            raise Untraceable("it reads grad_fn or is_leaf")
        if call is Tensor.register_hook:
            return self._hook(*args)
        if call in READING:
            ref = self.tracer.read(self.tracer.slot_of(args[0]))
            if not ref.is_constant:
                raise Untraceable("it reads the entries of a tensor in Python")
            with _disable_current_modes():
                return call(entries_of(ref).clone(), *args[1:], **(kwargs or {}))
        return call(*args, **(kwargs or {}))

    def _hook(self, tensor: Any, hook: Any) -> None:
        slot = self.tracer.slot_of(tensor)
        ref = self.tracer.read(slot)
        is_used = any(ref in node.operands for node in self.tracer.tape.nodes)
        if not self.traces_backward or is_used or ref.node is None:
            raise Untraceable("it has a hook on a gradient")
        with torch.no_grad():
            placeholder = tensor * 0
            gradient = hook(placeholder)
        gradients = [placeholder if gradient is None else gradient]
        hooked = custom_gradient(tensor, [tensor], placeholder, gradients)
        slot.ref = self.tracer.read(hooked.slot)

    def attribute_of(self, function: Any, name: str) -> Any:
        """Diverts a custom `autograd.Function`.

        Its `apply` is C++, and may have been bound long ago. But that looks up `_backward_cls`, and
        then `forward` with gradients off.
        """
        if this_thread.tracer is self.tracer:
            if name == "_backward_cls":
                self.applying = [torch.is_grad_enabled()]
            elif name == "forward" and self.applying:
                return functools.partial(self._forward, function, self.applying.pop())
        return type.__getattribute__(function, name)

    def _forward(self, function: Any, has_gradient: bool, /, *args: Any, **kwargs: Any) -> Any:
        if function.setup_context is _SingleLevelFunction.setup_context:
            args = args[1:]

        def as_new(x: Any) -> Any:
            # `apply` would cut an operand's gradient off, and give a real tensor a history.
            is_new = isinstance(x, Traced) and all(x is not operand for operand in args)
            return x if is_new else x.view_as(x)

        with torch.set_grad_enabled(has_gradient):
            return tree_map_only(Tensor, as_new, self._apply(function, args, kwargs))

    def _apply(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        needed = tuple(
            torch.is_grad_enabled() and torch.is_tensor(one) and one.requires_grad for one in args
        )
        if function is CheckpointFunction:
            return self._checkpoint(args[0], args[2:], any(needed))
        if any(needed) and not self.traces_backward:
            raise Untraceable(f"{function.__name__} has a backward method of its own")
        context = _Context()
        context.needs_input_grad = needed
        with torch.no_grad():
            if function.setup_context is _SingleLevelFunction.setup_context:
                result = function.forward(context, *args, **kwargs)
            else:
                result = function.forward(*args, **kwargs)
                function.setup_context(context, args, result)
            if not any(needed):
                return result
            if not torch.is_tensor(result):
                raise Untraceable(f"{function.__name__} has a backward method for several results")
            placeholder = result * 0
            found = leaves(function.backward(context, placeholder))
            pairs = [
                (x, dx.sum_to_size(x.shape).to(x.dtype))
                for x, dx, is_needed in zip(args, found, needed, strict=False)
                if is_needed and dx is not None
            ]
            result = result.detach()
        return custom_gradient(result, [x for x, _ in pairs], placeholder, [dx for _, dx in pairs])

    def _checkpoint(self, function: Any, args: Any, has_gradient: bool) -> Any:
        outer = self.tracer.checkpoint
        self.tracer.checkpoint = outer or len(self.tracer.tape.nodes) + 1
        with torch.set_grad_enabled(has_gradient):
            result = function(*args)
        self.tracer.checkpoint = outer
        return result


# One trace runs at a time, since it replaces a method of PyTorch and monitors the interpreter.
one_at_a_time = threading.RLock()


@contextlib.contextmanager
def intercepting(tracer: Tracer, traces_backward: bool, is_compiling: bool) -> Iterator[None]:
    """Sends this thread's tensor operations to `tracer`, and sets `torch.compiler.is_compiling`."""
    interceptor = Interceptor(tracer, traces_backward)
    with one_at_a_time, _disable_current_modes():
        caches_casts = torch.is_autocast_cache_enabled()
        was_compiling, torch.compiler._is_compiling_flag = (
            torch.compiler.is_compiling(),
            is_compiling,
        )
        FunctionMeta.__getattribute__ = lambda kind, name: interceptor.attribute_of(kind, name)
        torch.set_autocast_cache_enabled(False)
        this_thread.tracer = tracer
        try:
            with without_autograd(), interceptor, tracer:
                yield
        finally:
            this_thread.tracer = None
            torch.compiler._is_compiling_flag = was_compiling
            torch.set_autocast_cache_enabled(caches_casts)
            del FunctionMeta.__getattribute__
