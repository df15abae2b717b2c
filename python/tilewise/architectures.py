"""The architectures of `tilewise.models`, as composable functions of an input layer."""

from collections.abc import Sequence

from tilewise import initializers, layers, nn
from tilewise.graph import Layer
from tilewise.nn import Scope

RESNET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def unet(x: Layer, scope: Scope, classes: int, widths: Sequence[int]) -> Layer:
    def block(y: Layer, width: int, own: Scope) -> Layer:
        for i in (1, 2):
            y = nn.conv(y, width, bias=False, scope=own / f"conv{i}")
            y = layers.LeakyRelu(nn.instance_norm(y, scope=own / f"norm{i}"))
        return y

    skips = []
    for level, width in enumerate(widths):
        x = block(nn.pool(x, "max") if level else x, width, scope / "down" / level)
        skips.append(x)
    for level in reversed(range(len(widths) - 1)):
        own = scope / "up" / level
        larger = nn.deconv(x, widths[level], scope=own / "deconv")
        x = block(layers.Concatenation(skips[level], larger, axis=0), widths[level], own)
    return nn.conv(x, classes, 1, scope=scope / "head")


def cosmoflow(x: Layer, scope: Scope, extent: int, outputs: int) -> Layer:
    """Halves the volume until about 2 entries are left along each axis."""
    for level in range(max(extent.bit_length() - 2, 1)):
        x = nn.conv(x, min(16 << level, 256), scope=scope / f"conv{level + 1}")
        x = nn.pool(layers.LeakyRelu(x), "average")
    for level, features in enumerate((128, 64)):
        x = layers.LeakyRelu(nn.linear(x, features, scope=scope / f"fc{level + 1}"))
    return nn.linear(x, outputs, scope=scope / "fc3")


def lenet(x: Layer, scope: Scope, classes: int) -> Layer:
    for level, channels in enumerate((6, 16)):
        x = nn.conv(x, channels, 5, padding=0, scope=scope / f"conv{level + 1}")
        x = nn.pool(layers.Relu(x), "max")
    for level, features in enumerate((120, 84)):
        x = layers.Relu(nn.linear(x, features, scope=scope / f"fc{level + 1}"))
    return nn.linear(x, classes, scope=scope / "fc3")


def resnet_features(x: Layer, scope: Scope, depth: int) -> Layer:
    """ResNet without its linear head."""
    if depth not in RESNET_BLOCKS:
        raise ValueError(f"there is no ResNet of depth {depth}. Use one of {list(RESNET_BLOCKS)}.")
    x = nn.conv(x, 64, 7, 2, bias=False, scope=scope / "conv1")
    x = nn.batch_norm(x, scope=scope / "bn1")
    x = nn.pool(layers.Relu(x), "max", 3, 2, 1)
    for stage, blocks in enumerate(RESNET_BLOCKS[depth]):
        width = 64 << stage
        for block in range(blocks):
            own = scope / f"layer{stage + 1}" / block
            stride = 2 if stage and not block else 1
            # Each convolution's channels, kernel and stride.
            steps = [(width, 3, stride), (width, 3, 1)]
            if depth >= 50:
                steps = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for i, step in enumerate(steps, 1):
                y = nn.conv(
                    layers.Relu(y) if i > 1 else y, *step, bias=False, scope=own / f"conv{i}"
                )
                y = nn.batch_norm(y, scope=own / f"bn{i}")
            if not block and (stage or depth >= 50):
                x = nn.conv(x, steps[-1][0], 1, stride, bias=False, scope=own / "downsample" / 0)
                x = nn.batch_norm(x, scope=own / "downsample" / 1)
            x = layers.Relu(x + y)
    return layers.ChannelwiseMean(x)


def transformer(
    tokens: Layer,
    scope: Scope,
    vocabulary: int,
    length: int,
    width: int,
    heads: int,
    depth: int,
    causal: bool,
    dropout: float,
) -> Layer:
    """A pre-norm transformer with learned position embeddings and a tied output head."""
    small = initializers.NormalInitializer(standard_deviation=0.02)
    table = scope.weights("embedding.weight", small)
    x: Layer = layers.Embedding(
        tokens, weights=table, num_embeddings=vocabulary, embedding_dim=width
    )
    x = x + layers.WeightsLayer(weights=scope.weights("positions", small), dims=(length, width))
    mask = nn.causal_mask(length) if causal else None
    for level in range(depth):
        own = scope / "blocks" / level
        y = nn.layer_norm(x, scope=own / "norm1")
        queries, keys, values = (
            nn.token_linear(y, width, scope=own / part) for part in ("query", "key", "value")
        )
        y = nn.attention(queries, keys, values, width, heads, mask, dropout)
        x = x + nn.dropout(nn.token_linear(y, width, scope=own / "out"), dropout)
        y = nn.token_linear(nn.layer_norm(x, scope=own / "norm2"), 4 * width, scope=own / "fc1")
        x = x + nn.dropout(nn.token_linear(layers.Gelu(y), width, scope=own / "fc2"), dropout)
    x = nn.layer_norm(x, scope=scope / "norm")
    return layers.ChannelwiseFullyConnected(
        x, weights=table, output_channel_dims=vocabulary, bias=False
    )
