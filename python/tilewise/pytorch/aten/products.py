"""Convolutions, matrix products and attention."""

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.shapes import along
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, primitive, rule

MOST_VECTORS, LEAST_BATCH = 4, 32


def has_floats(x: Tensor, *others: Any, **_options: Any) -> bool:
    return bool(x.is_floating_point()) and all(
        one.dtype == x.dtype for one in others if torch.is_tensor(one)
    )


def per_axis(numbers: Sequence[Any], count: int) -> list[Any]:
    return list(numbers) * count if len(numbers) == 1 else list(numbers)


@rule(aten.convolution.default, accepts=lambda x, *rest: has_floats(x, *rest) and x.dim() <= 5)
def _convolution(x: Value, w: Value, bias: Value | None, *settings: Any) -> Any:
    is_transposed, groups = settings[3], settings[5]
    stride, padding, dilation, extra = (per_axis(settings[i], x.rank - 2) for i in (0, 1, 2, 4))
    if is_transposed:
        y = _transposed_convolution(x, w, stride, padding, dilation, extra, groups)
    else:
        y = ops.conv(x, w, stride, padding, dilation, groups)
    return y if bias is None else y + ops.reshape(bias, along(1, x.rank, bias.shape[0]))


def _transposed_convolution(
    x: Value, w: Value, stride: Any, padding: Any, dilation: Any, extra: Any, groups: int
) -> Any:
    # Beyond a stride, the output's padding is not that of the convolution's input.
    is_adjoint = all(more < step for more, step in zip(extra, stride, strict=True))
    spans = zip(x.sizes[2:], w.shape[2:], stride, dilation, strict=True)
    whole = [(n - 1) * step + gap * (size - 1) + 1 for n, size, step, gap in spans]
    wanted = [n - 2 * pad + more for n, pad, more in zip(whole, padding, extra, strict=True)]
    leading = [x.sizes[0], w.shape[1] * groups]
    if is_adjoint:
        return ops.conv_transpose(x, w, leading + wanted, stride, padding, dilation, groups)
    y = ops.conv_transpose(x, w, leading + whole, stride, [], dilation, groups)
    for axis, (pad, more, extent) in enumerate(zip(padding, extra, wanted, strict=True), 2):
        y = ops.slice(ops.pad(y, axis, 0, more), axis, pad, pad + extent)
    return y


@rule(aten.linear.default, accepts=lambda x, w, *bias: has_floats(x, w, *bias) and w.dim() == 2)
def _linear(x: Value, w: Value, bias: Value | None = None) -> Any:
    y = ops.linear(x, w)
    return y if bias is None else y + bias


@primitive
def contract(a: Tensor, a_labels: str, b: Tensor, b_labels: str, labels: str) -> Tensor:
    """An einsum without broadcasting, in which each label stands in two tensors or in all."""
    return torch.einsum(f"{a_labels},{b_labels}->{labels}", a, b)


def is_elementwise(small: Value, first: str, large: Value, second: str, labels: str) -> bool:
    """Whether a few vectors meet matrices whose batch axes are innermost, as in a spectral layer.

    A matrix product would have to transpose those first, which takes longer than its arithmetic.
    """
    vectors = math.prod(
        n for n, label in zip(small.shape, first, strict=True) if label not in second
    )
    inner = itertools.takewhile(lambda label: label in first and label in labels, second[::-1])
    batch = math.prod(large.shape[second.index(label)] for label in inner)
    return vectors <= MOST_VECTORS and batch >= LEAST_BATCH


def _aligned(x: Value, own: str, labels: str) -> Any:
    order = [own.index(label) for label in labels if label in own]
    shape = [x.sizes[own.index(label)] if label in own else 1 for label in labels]
    return ops.reshape(ops.transpose(x, order), shape)


@rule(contract, accepts=has_floats)
def lower_contract(a: Value, a_labels: str, b: Value, b_labels: str, labels: str) -> Any:
    for small, first, large, second in ((a, a_labels, b, b_labels), (b, b_labels, a, a_labels)):
        if is_elementwise(small, first, large, second, labels):
            every = "".join(x for x in first if x not in second) + second
            y = _aligned(small, first, every) * _aligned(large, second, every)
            y = ops.reduce_sum(y, [i for i, x in enumerate(every) if x not in labels])
            kept = "".join(x for x in every if x in labels)
            return _aligned(ops.reshape(y, [y.sizes[every.index(x)] for x in kept]), kept, labels)
    known = list(dict.fromkeys(labels + a_labels + b_labels))
    of_a, of_b, result = ([known.index(x) for x in one] for one in (a_labels, b_labels, labels))
    return ops.contract(a, of_a, b, of_b, result) if known else a * b


def _sum_outside(x: Tensor, own: str, needed: str) -> tuple[Tensor, str]:
    """Takes the diagonal of each repeated label, and sums over those that nothing else has."""
    while repeated := next((label for label in own if own.count(label) > 1), None):
        a = own.index(repeated)
        b = own.index(repeated, a + 1)
        x, own = x.diagonal(0, a, b), own[:a] + own[a + 1 : b] + own[b + 1 :] + repeated
    axes = [axis for axis, label in enumerate(own) if label not in needed]
    return x.sum(axes, dtype=x.dtype) if axes else x, "".join(x for x in own if x in needed)


def _product(a: Tensor, first: str, b: Tensor, second: str, labels: str) -> Tensor:
    """An einsum of two tensors."""
    a, first = _sum_outside(a, first, second + labels)
    b, second = _sum_outside(b, second, first + labels)
    for label in sorted(set(first) & set(second)):
        i, j = first.index(label), second.index(label)
        if a.shape[i] == b.shape[j]:
            continue
        if a.shape[i] == 1:
            a, first = a.squeeze(i), first.replace(label, "")
        else:
            b, second = b.squeeze(j), second.replace(label, "")
    a, first = _sum_outside(a, first, second + labels)
    b, second = _sum_outside(b, second, first + labels)
    return contract(a, first, b, second, labels)


def _letters(count: int, without: str = "") -> str:
    return "".join(letter for letter in string.ascii_letters if letter not in without)[:count]


@decomposition(aten.einsum.default)
def _einsum(equation: str, tensors: list[Tensor], *, path: list[int] | None = None) -> Any:
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [
        x.dim() - len(term.replace("...", "")) for x, term in zip(tensors, terms, strict=True)
    ]
    dots = _letters(max(counts), equation)
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", dots)
    waiting = [
        (x, term.replace("...", dots[len(dots) - count :]))
        for x, term, count in zip(tensors, terms, counts, strict=True)
    ]
    # As in opt_einsum: two operands leave the list, and their product joins its end.
    steps = zip(path[::2], path[1::2], strict=True) if path else [(0, -1)] * (len(terms) - 1)
    for i, j in steps:
        (a, first), (b, second) = (waiting[k] for k in sorted((i, j % len(waiting))))
        waiting = [one for k, one in enumerate(waiting) if k not in (i, j % len(waiting))]
        needed = result + "".join(term for _, term in waiting)
        labels = "".join(x for x in dict.fromkeys(needed) if x in first + second)
        waiting.append((_product(a, first, b, second, labels), labels))
    y, labels = _sum_outside(*waiting[0], result)
    return y.permute([labels.index(label) for label in result])


@decomposition(aten.matmul.default, aten.mm.default, aten.bmm.default)
@decomposition(aten.mv.default, aten.dot.default)
def _matmul(a: Tensor, b: Tensor) -> Any:
    if a.dtype != b.dtype or not (a.is_floating_point() or a.is_complex()):
        return IN_PYTORCH
    if a.dim() > 1 and b.dim() == 2 and not a.is_complex() and isinstance(b, torch.nn.Parameter):
        return aten.linear(a, b.t())
    batch = _letters(max(a.dim(), b.dim(), 2) - 2, "ijk")
    row, column = "i" * (a.dim() > 1), "j" * (b.dim() > 1)
    first = (batch + row + "k")[-a.dim() :]
    second = (batch + "k" + column)[-b.dim() :]
    return _product(a, first, b, second, batch + row + column)


@decomposition(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _addmm(
    x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1, adds_all: bool = False
) -> Any:
    if not (a.is_floating_point() or a.is_complex()):
        return IN_PYTORCH
    y = (a @ b).sum(0) if adds_all else a @ b
    y = y if alpha == 1 else y * alpha
    if beta == 0:
        # A NaN in `x` does not count, but `x` still gets its gradient of zeros.
        return torch.where(y.new_ones((), dtype=torch.bool), y, x) if x.requires_grad else y
    return y + (x if beta == 1 else x * beta)


decomposition(aten.addbmm.default)(functools.partial(_addmm, adds_all=True))


@decomposition(aten.bilinear.default)
def _bilinear(a: Tensor, b: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    y = torch.einsum("...oj,...j->...o", torch.einsum("...i,oij->...oj", a, w), b)
    return y if bias is None else y + bias


@primitive
def causal_mask(scores: Tensor) -> Tensor:
    """Unlike a mask that is folded into a constant, this one reaches the engine as a formula."""
    rows, columns = (torch.arange(extent, device=scores.device) for extent in scores.shape[-2:])
    return scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)


@rule(causal_mask)
def _causal_mask(scores: Value) -> Any:
    rows, columns = (ops.iota(scores.graph, extent) for extent in scores.sizes[-2:])
    return ops.where(columns > ops.reshape(rows, [scores.sizes[-2], 1]), -math.inf, scores)


# The engine fuses these operations, as it does attention that is written by hand.
@decomposition(aten.scaled_dot_product_attention.default)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    dtype = torch.promote_types(query.dtype, torch.float32)
    scores = (query.to(dtype) * scale) @ key.to(dtype).mT
    if is_causal:
        scores = causal_mask(scores)
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, -math.inf)
        # A query that may see no key gives zeros.
        is_blind = (mask == -math.inf).all(-1, True)
        scores = scores + mask.masked_fill(is_blind, 0)
    y = torch.dropout(scores.softmax(-1), dropout, True) @ value.to(dtype)
    return y if mask is None else y.masked_fill(is_blind, 0)
