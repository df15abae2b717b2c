"""Infers the class axis of a model's output from the layers that compute it."""

from typing import Any, Literal

from tilewise.graph import Shape

type ClassAxis = Literal["first", "last"]

# Layers whose output is channels-first.
BY_CHANNEL = ("convolution", "deconvolution", "pooling", "upsample", "bilinear_resize", "padding")
# Layers whose output has the same axes as their inputs.
IN_PLACE = (
    "identity operator_layer relu leaky_relu prelu elu dropout selu_dropout sum weighted_sum "
    "hadamard softmax log_softmax channelwise_softmax layer_norm batch_normalization instance_norm "
    "group_norm channelwise_scale_bias entrywise_scale_bias stop_gradient split"
)


def find_class_axis(model: Any, output: str, shape: Shape) -> ClassAxis | None:
    """The output axis with the last convolution's or linear layer's features. None if unknown."""
    # Per layer: the feature axis, and the feature count if known.
    features: dict[str, tuple[int, int | None]] = {}
    for layer in model.layer:
        kind = layer.WhichOneof("layer_type")
        # A residual sum or a gate has the features of any of its parents.
        known = {features[name] for name in layer.parents if name in features}
        axis, count = min(known, key=str) if len({one[0] for one in known}) == 1 else (None, None)
        if kind in BY_CHANNEL:
            features[layer.name] = 0, getattr(getattr(layer, kind), "out_channels", count)
        elif kind == "channelwise_fully_connected":
            dims = layer.channelwise_fully_connected.output_channel_dims
            # Models with notes of version 1 resize by products with constant matrices.
            if len(dims) == 1 and not any("constant/" in name for name in layer.weights[:1]):
                features[layer.name] = -1, dims[0]
        elif kind == "embedding":
            features[layer.name] = -1, layer.embedding.embedding_dim
        elif axis is None:
            continue
        elif kind in IN_PLACE.split() or (
            kind == "reshape" and layer.reshape.dims and layer.reshape.dims[axis] == count
        ):
            features[layer.name] = axis, count
        elif kind == "permute" and (axes := list(layer.permute.axes)):
            place = axes.index(axis % len(axes))
            if place in (0, len(axes) - 1) and len(axes) == len(shape):
                features[layer.name] = (-1 if place else 0), count
    if output not in features:
        return None
    return "last" if features[output][0] else "first"
