"""A small segmentation network that uses every kind of layer that volumes need."""

import numpy as np
from driver import data_layer, experiment, layer, metric, objective, reader

CONV = "convolution {{ out_channels: {} kernel_size: 3 {} }}"


def segmentation(
    side=8,
    samples=7,
    batch=3,
    norm="group_norm { num_groups: 2 scale: true }",
    settings=None,
    extra="",
):
    """Writes the data and returns the experiment. `settings` has more text for layers, by name."""
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, (samples, 1, side, side, side))
    volumes = labels + random.normal(size=labels.shape)
    np.save("x.npy", np.hstack([volumes, labels]).astype(np.float32))
    rows = [
        ("parts", "x", "slice { slice_points: [0, 1, 2] }"),
        ("wrapped", "parts", "padding { mode: 'circular' before: 1 after: 1 }"),
        ("labels", "parts", "identity {}"),
        ("first", "wrapped", CONV.format(8, "")),
        ("norm", "first", norm),
        ("skip", "norm", "prelu {}"),
        ("down", "skip", CONV.format(12, "stride: 2 padding: 1")),
        ("thinned", "down", "dropout { keep_prob: 0.8 }"),
        ("up", "thinned", "upsample { upsample_mode: 'linear' scale_factors_i: 2 }"),
        ("both", "skip up", "concatenation {}"),
        ("logits", "both", CONV.format(3, "padding: 1")),
        ("classes", "logits", "softmax { softmax_mode: 'channel' }"),
        ("dice", "classes labels", "dice_loss { use_labels: true }"),
        (
            "entropy",
            "logits labels",
            "cross_entropy { use_labels: true from_logits: true mean: true }",
        ),
        ("index", "", "mini_batch_index {}"),
        ("size", "", "mini_batch_size {}"),
        ("loss", "dice entropy index size", "weighted_sum { scaling_factors: [1, 1, 0.1, 0.01] }"),
    ]
    model = data_layer() + objective("loss") + metric("dice") + extra
    for name, parents, body in rows:
        model += layer(name, parents, f"{(settings or {}).get(name, '')} {body}")
    optimizer = "sgd { learn_rate: 0.05 momentum: 0.9 }"
    return experiment(model, reader() + reader(role="test"), optimizer, batch, epochs=2)
