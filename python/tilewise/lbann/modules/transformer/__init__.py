"""The parts of a transformer."""

from tilewise.lbann.modules.transformer.attention import MultiheadAttention
from tilewise.lbann.modules.transformer.encoding import (
    LearnedInputEncoding,
    PositionalEncoding,
    RotaryPositionalEmbedding,
    SequenceEncoding,
)
from tilewise.lbann.modules.transformer.normalization import LayerNorm

__all__ = [
    "LayerNorm",
    "LearnedInputEncoding",
    "MultiheadAttention",
    "PositionalEncoding",
    "RotaryPositionalEmbedding",
    "SequenceEncoding",
]
