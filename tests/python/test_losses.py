"""Each loss and metric against a NumPy formula."""

import numpy as np
import pytest
from small_models import assert_same_weights, echo

import tilewise as tw
from tilewise import layers, nn

RANDOM = np.random.default_rng(5)
LOGITS = RANDOM.normal(size=(6, 3, 4, 5))
LABELS = RANDOM.integers(3, size=(6, 4, 5))
HOT = np.moveaxis(np.eye(3)[LABELS], -1, 1)
SHARES = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
ENTROPIES = -(HOT * np.log(SHARES)).sum(1)
ONE, MASK = LOGITS[:, :1], LABELS[:, None] > 0
CHANCE = 1 / (1 + np.exp(-ONE))
BINARY = -np.log(np.where(MASK, CHANCE, 1 - CHANCE)).mean()
TOKENS = LABELS[:, :, 0]
SEQUENCES = LOGITS[..., 0].swapaxes(1, 2)
NEXT = -np.log(np.take_along_axis(SHARES[:, :, :-1, 0], TOKENS[:, None, 1:], 1)).mean()


def dice(shares, target):
    return (
        1
        - (
            (2 * (shares * target).sum((2, 3)) + 1e-5) / ((shares + target).sum((2, 3)) + 1e-5)
        ).mean()
    )


def dice_score(found, wanted, classes):
    sums = [
        [(2 * ((p == c) & (t == c)).sum(), (p == c).sum() + (t == c).sum()) for c in classes]
        for p, t in zip(found, wanted, strict=True)
    ]
    return np.mean([[overlap / size for overlap, size in sample] for sample in sums])


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("cross_entropy", LOGITS, LABELS, ENTROPIES.mean()),
        ("cross_entropy", LOGITS, LABELS[:, None].astype(np.float32), ENTROPIES.mean()),
        ("cross_entropy", LOGITS, HOT, ENTROPIES.mean()),
        ("cross_entropy", LOGITS[:, :, 0, 0], LABELS[:, 0, 0], ENTROPIES[:, 0, 0].mean()),
        ("cross_entropy", SEQUENCES, TOKENS, ENTROPIES[..., 0].mean()),
        (
            "cross_entropy",
            LOGITS,
            np.where(np.arange(5) < 2, -100, LABELS),
            ENTROPIES[..., 2:].mean(),
        ),
        ("next_token", SEQUENCES, TOKENS, NEXT),
        ("binary_cross_entropy", ONE, MASK[:, 0], BINARY),
        ("dice", LOGITS, LABELS, dice(SHARES, HOT)),
        ("dice", ONE, MASK, dice(CHANCE, MASK)),
        ("dice_cross_entropy", LOGITS, HOT, dice(SHARES, HOT) + ENTROPIES.mean()),
        ("dice_cross_entropy", ONE, MASK, dice(CHANCE, MASK) + BINARY),
        ("mse", LOGITS, HOT, np.square(LOGITS - HOT).mean()),
        ("mae", LOGITS, HOT.reshape(6, -1), np.abs(LOGITS - HOT).mean()),
        ("accuracy", LOGITS, LABELS, (LOGITS.argmax(1) == LABELS).mean()),
        ("accuracy", LOGITS.round(), HOT, (LOGITS.round().argmax(1) == LABELS).mean()),
        ("accuracy", ONE, MASK, ((ONE > 0) == MASK).mean()),
        ("dice_score", LOGITS, LABELS, dice_score(LOGITS.argmax(1), LABELS, (1, 2))),
        ("dice_score", LOGITS, HOT, dice_score(LOGITS.argmax(1), LABELS, (1, 2))),
        ("dice_score", ONE, MASK, dice_score(ONE > 0, MASK, (1,))),
        ("dice_score", HOT - 1e3 * (np.arange(3) == 2)[:, None, None], LABELS % 2, 1),
        ("dice_score", -abs(ONE), 0 * MASK, 1),
        ("dice_score", abs(ONE), 0 * MASK, 0),
        ("dice", 0 * ONE - 40, 0 * MASK, 0),
        (lambda output, y: layers.Reduction(output * y), LOGITS, HOT, (LOGITS * HOT).sum() / 6),
    ],
)
def test_values(name, x, y, expected):
    is_metric = name in ("accuracy", "dice_score")
    loss = "dice" if is_metric else name
    found = echo(x.shape[1:], batch_size=4).evaluate(x, y, loss=loss, metrics={"it": name})
    assert found["it"] == pytest.approx(expected, 1e-9, 1e-10)
    assert is_metric or found["loss"] == found["it"]


@pytest.mark.parametrize(
    ("name", "x", "y", "text"),
    [
        (
            "mse",
            LOGITS,
            LABELS,
            r"y has the shape \(N, 4, 5\), but the model's output has \(N, 3, 4, 5\)",
        ),
        (
            "cross_entropy",
            LOGITS,
            LABELS[:, :2],
            r"\(N, 2, 5\).*takes \(N, 4, 5\) or \(N, 1, 4, 5\)",
        ),
        (
            "cross_entropy",
            LOGITS,
            LABELS + 1,
            "y holds 3, but the model takes whole numbers from 0 to 2",
        ),
        ("dice", LOGITS, LABELS / 4, "y holds 0.(25|5)"),
        ("cross_entropy", ONE, MASK, "binary_cross_entropy"),
        ("binary_cross_entropy", ONE, 255 * MASK, "y holds 255"),
        ("dice", ONE, 255 * MASK, "y holds 255"),
        ("mse", LOGITS, None, "no targets"),
        ("dice", LOGITS, -100 * HOT, "y holds -100.0.*cannot ignore"),
    ],
)
def test_a_target_that_does_not_fit_is_refused(name, x, y, text):
    with pytest.raises(ValueError, match=text):
        echo(x.shape[1:]).evaluate(x, y, loss=name)


@pytest.mark.parametrize("as_data_set", [False, True])
@pytest.mark.parametrize(
    ("x", "y", "entropy"),
    [(LOGITS, LABELS, "cross_entropy"), (ONE, 1 * MASK, "binary_cross_entropy")],
)
def test_ignored_positions_and_samples_count_for_nothing(x, y, entropy, as_data_set):
    names = {"loss": "dice_cross_entropy", "metrics": [entropy, "dice", "accuracy", "dice_score"]}
    expected = echo(x[0, ..., :3].shape).evaluate(x[:5, ..., :3], y[:5, ..., :3], **names)
    y = y.copy()
    y[5] = y[..., 3:] = -100
    model = echo(x.shape[1:], batch_size=4)
    data = [list(zip(x, y, strict=True))] if as_data_set else [x, y]
    assert model.evaluate(*data, **names) == pytest.approx(expected, 1e-9)
    history = model.fit(x, y, validation=data[0] if as_data_set else (x, y), **names)
    assert history.train[0] == pytest.approx(expected, 1e-9)
    assert history.validation[0] == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("channels", [1, 3])
def test_ignored_positions_give_no_gradient(channels):
    def trained(x, y):
        output = nn.conv(nn.samples(), channels, 1)
        model = tw.Model(output, x.shape[1:], dtype=np.float64)
        model.fit(x, y, loss="dice_cross_entropy", optimizer=tw.SGD(1), steps=2, progress=False)
        return model

    y = LABELS.clip(0, max(channels - 1, 1))
    partly = trained(LOGITS, np.where(np.arange(5) < 3, y, -100))
    assert_same_weights(partly, trained(LOGITS[..., :3], y[..., :3]), 1e-12)
