"""Optimizers, objectives, initializers, callbacks and what a run prints."""

import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from distance import W, X, distance_model
from driver import (
    data_layer,
    error_of,
    experiment,
    layer,
    metric,
    objective,
    objectives,
    operator,
    reader,
    stored_weights,
    tilewise,
    train,
    written_values,
)


def sgd(momentum, nesterov):
    velocity = np.zeros(3)

    def step(w, g, t):
        velocity[:] = momentum * velocity + g
        return w - 0.1 * (momentum * velocity + g if nesterov else velocity)

    return f"sgd {{ learn_rate: 0.1 momentum: {momentum} nesterov: {nesterov} }}", step


def adam(decay):
    m, v = np.zeros((2, 3))

    def step(w, g, t):
        m[:], v[:] = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        correction = np.sqrt(1 - 0.9**t) / (1 - 0.8**t)
        return w - 0.1 * correction * m / (np.sqrt(v) + 0.01) - 0.1 * decay * w

    return (
        f"adam {{ learn_rate: 0.1 beta1: 0.8 beta2: 0.9 eps: 0.01 adamw_weight_decay: {decay} }}",
        step,
    )


def over_root(text, decay, gain):
    squares = np.zeros(3)

    def step(w, g, t):
        squares[:] = decay * squares + gain * g * g
        return w - 0.1 * g / (np.sqrt(squares) + 0.01)

    return f"{text} learn_rate: 0.1 eps: 0.01 }}", step


def hypergradient_adam():
    m, v, last = np.zeros((3, 3))
    rate = [0.1]

    def step(w, g, t):
        rate[0] += 0.002 * g @ last
        m[:], v[:] = 0.8 * m + 0.2 * (g + 0.01), 0.9 * v + 0.1 * (g + 0.01) ** 2
        last[:] = np.sqrt(1 - 0.9**t) / (1 - 0.8**t) * m / (np.sqrt(v) + 0.01)
        return w - rate[0] * last

    rates = "init_learning_rate: 0.1 hyper_learning_rate: 0.002"
    return f"hypergradient_adam {{ {rates} beta1: 0.8 beta2: 0.9 eps: 0.01 }}", step


@pytest.mark.parametrize(
    ("optimizer", "ranks"),
    [
        (over_root("adagrad {", 1, 1), 1),
        (over_root("rmsprop { decay_rate: 0.7", 0.7, 0.3), 2),
        (hypergradient_adam(), 2),
        (sgd(0, False), 1),
        (sgd(0.5, False), 1),
        (sgd(0.5, True), 2),
        (adam(0), 1),
        (adam(0.3), 3),
    ],
)
def test_steps_follow_the_formulas_and_the_last_batch_is_short(optimizer, ranks):
    text, step = optimizer
    terms = (
        "layer_term { layer: 'loss' scale_factor: 2 } l2_weight_regularization { scale_factor: 3 }"
    )
    model = distance_model(f"objective_function {{ {terms} }}")
    report = train(
        experiment(model, optimizer=text, batch=3, epochs=2),
        "--write-experiment=out.prototext",
        ranks=ranks,
    )
    w, expected = W, []
    for t, x in enumerate([X[:3], X[3:6], X[6:]] * 2, 1):
        expected.append(2 * ((x - w) ** 2).sum(1).mean() + 3 * (w @ w) / 2)
        w = step(w, 4 * (w - x.mean(0)) + 3 * w, t)
    np.testing.assert_allclose(objectives(report), expected, rtol=1e-12)
    np.testing.assert_allclose(written_values("out.prototext", "w"), w, rtol=1e-12)


def test_adam_skips_entries_whose_gradient_is_not_finite():
    np.save("x.npy", X[:1])
    start = np.array([0.0, 1, 4])
    model = stored_weights("w", start) + layer("y", "", "weights: 'w' weights_layer { dims: 3 }")
    model += layer("root", "y", operator("Sqrt")) + layer("loss", "root", "reduction {}")
    text = experiment(model + objective("loss"), optimizer=adam(0)[0])
    assert objectives(train(text, "--write-experiment=out.prototext")) == [3]
    assert list(written_values("out.prototext", "w") == start) == [True, False, False]


def test_frozen_weights_stay():
    model = distance_model(settings="freeze: true")
    train(experiment(model, optimizer=sgd(0, False)[0]), "--write-experiment=out.prototext")
    assert list(written_values("out.prototext", "w")) == list(W)


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation", "bounded"),
    [
        ("uniform_initializer {}", 0.5, 12**-0.5, True),
        ("uniform_initializer { min: -3 max: 9 }", 3, 12**0.5, True),
        ("normal_initializer {}", 0, 1, False),
        ("normal_initializer { mean: 2 standard_deviation: 3 }", 2, 3, False),
        *[
            (f"{name}_{shape}_initializer {{}}", 0, variance**0.5, shape == "uniform")
            for name, variance in [("glorot", 2 / 400), ("he", 2 / 100), ("lecun", 1 / 100)]
            for shape in ["normal", "uniform"]
        ],
    ],
)
def test_random_initializers(initializer, mean, deviation, bounded):
    np.save("x.npy", np.zeros((1, 100)))
    model = data_layer() + layer("y", "x", "weights: 'w' fully_connected { num_neurons: 300 }")
    model += f"weights {{ name: 'w' initializer {{ {initializer} }} }}"
    train(experiment(model, epochs=0), "--write-experiment=out.prototext")
    scores = (written_values("out.prototext", "w") - mean) / deviation
    assert abs(scores.mean()) < 0.03
    assert scores.std() == pytest.approx(1, abs=0.02)
    assert (abs(scores).max() < 1.7321) == bounded


def run_with_callbacks(callbacks, *flags, ranks=1):
    model = distance_model(metric("loss") + "".join(f"callback {{ {c} }}" for c in callbacks))
    Path("net.prototext").write_text(experiment(model, reader() + reader(role="test")))
    return tilewise("--prototext=net.prototext", *flags, ranks=ranks)


def test_print_and_timer_write_the_lines_that_scripts_search_for():
    log = run_with_callbacks(["print {}", "timer { skip_steps: 1 }"], ranks=2).stdout
    loss = ((X - W) ** 2).sum(1).mean()
    assert log.count(f"model0 (instance 0) training epoch 0 objective function : {loss:g}\n") == 1
    assert f"model0 (instance 0) test loss : {loss:g}\n" in log
    assert "[0] Epoch : stats formated [tr/v/te/to] iter/epoch = [2/0/2/0]" in log
    assert re.search(r"training epoch 0 mini-batch time statistics : \S+s mean.*N/A stdev", log)
    assert re.search(r"Trainers *: 1", log)
    assert re.search(r"^epoch 1/1 step 2/2  loss \S+  \S+ samples/s  0:00 left$", log, re.MULTILINE)
    assert "\033" not in log


def test_check_metric_warns_or_stops():
    check = "check_metric { metric: 'loss' upper_bound: 1 execution_modes: 'testing' %s }"
    assert "warning: check_metric: the test metric" in run_with_callbacks([check % ""]).stdout
    done = run_with_callbacks([check % "error_on_failure: true"], ranks=2)
    assert "outside [0, 1]" in error_of(done, status=1)


def test_check_gradients_counts_entries_and_finds_a_wrong_gradient():
    model = distance_model("callback { check_gradients {} }")
    text = experiment(model, optimizer="sgd {}")
    assert train(text)["gradient_check"] == {"entries": 3, "failures": 0}
    assert train(text, "--gradient-check-limit=2")["gradient_check"]["entries"] == 2
    blocked = text.replace("l2_norm2 {}", "stop_gradient {}").replace(
        'layer: "loss"', "layer: 'sum'"
    )
    blocked = blocked.replace("callback", layer("sum", "loss", "reduction {}") + "callback")
    assert train(blocked)["gradient_check"] == {"entries": 3, "failures": 3}


@pytest.mark.parametrize("launcher", [[], ["mpirun", "-n", "2"]])
def test_a_terminal_gets_a_progress_bar(launcher):
    Path("net.prototext").write_text(experiment(distance_model()))
    screen, terminal = pty.openpty()
    subprocess.run(
        [*launcher, "tilewise", "--prototext=net.prototext"],
        stdin=subprocess.DEVNULL,
        stdout=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
        timeout=120,
    )
    assert re.search(rb"epoch 1/1 \[=+\] 2/2  loss", os.read(screen, 10_000))


def test_binding_threads_does_not_change_their_number(monkeypatch):
    Path("net.prototext").write_text(experiment(distance_model()))

    def banner():
        return tilewise("--prototext=net.prototext", "--exit_after_setup").stdout

    unbound = banner()
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert banner() == unbound
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert "Threads per rank: 3" in banner()
