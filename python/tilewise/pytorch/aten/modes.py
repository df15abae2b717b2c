"""Finds the modes of a spectrum that are read or are not zero, and transforms just those."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.shapes import bounds, replaced
from tilewise.pytorch.lowering import Lowering
from tilewise.pytorch.registry import ENGINE_TYPES, Complex, aten
from tilewise.pytorch.tape import Node, Ref, entries_of, literal

# For each axis, some of its coordinates.
type Picks = tuple[tuple[int, ...], ...]

# Beyond these sizes, a whole FFT along an axis is quicker than a product with a matrix.
MOST_MODES, LARGEST_MATRIX = 128, 1 << 22
TRANSFORMS = (aten._fft_r2c.default, aten._fft_c2c.default)
# The most copies, slices and concatenations that are followed in a row.
DEEPEST = 100


def everything(ref: Ref) -> Picks:
    return tuple(tuple(range(extent)) for extent in ref.meta.shape)


def _runs(coordinates: Sequence[int]) -> Iterator[tuple[int, int]]:
    for _, run in itertools.groupby(enumerate(coordinates), lambda pair: pair[1] - pair[0]):
        members = [coordinate for _, coordinate in run]
        yield members[0], members[-1] + 1


def _picked(x: Value, picks: Picks) -> Value:
    for axis, own in enumerate(picks):
        x = ops.concat([ops.slice(x, axis, *run) for run in _runs(own)], axis)
    return x


def _pieces(node: Node) -> tuple[int, list[tuple[Ref, int]]] | None:
    """For a node that only moves entries along an axis: that, and each source with its offset."""
    if node.op in (aten.alias.default, aten.clone.default, aten.expand.default):
        found = 0, [(node.args[0], 0)]
        is_same = node.args[0].meta.shape == node.results[0].meta.shape
        return found if is_same and node.args[0].meta.dim() else None
    if node.op is aten.slice.Tensor:
        defaults: list[Any] = [0, None, None, 1]
        x, axis, start, end, step = [*node.args, *defaults[len(node.args) - 1 :]]
        offset = -bounds(x.meta.shape[axis], start, end)[0]
        return (axis % x.meta.dim(), [(x, offset)]) if step == 1 else None
    if node.op is aten.cat.default and all(x.dtype == node.results[0].dtype for x in node.args[0]):
        parts = [x for x in node.args[0] if x.meta.numel()]
        axis = (*node.args, 0)[1] % parts[0].meta.dim()
        starts = itertools.accumulate((x.meta.shape[axis] for x in parts), initial=0)
        return axis, list(zip(parts, starts, strict=False))
    return None


def _is_zero(ref: Ref) -> bool:
    if ref.is_folded:
        return not entries_of(ref).any()
    return ref.node is not None and ref.node.op is aten.full.default and ref.node.args[1] == 0


class Modes:
    """Looks through the copies, slices and concatenations of one graph's complex tensors."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._depth = 0

    def _remembered(self, key: Any, compute: Callable[[], Any]) -> Any:
        known = self._lowering.remembered
        if key not in known:
            self._depth += 1
            known[key] = compute()
            self._depth -= 1
        return known[key]

    def _node(self, ref: Ref) -> Node | None:
        return ref.node if ref.node in self._lowering.added and self._depth < DEEPEST else None

    def _pieces(self, ref: Ref) -> tuple[int, list[tuple[Ref, int]]] | None:
        node = self._node(ref)
        return _pieces(node) if node else None

    def is_spectrum(self, ref: Ref) -> bool:
        """Whether some of its entries come straight from a transform."""

        def search() -> bool:
            node, sources = self._node(ref), (self._pieces(ref) or (0, []))[1]
            is_transform = node is not None and node.op in TRANSFORMS
            return is_transform or any(self.is_spectrum(source) for source, _ in sources)

        return not ref.is_symbolic and bool(self._remembered(("spectrum", ref), search))

    def _source(self, ref: Ref) -> tuple[Ref, Picks]:
        """The earliest tensor of which it is just some coordinates, as a shifted spectrum is."""

        def search() -> tuple[Ref, Picks]:
            axis, pieces = self._pieces(ref) or (0, [])
            found = [self._source(piece) for piece, _ in pieces]
            if len({(source, *replaced(picks, axis)) for source, picks in found}) != 1:
                return ref, everything(ref)
            start = -pieces[0][1]
            joined = tuple(i for _, picks in found for i in picks[axis])
            own = joined[start : start + ref.meta.shape[axis]]
            return found[0][0], tuple(replaced(found[0][1], axis, own))

        source: tuple[Ref, Picks] = self._remembered(("source", ref), search)
        return source

    def support(self, ref: Ref) -> Picks:
        """Outside these coordinates all entries are zero."""

        def search() -> Picks:
            found: list[set[int]] = [set() for _ in ref.meta.shape]
            if not (pieces := (0, []) if _is_zero(ref) else self._pieces(ref)):
                return everything(ref)
            axis, sources = pieces
            for source, offset in sources:
                own = self.support(source)
                moved = [i + offset for i in own[axis] if 0 <= i + offset < ref.meta.shape[axis]]
                for total, some in zip(found, replaced(own, axis, moved), strict=True):
                    total.update(some if moved else ())
            return tuple(tuple(sorted(some)) for some in found)

        picks: Picks = self._remembered(("support", ref), search)
        return picks

    def restricted(self, ref: Ref, picks: Picks) -> Complex:
        """The entries at these coordinates, without computing the other modes of a transform."""
        z: Complex = self._remembered((ref, picks), lambda: self._restricted(ref, picks))
        return z

    def _restricted(self, ref: Ref, picks: Picks) -> Complex:
        if any(set(a).isdisjoint(b) for a, b in zip(self.support(ref), picks, strict=True)):
            shape = [len(own) for own in picks]
            return Complex(*[ops.full(self._lowering.graph, 0, shape, ENGINE_TYPES[ref.dtype])] * 2)
        source, places = self._source(ref)
        if source is not ref:
            pairs = zip(places, picks, strict=True)
            return self.restricted(
                source, tuple(tuple(own[i] for i in some) for own, some in pairs)
            )
        if pieces := self._pieces(ref):
            axis, sources = pieces

            def source_of(i: int) -> tuple[Ref, int]:
                return next(one for one in sources if i - one[1] < one[0].meta.shape[axis])

            parts = [
                self.restricted(x, tuple(replaced(picks, axis, tuple(i - offset for i in own))))
                for (x, offset), own in itertools.groupby(picks[axis], source_of)
            ]
            return Complex(*(ops.concat(list(some), axis) for some in zip(*parts, strict=True)))
        node = self._node(ref)
        if node and node.op in TRANSFORMS and (pruned := self.transform(node, picks)):
            return Complex(*pruned)
        whole: Any = self._lowering.value(ref)
        return Complex(*(_picked(part, picks) for part in whole))

    def transform(self, node: Node, wanted: Picks | None = None) -> list[Any] | None:
        """The parts of a Fourier transform's result, or of its `wanted` entries, as products with
        matrices. None if that leaves out no modes, or too few."""
        x, axes, normalization, setting = node.args
        result = node.results[0]
        if result.is_symbolic or not axes:
            return None
        wanted = wanted or everything(result)
        given = tuple(
            own if axis in axes else wanted[axis]
            for axis, own in enumerate(self.support(x) if x.dtype.is_complex else everything(x))
        )
        lengths = (x if result.dtype.is_complex else result).meta.shape
        if not result.dtype.is_complex:
            half = tuple(i for i in given[axes[-1]] if 2 * i <= setting)
            given = tuple(replaced(given, axes[-1], half))
        counts = [(len(given[axis]), len(wanted[axis])) for axis in axes]
        is_whole = all(
            pair == (x.meta.shape[axis], result.meta.shape[axis])
            for axis, pair in zip(axes, counts, strict=True)
        )
        if is_whole or not all(
            0 < min(pair) <= MOST_MODES and math.prod(pair) <= LARGEST_MATRIX for pair in counts
        ):
            return None

        whole = self._lowering.value(x)
        parts = (
            [_picked(whole, given)] if isinstance(whole, Value) else [*self.restricted(x, given)]
        )
        is_forward = node.op is aten._fft_r2c.default or setting is True
        # The tensor shrinks as early as it can, and grows as late.
        order = sorted(
            axes[::-1] if is_forward else axes,
            key=lambda axis: len(wanted[axis]) / len(given[axis]),
        )
        for step, axis in enumerate(order, 1):
            matrix = _rotations(given[axis], wanted[axis], lengths[axis], is_forward)
            matrix /= lengths[axis] ** (normalization / 2)
            if not result.dtype.is_complex and axis == axes[-1]:
                # Each bin also stands for its mirror image, but for 0 and half the length.
                matrix[torch.tensor(given[axis], device="cpu") * 2 % lengths[axis] != 0] *= 2
            is_real = step == len(order) and not result.dtype.is_complex
            # The corners of a spectrum share their first steps.
            parts = self._remembered(
                (node, given, *((i, wanted[i]) for i in order[:step])),
                lambda a=(parts, axis, matrix, is_real): self._multiplied(*a),  # type: ignore[misc]
            )
        return parts

    def _multiplied(self, parts: list[Value], axis: int, matrix: Any, is_real: bool) -> list[Value]:
        """Both parts lie side by side along the axis, so that one real product does all."""
        rows = [[matrix.real, matrix.imag], [-matrix.imag, matrix.real]][: len(parts)]
        blocks = torch.cat([torch.cat(row[: 1 if is_real else 2], 1) for row in rows])
        factors = self._lowering.value(literal(blocks.to(getattr(torch, parts[0].dtype))))
        own = list(range(parts[0].rank))
        x, count = ops.concat(parts, axis), matrix.shape[1]
        y = ops.contract(x, own, factors, [axis, len(own)], replaced(own, axis, len(own)))
        return [ops.slice(y, axis, i, i + count) for i in range(0, blocks.shape[1], count)]


def _rotations(inputs: Sequence[int], outputs: Sequence[int], length: int, is_forward: bool) -> Any:
    steps = torch.outer(*(torch.tensor(own, device="cpu") for own in (inputs, outputs))) % length
    return torch.exp(steps.double() * ((-2j if is_forward else 2j) * math.pi / length))
