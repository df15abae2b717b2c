"""Prints the experiment of a 3-D U-Net on generated volumes: unet3d.py SIDE [STEPS]."""

import sys


class Layers:
    """Layers in the order of adding, named after their kind."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, kind: str, settings: str, *parents: str) -> str:
        name = f"{kind}{len(self.lines)}"
        self.lines.append(
            f"layer {{ name: '{name}' parents: {list(parents)} {kind} {{ {settings} }} }}"
        )
        return name

    def block(self, x: str, channels: int) -> str:
        for _ in range(2):
            x = self.add(
                "convolution",
                f"out_channels: {channels} kernel_size: 3 padding: 1 has_bias {{}}",
                x,
            )
            x = self.add("relu", "", self.add("batch_normalization", "", x))
        return x


def experiment(side: int, steps: int = 2) -> str:
    net = Layers()
    x = net.add("input", "data_field: 'samples'")
    skips = []
    for channels in (16, 32, 64):
        x = net.block(x, channels)
        skips.append((x, channels))
        x = net.add("pooling", "pool_mode: 'max' pool_dims_i: 2 pool_strides_i: 2", x)
    x = net.block(x, 128)
    for skip, channels in reversed(skips):
        x = net.add(
            "deconvolution", f"out_channels: {channels} kernel_size: 2 stride: 2 has_bias {{}}", x
        )
        x = net.block(net.add("concatenation", "", skip, x), channels)
    x = net.add("convolution", "out_channels: 1 kernel_size: 1", x)
    loss = net.add("mean_squared_error", "", x, net.add("input", "data_field: 'samples'"))
    layers = "\n".join(net.lines)
    return f"""trainer {{ mini_batch_size: 1 }}
optimizer {{ sgd {{ learn_rate: 0.001 momentum: 0.9 }} }}
data_reader {{ reader {{
  name: 'synthetic' role: 'train' num_samples: {steps} num_labels: 1 fraction_of_data_to_use: 1
  synth_dimensions: '1 {side} {side} {side}'
}} }}
model {{
num_epochs: 1
objective_function {{ layer_term {{ layer: '{loss}' }} }}
{layers}
}}"""


if __name__ == "__main__":
    print(experiment(*map(int, sys.argv[1:])))
