"""Random numbers and dropout. The engine draws them, so that no split changes them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.registry import aten, decomposition, primitive, rule


@primitive
def noise(like: Tensor, _distribution: str) -> Tensor:
    """From "uniform" or "normal". Where PyTorch replays a tape, the engine still draws these."""
    return torch.empty_like(like)


noise.__wrapped__.is_random = True  # type: ignore[attr-defined]


def draw(like: Value, distribution: str, stream: str, seed: Value) -> Any:
    builder = getattr(ops, f"random_{distribution}")
    return ops.reshape(
        builder(like if like.rank else ops.reshape(like, [1]), stream, seed), like.sizes
    )


@rule(noise)
def _noise(like: Value, distribution: str, *, context: Any) -> Any:
    streams = context.lowering.streams
    stream = streams.setdefault(context.node, str(len(streams)))
    return draw(like, distribution, stream, context.lowering.seed)


def _noise_like(x: Tensor, distribution: str, dtype: Any = None) -> Tensor:
    dtype = dtype or x.dtype
    if dtype.is_complex:
        parts = (_noise_like(x, distribution, dtype.to_real()) for _ in range(2))
        return torch.complex(*parts) * (0.5**0.5 if distribution == "normal" else 1)
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    return noise(x.detach() if x.dtype == wide else x.new_zeros(x.shape, dtype=wide), distribution)


def _drawing(*overloads: Any) -> Callable[[Callable[..., Tensor]], None]:
    """A call with a generator of its own is left to PyTorch."""

    def register(function: Callable[..., Tensor]) -> None:
        @decomposition(*overloads)
        def without_generator(*args: Any, generator: Any = None, **options: Any) -> Any:
            if generator is not None:
                return NotImplemented
            return function(*args, **{key: options[key] for key in options.keys() & {"dtype"}})

    return register


def _zeros(size: list[Any], dtype: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype)


def _integers(like: Tensor, *bounds: Any) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return (_noise_like(like, "uniform", torch.float64) * (high - low)).long() + low


def _normal(mean: Any, deviation: Any = 1, size: Any = None, dtype: Any = None) -> Tensor:
    centre = mean + deviation * 0 if size is None else _zeros(size, dtype) + mean
    return centre.detach() + _noise_like(centre, "normal") * deviation


for distribution, plain, like in (
    ("uniform", aten.rand.default, aten.rand_like.default),
    ("normal", aten.randn.default, aten.randn_like.default),
):
    _drawing(like)(lambda x, dtype=None, kind=distribution: _noise_like(x, kind, dtype))
    _drawing(plain)(
        lambda size, dtype=None, kind=distribution: _noise_like(_zeros(size, dtype), kind)
    )
_drawing(aten.uniform_.default)(lambda x, a=0, b=1: _noise_like(x, "uniform") * (b - a) + a)
_drawing(aten.normal_.default)(lambda x, mean=0, spread=1: _noise_like(x, "normal") * spread + mean)
_drawing(aten.exponential_.default)(lambda x, rate=1: _noise_like(x, "uniform").log() / -rate)
_drawing(aten.normal.float_float)(_normal)
_drawing(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)(
    lambda *args: _normal(*args).detach()
)
_drawing(aten.bernoulli.default)(lambda p: _noise_like(p, "uniform") < p)
_drawing(aten.bernoulli.p, aten.bernoulli_.float, aten.bernoulli_.Tensor)(
    lambda x, p=0.5: (_noise_like(x, "uniform") < p).to(x.dtype)
)
_drawing(aten.randint.default, aten.randint.low)(
    lambda *args, dtype=None: _integers(_zeros(args[-1], None), *args[:-1])
)
_drawing(aten.randint_like.default, aten.randint_like.low_dtype)(
    lambda x, *bounds, dtype=None: _integers(x, *bounds)
)
_drawing(aten.randperm.default)(lambda n, dtype=None: torch.rand(n, dtype=torch.float64).argsort())


def _dropout(x: Tensor, rate: float, is_training: bool, kept_axes: int | None = None) -> Tensor:
    """One draw serves all entries along the axes after `kept_axes`."""
    if not is_training or rate == 0:
        return x
    like = x if kept_axes is None else x.new_zeros(*x.shape[:kept_axes], *[1] * (x.dim() - 2))
    is_kept = _noise_like(like, "uniform", torch.float32) < 1 - rate
    return x * (is_kept.to(x.dtype) * (1 / (1 - rate) if rate < 1 else 0))


decomposition(aten.dropout.default, aten.dropout_.default)(_dropout)
decomposition(aten.feature_dropout.default, aten.feature_dropout_.default)(
    lambda *args: _dropout(*args, kept_axes=2)  # type: ignore[misc]
)


@decomposition(aten.multinomial.default)
def _multinomial(weights: Tensor, count: int, replaces: bool = False, generator: Any = None) -> Any:
    if generator is not None or (replaces and count > 1):
        return NotImplemented
    # The order of arrival of exponential clocks.
    return (weights.detach() / -_noise_like(weights, "uniform").log()).topk(count)[1]
