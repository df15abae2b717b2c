"""The other side of layers.py. It prints a step's median seconds. Arguments: NAME STEPS."""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn


def low_pass(x: Tensor) -> Tensor:
    kept = torch.cat([torch.arange(8), torch.arange(-8, 0)])
    corners = (..., kept[:, None, None], kept[:, None], kept)
    spectrum = torch.fft.fftn(x, dim=(2, 3, 4))
    filled = torch.zeros_like(spectrum)
    filled[corners] = spectrum[corners]
    return torch.fft.ifftn(filled, dim=(2, 3, 4)).real


def build(name: str, x: Tensor) -> tuple[list[Tensor], Callable[[], Tensor]]:
    if name == "gru":
        gru = nn.GRU(128, 256, num_layers=2, batch_first=True)
        return list(gru.parameters()), lambda: gru(x)[0]
    if name == "embedding":
        table = nn.Embedding(50000, 128)
        return list(table.parameters()), lambda: table(x.long())
    shape = (x.shape[1],) + (1,) * (x.ndim - 2)
    scale, bias = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))
    if name == "spectral":
        return [scale, bias], lambda: low_pass(torch.addcmul(bias, x, scale))
    return [scale, bias], lambda: torch.fft.fft2(torch.addcmul(bias, x, scale)).abs()


def main(name: str, steps: int) -> None:
    torch.set_num_threads(2)
    x = torch.from_numpy(np.load("x.npy"))
    weights, forward = build(name, x)
    optimizer = torch.optim.SGD(weights, lr=1e-15)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        (forward().square().sum() / len(x)).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds[2:]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
