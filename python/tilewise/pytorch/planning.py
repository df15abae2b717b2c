"""`tilewise.plan`: what a forward and backward pass of a module would cost."""

import collections
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tilewise import _engine
from tilewise._engine import InputError, format_bytes
from tilewise.errors import UnsupportedError
from tilewise.module_settings import Settings, format_mesh
from tilewise.pytorch.calls import Call
from tilewise.pytorch.devices import CPU, device_of
from tilewise.pytorch.programs import Program
from tilewise.pytorch.ranks import Ranks
from tilewise.pytorch.tracing import TraceFailure
from tilewise.results import Plan

# A printed plan has at most this many rows in each table.
ROWS = 6
GPU_WORK = ("gpu_launches", "gpu_bytes", "gpu_convolution_bytes")
LOSSES = ("redistribute", "gather")


class _PlannedRanks(Ranks):
    """Collects the planner's reports, and compiles nothing."""

    def __init__(self, module: Any, settings: Settings, device: Any, count: int | None) -> None:
        super().__init__(settings, device, count)
        self.graphs: list[_engine.ModuleGraph] = []
        self.stages: list[tuple[_engine.ModuleStrategy, dict[str, Any]]] = []
        self._names = {
            part: f"{path} ({type(part).__name__})" for path, part in module.named_modules() if path
        }
        self.root_name = type(module).__name__

    def layer_name(self, module: Any) -> str:
        return self._names.get(module, self.root_name)

    def function(self, graph: _engine.ModuleGraph) -> None:
        self.graphs.append(graph)
        self.stages.append(self.choose(graph))

    def compile_for(self, architecture: int) -> Iterator[str]:
        for graph, (strategy, _) in zip(self.graphs, self.stages, strict=True):
            yield _engine.ModulePlanner(graph, self.options).compile_for(strategy, architecture)


def _target(name: Any, own: Any) -> Any:
    kinds = {None: own.type, "cpu": "cpu", "gpu": "cuda", "cuda": "cuda"}
    if (kind := kinds.get(name and str(name).partition(":")[0])) is None:
        raise InputError(f"device is {name!r}. Use 'cpu' or 'cuda'.")
    return CPU if kind == "cpu" else torch.device(kind)


def _architectures(names: Any, device: Any) -> list[int]:
    words = [str(x).strip() for x in (names.split(",") if isinstance(names, str) else names)]
    if not all(re.fullmatch("sm_[0-9]{1,4}", word) for word in words):
        raise InputError(f"compile_for is {names!r}. Use a list such as ['sm_80', 'sm_90'].")
    if words and device is CPU:
        raise InputError("compile_for is for a GPU. Pass device='cuda' too.")
    return [int(word[3:]) for word in words]


def plan_module(
    module: Any,
    inputs: Sequence[Any],
    count: int | None,
    settings: Settings,
    device: Any,
    compile_for: Any,
) -> Plan:
    if count and settings.ranks and count != settings.ranks:
        split = format_mesh(settings.mesh or ())
        raise InputError(f"ranks is {count}, but the split {split} has {settings.ranks}.")
    own = device_of([module], filter(torch.is_tensor, pytree.tree_leaves(inputs)))
    ranks = _PlannedRanks(module, settings, _target(device, own), count)
    architectures = _architectures(compile_for, ranks.device)
    on_meta = any(x.is_meta for x in (*module.parameters(), *module.buffers()))
    with torch.inference_mode(False), torch.enable_grad():
        call = Call(module, tuple(inputs), {})
        if call.tensors:
            settings.require_fit(call.tensors[0].shape)
        try:
            traced = call.trace(module.forward, torch.device("meta") if on_meta else own)
        except TraceFailure as failure:
            kind = InputError if failure.is_fault else UnsupportedError
            place = ranks.layer_name(failure.module)
            raise kind(f"there is no plan for {place}, since {failure.reason}.") from None
        traced.watch.restore()
        program = Program(traced, ranks, print)
    report = _report(ranks)
    report["left_to_pytorch"] = sorted({node.name for node in program.left_to_pytorch})
    kernels = [line for one in architectures for line in ranks.compile_for(one)]
    return Plan("\n".join([*_lines(report, ranks.root_name), *kernels]), report)


def _report(ranks: _PlannedRanks) -> dict[str, Any]:
    reports = [report for _, report in ranks.stages]
    seconds: dict[str, float] = collections.defaultdict(float)
    sent, traffic = collections.Counter[str](), collections.Counter[str]()
    lost: dict[tuple[Any, ...], int] = collections.Counter()
    for report in reports:
        for name, own_seconds, own_bytes in report["origins"]:
            seconds[name or ranks.root_name] += own_seconds
            sent[name or ranks.root_name] += own_bytes
        for kind, name, is_backward, shape, before, after, size in report["movements"]:
            traffic[kind] += size
            if kind in LOSSES and size:
                place = name or ranks.root_name
                lost[place, kind, is_backward, *map(tuple, (shape, before, after))] += size
    fields = ("layer", "kind", "is_backward", "shape", "parts_before", "parts_after")
    return {
        "ranks": ranks.count,
        "threads": ranks.threads,
        "split": " and ".join(dict.fromkeys(format_mesh(one.mesh) for one, _ in ranks.stages)),
        "recomputes": any(one.budget is not None for one, _ in ranks.stages),
        "is_out_of_core": any(one.out_of_core_bytes for one, _ in ranks.stages),
        "scratch_bytes": sum(report["scratch_bytes"] for report in reports),
        "scratch_traffic_bytes": sum(report["moved_bytes"] for report in reports),
        "planned_bytes": ranks.planned_bytes,
        "parameter_bytes": sum(report["variable_bytes"] for report in reports),
        "saved_bytes": sum(report["frame_bytes"] for report in reports),
        "predicted_seconds": sum(report["seconds"] for report in reports),
        "communicating_seconds": sum(report["communicating"] for report in reports),
        **{key: sum(report[key] for report in reports) for key in GPU_WORK},
        "bytes_sent": {kind: size for kind, size in traffic.most_common() if size},
        "layers": [
            {"name": name, "seconds": seconds[name], "bytes_sent": sent[name]}
            for name in sorted(seconds, key=seconds.__getitem__, reverse=True)
        ],
        "resharding": [
            dict(zip(fields, key, strict=True)) | {"bytes_sent": size}
            for key, size in sorted(lost.items(), key=lambda pair: -pair[1])
        ],
    }


def _sharded(shape: Sequence[int], parts: Sequence[int]) -> str:
    pairs = zip(shape, parts, strict=True)
    return "x".join(f"{extent}/{count}" if count > 1 else str(extent) for extent, count in pairs)


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _short(name: str) -> str:
    return name if len(name) <= 48 else f"...{name[-45:]}"


def _lines(report: dict[str, Any], title: str) -> Iterator[str]:
    total, seconds = report["planned_bytes"], report["predicted_seconds"]
    parameters, saved = report["parameter_bytes"], report["saved_bytes"]
    split = report["split"] + ", with activation checkpointing" * report["recomputes"]
    split += ", in tiles that run in turn" * report["is_out_of_core"]
    yield f"{title} on {report['ranks']} rank(s) of {report['threads']} thread(s)"
    yield f"Split    {split}"
    yield (
        f"Memory   {format_bytes(total)} per rank: {format_bytes(parameters)} of parameters, "
        f"{format_bytes(saved)} saved, {format_bytes(total - parameters - saved)} of scratch"
    )
    if report["is_out_of_core"]:
        scratch, moved = (format_bytes(report[f"scratch{x}_bytes"]) for x in ("", "_traffic"))
        yield f"Disk     {scratch} of scratch space, with {moved} written and read"
    share = report["communicating_seconds"] / (seconds or math.inf)
    waits = "the disk" if report["is_out_of_core"] else "messages"
    yield f"Time     {seconds:.3g} s predicted, {share:.0%} of it for {waits}"
    launches, moved_bytes, in_convolutions = (report[key] for key in GPU_WORK)
    if launches:
        yield (
            f"GPU      {launches} launches, which move {format_bytes(moved_bytes)}, "
            f"{format_bytes(moved_bytes - in_convolutions)} of it outside convolutions"
        )
    kinds = [f"{kind} {format_bytes(size)}" for kind, size in report["bytes_sent"].items()]
    yield f"Traffic  {', '.join(kinds) or 'none'}"
    if report["left_to_pytorch"]:
        yield f"Not counted, since PyTorch runs them: {', '.join(report['left_to_pytorch'])}"
    if layers := [one for one in report["layers"][:ROWS] if one["seconds"]]:
        rows = (
            (
                _short(one["name"]),
                f"{one['seconds'] / seconds:.0%}",
                format_bytes(one["bytes_sent"]),
            )
            for one in layers
        )
        yield from _table([("Costliest layers", "Time", "Sent"), *rows])
    if moves := report["resharding"]:
        rows = (
            (
                _short(one["layer"]) + ", backward" * one["is_backward"],
                " to ".join(_sharded(one["shape"], one[f"parts_{x}"]) for x in ("before", "after")),
                format_bytes(one["bytes_sent"]),
            )
            for one in moves[:ROWS]
        )
        yield from _table([("Where a cut moves or is lost", "Tensor", "Sent"), *rows])
        if rest := moves[ROWS:]:
            size = format_bytes(sum(one["bytes_sent"] for one in rest))
            yield f"and {len(rest)} more, of {size}, in report['resharding']"
