"""The ranks of a compiled module, and the choice of each function's split and recomputation."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.display import notify
from tilewise.module_settings import ONE_RANK, STORAGE, Settings, format_mesh
from tilewise.pytorch.devices import CPU, allocate, connect_gpus, gpu_settings
from tilewise.pytorch.plan_cache import cached


class MemoryLimitError(InputError):
    """No plan stays within `memory_limit`."""


def job_size() -> int:
    """The processes that share a split. With `torch.distributed`, each splits on its own."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return _engine.size() if not is_distributed and _engine.has_launcher() else 1


def take_from_first_rank(tensors: Iterable[Any]) -> None:
    """In place, for the processes of a job."""
    own = [x.detach() for x in tensors if x.layout == torch.strided and not x.is_meta]
    dense = [x.contiguous().cpu() for x in own]
    _engine.broadcast([(x.data_ptr(), x.nbytes) for x in dense])
    for x, copy in zip(own, dense, strict=True):
        if copy is not x:
            x.data.copy_(copy)


def _answer(planner: _engine.ModulePlanner, chosen: _engine.ModuleStrategy | int) -> Any:
    if isinstance(chosen, int):
        return chosen
    return chosen.mesh, chosen.budget, chosen.out_of_core_bytes, planner.report(chosen)


class Ranks:
    """Ranks that need not exist. `count` is by default that of a call made now."""

    def __init__(self, settings: Settings, device: Any, count: int | None = None) -> None:
        self.settings, self.device, processes = settings, device, job_size()
        self.joins_job = processes > 1
        local = _engine.numa_nodes if device is CPU else torch.cuda.device_count
        usual = processes if self.joins_job or not settings.chooses_split else max(local(), 1)
        self.count = count or settings.ranks or usual
        threads = torch.get_num_threads()
        share = min(threads, _engine.threads_in_job()) if self.joins_job else threads // self.count
        self.threads = settings.threads or max(share, 1)
        self.total_threads = self.threads * (1 if self.joins_job else self.count)
        kinds = STORAGE[settings.precision], settings.exact_convolution
        self.options = _engine.ModuleOptions(self.count, self.joins_job, self.threads, *kinds)
        self.gpu_settings = None if device is CPU else gpu_settings(settings.precision)
        if self.gpu_settings:
            self.options.use_gpu(device.index or 0, *self.gpu_settings)
        self._may_tile = device is CPU and not self.joins_job
        # Out of core, one rank has the threads and the memory of all.
        self.tiled_options = _engine.ModuleOptions(1, False, self.total_threads, *kinds)
        # The functions of an engine share one table of variables, and take their names from this.
        self.numbers = itertools.count()
        self.begin_call()

    def begin_call(self) -> None:
        """The functions from here on run in one call, and so share the memory limit."""
        # Their frames and variables add up. They take turns in one arena.
        self._kept_bytes = self._arena_bytes = 0

    @property
    def planned_bytes(self) -> int:
        return self._kept_bytes + self._arena_bytes

    def choose(self, graph: _engine.ModuleGraph) -> tuple[_engine.ModuleStrategy, dict[str, Any]]:
        """Also returns the planner's report."""
        limit = self.settings.memory_limit
        for reserved in (self._kept_bytes, self.planned_bytes):
            answer = self._search(graph, limit and max(limit - reserved, 0))
            if isinstance(answer, int):
                raise self._refusal(answer + reserved)
            *strategy, report = answer
            kept = report["frame_bytes"] + report["variable_bytes"]
            if limit is None or self.planned_bytes + kept <= limit:
                break
        self._kept_bytes += kept
        self._arena_bytes = max(self._arena_bytes, report["bytes"] - kept)
        return _engine.ModuleStrategy(*strategy), report

    def _search(self, graph: _engine.ModuleGraph, room: int | None) -> Any:
        """The strategy's fields and the report, or else the least bytes that any plan needs."""
        planner = _engine.ModulePlanner(graph, self.options)
        if room is None or not self._may_tile:
            return _answer(planner, planner.choose(self.settings.mesh, room))
        tiler = planner if self.count == 1 else _engine.ModulePlanner(graph, self.tiled_options)
        room_of_all = room * self.count
        must_tile = tiler.has_step_above(room_of_all)
        if not (tiles := must_tile and tiler.choose_tiles(room_of_all)):
            chosen = planner.choose(self.settings.mesh, room)
            may_tile = isinstance(chosen, int) and not must_tile
            if not (tiles := may_tile and tiler.choose_tiles(room_of_all)):
                return _answer(planner, chosen)
        *fields, report = _answer(tiler, tiles)
        return *fields, report | {
            key: report[key] // self.count for key in ("bytes", "variable_bytes")
        }

    def _refusal(self, needed: int) -> MemoryLimitError:
        limit = _engine.format_bytes(self.settings.memory_limit or 0)
        runner = "A job's processes do" if self.joins_job else "A GPU does"
        tiles = "No tiles fit either" if self._may_tile else f"{runner} not run out of core"
        return MemoryLimitError(
            f"the module needs {_engine.format_bytes(needed)} per rank on {self.count} rank(s), "
            f"even with activation checkpointing, but memory_limit is {limit}. {tiles}. Use "
            f"memory_limit='{-(-needed >> 20)}MiB', or a split over more ranks."
        )

    def layer_name(self, module: Any) -> str:
        """The name in the graph of the nodes that this part of the module has made."""
        return ""

    def function(self, graph: _engine.ModuleGraph) -> Any:
        raise NotImplementedError


class RunningRanks(Ranks):
    """Threads of this process, or the processes of a launcher's job."""

    def __init__(self, settings: Settings, device: Any) -> None:
        super().__init__(settings, device)
        if self.joins_job and self.count != job_size():
            raise InputError(
                f"the split {format_mesh(settings.mesh or ())} has {self.count} rank(s), but the "
                f"launcher has started {job_size()} processes. Make them equal, or initialize "
                "torch.distributed first, so that each process splits on its own."
            )
        if device is CPU and settings.precision == "tf32":
            notify("a CPU has no tf32, so the module computes in fp32")
        if device is not CPU and not self.joins_job:
            connect_gpus(device, self.count)
        self._engine = _engine.ModuleEngine(self.options, None if device is CPU else allocate)
        self._tiled_engine = self._engine
        if self.count > 1 and self._may_tile and settings.memory_limit:
            self._tiled_engine = _engine.ModuleEngine(self.tiled_options)

    def show_progress(self, show: Callable[[float], None] | None) -> None:
        """It gets the fraction of each run out of core that is done."""
        self._tiled_engine.on_progress = show

    def _search(self, graph: _engine.ModuleGraph, room: int | None) -> Any:
        options = (
            self.count,
            self.joins_job,
            self.threads,
            repr(self.settings),
            self.gpu_settings,
            room,
        )
        question = graph.stored, graph.differentiable, graph.sharded_input, options
        return cached(question, functools.partial(super()._search, graph, room))

    def function(self, graph: _engine.ModuleGraph) -> _engine.ModuleFunction:
        mesh = self.settings.mesh or (ONE_RANK if self.count == 1 else None)
        if mesh and self.settings.memory_limit is None:
            strategy = _engine.ModuleStrategy(mesh)
        else:
            strategy = self.choose(graph)[0]
        engine = self._tiled_engine if strategy.out_of_core_bytes else self._engine
        function = _engine.ModuleFunction(engine, graph, strategy)
        for notice in engine.take_notices():
            notify(notice)
        return function
