"""`tilewise.predict` for PyTorch modules."""

import dataclasses
import functools
import hashlib
import marshal
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tilewise import _engine
from tilewise.display import Display, notify, showing_progress
from tilewise.module_settings import Settings, settings_of
from tilewise.prediction_request import PredictionRequest
from tilewise.pytorch.compiling import CompiledForward
from tilewise.pytorch.inference import evaluating
from tilewise.pytorch.ranks import job_size, take_from_first_rank
from tilewise.pytorch.watching import is_plain
from tilewise.pytorch.whole_volumes import WholePredictor
from tilewise.pytorch.windows import Readout, WindowPredictor


def digest_of(modules: Sequence[Any]) -> str:
    """Covers the tensors, the plain attributes and the code of `forward` of all their parts."""
    digest = hashlib.sha1(usedforsecurity=False)
    for part in (part for module in modules for part in module.modules()):
        plain = {name: x for name, x in vars(part).items() if is_plain(x) and not callable(x)}
        digest.update(f"{type(part).__qualname__} {plain} {list(part._modules)}".encode())
        if code := getattr(type(part).forward, "__code__", None):
            digest.update(marshal.dumps(code, 2))
        for x in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
            if torch.is_tensor(x) and x.layout == torch.strided and not x.is_meta:
                digest.update(x.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def write_prediction(
    job: _engine.PredictionJob,
    scan: _engine.PredictionFile,
    task: _engine.PredictionTask,
    prediction: _engine.Volume,
    largest_class: int | None,
    display: Display,
) -> None:
    shape, notices = job.write(
        scan, task, prediction, -1 if largest_class is None else largest_class
    )
    for notice in notices:
        notify(notice)
    display.line(f"{task.inputs[0]} -> {task.output}: {'x'.join(map(str, shape))}")


class _ModulePredictor:
    """Keeps what it has compiled while the scans' sizes stay the same."""

    def __init__(
        self, modules: Sequence[Any], request: PredictionRequest, settings: Settings
    ) -> None:
        self._modules, self._request, self._settings = modules, request, settings
        self._compiled: Any = None
        self._key: Any = None

    def open(self, path: str) -> _engine.PredictionFile:
        request = self._request
        layers = (
            x for x in self._modules[0].modules() if isinstance(x, torch.nn.modules.conv._ConvNd)
        )
        first = next(layers, None)
        lengths = (len(one) for one in (request.window, request.spacing) if len(one) > 1)
        space = next(lengths, len(first.kernel_size) if first else 0)
        channels = first.in_channels if first else 0
        scan = _engine.PredictionFile(path, request.key, space, channels, request.orientation)
        scan.stack = scan.stack.without_nan(request.replace_nan)
        if scan.is_read_in_sequence:
            scan.stack = scan.stack.staged()
        return scan

    def _compile[Predictor](self, kind: Callable[..., Predictor], *key: Any) -> Predictor:
        if self._key != key:
            self._compiled = self._key = None
            self._compiled, self._key = kind(self._modules, *key, self._settings), key
        return self._compiled  # type: ignore[no-any-return]

    def predict(
        self, scan: _engine.PredictionFile, show: Callable[[float], None]
    ) -> tuple[_engine.Volume, int]:
        """Also returns the number of the module's outputs."""
        request, stack = self._request, scan.stack
        space = stack.shape[2:]
        if request.spacing:
            stack = stack.resized(scan.shape_at_spacing(request.spacing), [1] * len(stack.shape))
        mirrors = _engine.mirrorings(request.mirror_axes(len(space)), len(space))
        if not request.window:
            whole = self._compile(WholePredictor, stack.shape[1:], space, mirrors, request.classes)
            return whole.predict(stack, show), whole.outputs
        grid = _engine.sliding_windows(
            stack.shape[2:], request.window, request.overlap, request.blend
        )
        windows = self._compile(WindowPredictor, [stack.shape[1], *grid.size])
        readout = Readout(space, [1] * len(space), request.classes)
        return windows.predict(stack, grid, mirrors, readout, show)


def _settings_for(module: Any, options: Mapping[str, Any]) -> Settings:
    """With no options, a compiled module keeps its own."""
    forward = vars(module).get("forward")
    if isinstance(forward, CompiledForward) and not options:
        return forward.compiler.settings
    return settings_of(options, "predict")


def predict_with_modules(
    modules: Sequence[Any], request: PredictionRequest, options: Mapping[str, Any]
) -> None:
    settings = _settings_for(modules[0], options)
    if job_size() > 1:
        take_from_first_rank(x for one in modules for x in (*one.parameters(), *one.buffers()))
    job = _engine.PredictionJob(job_size() > 1, request.overwrite)
    tasks = job.list_tasks(request.inputs, request.output, request.preview)
    predictor = _ModulePredictor(modules, request, settings)

    def predict(task: _engine.PredictionTask) -> None:
        scan = predictor.open(task.inputs[0])
        prediction, outputs = predictor.predict(
            scan, functools.partial(display.fraction, scan.path)
        )
        write_prediction(
            job, scan, task, prediction, outputs - 1 if request.classes else None, display
        )

    with evaluating(modules), showing_progress(request.progress) as display:
        how = dataclasses.replace(
            request, inputs=[], output="", preview="", overwrite=False, progress=False
        )
        job.run(tasks, f"{digest_of(modules)} {how} {settings.precision}", display.line, predict)
