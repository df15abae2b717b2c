"""`tilewise.compile`: replaces a module's `forward` by one that runs cached programs."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules import module as torch_modules
from torch.utils import _pytree as pytree

from tilewise import _engine
from tilewise.display import notify
from tilewise.pytorch.guards import signature
from tilewise.pytorch.programs import Program
from tilewise.pytorch.registry import this_thread
from tilewise.pytorch.tape import Untraceable
from tilewise.pytorch.tracing import Trace, TraceFailure, trace
from tilewise.pytorch.trees import flatten
from tilewise.pytorch.watching import HOOKS, is_plain

# Each module keeps this many programs, and forgets the one that has waited longest.
MOST_PROGRAMS = 16
# After this many programs for the same shapes that ran just once, compiling does not pay.
MOST_UNUSED = 4
STORAGE = {
    None: "float32",
    "fp32": "float32",
    "tf32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
}


@dataclass(frozen=True)
class Settings:
    threads: int | None
    precision: str | None
    exact_convolution: bool


class Compiler:
    """What the parts of one compiled module share: an engine, and the notice of fallbacks."""

    def __init__(self, root: Any, settings: Settings) -> None:
        self.root, self.settings = root, settings
        self._engines: dict[int, _engine.ModuleEngine] = {}
        self._reported: set[str] = set()
        self._unreported: list[str] = []
        self.depth = 0

    def __reduce__(self) -> Any:
        return Compiler, (None, self.settings), {"root": self.root}

    def engine(self) -> _engine.ModuleEngine:
        settings = self.settings
        threads = settings.threads or torch.get_num_threads()
        if threads not in self._engines:
            storage = STORAGE[settings.precision]
            self._engines[threads] = _engine.ModuleEngine(
                threads, storage, settings.exact_convolution
            )
        return self._engines[threads]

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
        call = _Call(self.module, args, kwargs)
        with self._lock:
            entry = self._find(call) or self._compile(call)
            entry.runs += 1
        if entry.program is not None:
            return call.run(entry.program)
        self.compiler.depth += 1
        try:
            result = self.__wrapped__(*args, **kwargs)
        except Exception:
            if entry.runs == 1 and entry in self._entries:
                self._entries.remove(entry)
            raise
        finally:
            self.compiler.depth -= 1
        self.compiler.report(entry.cause)
        return result

    def _find(self, call: "_Call") -> _Entry | None:
        for place, entry in enumerate(self._entries):
            is_for_call = entry.key == call.key or (
                entry.key is None and entry.shapes == call.shapes
            )
            if is_for_call and entry.lasts():
                if place:
                    self._entries.insert(0, self._entries.pop(place))
                return entry
        return None

    def _compile(self, call: "_Call") -> _Entry:
        for entry in self._entries:
            for stage in entry.program.stages if entry.program else ():
                stage.function.release_frames()
        entry = self._new_entry(call)
        self._entries = [entry, *self._entries[: MOST_PROGRAMS - 1]]
        return entry

    def _new_entry(self, call: "_Call") -> _Entry:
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
        try:
            traced = call.trace(self.__wrapped__)
        except TraceFailure as failure:
            culprit = module if failure.module is None else failure.module
            return self._fall_back(call, culprit, failure.reason)
        try:
            program = Program(traced, self.compiler.engine(), self.compiler.report)
        except _engine.InputError as error:
            traced.watch.restore()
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
        self, call: "_Call", culprit: Any, reason: str, lasts: Callable[[], Any] = lambda: True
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


def _is_record(value: Any) -> bool:
    """A dataclass that brings tensors, such as a mini-batch."""
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_instance and any(map(torch.is_tensor, getattr(value, "__dict__", {}).values()))


class _Call:
    """The arguments of one call, and all else outside the module that decides its program."""

    def __init__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module = module
        self._structure = None
        self._leaves: Any = args
        if kwargs or not all(map(torch.is_tensor, args)):
            self._leaves, self._structure = flatten((args, kwargs), _is_record)
        self.tensors = list({id(x): x for x in self._leaves if torch.is_tensor(x)}.values())
        places = {id(x): place for place, x in enumerate(self.tensors)}
        modes = (
            torch.is_grad_enabled(),
            torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
            torch.get_default_dtype(),
            torch.get_num_threads(),
        )
        self.shapes = ([(type(x), *signature(x)) for x in self.tensors], modes)
        self.key = (
            self.shapes,
            self._structure,
            [places.get(id(x)) or _key_of(x) for x in self._leaves],
        )

    def trace(self, forward: Callable[..., Any]) -> Trace:
        def call(*stand_ins: Any) -> Any:
            by_identity = dict(zip(map(id, self.tensors), stand_ins, strict=True))
            leaves = [by_identity.get(id(leaf), leaf) for leaf in self._leaves]
            if self._structure is None:
                return forward(*leaves)
            arguments = self._structure.build(leaves)
            result = forward(*arguments[0], **arguments[1])
            after, structure = flatten(arguments, _is_record)
            if structure != self._structure or list(map(id, after)) != list(map(id, leaves)):
                raise Untraceable("it changes a list or a dictionary among its arguments")
            return result

        others = [leaf for leaf in self._leaves if not torch.is_tensor(leaf)]
        with torch._C.DisableTorchFunctionSubclass():
            if any(tensor.is_meta for tensor in self.tensors):
                raise TraceFailure("it has a tensor on the device meta")
        return trace(
            call, self.tensors, [self.module, forward, *others], device=torch.device("cpu")
        )

    def run(self, program: Program) -> Any:
        if not torch.overrides.has_torch_function(self.tensors):
            return program.run(self.tensors)
        # A subclass such as MONAI's MetaTensor wraps the results, as it does any function's.
        structures = []

        @functools.wraps(Program.run)
        def run_flat(*tensors: Any) -> Any:
            with torch._C.DisableTorchFunctionSubclass():
                leaves, structure = pytree.tree_flatten(program.run(tensors))
            structures.append(structure)
            return leaves

        leaves = torch.overrides.handle_torch_function(run_flat, self.tensors, *self.tensors)
        return pytree.tree_unflatten(leaves, structures[0])


class _Identity:
    """Compares an object by identity, and keeps it alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _key_of(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return 0
    return (type(leaf), leaf) if is_plain(leaf) else _Identity(leaf)


def install(module: Any, compiler: Compiler) -> None:
    own = vars(module).get("forward")
    own = own._own if isinstance(own, CompiledForward) else own
    vars(module)["forward"] = CompiledForward(module, compiler, own)


def compile_module(module: Any, settings: Settings) -> None:
    if settings.precision not in STORAGE:
        raise ValueError(f"precision is {settings.precision!r}. Use fp32, tf32, bf16 or fp16.")
    if settings.precision == "tf32":
        notify("a CPU has no tf32, so the module computes in fp32")
    compiler = Compiler(module, settings)
    compiler.engine()
    for part in module.modules():
        if part is module or isinstance(vars(part).get("forward"), CompiledForward):
            install(part, compiler)
