"""Callbacks that change weights, data or optimizers, and those that check them."""

import re
from pathlib import Path

import numpy as np
import pytest
from distance import W, X, distance_model
from driver import (
    callback,
    data_layer,
    error_of,
    experiment,
    layer,
    metric,
    objective,
    objectives,
    operator,
    printed,
    reader,
    stored_state,
    stored_weights,
    tilewise,
    train,
)
from formulas import DOUBLE, dump, dumped
from resuming import assert_resumes

SGD = "sgd { learn_rate: 1 }"


def holding(name, values, settings=""):
    body = f"{DOUBLE} {settings} weights: '{name}' weights_layer {{ dims: {len(values)} }}"
    return stored_weights(name, np.array(values, float)) + layer(name, "", body)


def test_two_groups_of_layers_take_turns():
    np.save("x.npy", np.zeros((7, 1)))
    model = holding("a", [0]) + holding("b", [0], "freeze: true") + holding("c", [0])
    model += layer("gate", "b", f"{DOUBLE} identity_zero {{}}")
    model += layer("y", "a gate c", f"{DOUBLE} weighted_sum {{ scaling_factors: [1, 10, 0.5] }}")
    model += objective("y") + callback(
        "alternate_updates", "layers_1: 'a' layers_2: 'b gate' iters_1: 2 iters_2: 1"
    )
    values = assert_resumes(experiment(model, optimizer=SGD, batch=1), 2)
    assert values == [
        -a - t / 4 - b
        for t, (a, b) in enumerate(zip([0, 1, 2, 2, 3, 4, 4], [0, 0, 0, 0, 0, 100, 0], strict=True))
    ]
    assert [stored_state("saved")[name][0] for name in "abc"] == [-5, -20, -3.5]


def test_weights_are_copied_set_and_counted():
    np.save("x.npy", np.zeros((5, 1)))
    model = holding("a", [0, 1]) + holding("b", [9, 9]) + holding("size", [0]) + holding("c", [1])
    model += layer("y", "a", f"{DOUBLE} reduction {{}}") + objective("y")
    model += callback(
        "replace_weights", "source_layers: 'a' destination_layers: 'b' batch_interval: 2"
    )
    model += callback("compute_model_size", "output_name: 'size'")
    model += callback("set_weights_value", "weights: 'c' value: 7 step: 3")
    train(
        experiment(model + dump("c"), optimizer=SGD, batch=1),
        "--checkpoint_dir=saved",
        "--shard-weights",
        ranks=2,
    )
    state = stored_state("saved")
    assert [list(state[name]) for name in ("a", "b", "size")] == [[-5, -4], [-4, -3], [5]]
    assert [dumped("c", f"training.epoch.0.step.{i}").item() for i in (2, 3)] == [1, 7]


def test_weights_are_perturbed_alike_under_any_split():
    np.save("x.npy", np.zeros((3, 1)))
    settings = (
        "output_name: 'w' scale: 2 perturb_probability: 0.25 lower: -1 upper: 9 batch_interval: 5"
    )
    text = experiment(
        holding("w", np.zeros(4000)) + f"callback {{ perturb_weights {{ {settings} }} }}", batch=1
    )
    train(text, "--checkpoint_dir=one")
    train(text, "--checkpoint_dir=three", "--shard-weights", ranks=3)
    w = stored_state("one")["w"]
    np.testing.assert_array_equal(stored_state("three")["w"], w)
    assert (w != 0).mean() == pytest.approx(0.25, abs=0.03)
    assert w.min() == -1
    assert np.sqrt((w[w > 0] ** 2).mean()) == pytest.approx(2, abs=0.2)


def test_hyperparameters_are_perturbed_in_their_logarithms():
    np.save("x.npy", np.zeros((3, 1)))
    names = [f"w{i}" for i in range(60)]
    model = "".join(holding(name, [0]) for name in names)
    model += callback("perturb_adam", "beta1_factor: 0.5 eps_factor: 2")
    model += callback(
        "perturb_learning_rate", "learning_rate_factor: 1 perturb_during_training: true"
    )
    assert_resumes(
        experiment(
            model, optimizer="adam { learn_rate: 0.1 beta1: 0.9 beta2: 0.99 eps: 1e-8 }", batch=1
        ),
        1,
    )
    state = stored_state("saved")
    rate, beta1, beta2, eps = (
        np.array([state[f"{name} {what}"] for name in names])
        for what in ("learning_rate", "beta1", "beta2", "eps")
    )
    for moves, spread in [(rate / 0.1, 3**0.5), ((1 - beta1) / 0.1, 0.5), (eps / 1e-8, 2)]:
        assert np.sqrt((np.log(moves) ** 2).mean()) == pytest.approx(spread, rel=0.3)
    assert set(beta2) == {0.99}


def test_a_perturbed_dropout_is_kept_in_checkpoints():
    np.save("x.npy", np.ones((4, 4000)))
    model = (
        data_layer()
        + layer("y", "x", "dropout { keep_prob: 0.8 }")
        + layer("z", "y", "l2_norm2 {}")
    )
    model += objective("z") + callback("perturb_dropout", "keep_dropout_factor: 1")
    values = assert_resumes(experiment(model, batch=1), 2)
    written = Path("saved/step-00000004/experiment.prototext").read_text()
    keep = float(re.search(r"keep_prob: (.*)", written)[1])
    assert 0.5 <= keep < 1
    assert abs(keep - 0.8) > 0.03
    assert np.mean(values) == pytest.approx(4000 / keep, rel=0.02)


def test_mixup_blends_samples_and_labels_alike_in_training_only():
    count = 400
    np.savez("x.npz", data=np.eye(count) * 2, labels=np.arange(count, dtype=np.int32))
    readers = "".join(
        reader("x.npz", role, "numpy_npz", "disable_responses: true") for role in ("train", "test")
    )
    model = data_layer() + data_layer("y", "labels") + dump("x y")
    text = experiment(model + callback("mixup", "layers: 'x' alpha: 1"), readers, batch=count)
    train(text)
    mixed = dumped("y")
    np.testing.assert_array_equal(dumped("x"), 2 * mixed)
    np.testing.assert_array_equal(dumped("y", "testing.epoch.0.step.0"), np.eye(count))
    np.testing.assert_allclose(mixed.sum(1), 1, rtol=1e-6)
    assert set((mixed > 0).sum(0)) <= {1, 2}
    # The greater part of a uniform cut.
    assert np.percentile(mixed.diagonal(), [0, 50]) == pytest.approx([0.5, 0.75], abs=0.04)
    train(text, "--split=sample=2,channel=2", ranks=4)
    np.testing.assert_array_equal(dumped("y"), mixed)


@pytest.mark.parametrize(
    ("kind", "values", "function", "expected"),
    [
        ("check_nan", [1, np.inf], "Negative", "entry 1 of the weights 'w' is inf"),
        ("check_nan", [1, -1], "Log", "entry 1 of the output of layer 'y' is nan"),
        ("check_nan", [0, 1], "Sqrt", "entry 0 of the error signal from layer 'y' to 'w' is inf"),
        ("check_small", [1, 1e-100], "Square", "entry 1 of the output of layer 'y' is 1e-200"),
        ("check_small", [1e200, 1], "Log", "entry 0 of the gradient of the weights 'w' is 1e-200"),
    ],
)
def test_a_bad_number_is_found_and_written_out(kind, values, function, expected):
    np.save("x.npy", np.zeros((2, 1)))
    rest = layer("y", "w", f"{DOUBLE} {operator(function)}") + layer(
        "z", "y", f"{DOUBLE} reduction {{}}"
    )
    rest += objective("z") + callback(kind)
    assert len(train(experiment(holding("w", [1, 2]) + rest, optimizer=SGD))["steps"]) == 1
    Path("net.prototext").write_text(experiment(holding("w", values) + rest, optimizer=SGD))
    assert expected in error_of(tilewise("--prototext=net.prototext", ranks=2), 1)
    assert np.load(f"{kind}-step0.npy").size in (2, 4)


def test_progress_and_samples_are_reported_without_changing_training():
    readers = reader() + reader(role="validate")
    optimizer = "sgd { learn_rate: 0.1 }"
    plain = objectives(train(experiment(distance_model(), readers, optimizer, batch=3)))
    extra = (
        metric("loss")
        + callback("evaluate_progress", "batch_interval: 2 metric: 'loss'")
        + callback("check_dataset")
    )
    text = experiment(distance_model(extra), readers, optimizer, batch=3)
    log = printed(text)
    assert re.findall(r"progress at step (\d) loss : (.*)", log)[0] == (
        "0",
        f"{((X - W) ** 2).sum(1).mean():g}",
    )
    assert log.count("progress at step") == 2
    assert log.count("samples : 0 1 2 3 4 5 6\n") == 2
    assert objectives(train(text)) == plain
