"""`tilewise.compile`: replaces a module's `forward` by one that runs cached programs."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules import module as torch_modules
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from tilewise import _engine
from tilewise.display import notify
from tilewise.module_settings import Settings
from tilewise.pytorch.calls import Call
from tilewise.pytorch.devices import CPU, device_of, gpu_settings
from tilewise.pytorch.programs import Program
from tilewise.pytorch.ranks import MemoryLimitError, RunningRanks, job_size, take_from_first_rank
from tilewise.pytorch.registry import this_thread
from tilewise.pytorch.tracing import TraceFailure
from tilewise.pytorch.watching import HOOKS

# Each module keeps this many programs, and forgets the one that has waited longest.
MOST_PROGRAMS = 16
# After this many programs for the same shapes that ran just once, compiling does not pay.
MOST_UNUSED = 4


class Compiler:
    """What the parts of one compiled module share: its ranks, and the notice of fallbacks."""

    def __init__(self, root: Any, settings: Settings) -> None:
        self.root, self.settings = root, settings
        self._ranks: dict[Any, RunningRanks] = {}
        self._taken: set[str] = set()
        self._reported: set[str] = set()
        self._unreported: list[str] = []
        self.depth = 0

    def __reduce__(self) -> Any:
        return Compiler, (None, self.settings), {"root": self.root}

    def ranks(self, device: Any) -> RunningRanks:
        key = torch.get_num_threads(), job_size(), device, device is CPU or gpu_settings()
        if key not in self._ranks:
            self._ranks[key] = RunningRanks(self.settings, device)
        return self._ranks[key]

    def take_state_of_first_rank(self) -> None:
        """Once for each parameter and buffer, when it has its shape."""
        state = itertools.chain(self.root.named_parameters(), self.root.named_buffers())
        new = {name: x for name, x in state if name not in self._taken and not is_lazy(x)}
        if new:
            take_from_first_rank(new.values())
            self._taken.update(new)

    def place(self, module: Any) -> str:
        path = next((path for path, one in self.root.named_modules() if one is module), "")
        return f"{path} ({type(module).__name__})" if path else type(module).__name__

    def report(self, *lines: str) -> None:
        """Each line is shown once, when the outermost call has ended."""
        self._unreported += [line for line in lines if line not in self._reported]
        self._reported.update(lines)
        if self._unreported and not self.depth:
            shown, self._unreported = self._unreported, []
            notify("\n  ".join([f"PyTorch runs part of {type(self.root).__name__}:", *shown]))


@dataclass(eq=False)
class _Entry:
    key: Any
    # The key without the Python arguments.
    shapes: Any
    # None where the module's own code runs, for as long as `lasts()`.
    program: Program | None
    lasts: Callable[[], bool]
    # What to report once the module's own code has worked.
    cause: str = ""
    # The part whose attributes the traced call changed.
    changing: Any = None
    has_printed: bool = False
    runs: int = 0


def _users_hooks(module: Any) -> Iterator[tuple[Any, Any]]:
    """The parts with hooks that a trace would freeze, each with its table."""
    for part in module.modules():
        for table in (getattr(part, name) for name in HOOKS if part is not module):
            kinds = (getattr(hook, "__module__", None) or "" for hook in table.values())
            if not all(kind.startswith("torch.nn.utils") for kind in kinds):
                yield part, table


def _has_global_hooks() -> bool:
    return bool(torch_modules._has_any_global_hook())


def _is_transformed() -> bool:
    """Whether another tracer or transform of PyTorch is running the module."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch.compiler.is_exporting()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _counts_flops() -> bool:
    """Whether a `FlopCounterMode` is active. It sees only the operations that PyTorch runs."""
    modes = _get_current_dispatch_mode_stack()
    return any(type(mode).__module__ == "torch.utils.flop_counter" for mode in modes)


class CompiledForward:
    """Takes the place of `forward` in a module's own attributes."""

    is_unwatched = True

    def __init__(self, module: Any, compiler: Compiler, own: Any) -> None:
        self.module, self.compiler = module, compiler
        # The `forward` that the instance had, if any. Otherwise its class's runs.
        self._own = own
        self._entries: list[_Entry] = []
        self._lock = threading.RLock()
        self.compilations = 0

    def __reduce__(self) -> Any:
        state = {"module": self.module, "compiler": self.compiler, "_own": self._own}
        return CompiledForward, (None, None, None), state

    @property
    def __wrapped__(self) -> Any:
        """The module's own code. `inspect.signature` finds it by this name."""
        return self._own or type(self.module).forward.__get__(self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if this_thread.tracer is not None:
            return self.__wrapped__(*args, **kwargs)
        if _is_transformed():
            if not torch.compiler.is_compiling():
                self.compiler.report("all of it, under torch.func, forward-mode AD or torch.jit")
            return self.__wrapped__(*args, **kwargs)
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self.compiler.report("all of it, while PyTorch captures a CUDA graph")
            return self.__wrapped__(*args, **kwargs)
        if _counts_flops():
            self.compiler.report("all of it, while PyTorch counts FLOPs")
            return self.__wrapped__(*args, **kwargs)
        call = Call(self.module, args, kwargs)
        with self._lock:
            entry = self._find(call) or self._compile(call)
            entry.runs += 1
        if entry.program is not None:
            return call.run(entry.program)
        self.compiler.depth += 1
        try:
            result = self.__wrapped__(*call.arguments[0], **call.arguments[1])
        except Exception:
            if entry.runs == 1 and entry in self._entries:
                self._entries.remove(entry)
            raise
        finally:
            self.compiler.depth -= 1
        self.compiler.report(entry.cause)
        return result

    def _find(self, call: Call) -> _Entry | None:
        for place, entry in enumerate(self._entries):
            is_for_call = entry.key == call.key or (
                entry.key is None and entry.shapes == call.shapes
            )
            if is_for_call and entry.lasts():
                if place:
                    self._entries.insert(0, self._entries.pop(place))
                return entry
        return None

    def _compile(self, call: Call) -> _Entry:
        compiler, ranks = self.compiler, self.compiler.ranks(device_of([self.module], call.tensors))
        if self.module is compiler.root and call.tensors:
            compiler.settings.require_fit(call.tensors[0].shape)
        if not compiler.depth:
            ranks.begin_call()
        if ranks.joins_job:
            compiler.take_state_of_first_rank()
        for entry in self._entries:
            for stage in entry.program.stages if entry.program else ():
                stage.release_memory()
        entry = self._new_entry(call, ranks)
        self._entries = [entry, *self._entries[: MOST_PROGRAMS - 1]]
        return entry

    def _new_entry(self, call: Call, ranks: RunningRanks) -> _Entry:
        module = self.module
        if _has_global_hooks() and next(module.children(), None) is not None:
            return self._fall_back(
                call, module, "there are hooks for all modules", _has_global_hooks
            )
        for part, table in _users_hooks(module):
            return self._fall_back(call, part, "it has a hook", table.__len__)
        unused = [one for one in self._entries if one.shapes == call.shapes and one.runs == 1]
        if len(unused) >= MOST_UNUSED:
            culprit = next((one.changing for one in unused if one.changing is not None), module)
            reason = "its arguments or attributes change with each call"
            if all(one.has_printed for one in unused):
                reason = "it prints or logs on each call"
            entry = self._fall_back(call, culprit, reason)
            entry.key = None
            return entry
        with torch._C.DisableTorchFunctionSubclass():
            if any(tensor.is_meta for tensor in call.tensors):
                return self._fall_back(call, module, "it has a tensor on the device meta")
        try:
            traced = call.trace(self.__wrapped__, ranks.device)
        except TraceFailure as failure:
            culprit = module if failure.module is None else failure.module
            return self._fall_back(call, culprit, failure.reason)
        try:
            program = Program(traced, ranks, self.compiler.report)
        except _engine.InputError as error:
            traced.watch.restore()
            if isinstance(error, MemoryLimitError):
                raise
            return self._fall_back(call, module, f"the engine refuses its graph: {error}")
        self.compilations += 1
        self._report_operations(program)
        holds, has_printed = program.guard.holds, traced.watch.has_printed
        is_reusable = not (traced.has_side_effects or has_printed)

        def lasts() -> bool:
            return is_reusable and holds() and not _has_global_hooks()

        changed = set(map(id, traced.changed))
        changing = next((part for part in module.modules() if id(vars(part)) in changed), None)
        return _Entry(call.key, call.shapes, program, lasts, "", changing, has_printed)

    def _report_operations(self, program: Program) -> None:
        places: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for node in program.left_to_pytorch:
            owner = self.module if node.module is None else node.module
            places[node.name][self.compiler.place(owner)] = None
        lines = (
            f"{name} in {', '.join(found)}, which has no rule for this call"
            for name, found in places.items()
        )
        self.compiler.report(*lines)

    def _fall_back(
        self, call: Call, culprit: Any, reason: str, lasts: Callable[[], Any] = lambda: True
    ) -> _Entry:
        waiting = list(self.module.children())
        for part in waiting:
            if type(part).forward is torch.nn.Module.forward:
                waiting += part.children()
            elif not isinstance(vars(part).get("forward"), CompiledForward):
                install(part, self.compiler)
        what = "the code around" if reason == "it has a hook" else "the code of"
        cause = f"{what} {self.compiler.place(culprit)}, since {reason}"
        is_training = self.module.training
        return _Entry(
            call.key,
            call.shapes,
            None,
            lambda: self.module.training == is_training and lasts(),
            cause,
        )


def install(module: Any, compiler: Compiler) -> None:
    own = vars(module).get("forward")
    own = own._own if isinstance(own, CompiledForward) else own
    vars(module)["forward"] = CompiledForward(module, compiler, own)


def compile_module(module: Any, settings: Settings) -> None:
    # The script may yet initialize torch.distributed, so the first call has the last word.
    with contextlib.suppress(_engine.InputError):
        if (settings.ranks or 1) > 1 and settings.ranks == job_size():
            Compiler(module, settings).take_state_of_first_rank()
    compiler = Compiler(module, settings)
    for part in module.modules():
        if part is module or isinstance(vars(part).get("forward"), CompiledForward):
            install(part, compiler)
