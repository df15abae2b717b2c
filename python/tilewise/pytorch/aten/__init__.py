"""The rules and decompositions of ATen's operations, by family."""

from tilewise.pytorch.aten import (  # noqa: F401
    complex_numbers,
    elementwise,
    fourier,
    gradients,
    indexing,
    losses,
    normalization,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    resampling,
    shapes,
    sources,
)
