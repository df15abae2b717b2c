"""Learning rates, mini-batch sizes and limits, step by step, and across a checkpoint."""

from pathlib import Path

import numpy as np
import pytest
from distance import W, X, distance_model
from driver import (
    data_layer,
    error_of,
    experiment,
    layer,
    objective,
    objectives,
    printed,
    reader,
    stored_state,
    stored_weights,
    tilewise,
    train,
    with_algorithm,
)
from resuming import EVERY_STEP, assert_resumes

SGD = "sgd { learn_rate: 0.1 }"


def slope(callback, epochs=6, batch=2, samples=4):
    """The objective is w, so it falls by the learning rate in each step."""
    np.save("x.npy", np.zeros((samples, 1)))
    model = data_layer() + stored_weights("w", np.zeros(1))
    model += layer("y", "", "datatype: DOUBLE weights: 'w' weights_layer { dims: 1 }")
    model += objective("y") + f"callback {{ {callback} }}"
    return experiment(model, optimizer=SGD, batch=batch, epochs=epochs)


def each_epoch(*rates):
    return np.repeat(rates, 2)


STEP = np.arange(12)
COSINE = 0.1 + 0.2 * (1 + np.cos(np.pi * np.minimum(STEP - 3, 6) / 6))
SCHEDULES = {
    "step_learning_rate { step: 2 amt: 0.5 }": each_epoch(0.1, 0.1, 0.05, 0.05, 0.025, 0.025),
    "set_learning_rate { step: 2 val: 3 }": each_epoch(0.1, 0.1, 3, 3, 3, 3),
    "drop_fixed_learning_rate { drop_epoch: [4, 1] amt: 2 }": each_epoch(
        0.1, 0.2, 0.2, 0.2, 0.4, 0.4
    ),
    "linear_growth_learning_rate { target: 0.7 num_epochs: 3 delay: 1 }": each_epoch(
        0.1, 0.1, 0.3, 0.5, 0.7, 0.7
    ),
    "poly_learning_rate { power: 2 num_epochs: 4 end_lr: 0.02 }": 0.02
    + 0.08 * (1 - np.minimum(STEP / 8, 1)) ** 2,
    "poly_learning_rate { power: 1 max_iter: 20 }": 0.1 * (1 - STEP / 20),
    "cosine_decay_learning_rate { lr_max: 0.5 lr_min: 0.1 decay_steps: 6 warmup_steps: 3 "
    "initial_warmup_learning_rate: 0.2 }": np.where(STEP < 3, 0.2 + 0.1 * STEP, COSINE),
}


@pytest.mark.parametrize("callback", SCHEDULES, ids=lambda text: text[:25])
def test_a_schedule_gives_each_step_its_rate(callback):
    values = assert_resumes(slope(callback), 5)
    np.testing.assert_allclose(-np.diff(values), SCHEDULES[callback][:-1])


def test_a_rate_drops_when_the_objective_stops_falling():
    text = slope("adaptive_learning_rate { patience: 1 amt: 0.5 }").replace("0.1", "-0.1")
    rates = each_epoch(0.1, 0.1, 0.1, 0.05, 0.05, 0.025)
    np.testing.assert_allclose(np.diff(assert_resumes(text, 5)), rates[:-1])


def test_weights_keep_rates_of_their_own():
    model = "".join(
        stored_weights(name, np.zeros(1), f"optimizer {{ sgd {{ learn_rate: {rate} }} }}")
        + layer(name, "", f"weights: '{name}' weights_layer {{ dims: 1 }}")
        for name, rate in [("a", 1), ("b", 8), ("c", 3)]
    )
    np.save("x.npy", X)
    model += "callback { step_learning_rate { weights: 'a b' step: 1 amt: 0.5 } }"
    train(experiment(model, epochs=2), "--checkpoint_dir=saved", ranks=2)
    assert [stored_state("saved")[f"{name} learning_rate"] for name in "abc"] == [0.25, 2, 3]


def test_a_rate_can_follow_the_norms_of_weights_and_gradient():
    model = distance_model("callback { optimizerwise_adaptive_learning_rate { scale: 2 } }")
    w, expected = W, []
    for _ in range(3):
        expected.append(((X - w) ** 2).sum(1).mean())
        g = 2 * (w - X.mean(0))
        w = w - 0.2 * np.linalg.norm(w) * g / np.linalg.norm(g)
    report = train(experiment(model, optimizer=SGD, batch=7, epochs=3), ranks=2)
    np.testing.assert_allclose(objectives(report), expected)


@pytest.mark.parametrize(
    ("callback", "steps", "rates"),
    [
        (
            "step_minibatch { starting_mbsize: 3 step: 2 ramp_time: 2 }",
            [4, 4, 2, 2],
            [0.1, 0.1, 0.15, 0.2],
        ),
        (
            "step_minibatch { starting_mbsize: 2 step: 1 }",
            [6, 3, 2, 2],
            [0.1, 0.2, 0.3, 0.3],
        ),
        (
            "minibatch_schedule { starting_mbsize: 5 step { epoch: 3 mbsize: 1 } "
            "step { epoch: 1 mbsize: 4 lr: 0.5 ramp_time: 2 } }",
            [3, 3, 3, 12],
            [0.1, 0.3, 0.5, 0.5],
        ),
    ],
)
def test_mini_batches_change_their_size(callback, steps, rates):
    values = assert_resumes(slope(callback, epochs=4, batch=6, samples=12), 7)
    np.testing.assert_allclose(-np.diff(values), np.repeat(rates, steps)[:-1])


def limited(criterion, extra=""):
    text = experiment(
        distance_model(extra), reader() + reader(role="validate"), SGD, batch=3, epochs=0
    )
    return with_algorithm(text, "SGD", f"stopping_criteria {{ {criterion} }}")


def test_training_stops_by_epochs_or_in_the_midst_of_one():
    whole = objectives(train(limited("max_epochs: 3")))
    assert len(whole) == 9
    assert objectives(train(limited("max_epochs: 3"), "--num_epochs=1")) == whole[:3]
    log = printed(limited("max_batches: 5", "callback { print {} }"))
    assert (log.count("training epoch"), log.count("validation objective")) == (2, 2)
    assert assert_resumes(limited("max_batches: 5"), 4) == whole[:5]
    # The limit may be raised, and the data goes on from where it was.
    assert objectives(train(limited("max_batches: 8", EVERY_STEP))) == whole[5:8]


def test_all_ranks_stop_together_when_the_time_is_up():
    # Only steps count, and each of these tiny epochs saves a checkpoint, so the limit is short.
    limit = 0.002
    text = limited(f"max_seconds: {limit}")
    seconds = [step["seconds"] for step in train(text, "--checkpoint_dir=saved", ranks=2)["steps"]]
    assert len(seconds) >= 1
    assert sum(seconds[:-1]) < limit
    assert train(text, "--checkpoint_dir=saved")["steps"] == []


def test_early_stopping_counts_misses_in_a_row():
    text = slope("early_stopping { patience: 2 }", epochs=50).replace("0.1", "-0.1")
    text = text.replace("data_reader {", f"data_reader {{ {reader(role='validate')}")
    assert len(assert_resumes(text, 5)) == 8
    assert train(Path("net.prototext").read_text())["steps"] == []


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("SGD", "", "no stopping_criteria"),
        ("SGD", "stopping_criteria { max_seconds: -1 }", "max_seconds is -1"),
        ("Optimizer", "", "must be an SGD, a KFAC or an LTFB"),
        ("LTFB", "", "local_training_algorithm: its parameters must be"),
        (
            "KFAC",
            "sgd { stopping_criteria { max_epochs: 1 } } damping_act: '0,1'",
            "damping_act is '0,1'",
        ),
        ("KFAC", "sgd { stopping_criteria { max_epochs: 1 } } disable_layers: 'z'", "no layer 'z'"),
    ],
)
def test_a_bad_algorithm_is_refused(kind, settings, expected):
    Path("net.prototext").write_text(with_algorithm(experiment(distance_model()), kind, settings))
    text = error_of(tilewise("--prototext=net.prototext"))
    assert text.startswith("net.prototext:1")
    assert expected in text
