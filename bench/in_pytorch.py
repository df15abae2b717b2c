"""Trains a benchmark's network in PyTorch.

in_pytorch.py NETWORK MODE THREADS REPORT
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import networks
from network import MOMENTUM, Layer, Network


def sources(layer: Layer) -> list[Layer]:
    """What PyTorch computes a layer from. It has one call for attention, and one for a loss."""
    if layer.kind == "cross_entropy":
        return [layer.parents[0].parents[0], layer.parents[1]]
    if layer.kind == "matmul":
        shares, v = layer.parents
        return [*shares.parents[0].parents[0].parents, v]
    return layer.parents


def apply(layer: Layer, inputs: list[Tensor], weights: list[Tensor]) -> Tensor:
    x, settings, axes = inputs[0], layer.settings, len(layer.shape) - 1

    def windowed(name: str, *arguments: Any, **options: Any) -> Tensor:
        return getattr(functional, f"{name}{axes}d")(x, *arguments, **options)

    match layer.kind:
        case "input":
            return x
        case "weights_layer":
            return weights[0][None]
        case "reshape":
            return x if x.shape[1:] == layer.shape else x.reshape(-1, *layer.shape)
        case "permute":
            return x.transpose(1, 2)
        case "tessellate":
            return x.repeat(1, layer.shape[0] // x.shape[1], 1)
        case "concatenation":
            return torch.cat(inputs, dim=1)
        case "sum":
            return x + inputs[1]
        case "convolution":
            return windowed(
                "conv", *weights, stride=settings["stride"], padding=settings["padding"]
            )
        case "deconvolution":
            return windowed("conv_transpose", *weights, stride=settings["stride"])
        case "pooling":
            name = "max_pool" if settings["pool_mode"] == "max" else "avg_pool"
            return windowed(
                name, *(settings[f"pool_{key}_i"] for key in ("dims", "strides", "pads"))
            )
        case "batch_normalization":
            scale, bias, mean, variance = weights
            return functional.batch_norm(x, mean, variance, scale, bias, training=True)
        case "layer_norm":
            return functional.layer_norm(x, layer.shape[-1:], *weights)
        case "fully_connected":
            return functional.linear(x.flatten(1), *weights)
        case "channelwise_fully_connected":
            return functional.linear(x, *weights)
        case "matmul":
            return functional.scaled_dot_product_attention(*inputs)
        case "relu":
            return functional.relu(x, inplace=True)
        case "leaky_relu":
            return functional.leaky_relu(x, settings["negative_slope"], inplace=True)
        case "operator_layer":
            return functional.gelu(x, approximate="tanh")
        case "cross_entropy":
            return functional.cross_entropy(*inputs)
        case "mean_squared_error":
            return functional.mse_loss(*inputs)
    raise ValueError(f"there is no PyTorch version of {layer.kind}")


def schedule(net: Network) -> list[tuple[Layer, list[str], list[str]]]:
    """The layers that the loss needs, each with its sources and the last uses among those."""
    wanted = {net.layers[-1].name}
    backwards = []
    for layer in net.layers[::-1]:
        if layer.name in wanted:
            names = [source.name for source in sources(layer)]
            backwards.append((layer, names, sorted(set(names) - wanted)))
            wanted |= set(names)
    return backwards[::-1]


def train(net: Network, mode: str) -> list[dict[str, float]]:
    tensors = {name: torch.from_numpy(array) for name, array in net.arrays().items()}
    puts_channels_last = mode == "channels_last"
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for name, tensor in tensors.items():
        if puts_channels_last and tensor.dim() in layouts:
            tensors[name] = tensor.to(memory_format=layouts[tensor.dim()])
    weights = {
        layer.name: [torch.nn.Parameter(tensors[name]) for name in layer.weights]
        for layer in net.layers
    }
    learned = [tensor for some in weights.values() for tensor in some]
    optimizer = torch.optim.SGD(learned, net.rate, MOMENTUM, fused=not puts_channels_last or None)
    for layer in net.layers:
        if layer.kind == "batch_normalization":
            weights[layer.name] += [torch.full(layer.shape[:1], start) for start in (0.0, 1.0)]
    order = schedule(net)

    def objective() -> Tensor:
        values: dict[str, Tensor] = {}
        for layer, names, finished in order:
            data = tensors[layer.settings.get("data_field", "samples")]
            inputs = [values[name] for name in names] if names else [data]
            values[layer.name] = apply(layer, inputs, weights[layer.name])
            for name in finished:
                del values[name]
        return values[net.layers[-1].name]

    forward = torch.compile(objective) if mode == "compile" else objective
    steps = []
    for _ in range(net.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        steps.append({"objective": loss.item(), "seconds": time.perf_counter() - start})
    return steps


def main(name: str, mode: str, threads: str, report: str) -> None:
    torch.set_num_threads(int(threads))
    steps = train(networks.ALL[name](), mode)
    Path(report).write_text(json.dumps({"version": torch.__version__, "steps": steps}))


if __name__ == "__main__":
    main(*sys.argv[1:])
