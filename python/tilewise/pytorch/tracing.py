"""Has `torch.export` trace a module, and break down the operations that have no rule."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tilewise.errors import UnsupportedError
from tilewise.pytorch import entrywise, products, shaping, spatial  # noqa: F401
from tilewise.pytorch.gradients import checking_own_gradients
from tilewise.pytorch.mending import mend, while_exporting
from tilewise.pytorch.rules import RULES

# The wrapper's attribute for the module, with which all paths begin.
ROOT = "module"
aten = torch.ops.aten


def pick_output(result: Any, choice: int | str | None) -> Any:
    if isinstance(result, torch.Tensor) and choice is None:
        return result
    try:
        if choice is not None and not isinstance(result, torch.Tensor):
            return pick_output(result[choice], None)
        parts = result.values() if isinstance(result, Mapping) else result
        return pick_output(next(part for part in parts if part is not None), choice)
    except (LookupError, TypeError, StopIteration, RecursionError):
        has = (
            f"the keys {list(result)}"
            if isinstance(result, Mapping)
            else f"a {type(result).__name__}"
        )
        raise OutputError(
            f"output is {choice!r}, but the module returns {has}, with no such tensor."
        ) from None


class OutputError(ValueError):
    pass


class Wrapper(torch.nn.Module):  # type: ignore[misc]
    """It takes just tensors, and returns one."""

    def __init__(self, module: Any, keys: Sequence[str] | None, output: int | str | None) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.keys, self.output = keys, output

    def forward(self, *inputs: Any) -> Any:
        module = getattr(self, ROOT)
        result = (
            module(**dict(zip(self.keys, inputs, strict=True))) if self.keys else module(*inputs)
        )
        return pick_output(result, self.output)


@contextlib.contextmanager
def in_mode(module: Any, is_training: bool) -> Iterator[None]:
    """Parts that the user has put into evaluation, in a module that is training, stay there."""
    modes = {part: part.training for part in module.modules()}
    if module.training != is_training or not is_training:
        module.train(is_training)
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _instance_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    _variance: Any,
    _own: bool,
    _momentum: float,
    epsilon: float,
    _cudnn: bool,
) -> Any:
    return (
        NotImplemented if mean is not None else aten.group_norm(x, x.shape[1], scale, bias, epsilon)
    )


def trace(wrapper: Wrapper, inputs: Sequence[Any], is_batched: bool) -> Any:
    """With `is_batched`, for any size of the inputs' first axis."""
    shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),) if is_batched else None
    table = torch.export.default_decompositions().materialize()
    table = {op: way for op, way in table.items() if op.overloadpacket.__name__ not in RULES}
    table[aten.instance_norm.default] = _instance_norm
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            with checking_own_gradients(), while_exporting():
                program = torch.export.export(wrapper, tuple(inputs), dynamic_shapes=shapes)
            mend(program)
            return program.run_decompositions(table)
    except (OutputError, UnsupportedError):
        raise
    except Exception as error:
        cause = str(error).strip().split("\n\n")[0]
        raise UnsupportedError(
            "torch.export cannot trace the module, for any batch size, "
            f"on inputs of {[tuple(x.shape) for x in inputs]}: {cause}"
        ) from error
