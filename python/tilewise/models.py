"""Well-known networks, ready to fit. Shapes are of one sample, with the channels first."""

from collections.abc import Sequence
from typing import Unpack

from tilewise import architectures, nn
from tilewise.arrays import Spec
from tilewise.model import Model
from tilewise.options import Options


def unet3d(
    input_shape: Sequence[int] = (1, 64, 64, 64),
    classes: int = 2,
    widths: Sequence[int] = (16, 32, 64, 128),
    *,
    seed: int = 42,
    **options: Unpack[Options],
) -> Model:
    """A U-Net with logits for each voxel. Each width after the first halves the volume."""
    factor = 2 ** (len(widths) - 1)
    if any(extent % factor for extent in input_shape[1:]):
        raise ValueError(
            f"a U-Net of {len(widths)} levels takes extents that are multiples of {factor}, "
            f"and not {tuple(input_shape[1:])}."
        )
    output = architectures.unet(nn.samples(), nn.Scope(), classes, widths)
    return Model(output, input_shape, batch_size=1, class_axis="first", seed=seed, **options)


def cosmoflow(
    input_shape: Sequence[int] = (4, 128, 128, 128),
    outputs: int = 4,
    *,
    seed: int = 42,
    **options: Unpack[Options],
) -> Model:
    """Regresses a few numbers from a cube."""
    output = architectures.cosmoflow(nn.samples(), nn.Scope(), min(input_shape[1:]), outputs)
    return Model(output, input_shape, batch_size=1, seed=seed, **options)


def resnet(
    input_shape: Sequence[int] = (3, 224, 224),
    classes: int = 1000,
    depth: int = 18,
    *,
    seed: int = 42,
    **options: Unpack[Options],
) -> Model:
    """Logits for an image or a volume. Its weights have torchvision's names."""
    features = architectures.resnet_features(nn.samples(), nn.Scope(), depth)
    return Model(
        nn.linear(features, classes, scope=nn.Scope("fc.")), input_shape, seed=seed, **options
    )


def lenet(
    input_shape: Sequence[int] = (1, 28, 28),
    classes: int = 10,
    *,
    seed: int = 42,
    **options: Unpack[Options],
) -> Model:
    """Logits for a small image."""
    return Model(
        architectures.lenet(nn.samples(), nn.Scope(), classes), input_shape, seed=seed, **options
    )


def transformer(
    vocabulary: int,
    length: int,
    width: int = 256,
    heads: int = 4,
    depth: int = 4,
    *,
    causal: bool = True,
    dropout: float = 0,
    seed: int = 42,
    **options: Unpack[Options],
) -> Model:
    """Logits over the vocabulary for each of `length` tokens, as for the loss "next_token"."""
    output = architectures.transformer(
        nn.samples(), nn.Scope(), vocabulary, length, width, heads, depth, causal, dropout
    )
    tokens = {"samples": Spec((length,), "int64", vocabulary)}
    return Model(output, tokens, class_axis="last", seed=seed, **options)
