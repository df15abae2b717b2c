"""Fitting, predicting, planning and storing, in one process."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from driver import ROOT, data_layer, experiment, layer, objective, output_of, tilewise, train
from small_models import CLASSES, QUIET, X, assert_same_weights, classifier, fit

import tilewise as tw
from tilewise import layers, nn

ROWS = X[:, 0, 0].astype(np.float64)
TARGETS = X[:, 1, 0, :2].astype(np.float64)


def pytorchs_adam(w, g, state, t, decay=0):
    state[0] = 0.9 * state[0] + 0.1 * g
    state[1] = 0.999 * state[1] + 0.001 * g * g
    step = state[0] / (1 - 0.9**t) / (np.sqrt(state[1] / (1 - 0.999**t)) + 0.01)
    return w * (1 - 0.1 * decay) - 0.1 * step


def with_momentum(w, g, state, t):
    state[0] = 0.5 * state[0] + g
    return w - 0.1 * state[0]


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"optimizer": tw.SGD(0.1, 0.5)}, with_momentum),
        ({"optimizer": tw.SGD(0.1), "l2_penalty": 0.3}, lambda w, g, *_: w - 0.1 * (g + 0.3 * w)),
        ({"optimizer": tw.Adam(0.1, eps=0.01)}, pytorchs_adam),
        (
            {"optimizer": tw.AdamW(0.1, eps=0.01, weight_decay=0.2)},
            lambda *a: pytorchs_adam(*a, 0.2),
        ),
    ],
)
def test_separate_fits_follow_the_optimizers_formula(settings, rule):
    model = tw.Model(nn.linear(nn.samples(), 2, bias=False), (6,), dtype=np.float64)
    (w,) = model.state_dict().values()
    np.testing.assert_allclose(model.predict(ROWS), ROWS @ w.T)
    state = [0, 0]
    for t in (1, 2, 3):
        model.fit(ROWS, TARGETS, loss="mse", **settings, **QUIET)
        w = rule(w, (ROWS @ w.T - TARGETS).T @ ROWS / len(ROWS), state, t)
    np.testing.assert_allclose(model.predict(ROWS), ROWS @ w.T, 1e-12)


def test_fits_and_saved_models_go_on_where_the_last_one_stopped():
    whole, parts = classifier(), classifier()
    history = fit(whole, epochs=3, validation=(X[:3], CLASSES[:3]), metrics=["accuracy"])
    assert (len(history.losses), len(history.train), len(history.validation)) == (9, 3, 3)
    assert history.validation[-1] == whole.evaluate(X[:3], CLASSES[:3])
    assert fit(parts).losses + fit(parts, steps=3).losses == history.losses[:6]
    parts.save("saved")
    loaded = tw.load("saved")
    assert loaded.fit(X, CLASSES, **QUIET).losses == history.losses[6:]
    assert_same_weights(loaded, whole)


def test_another_optimizer_starts_afresh_and_another_rate_counts():
    first, second = classifier(), classifier()
    for model in (first, second):
        fit(model, optimizer=tw.RMSprop())
    second.reset_optimizer()
    assert fit(first, optimizer=tw.Adagrad()).losses == fit(second, optimizer=tw.Adagrad()).losses
    before = first.state_dict()["convolution_1_kernel"]
    fit(first, optimizer=tw.Adagrad(0))
    assert (first.state_dict()["convolution_1_kernel"] == before).all()


def test_predictions_follow_the_weights_and_the_data():
    model, other = classifier(), classifier(seed=1)
    untrained = model.predict(X)
    assert (model.predict(X[::-1]) != untrained).any()
    np.testing.assert_allclose(model.predict(X[:3]), untrained[:3], atol=1e-6)
    assert (other.predict(X) != untrained).all()
    fit(model)
    assert (model.predict(X) != untrained).all()
    other.load_state_dict(model.state_dict())
    assert (other.predict(X) == model.predict(X)).all()


def test_a_state_that_does_not_fit_changes_nothing():
    model = classifier()
    state = {name: values + 1 for name, values in model.state_dict().items()}
    with pytest.raises(ValueError, match=r"shape \(2,\), but the model takes \(3,\)"):
        model.load_state_dict(state | {"fullyconnected_1_bias_weights": np.zeros(2)})
    with pytest.raises(ValueError, match=r"lacks \['extra'\]"):
        model.load_state_dict(state | {"extra": 1})
    assert_same_weights(model, classifier())


def test_a_fit_that_diverges_leaves_the_weights_as_they_were():
    model = classifier()
    with pytest.raises(RuntimeError, match=r"objective is (nan|inf)"):
        fit(model, y=np.ones((10, 3)), loss="mse", optimizer=tw.SGD(1e12), epochs=9)
    assert_same_weights(model, classifier())


def test_the_same_script_resumes_from_its_checkpoints():
    whole, first, again = classifier(), classifier(), classifier()
    expected = fit(whole, epochs=3).losses
    fit(first, epochs=2, checkpoint_dir=Path("run"))
    assert fit(again, epochs=3, checkpoint_dir="run").losses == expected[6:]
    assert_same_weights(tw.load("run"), whole)
    assert (tw.load("run").predict(X) == whole.predict(X)).all()
    with pytest.raises(tw.InputError, match="Save into another folder"):
        whole.save("run")


def test_the_program_predicts_with_a_saved_model():
    model = classifier()
    model.save("saved")
    fit(model)
    model.save("saved")
    assert len(os.listdir("saved")) == 1
    np.save("x.npy", X)
    output_of(tilewise("predict", "--checkpoint=saved", "--input=x.npy", "--output=y.npy"))
    assert (np.load("y.npy") == model.predict(X)).all()


def test_a_checkpoint_of_the_program_loads_up_to_any_layer():
    np.save("x.npy", ROWS)
    text = data_layer() + layer("cut", "x", "slice { slice_points: [0, 2, 6] }")
    text += layer("head", "cut", "identity {}") + layer("tail", "cut", "prelu {}")
    text += layer("size", "tail", "l2_norm2 {}") + objective("size")
    train(experiment(text, optimizer="sgd { learn_rate: 0.01 }"), "--checkpoint_dir=run")
    model = tw.load("run", "tail")
    (slope,) = model.state_dict()["tail_slope"]
    assert slope < 0.25
    np.testing.assert_allclose(model.predict(ROWS), np.maximum(ROWS, slope * ROWS)[:, 2:], 1e-6)
    with pytest.raises(tw.InputError, match="no saved model"):
        tw.load("nowhere")


def test_a_model_of_the_first_release_opens():
    stored = shutil.copytree(ROOT / "tests/stored/python-1", "stored")
    model = tw.load(stored)
    expected = np.load(stored + "/expected.npz")
    np.testing.assert_allclose(model.predict(expected["x"]), expected["outputs"], atol=1e-5)
    history = model.fit(expected["x"], expected["y"], **QUIET)
    np.testing.assert_allclose(history.losses, expected["losses"], 1e-4)


def test_a_plan_shows_what_a_split_saves():
    model = tw.models.unet3d((1, 256, 256, 256))
    one, eight = model.plan(), model.plan(split={"depth": 8})
    assert eight.bytes_per_rank < one.bytes_per_rank / 6
    assert eight.seconds_per_step < one.seconds_per_step
    assert "halo" in repr(eight)
    limited = model.plan(4, split="auto", memory_limit="2GiB")
    assert limited.bytes_per_rank < 2 * 2**30 < model.plan(4, split="auto").bytes_per_rank


def test_layers_combine_with_arithmetic_and_share_weights():
    a, b = (layers.Input(data_field=name) for name in "ab")
    shared = tw.Weights(tw.initializers.ConstantInitializer(value=2), name="shared")
    left, right = (layers.FullyConnected(x, weights=shared, num_neurons=6) for x in (a, b))
    model = tw.Model(
        (1 - left / 4) * -right + np.float32(2) / (a * a + 1), {"a": [6], "b": [6]}, dtype=float
    )
    total = 2 * ROWS.sum(1, keepdims=True)
    expected = (1 - total / 4) * -total[::-1] + 2 / (ROWS**2 + 1)
    np.testing.assert_allclose(model.predict((ROWS, ROWS[::-1])), expected)
    np.testing.assert_allclose(model.predict({"b": ROWS[::-1], "a": ROWS}), expected)
    assert list(model.state_dict()) == ["shared"]


def test_a_slice_keeps_its_order_when_a_model_needs_one_piece():
    cut = layers.Slice(nn.samples(), slice_points=[0, 1, 6])
    _, second = layers.Identity(cut), layers.Identity(cut)
    assert (tw.Model(second, [6], dtype=float).predict(ROWS) == ROWS[:, 1:]).all()


def test_callbacks_and_flags_reach_the_engine():
    stop = tw.callbacks.CallbackSetLearningRate(step=1, val=0)
    model, short = classifier(), classifier()
    fit(model, optimizer=tw.SGD(0.1), epochs=3, callbacks=[stop], metrics_csv="table.csv")
    assert len(Path("table.csv").read_text().splitlines()) == 4
    fit(short, optimizer=tw.SGD(0.1), epochs=1)
    name = "convolution_1_kernel"
    assert (model.state_dict()[name] == short.state_dict()[name]).all()
    with pytest.warns(tw.Notice, match="a CPU has no tf32") as caught:
        model.predict(X, precision="tf32")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda m: m.fit(X, CLASSES), TypeError, "no loss yet"),
        (lambda m: fit(m, loss="hinge"), ValueError, "no loss 'hinge'. Use one of cross_entropy"),
        (lambda m: fit(m, epoch=2), TypeError, "no argument 'epoch'"),
        (lambda m: fit(m, epochs=2, steps=2), TypeError, "not both"),
        (lambda m: fit(m, steps=0), ValueError, "steps is 0"),
        (lambda m: fit(m, batch_size=0), ValueError, "batch_size is 0"),
        (lambda m: fit(m, optimizer="adam"), TypeError, "tilewise.Adam"),
        (lambda m: fit(m, split="depth=5000"), tw.InputError, "needs 5000 ranks"),
        (lambda m: fit(m, flags=["--procs_per_trainer=1"]), tw.InputError, "one trainer's"),
        (lambda m: m.predict(X, checkpoint_dir="a"), TypeError, "no argument 'checkpoint_dir'"),
        (
            lambda m: tw.Model(nn.conv(nn.samples(), 1, 9, padding=0), (1, 4)),
            tw.InputError,
            "^convolution layer",
        ),
        (
            lambda m: tw.Model(layers.Reshape(nn.samples(), dims="a"), [1]),
            TypeError,
            "dims cannot be 'a'",
        ),
        (lambda m: layers.Relu(3), TypeError, "parents must be Layer"),
        (lambda m: layers.Reshape(dim=3), TypeError, "no argument 'dim'.*dims"),
    ],
)
def test_a_fault_is_an_exception_that_names_it(call, error, text):
    with pytest.raises(error, match=text):
        call(classifier())


def test_a_call_gives_the_cores_back():
    before = os.sched_getaffinity(0)
    fit(classifier())
    assert all(
        os.sched_getaffinity(int(thread)) == before for thread in os.listdir("/proc/self/task")
    )


@pytest.mark.parametrize(
    ("make", "loss", "shape"),
    [
        (lambda: tw.models.unet3d((1, 8, 8, 8), 2, (4, 8)), "dice_cross_entropy", (2, 8, 8, 8)),
        (lambda: tw.models.cosmoflow((2, 8, 8, 8)), "mse", (4,)),
        (lambda: tw.models.resnet((3, 8, 8), 2), "cross_entropy", (2,)),
        (lambda: tw.models.lenet(), "cross_entropy", (10,)),
        (lambda: tw.models.transformer(9, 6, 16, 2, 2), "next_token", (6, 9)),
    ],
)
def test_the_ready_models_learn(make, loss, shape):
    model, random = make(), np.random.default_rng(0)
    assert model.output_shape == shape
    x = random.normal(size=(4, *model.input_shape))
    y = {
        "mse": x[:, 0, 0, 0, :4] if loss == "mse" else None,
        "cross_entropy": [0, 1, 0, 1],
        "dice_cross_entropy": x > 0,
    }.get(loss)
    x = np.arange(24).reshape(4, 6) % 9 if y is None else x
    history = model.fit(
        x,
        y,
        loss=loss,
        optimizer=tw.Adam(1e-3 if loss == "cross_entropy" else 1e-2),
        epochs=25,
        batch_size=4,
        **QUIET,
    )
    assert history.losses[-1] < 0.5 * history.losses[0]


def test_a_causal_transformer_does_not_see_ahead():
    tokens = np.array([[1, 2, 3, 4], [1, 2, 0, 0]])
    first, second = tw.models.transformer(5, 4, 8, 2, 1).predict(tokens)
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-7)
    first, second = tw.models.transformer(5, 4, 8, 2, 1, causal=False).predict(tokens)
    assert np.abs(first[:2] - second[:2]).max() > 1e-4


def test_resnet50_has_its_published_size():
    state = tw.models.resnet(depth=50).state_dict()
    assert sum(values.size for name, values in state.items() if "running" not in name) == 25_557_032
