"""Arithmetic, comparisons, elementary functions and activations."""

import math
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.gradients import with_slopes
from tilewise.pytorch.registry import aten, decomposition, rule

type Term = Any

# ATen's name and the engine's, where the two operators are the same.
NAMESAKES = """
    abs sign sqrt rsqrt exp expm1 log log1p cos sin tan acos asin atan cosh sinh tanh acosh asinh
    atanh erf floor ceil trunc relu silu log_sigmoid
"""
SAME = {name: name for name in NAMESAKES.split()} | {
    "neg": "negative",
    "sigmoid": "logistic",
    "erfinv": "erf_inv",
    "sgn": "sign",
    "mul": "multiply",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
for name, own in SAME.items():
    rule(getattr(aten, name), promotes="same")(getattr(ops, own))
for name, own in COMPARISONS.items():
    rule(getattr(aten, name), promotes="common")(getattr(ops, own))
for name in ("and", "or", "xor", "not"):
    rule(getattr(aten, f"logical_{name}"), promotes="same")(getattr(ops, f"logical_{name}"))
FORMULAS: dict[Any, Any] = {
    aten.bitwise_and: lambda a, b: a & b,
    aten.bitwise_or: lambda a, b: a | b,
    aten.bitwise_xor: lambda a, b: a ^ b,
    aten.bitwise_not: lambda x: ~x,
    aten.bitwise_left_shift: lambda a, b: a << b,
    aten.bitwise_right_shift: lambda a, b: a >> b,
    aten.__lshift__: lambda a, b: a << b,
    aten.__rshift__: lambda a, b: a >> b,
    aten.reciprocal: lambda x: 1 / x,
    aten.exp2: lambda x: 2.0**x,
    aten.frac: lambda x: x - ops.trunc(x),
    aten.round.default: ops.round_even,
    aten._prelu_kernel: ops.prelu,
}
for op, function in FORMULAS.items():
    rule(op, promotes="same")(function)
rule(aten.isnan)(lambda x: x != x)
rule(aten.isfinite)(ops.is_finite)
rule(aten.isinf)(lambda x: ~ops.is_finite(x) & (x == x))


def is_float(x: Value) -> bool:
    return bool(x.dtype.startswith("float"))


def choose(condition: Value, a: Term, b: Term, dtype: str) -> Any:
    """`where`, which may have two numbers."""
    a = a if isinstance(a, Value) else ops.full(condition.graph, a, [], dtype)
    return ops.where(condition, a, b)


@rule(aten.add, promotes="same")
def _add(a: Term, b: Term, alpha: Any = 1) -> Any:
    return a + (b if alpha == 1 else b * alpha)


@rule(aten.sub, promotes="same")
def _sub(a: Term, b: Term, alpha: Any = 1) -> Any:
    return a - (b if alpha == 1 else b * alpha)


@decomposition(aten.rsub)
def _rsub(a: Tensor, b: Term, alpha: Any = 1) -> Tensor:
    return aten.sub.Tensor(b, a, alpha=alpha)


def _divided(divide: Any, a: Term, b: Term, context: Any) -> Any:
    result = divide(a, b)
    if is_float(result) or not (isinstance(b, Value) or b == 0):
        return result
    is_valid = b != 0 if isinstance(b, Value) else ops.full(context.graph, False, [], "bool")
    return context.lowering.check(result, is_valid, RuntimeError("ZeroDivisionError"))


@rule(aten.div, promotes="same")
def _div(a: Term, b: Term, rounding_mode: str | None = None, *, context: Any) -> Any:
    divide = {None: ops.divide, "floor": ops.floor_divide, "trunc": ops.trunc_divide}
    return _divided(divide[rounding_mode], a, b, context)


for op, own in {
    aten.floor_divide: "floor_divide",
    aten.remainder: "remainder",
    aten.fmod: "mod",
}.items():
    rule(op, promotes="same")(
        lambda a, b, *, context, own=own: _divided(getattr(ops, own), a, b, context)
    )


@rule(aten.pow, promotes="same")
def _pow(a: Term, b: Term) -> Any:
    if not isinstance(b, Value):
        if b == 0:
            return ops.full(a.graph, 1, a.sizes, a.dtype)
        quicker: dict[float, Any] = {1: lambda x: x, 2: ops.square, 3: lambda x: ops.square(x) * x}
        if is_float(a):
            quicker |= {0.5: ops.sqrt, -0.5: ops.rsqrt, -1: lambda x: 1 / x}
        return quicker[b](a) if isinstance(b, int | float) and b in quicker else a**b
    if not is_float(b):
        return a**b
    a = a if isinstance(a, Value) else ops.full(b.graph, a, [], b.dtype)
    y = a**b
    by_base = ops.where(b == 0, 0, b * a ** (b - 1))
    return with_slopes(y, (a, by_base), (b, ops.where((a == 0) & (b >= 0), 0, y * ops.log(a))))


def _logarithm(x: Value, base: int) -> Any:
    """In double, so that whole powers of the base give whole numbers in float."""
    quotient = ops.log(ops.convert(x, "float64")) / math.log(base)
    nearest = ops.round_even(quotient)
    is_power = float(base) ** nearest == ops.convert(x, "float64")
    return ops.straight_through(ops.where(is_power, nearest, quotient), quotient)


rule(aten.log2, promotes="same")(lambda x: _logarithm(x, 2))
rule(aten.log10, promotes="same")(lambda x: _logarithm(x, 10))


@rule(aten.atan2, promotes="same")
def atan2(y: Value, x: Value) -> Any:
    is_below, is_left = (y < 0) | (1 / y < 0), (x < 0) | (1 / x < 0)
    # The ratios 0 / 0 and inf / inf.
    ratio = ops.where(y == 0, y * 0, ops.where(abs(x) == abs(y), ops.sign(y) * ops.sign(x), y / x))
    turn = ops.where(is_left, choose(is_below, -math.pi, math.pi, x.dtype), 0)
    squares = x * x + y * y
    scale = ops.where(squares == 0, 0, 1 / squares)
    return with_slopes(ops.atan(ratio) + turn, (y, x * scale), (x, -y * scale))


def _with_nan_of(x: Term, result: Value) -> Any:
    """The engine's maximum and minimum pass on only their first operand's NaN."""
    return ops.where(x != x, x, result) if isinstance(x, Value) and is_float(x) else result


rule(aten.maximum, promotes="same")(lambda a, b: _with_nan_of(b, ops.max(a, b)))
rule(aten.minimum, promotes="same")(lambda a, b: _with_nan_of(b, ops.min(a, b)))


def _shares_ties() -> bool:
    """Later releases of PyTorch pass no gradient at a constant bound, and half at a tensor's."""
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        x = torch.zeros((), requires_grad=True)
        # Not through autograd's engine, after whose start a fork cannot use it.
        return not x.clamp(min=0).grad_fn(torch.ones(()))


SHARES_TIES = _shares_ties()


@rule(aten.clamp, promotes="same")
def _clamp(x: Value, low: Term = None, high: Term = None) -> Any:
    y = x
    for bound, beyond, extreme in ((low, ops.less, ops.max), (high, ops.greater, ops.min)):
        if bound is None:
            continue
        if not SHARES_TIES or not is_float(x):
            y = ops.where(beyond(y, bound), bound, y)
        elif isinstance(bound, Value):
            y = extreme(y, bound)
        else:
            y = ops.where(beyond(y, bound) | (y == bound), bound, y)
        y = _with_nan_of(bound, y)
    if SHARES_TIES and is_float(x) and isinstance(low, Value) and isinstance(high, Value):
        # Bounds that meet or cross share nothing.
        y = ops.where(low >= high, ops.where(low > high, high, _between(x, low, high)), y)
    return y


def _between(x: Value, low: Value, high: Value) -> Any:
    return ops.where(x < low, low, ops.where(x > high, high, x))


rule(aten.clamp_min, promotes="same")(_clamp)
rule(aten.clamp_max, promotes="same")(lambda x, high: _clamp(x, None, high))


@rule(aten.hardtanh, promotes="same")
def _hardtanh(x: Value, low: float = -1, high: float = 1) -> Any:
    return ops.clamp(x, low, high) if is_float(x) else _clamp(x, int(low), int(high))


@rule(aten.where.self)
def _where(condition: Value, a: Value, b: Value, *, context: Any) -> Any:
    return ops.where(condition, ops.convert(a, context.dtype), ops.convert(b, context.dtype))


@decomposition(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(x: Tensor, mask: Tensor, value: Term) -> Tensor:
    entry = value.to(x.dtype) if torch.is_tensor(value) else x.new_full((), value)
    return torch.where(mask, entry, x)


@rule(aten.leaky_relu, promotes="same")
def _leaky_relu(x: Value, slope: float = 0.01) -> Any:
    return (ops.leaky_relu if slope > 0 else ops.prelu)(x, slope)


@rule(aten.elu, promotes="same")
def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        return ops.where(x > 0, x, alpha * ops.expm1(ops.where(x > 0, 0, x) * input_scale)) * scale
    return ops.elu(x, alpha) if scale == 1 else ops.elu(x, alpha) * scale


@rule(aten.gelu, promotes="same")
def _gelu(x: Value, approximate: str = "none") -> Any:
    return ops.gelu(x) if approximate == "tanh" else ops.exact_gelu(x)


@rule(aten.softplus, promotes="same")
def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Any:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@rule(aten.hardsigmoid, promotes="same")
def _hardsigmoid(x: Value) -> Any:
    return ops.clamp(x + 3, 0, 6) / 6


rule(aten.hardswish, promotes="same")(lambda x: x * _hardsigmoid(x))
rule(aten.mish, promotes="same")(lambda x: x * ops.tanh(ops.softplus(x)))


@decomposition(aten.lerp)
def _lerp(a: Tensor, b: Tensor, weight: Term) -> Any:
    if a.is_complex():
        return NotImplemented
    weight = weight if torch.is_tensor(weight) else a.new_full((), weight)
    return torch.where(weight.abs() < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


@decomposition(aten.addcmul.default)
def _addcmul(x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Any:
    is_plain = value == 1 and x.is_floating_point() and x.dtype == a.dtype == b.dtype
    return NotImplemented if is_plain else x + value * a * b


rule(aten.addcmul.default)(lambda x, a, b, value=1: ops.multiply_add(a, b, x))
decomposition(aten.addcdiv.default)(lambda x, a, b, value=1: x + value * a / b)
