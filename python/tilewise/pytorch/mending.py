"""Keeps what `torch.export` would lose, and gets it past what it would stumble on."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.export.graph_signature import InputKind

aten = torch.ops.aten
_arange = torch.arange

# PyTorch's own operation, like any dropout in place, is always broken down into random numbers.
_feature_dropout = torch.library.custom_op(
    "tilewise::feature_dropout",
    lambda x, p, train: torch.feature_dropout(x, p, train).clone(),
    mutates_args=(),
    schema="(Tensor x, float p, bool train) -> Tensor",
    tags=[torch.Tag.nondeterministic_seeded],
)
_feature_dropout.register_fake(lambda x, _p, _train: torch.empty_like(x))


def _listable_arange(*limits: Any, **settings: Any) -> Any:
    """MONAI's losses list their axes with `arange(...).tolist()`, which would count as data."""
    result = _arange(*limits, **settings)
    if limits and not settings and all(type(limit) is int for limit in limits):
        as_data = result.tolist
        result.tolist = lambda: as_data() if result._version else list(range(*limits))
    return result


@contextlib.contextmanager
def _replacing(owner: Any, **replacements: Any) -> Iterator[None]:
    """Replaces some functions of a module for a while."""
    originals = {name: getattr(owner, name) for name in replacements}
    vars(owner).update(replacements)
    try:
        yield
    finally:
        vars(owner).update(originals)


@contextlib.contextmanager
def while_exporting() -> Iterator[None]:
    with (
        _replacing(torch, arange=_listable_arange),
        _replacing(
            torch._VF,
            dropout_=lambda x, p, train: x.copy_(torch.dropout(x, p, train)),
            feature_dropout=_feature_dropout,
            feature_dropout_=lambda x, p, train: x.copy_(_feature_dropout(x, p, train)),
        ),
    ):
        yield


def mend(program: Any) -> None:
    """Readies a traced program for being broken down."""
    _detach_results_of_no_grad(program.graph)
    _separate_unused_buffers(program)
    program.graph_module.recompile()


def _detach_results_of_no_grad(graph: Any) -> None:
    """Breaking operations down would forget that they had no gradient."""
    for node in graph.nodes:
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            for result in [user for user in node.users if user.target is operator.getitem]:
                if isinstance(result.meta.get("val"), torch.Tensor):
                    readers = list(result.users)
                    with graph.inserting_after(result):
                        detached = graph.call_function(aten.detach.default, (result,))
                    detached.meta = dict(result.meta)
                    for reader in readers:
                        reader.replace_input_with(result, detached)


def _separate_unused_buffers(program: Any) -> None:
    """A buffer with two names is read by one, and may change only if the other is no alias."""
    unused = {node.name for node in program.graph.find_nodes(op="placeholder") if not node.users}
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.BUFFER and spec.persistent and spec.arg.name in unused:
            program.state_dict[spec.target] = program.state_dict[spec.target].clone()
