"""Takes nested arguments and results apart, and puts them together with other leaves."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from torch.utils import _pytree as pytree

from tilewise.pytorch.tape import Ref


class Structure(NamedTuple):
    """PyTorch's, with a class and the structure of its attributes for each leaf that was opened."""

    spec: Any
    objects: tuple[tuple[type, "Structure"] | None, ...]

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        parts = []
        for opened in self.objects:
            parts.append(next(leaves) if opened is None else object.__new__(opened[0]))
            if opened is not None:
                vars(parts[-1]).update(opened[1]._build(leaves))
        return parts[0] if self.spec.is_leaf() else pytree.tree_unflatten(parts, self.spec)


def flatten(value: Any, opens: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    """Also enters the attributes of the objects that `opens` picks."""
    outer, spec = pytree.tree_flatten(value)
    inner = [flatten(vars(leaf), opens) if opens(leaf) else ([leaf], None) for leaf in outer]
    objects = (own and (type(leaf), own) for leaf, (_, own) in zip(outer, inner, strict=True))
    return list(itertools.chain(*(leaves for leaves, _ in inner))), Structure(spec, tuple(objects))


class Tree(NamedTuple):
    """Nested containers and objects, with refs in the place of tensors."""

    leaves: list[Any]
    structure: Structure

    @property
    def refs(self) -> list[Ref]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Ref)]

    def build(self, tensors: Any) -> Any:
        return self.structure.build(tensors[x] if isinstance(x, Ref) else x for x in self.leaves)
