"""Refuses modules whose gradients are not those of their forward pass, as only that is traced."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from tilewise.errors import UnsupportedError


def refuse_gradient_hooks(module: Any) -> None:
    names = [
        name or "the module itself"
        for name, part in module.named_modules()
        if part._backward_hooks or part._backward_pre_hooks
    ]
    names += [name for name, one in module.named_parameters() if one._backward_hooks]
    if names:
        raise UnsupportedError(
            f"{', '.join(names)} has a hook on its gradients, which cannot be imported. Remove it."
        )


def _stand_in(argument: Any, generator: Any) -> Any:
    """Real numbers for what the tracer passed."""
    if isinstance(argument, torch.SymInt):
        return argument.node.hint
    if not isinstance(argument, torch.Tensor):
        return argument
    shape = [_stand_in(extent, generator) for extent in argument.shape]
    if not argument.is_floating_point():
        return torch.zeros(shape, dtype=argument.dtype)
    values = 3 * torch.randn(shape, dtype=argument.dtype, generator=generator)
    return values.requires_grad_(argument.requires_grad)


def _follows_forward(function: Any, traced: Any, settings: Any) -> bool:
    """Tries its backward method on random numbers."""
    generator = torch.Generator().manual_seed(0)
    arguments = [_stand_in(one, generator) for one in traced]
    learned = [one for one in arguments if isinstance(one, torch.Tensor) and one.requires_grad]
    has_context = function.setup_context is torch.autograd.Function.setup_context

    def gradients(call: Any) -> Any:
        # Copies, since it may work in place.
        copies = [one.clone() if isinstance(one, torch.Tensor) else one for one in arguments]
        results = call(*copies, **settings)
        generator.manual_seed(1)
        total = sum(
            (one * torch.randn(one.shape, dtype=one.dtype, generator=generator)).sum()
            for one in (results if isinstance(results, tuple) else [results])
            if isinstance(one, torch.Tensor) and one.is_floating_point()
        )
        return torch.autograd.grad(total, learned, materialize_grads=True)

    def forward(*given: Any, **named: Any) -> Any:
        return function.forward(*[mock.MagicMock()] * has_context, *given, **named)

    try:
        with torch.random.fork_rng(devices=[]):
            found, expected = gradients(function.apply), gradients(forward)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    except Exception:
        return False
    return True


@contextlib.contextmanager
def checking_own_gradients() -> Iterator[None]:
    """Around a trace. A backward method that only saves memory or time passes."""
    calls: dict[Any, Any] = {}
    apply = inspect.getattr_static(torch.autograd.Function, "apply")

    def spy(function: Any, *arguments: Any, **settings: Any) -> Any:
        tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
        if torch.is_grad_enabled() and any(one.requires_grad for one in tensors):
            numbers = tuple(one for one in arguments if isinstance(one, int | float | str))
            calls.setdefault((function, numbers), (function, arguments, settings))
        return apply.__get__(None, function)(*arguments, **settings)

    with mock.patch.object(torch.autograd.Function, "apply", classmethod(spy)):
        yield
    if names := {call[0].__name__ for call in calls.values() if not _follows_forward(*call)}:
        raise UnsupportedError(
            f"the backward method of {', '.join(sorted(names))} cannot be imported, and does not "
            "give the gradient of its forward. Write it with detach(), as in "
            "x + (x.round() - x).detach(), or freeze the parameters before it."
        )
