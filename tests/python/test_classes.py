"""Which axis holds the classes, and labels and tokens that a model has no place for."""

import h5py
import numpy as np
import pytest
from small_models import QUIET, echo

import tilewise as tw
from tilewise import layers, nn

RANDOM = np.random.default_rng(2)
SQUARE = RANDOM.normal(size=(6, 4, 4))
LABELS = RANDOM.integers(4, size=(6, 4))


def entropy(logits, axis):
    logits = np.moveaxis(logits.astype(float), axis, -1)
    picked = np.take_along_axis(logits, LABELS[..., None], -1)[..., 0]
    return (np.log(np.exp(logits).sum(-1)) - picked).mean()


def built(layer):
    return tw.Model(layer(nn.samples()), (4, 4))


def swapped(x):
    return layers.TensorPermute(x, axes=(1, 0))


@pytest.mark.parametrize(
    ("make", "x", "axis"),
    [
        (lambda: tw.models.transformer(4, 4, width=8, heads=1, depth=1), LABELS[::-1], 2),
        (lambda: built(lambda x: x + layers.Relu(nn.token_linear(x, 4))), SQUARE, 2),
        (lambda: built(lambda x: nn.conv(x, 4) * 2), SQUARE, 1),
        (lambda: built(lambda x: swapped(nn.conv(x, 4))), SQUARE, 2),
        (lambda: built(lambda x: swapped(nn.token_linear(x, 4))), SQUARE, 1),
        (lambda: echo((4, 4), class_axis="first"), SQUARE, 1),
        (lambda: echo((4, 4), class_axis="last"), SQUARE, 2),
    ],
)
def test_a_model_knows_its_class_axis_where_the_extents_are_equal(make, x, axis):
    model = make()
    model.save("saved")
    expected = entropy(model.predict(x), axis)
    for one in (model, tw.load("saved")):
        for y in (LABELS, np.moveaxis(np.eye(4)[LABELS], -1, axis)):
            assert one.evaluate(x, y, loss="cross_entropy")["loss"] == pytest.approx(expected, 1e-5)


def test_an_ambiguous_class_axis_must_be_stated():
    model = echo((4, 4))
    with pytest.raises(ValueError, match=r"Set model\.class_axis"):
        model.evaluate(SQUARE, LABELS, loss="cross_entropy")
    with pytest.raises(ValueError, match="class_axis is 1"):
        model.class_axis = 1
    model.class_axis = "last"
    found = model.evaluate(SQUARE, LABELS, loss="cross_entropy")
    assert found["loss"] == pytest.approx(entropy(SQUARE, 2))


def test_labels_that_fit_only_the_wrong_axis_are_refused():
    model = tw.Model(nn.conv(nn.samples(), 4), (4, 5))
    with pytest.raises(ValueError, match=r"takes \(N, 5\)"):
        model.evaluate(np.zeros((6, 4, 5)), LABELS, loss="cross_entropy")


@pytest.mark.parametrize(("channels", "loss"), [(2, "cross_entropy"), (2, "dice"), (1, "dice")])
def test_a_label_in_a_file_needs_a_channel(channels, loss):
    with h5py.File("0.h5", "w") as file:
        file["x"], file["y"] = np.zeros((2, 2, 2)), np.arange(8).reshape(2, 2, 2) % 3
    model = tw.Model(nn.conv(nn.samples(), channels), (1, 2, 2, 2))
    counted = tw.readers.volumes("*.h5", classes=3, data_key="x", label_key="y")
    with pytest.raises(
        ValueError, match="has 3 classes, but the model's output has channels for 2"
    ):
        model.fit(counted, loss=loss, **QUIET)
    keys = {"hdf5_key_data": "x", "hdf5_key_labels": "y", "hdf5_hyperslab_labels": True}
    uncounted = tw.readers.Reader("hdf5", data_file_pattern="*.h5", **keys)
    with pytest.raises(ValueError, match=r"sample 0 of 'y' in '.*0\.h5' has the label 2"):
        model.evaluate(uncounted, loss=loss)


def test_a_token_in_a_file_needs_a_vector():
    model = tw.models.transformer(4, 4, width=8, heads=1, depth=1)
    np.save("tokens.npy", LABELS + 1.0)
    plain = {"disable_labels": True, "disable_responses": True}
    tokens = tw.readers.Reader("numpy", data_filename="tokens.npy", **plain)
    with pytest.raises(ValueError, match=r"'tokens\.npy' has the (token|label) 4"):
        model.fit(tokens, loss="next_token", **QUIET)


def test_a_token_in_an_array_needs_a_vector():
    model = tw.Model(layers.Embedding(nn.samples(), num_embeddings=3, embedding_dim=4), (4,))
    with pytest.raises(ValueError, match=r"has the token 3, but layer '.*' has 3 vectors"):
        model.fit(LABELS, SQUARE, loss="mse", **QUIET)
