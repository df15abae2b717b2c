"""Published networks at their usual widths, each with a mini-batch that two cores can time."""

from collections.abc import Callable
from typing import Any

import torch


def _nnunet(is_residual: bool) -> Any:
    from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet

    settings = {
        "input_channels": 1,
        "n_stages": 5,
        "features_per_stage": [32, 64, 128, 256, 320],
        "conv_op": torch.nn.Conv3d,
        "kernel_sizes": 3,
        "strides": [1, 2, 2, 2, 2],
        "num_classes": 4,
        "conv_bias": True,
        "norm_op": torch.nn.InstanceNorm3d,
        "norm_op_kwargs": {"affine": True},
        "nonlin": torch.nn.LeakyReLU,
        "nonlin_kwargs": {"inplace": True},
    }
    if is_residual:
        blocks = [1, 3, 4, 6, 6]
        return ResidualEncoderUNet(
            n_blocks_per_stage=blocks, n_conv_per_stage_decoder=1, **settings
        )
    return PlainConvUNet(n_conv_per_stage=2, n_conv_per_stage_decoder=2, **settings)


def _from_monai(name: str, **settings: Any) -> Callable[[], Any]:
    def build() -> Any:
        from monai.networks import nets

        return getattr(nets, name)(**{"in_channels": 1, "out_channels": 4} | settings)

    return build


def _from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def _fno() -> Any:
    from neuralop.models import FNO

    return FNO((12,) * 3, in_channels=3, out_channels=3, hidden_channels=32)


class Llama(torch.nn.Module):  # type: ignore[misc]
    """Four layers of width 256, with grouped queries."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        heads = {"num_attention_heads": 8, "num_key_value_heads": 4}
        sizes = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 688}
        config = transformers.LlamaConfig(num_hidden_layers=4, use_cache=False, **heads, **sizes)
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, tokens: Any) -> Any:
        return self.model(tokens).logits


# Each with the shape of its input, which is of tokens if it has two axes.
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "nnU-Net": (lambda: _nnunet(False), (1, 1, 64, 64, 64)),
    "ResEnc": (lambda: _nnunet(True), (1, 1, 64, 64, 64)),
    "SegResNet": (
        _from_monai("SegResNet", init_filters=16, in_channels=4, out_channels=3),
        (1, 4, 64, 64, 64),
    ),
    "MedNeXt": (
        _from_monai("MedNeXt", kernel_size=3, use_residual_connection=True),
        (1, 1, 48, 48, 48),
    ),
    "SwinUNETR": (_from_monai("SwinUNETR", feature_size=24), (1, 1, 64, 64, 64)),
    "FNO": (_fno, (1, 3, 48, 48, 48)),
    "ResNet-50": (lambda: _from_timm("resnet50"), (4, 3, 224, 224)),
    "ConvNeXt": (lambda: _from_timm("convnext_tiny"), (4, 3, 224, 224)),
    "Llama": (Llama, (1, 2048)),
}


def example(name: str) -> tuple[Any, Any]:
    """The same module and input in every process."""
    build, shape = NETWORKS[name]
    torch.manual_seed(0)
    return build(), torch.randint(2048, shape) if len(shape) == 2 else torch.randn(shape)


def to_channels_last(module: Any, x: Any) -> Any:
    """Converts the module's filters in place, and returns the converted input."""
    if x.dim() < 4:
        return x
    order = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    # Unlike `contiguous`, `to` also sets the strides of a tensor with one channel.
    for weights in (one for one in module.parameters() if one.dim() == x.dim()):
        weights.data = weights.data.to(memory_format=order)
    return x.to(memory_format=order)
