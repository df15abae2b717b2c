"""Layer normalization."""

from typing import Any

from tilewise import initializers, layers
from tilewise.graph import Layer
from tilewise.lbann.modules.base import NamedModule
from tilewise.settings import Several, listed


class LayerNorm(NamedModule):
    """Normalizes the last axes, whose extents are `normalized_shape`. `builtin` has no effect."""

    def __init__(
        self, normalized_shape: Several[int], name: str | None = None, builtin: bool = True
    ) -> None:
        super().__init__("layernorm", name)
        self.normalized_shape = listed(normalized_shape)
        starts = {"weight": 1, "bias": 0}
        self.weight, self.bias = self._filled(
            (), {slot: initializers.ConstantInitializer(value=x) for slot, x in starts.items()}
        )

    def forward(self, x: Layer, **options: Any) -> Layer:
        name = self._next_instance()
        return layers.LayerNorm(
            x,
            name=name if self.instance > 1 else self.name,
            weights=[self.weight, self.bias],
            start_dim=-len(self.normalized_shape),
            scale=True,
            bias=True,
            **options,
        )
