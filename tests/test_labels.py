"""Labels in the data that the prediction has no channel for."""

from pathlib import Path

import numpy as np
import pytest
from driver import (
    callback,
    data_layer,
    error_of,
    experiment,
    layer,
    objective,
    objectives,
    operator,
    tilewise,
    train,
)

# A sample has 3 channels of logits, and then a row of labels.
PARTS = (
    data_layer()
    + layer("both", "x", "slice { slice_points: [0, 3, 4] }")
    + layer("logits", "both", "identity {}")
    + layer("labels", "both", "identity {}")
    + objective("loss")
)
ENTROPY = "cross_entropy { use_labels: true from_logits: true }"


def save_with(label):
    x = np.full((4, 4, 6), 7.5, np.float32)
    x[:, 3] = np.arange(6) % 3
    x[2, 3, 5] = label
    np.save("x.npy", x)


def refusal(model, *flags, ranks=1):
    Path("net.prototext").write_text(experiment(model))
    return error_of(tilewise("--prototext=net.prototext", *flags, ranks=ranks))


@pytest.mark.parametrize(
    ("loss", "label"),
    [
        (ENTROPY, 3),
        (ENTROPY, -1),
        (ENTROPY, 0.5),
        ("dice_loss { use_labels: true }", 255),
        ("dice_score { use_labels: true }", 3),
    ],
)
def test_a_label_without_a_channel_is_an_error(loss, label):
    save_with(label)
    text = refusal(PARTS + layer("loss", "logits labels", loss))
    assert f"sample 2 of 'x.npy' has the label {label}, but layer 'loss' gets 3 channel(s)" in text


def test_one_rank_that_meets_it_ends_the_job():
    save_with(3)
    model = PARTS + layer("loss", "logits labels", ENTROPY)
    assert "has the label 3" in refusal(model, "--split=sample=2", ranks=2)


def test_a_label_is_followed_through_slices_and_one_hot():
    model = PARTS + layer("last", "labels", "slice { axis: 1 slice_points: [5, 6] }")
    model += layer("hot", "last", "one_hot { size: 2 }")
    model += layer("shares", "logits", "fully_connected { num_neurons: 2 }")
    model += layer("loss", "shares hot", "cross_entropy { from_logits: true }")
    np.save("x.npy", np.tile([9.0, 9, 9, 9, 9, 1], (4, 4, 1)))
    assert len(objectives(train(experiment(model)))) == 1
    save_with(2)
    assert "has the label 2, but layer 'loss' gets 2 channel(s)" in refusal(model)


def test_ignored_and_computed_labels_add_nothing():
    expected = pytest.approx([23 / 4 * np.log(3)])
    save_with(-100)
    assert (
        objectives(train(experiment(PARTS + layer("loss", "logits labels", ENTROPY)))) == expected
    )
    save_with(50)
    model = PARTS + layer("computed", "labels", operator("Abs"))
    assert (
        objectives(train(experiment(model + layer("loss", "logits computed", ENTROPY)))) == expected
    )


def test_mixup_refuses_class_numbers():
    save_with(0)
    model = PARTS + layer("loss", "logits labels", ENTROPY) + callback("mixup", "alpha: 1")
    assert "mixup would blend the class numbers in 'samples'" in refusal(model)
