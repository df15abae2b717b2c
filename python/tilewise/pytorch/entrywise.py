"""Rules for operations on each entry. Integers and booleans are floats too."""

import math
from typing import Any

import torch

from tilewise import layers, nn
from tilewise.pytorch.rules import RULES, Call, is_stored, rule
from tilewise.pytorch.tensors import (
    Operand,
    Tensor,
    Unsupported,
    add,
    as_tensor,
    binary,
    filled,
    multiply,
    tensor,
    unary,
    where,
)

# Those that have their operator's name.
PLAIN = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p reciprocal "
    "relu rsqrt selu sign sin sinh sqrt square tan tanh"
)
UNARY = {name: name.capitalize() for name in PLAIN.split()} | {
    "neg": "Negative",
    "erfinv": "ErfInv",
    "logical_not": "LogicalNot",
    "sigmoid": "Logistic",
    "log_sigmoid": "LogSigmoid",
    "detach": "StopGradient",
}
BINARY = {
    "mul": "Multiply",
    "maximum": "Max",
    "minimum": "Min",
    "fmod": "Mod",
    "eq": "Equal",
    "ne": "NotEqual",
    "lt": "Less",
    "le": "LessEqual",
    "gt": "Greater",
    "ge": "GreaterEqual",
    "logical_and": "LogicalAnd",
    "logical_or": "LogicalOr",
    "logical_xor": "LogicalXor",
}
for _name, _operator in UNARY.items():
    RULES[_name] = lambda call, x, operator=_operator: unary(operator, x)
for _name, _operator in BINARY.items():
    RULES[_name] = lambda call, a, b, operator=_operator: binary(
        operator, call.operand(a), call.operand(b)
    )


@rule("bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor")
def _bitwise(call: Call, *operands: Any) -> Any:
    if call.dtype != torch.bool:
        raise Unsupported("it works on the bits of integers")
    return RULES[call.operation.overloadpacket.__name__.replace("bitwise", "logical")](
        call, *operands
    )


def _scaled(x: Operand, factor: float) -> Operand:
    return multiply(x, factor) if isinstance(x, Tensor) else x * factor


@rule("add")
def _add(call: Call, a: Any, b: Any, alpha: float) -> Tensor:
    if call.dtype == torch.bool:
        return binary("LogicalOr", call.operand(a), call.operand(b))
    return add(call.operand(a), _scaled(call.operand(b), alpha))


@rule("sub")
def _subtract(call: Call, a: Any, b: Any, alpha: float) -> Tensor:
    return binary("Subtract", call.operand(a), _scaled(call.operand(b), alpha))


@rule("trunc")
def _truncate(_call: Call, x: Tensor) -> Tensor:
    return multiply(unary("Sign", x), unary("Floor", unary("Abs", x)))


@rule("div")
def _divide(call: Call, a: Any, b: Any, rounding: str | None = None) -> Tensor:
    divisor = call.operand(b)
    if rounding is None and not isinstance(divisor, Tensor) and divisor != 0:
        return multiply(a, 1 / divisor)
    quotient = binary("Divide", call.operand(a), divisor)
    if rounding is None:
        return quotient
    result: Tensor = unary("Floor", quotient) if rounding == "floor" else _truncate(call, quotient)
    return result


@rule("remainder")
def _remainder(call: Call, a: Any, b: Any) -> Tensor:
    return binary(
        "Subtract", call.operand(a), multiply(_divide(call, a, b, "floor"), call.operand(b))
    )


@rule("pow")
def _power(call: Call, a: Any, b: Any) -> Tensor:
    base, exponent = call.operand(a), call.operand(b)
    if isinstance(base, Tensor) and exponent in (1, 2, 3, 4):
        square = unary("Square", base)
        return {1: base, 2: square, 3: multiply(square, base), 4: unary("Square", square)}[
            int(exponent)
        ]
    return binary("Pow", base, exponent)


@rule("log2", "log10")
def _logarithm(call: Call, x: Tensor) -> Tensor:
    return multiply(unary("Log", x), 1 / math.log(int(call.operation.overloadpacket.__name__[3:])))


@rule("clamp", "hardtanh")
def _clamp(call: Call, x: Any, low: Any, high: Any) -> Tensor:
    y = call.tensor(x)
    # Whether the gradient passes at a bound depends on the operation, and on PyTorch's release.
    slope = torch.func.grad(lambda at: call.operation.overloadpacket(at, 0, 1))(torch.zeros(()))
    tests = ("Less", "Greater") if slope else ("LessEqual", "GreaterEqual")
    for test, bound in zip(tests, (low, high), strict=True):
        if bound is not None:
            y = where(binary(test, y, call.operand(bound)), call.operand(bound), y)
    return y


@rule("where")
def _where(call: Call, condition: Any, a: Any, b: Any) -> Tensor:
    choice = call.operand(condition)
    if not isinstance(choice, Tensor):
        return as_tensor(call.operand(a if choice else b))
    return where(choice, call.operand(a), call.operand(b))


@rule("isnan")
def _is_nan(_call: Call, x: Tensor) -> Tensor:
    return binary("NotEqual", x, x)


@rule("_to_copy")
def _convert(call: Call, x: Tensor, *_: Any) -> Any:
    if call.dtype.is_complex or (call.dtype.is_floating_point and call.dtype.itemsize < 4):
        raise Unsupported(f"it converts to {call.dtype}")
    if call.dtype == torch.bool and call.dtypes[0] != torch.bool:
        return binary("NotEqual", x, 0)
    drops_fraction = call.dtypes[0].is_floating_point and not call.dtype.is_floating_point
    return _truncate(call, x) if drops_fraction else x


@rule("leaky_relu")
def _leaky_relu(_call: Call, x: Tensor, slope: float) -> Tensor:
    return unary("LeakyRelu", x, negative_slope=slope) if slope else unary("Relu", x)


@rule("elu")
def _elu(_call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    # A positive input is not scaled.
    inner = (
        unary("Elu", multiply(x, input_scale), alpha=alpha * input_scale)
        if alpha
        else unary("Relu", x)
    )
    return multiply(inner, scale / input_scale if alpha else scale)


@rule("gelu")
def _gelu(_call: Call, x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return unary("Gelu", x)
    return multiply(multiply(x, 0.5), add(unary("Erf", multiply(x, math.sqrt(0.5))), 1))


@rule("softplus")
def _softplus(_call: Call, x: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = multiply(x, beta)
    return where(
        binary("Greater", scaled, threshold), x, multiply(unary("Softplus", scaled), 1 / beta)
    )


@rule("prelu")
def _prelu(call: Call, x: Tensor, slopes: Any) -> Tensor:
    count = math.prod(slopes.shape)
    if is_stored(slopes) and (count == 1 or x.shape[0] == 1):
        return tensor(
            layers.Prelu(x.natural, weights=call.weights(slopes), per_channel=count > 1), x.shape
        )
    by_channel = call.tensor(slopes).viewed((count, *[1] * (x.rank - 2)))
    return where(binary("Greater", x, 0), x, multiply(x, by_channel))


@rule("binary_cross_entropy_with_logits")
def _logistic_loss(
    call: Call, x: Any, y: Any, weight: Any, positive_weight: Any, reduction: int
) -> Any:
    logits, target = call.tensor(x), call.tensor(y)
    hits = multiply(
        multiply(target, call.optional(positive_weight)),
        unary("Softplus", unary("Negative", logits)),
    )
    misses = multiply(binary("Subtract", 1, target), unary("Softplus", logits))
    losses = multiply(add(hits, misses), call.optional(weight))
    return RULES[("alias", "mean", "sum")[reduction]](call, losses)


@rule("native_dropout")
def _dropout(call: Call, x: Any, probability: float, is_active: bool | None) -> tuple[Tensor]:
    y = call.tensor(x)
    if is_active is False or probability == 0:
        return (y,)
    if not call.is_training:
        raise Unsupported("it drops entries in evaluation too")
    layer = nn.dropout(y.layer, probability)
    call.shared.idle[layer] = y.layer
    return (Tensor(layer, y.stored, y.shape),)


@rule("feature_dropout")
def _feature_dropout(call: Call, x: Tensor, probability: float, is_active: bool) -> Tensor:
    if not is_active or probability == 0:
        return x
    ones = (*x.shape[:2], *[1] * (x.rank - 2))
    y = multiply(x, _dropout(call, filled(1, ones), probability, is_active)[0])
    call.shared.idle[y.layer] = x.layer
    return y
