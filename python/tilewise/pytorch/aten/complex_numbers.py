"""Complex arithmetic. A complex tensor is two real ones."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.elementwise import atan2
from tilewise.pytorch.aten.products import contract, is_elementwise, lower_contract
from tilewise.pytorch.lowering import converted, joined_parts, split_parts
from tilewise.pytorch.registry import Complex, aten, decomposition, rule, write_back


def complex_rule(*overloads: Any, promotes: Any = "same") -> Callable[..., Any]:
    return rule(*overloads, promotes=promotes, is_complex=True)


def _parts(z: Any) -> Any:
    return z if isinstance(z, Complex) else (z, 0) if isinstance(z, ops.Size) else (z.real, z.imag)


def _times(a: Any, b: Any, multiply: Callable[..., Any] = lambda a, b: a * b) -> Complex:
    if isinstance(b, int | float | ops.Size):
        return Complex(a.re * b, a.im * b)
    (p, q), (r, s) = _parts(a), _parts(b)
    return Complex(multiply(p, r) - multiply(q, s), multiply(p, s) + multiply(q, r))


def _add(a: Any, b: Any, alpha: Any = 1) -> Complex:
    b = b if alpha == 1 else _times(b, alpha) if isinstance(b, Complex) else b * alpha
    return Complex(*(x + y for x, y in zip(_parts(a), _parts(b), strict=True)))


def _divide(a: Any, b: Any) -> Complex:
    re, im = _parts(b)
    if not isinstance(b, Complex):
        return _times(a, 1 / b) if im else Complex(a.re / re, a.im / re)
    # Scaled, so that the squares neither overflow nor vanish.
    scale = ops.stop_gradient(ops.max(abs(re), abs(im)))
    re, im = re / scale, im / scale
    norm = (re * re + im * im) * scale
    return _times(a, Complex(re / norm, -im / norm))


def _magnitude(z: Complex) -> Any:
    scale = ops.stop_gradient(ops.max(abs(z.re), abs(z.im)))
    re, im = (part / ops.where(scale == 0, 1, scale) for part in z)
    return ops.sqrt(ops.where(scale == 0, 1, re * re + im * im)) * scale


def _polar(magnitude: Value, angle: Value) -> Complex:
    return Complex(magnitude * ops.cos(angle), magnitude * ops.sin(angle))


complex_rule(aten.add)(_add)
complex_rule(aten.sub)(lambda a, b, alpha=1: _add(a, b, -alpha))
complex_rule(aten.mul)(_times)
complex_rule(aten.div.Tensor, aten.div.Scalar)(_divide)
complex_rule(aten.reciprocal)(lambda z: _divide(1, z))
complex_rule(aten.neg)(lambda z: _times(z, -1))
complex_rule(aten.exp)(lambda z: _polar(ops.exp(z.re), z.im))
complex_rule(aten._conj_physical)(lambda z: Complex(z.re, -z.im))
complex_rule(aten.abs, promotes=None)(_magnitude)
complex_rule(aten.angle, promotes=None)(lambda z: atan2(z.im, z.re))
complex_rule(aten.polar, promotes=None)(_polar)
complex_rule(aten.view_as_real, promotes=None)(joined_parts)
complex_rule(aten.view_as_complex, promotes=None)(split_parts)
write_back(aten.view_as_real.default)(lambda _viewed, new: torch.view_as_complex(new.clone()))
write_back(aten.view_as_complex.default)(lambda _viewed, new: torch.view_as_real(new))
decomposition(aten._conj.default)(aten._conj_physical.default)


@complex_rule(aten.detach.default, promotes=None)
def _detach(z: Complex, *, context: Any) -> Complex:
    # The parts of a parameter stay interleaved, so that a product can read them in place.
    if context.node.operands[0].node is None:
        return split_parts(ops.stop_gradient(joined_parts(z)))
    return Complex(*map(ops.stop_gradient, z))


@decomposition(aten.complex.default)
def _complex(re: Tensor, im: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(re, im), -1))


@decomposition(aten.mean.default, aten.mean.dim)
def _mean(x: Tensor, *args: Any, dtype: Any = None) -> Any:
    if not x.is_complex() or x.numel() == 0:
        return NotImplemented
    total = x.sum(*args, dtype=dtype)
    return total / (x.numel() // total.numel())


@complex_rule(aten.where.self, promotes=None)
def _where(condition: Value, a: Any, b: Any, *, context: Any) -> Complex:
    first, second = (_parts(converted(one, context.node.results[0].dtype)) for one in (a, b))
    return Complex(*(ops.where(condition, x, y) for x, y in zip(first, second, strict=True)))


@complex_rule(contract)
def _contract(a: Complex, first: str, b: Complex, second: str, labels: str) -> Complex:
    if math.prod(a.re.shape) > math.prod(b.re.shape):
        a, first, b, second = b, second, a, first
    if not is_elementwise(a.re, first, b.re, second, labels):
        return _times(a, b, lambda x, y: lower_contract(x, first, y, second, labels))
    # The larger one is read once, with its parts interleaved as PyTorch stores them.
    pairs, both = joined_parts(b), "+"
    (rr, ri), (ir, ii) = (
        split_parts(
            lower_contract(
                joined_parts(Complex(x, x)), first + both, pairs, second + both, labels + both
            )
        )
        for x in a
    )
    return Complex(rr - ii, ri + ir)
