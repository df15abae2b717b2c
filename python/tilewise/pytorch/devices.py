"""Where a module runs, and PyTorch's streams, memory and settings for a GPU."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

CPU = torch.device("cpu")
# A GPU's kernels read a variable this many bytes at a time.
GPU_ALIGNMENT = 16

without_autocast = torch._C._DisableAutocast


class GpuSettings(NamedTuple):
    tf32_in_convolutions: bool
    tf32_in_products: bool
    tunes_convolutions: bool


def gpu_settings(precision: str | None = None) -> GpuSettings:
    """PyTorch's, unless the precision is "fp32" or "tf32"."""
    own = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
    chosen = [precision if precision in ("fp32", "tf32") else x.fp32_precision for x in own]
    return GpuSettings(chosen[0] == "tf32", chosen[1] == "tf32", torch.backends.cudnn.benchmark)


def autocast_type(kind: str) -> Any:
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)


def device_of(modules: Iterable[Any], tensors: Iterable[Any] = ()) -> Any:
    """The first GPU that has a parameter, a buffer or one of the tensors, or else the CPU."""
    state = (x for one in modules for x in itertools.chain(one.parameters(), one.buffers()))
    with torch._C.DisableTorchFunction():
        return next((x.device for x in itertools.chain(state, tensors) if x.is_cuda), CPU)


def is_adoptable(tensor: Any, device: Any) -> bool:
    """Whether a function on the device can read the tensor where it is."""
    if device.type != "cuda":
        return True
    return bool(tensor.device == device and tensor.data_ptr() % GPU_ALIGNMENT == 0)


def stream_of(device: Any) -> int:
    return int(torch._C._cuda_getCurrentRawStream(device.index)) if device is not CPU else 0


def allocate(gpu: int, size: int) -> tuple[int, int, Any]:
    """For the engine: an address in PyTorch's allocator, its stream, and its owner."""
    device = torch.device("cuda", gpu)
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        storage = torch.UntypedStorage(size, device=device)
    return storage.data_ptr(), stream_of(device), storage


def connect_gpus(first: Any, ranks: int) -> None:
    """PyTorch maps one GPU's memory into another at its first copy between them, if it can."""
    count = torch.cuda.device_count()
    for step in range(1, min(ranks, count)):
        other = torch.device("cuda", (first.index + step) % count)
        torch.empty(1, device=first).to(other).to(first)
