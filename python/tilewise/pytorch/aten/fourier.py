"""Fourier transforms, and slices of their results."""

import math
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.complex_numbers import complex_rule
from tilewise.pytorch.aten.modes import Modes, everything
from tilewise.pytorch.aten.shapes import along, sliced
from tilewise.pytorch.registry import IN_PYTORCH, Complex, aten, decomposition


@complex_rule(aten.slice.Tensor, promotes=None)
def _slice(z: Complex, *args: Any, context: Any) -> Complex:
    modes, (result,) = Modes(context.lowering), context.node.results
    if modes.is_spectrum(result):
        return modes.restricted(result, everything(result))
    return Complex(*(sliced(part, *args) for part in z))


def _transformed(z: Any, axes: list[int], is_forward: bool) -> Any:
    for axis in axes:
        z = (ops.fft if is_forward else ops.inverse_fft)(*z, axis, z[0].sizes[axis])
    return z


def _normalized(z: Any, lengths: list[Any], normalization: int) -> Complex:
    """The normalization is 0 for none, 1 for the root of the length and 2 for the length."""
    if not normalization:
        return Complex(*z)
    length = ops.full(z[0].graph, math.prod(lengths), [], z[0].dtype)
    return Complex(*(part / (ops.sqrt(length) if normalization == 1 else length) for part in z))


@complex_rule(aten._fft_c2c.default, promotes=None)
def _fft_c2c(
    z: Complex, axes: list[int], normalization: int, is_forward: bool, *, context: Any
) -> Complex:
    if parts := Modes(context.lowering).transform(context.node):
        return Complex(*parts)
    lengths = [z.re.sizes[axis] for axis in axes]
    return _normalized(_transformed(z, axes, is_forward), lengths, normalization)


@complex_rule(aten._fft_r2c.default, promotes=None)
def _fft_r2c(x: Value, axes: list[int], normalization: int, is_onesided: bool) -> Complex:
    z = _transformed((x, None), axes[-1:], True)
    if is_onesided:
        z = [ops.slice(part, axes[-1], 0, x.sizes[axes[-1]] // 2 + 1) for part in z]
    lengths = [x.sizes[axis] for axis in axes]
    return _normalized(_transformed(z, axes[:-1], True), lengths, normalization)


@complex_rule(aten._fft_c2r.default, promotes=None)
def _fft_c2r(z: Complex, axes: list[int], normalization: int, length: Any, *, context: Any) -> Any:
    if parts := Modes(context.lowering).transform(context.node):
        return parts[0]
    last, bins, x = axes[-1], length // 2 + 1, z.re
    # Each bin also stands for its mirror image, but for the first and that at half the length.
    index = ops.reshape(ops.iota(x.graph, bins, x.dtype), along(last, x.rank, bins))
    counts = 2 - ops.convert((index == 0) | (index * 2 == length), x.dtype)
    half = _transformed([ops.slice(part, last, 0, bins) for part in z], axes[:-1], False)
    whole = [ops.pad(part * counts, last, 0, length - bins) for part in half]
    lengths = [*(x.sizes[axis] for axis in axes[:-1]), length]
    return _normalized(_transformed(whole, [last], False), lengths, normalization).re


@decomposition(aten.stft.default)
def _stft(x: Tensor, length: int, *settings: Any) -> Any:
    hop, width, window, normalized, onesided, is_complex, aligns = (*settings, *[None] * 7)[:7]
    if x.is_complex() or aligns or (window is not None and window.is_complex()):
        return IN_PYTORCH
    window = x.new_ones(width or length) if window is None else window
    spare = length - window.shape[0]
    frames = x.unfold(-1, length, hop or length // 4)
    frames = frames * aten.constant_pad_nd(window, [spare // 2, spare - spare // 2])
    transform = torch.fft.fft if onesided is False else torch.fft.rfft
    spectrum = transform(frames, norm="ortho" if normalized else None).mT
    return spectrum if is_complex else torch.view_as_real(spectrum)
