"""LBANN's transformer for sub-graph parallelism, which scripts name in type annotations."""

from typing import Any


class TransformerAllSubgraph:
    """Unsupported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "Tilewise has no TransformerAllSubgraph. "
            "Use lbann.models.Transformer with --split=filter=N or --split=auto."
        )
