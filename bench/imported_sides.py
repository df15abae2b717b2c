"""Trains one of MONAI's networks in one way, for imported.py.

imported_sides.py NETWORK eager|channels_last|compile|fit|write THREADS REPORT
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.networks import nets

RATE, MOMENTUM, CLASSES = 0.01, 0.9, 3
WIDTHS = (16, 32, 64, 128)
LEVELS = {"kernel_size": [3] * 4, "strides": [1, 2, 2, 2], "upsample_kernel_size": [2] * 3}
# The class, its settings, the side of its cubes, and the steps.
NETWORKS: dict[str, tuple[Any, dict[str, Any], int, int]] = {
    "UNet": (nets.UNet, {"channels": WIDTHS, "strides": (2, 2, 2), "num_res_units": 2}, 96, 12),
    "BasicUNet": (nets.BasicUNet, {}, 64, 7),
    "SegResNet": (nets.SegResNet, {}, 64, 10),
    "DynUNet": (nets.DynUNet, LEVELS | {"filters": WIDTHS, "res_block": True}, 64, 8),
    "small": (nets.UNet, {"channels": WIDTHS[:2], "strides": (2,)}, 24, 400),
}

type Steps = list[tuple[float, float]]


def in_pytorch(module: Any, x: Any, y: Any, steps: int, mode: str) -> Steps:
    if mode == "channels_last":
        module, x = (one.to(memory_format=torch.channels_last_3d) for one in (module, x))
    fused = mode != "channels_last" or None
    optimizer = torch.optim.SGD(module.parameters(), RATE, MOMENTUM, fused=fused)

    def objective() -> Any:
        return torch.nn.functional.cross_entropy(module(x), y)

    forward = torch.compile(objective) if mode == "compile" else objective
    found = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        (loss := forward()).backward()
        optimizer.step()
        found.append((loss.item(), time.perf_counter() - start))
    return found


def in_tilewise(module: Any, x: Any, y: Any, steps: int, way: str) -> Steps:
    """The way "write" leaves the experiment and its data in files, for the program."""
    import tilewise

    model = tilewise.from_torch(module, x, threads=torch.get_num_threads())
    data: tuple[Any, ...] = (x.numpy(), y.numpy())
    flags = []
    if way == "write":
        np.save("x.npy", data[0][0])
        np.save("y.npy", data[1][0])
        data = (tilewise.readers.volumes("x.npy", "y.npy", CLASSES),)
        flags = ["--write-experiment=experiment.prototext"]
    optimizer = tilewise.SGD(RATE, MOMENTUM)
    history = model.fit(*data, loss="cross_entropy", optimizer=optimizer, epochs=steps, flags=flags)
    return list(zip(history.losses, history.seconds, strict=True))


def main(name: str, way: str, threads: str, report: str) -> None:
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    kind, settings, side, steps = NETWORKS[name]
    module = kind(spatial_dims=3, in_channels=1, out_channels=CLASSES, **settings)
    x = torch.randn(1, 1, side, side, side)
    y = (x[:, 0] > 0).long() + (x[:, 0] > 1)
    train = in_tilewise if way in ("fit", "write") else in_pytorch
    found = [{"objective": a, "seconds": b} for a, b in train(module, x, y, steps, way)]
    Path(report).write_text(json.dumps({"version": torch.__version__, "steps": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
