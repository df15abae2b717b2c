"""K-FAC against dense calculations, in which each Kronecker product is formed and solved."""

import sys
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ROOT,
    experiment,
    layer,
    objective,
    objectives,
    stored_state,
    stored_weights,
    train,
    with_algorithm,
)
from formulas import DOUBLE, fed
from resuming import assert_resumes

RANDOM = np.random.default_rng(9)
RATE = 0.05
DAMPING = "damping_act: '0.2' damping_err: '0.4' damping_bn_act: '0.3' damping_bn_err: '0.5'"


def kfac(model, batch, steps=1, settings=f"{DAMPING} max_step_norm: inf"):
    text = experiment(
        model + objective("loss"), optimizer=f"sgd {{ learn_rate: {RATE} }}", batch=batch, epochs=0
    )
    return with_algorithm(
        text, "KFAC", f"sgd {{ stopping_criteria {{ max_batches: {steps} }} }} {settings}"
    )


def with_ones(a):
    return np.concatenate([a, np.ones((*a.shape[:-1], 1))], -1)


def factors(a, e):
    """Of samples x positions x features. `e` is the gradient of each sample's own loss."""
    return np.einsum("npi,npj->ij", a, a) / len(a), np.einsum("npi,npj->ij", e, e) / e[..., 0].size


def natural(a, e, moments=None, dampings=(0.2, 0.4)):
    inputs, errors = (
        m + d * np.eye(len(m)) for m, d in zip(moments or factors(a, e), dampings, strict=True)
    )
    gradient = np.einsum("npi,npj->ij", e, a) / len(a)
    return np.linalg.solve(np.kron(errors, inputs), gradient.ravel()).reshape(gradient.shape)


def limited(step):
    return step * min(1, np.sqrt(0.001) / np.linalg.norm(step))


@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, []), (3, []), (4, ["--split=sample=2,filter=2", "--shard-weights"])]
)
def test_a_small_network_follows_the_dense_calculation(ranks, flags):
    """With running factors, an interval, falling damping, its balance, and limited steps."""
    x, target = RANDOM.normal(size=(15, 1, 4)), RANDOM.normal(size=(15, 1, 2))
    first, second = RANDOM.normal(size=(3, 5)), RANDOM.normal(size=(2, 3))
    model = (
        fed([x[:, 0], target[:, 0]])
        + stored_weights("m", first[:, :4])
        + stored_weights("b", first[:, 4])
    )
    model += stored_weights("n", second.T.copy())
    model += layer(
        "h",
        "t0",
        f"{DOUBLE} weights: ['m', 'b'] fully_connected {{ num_neurons: 3 has_bias: true }}",
    )
    model += layer("r", "h", f"{DOUBLE} relu {{}}")
    model += layer(
        "y", "r", f"{DOUBLE} weights: 'n' fully_connected {{ num_neurons: 2 transpose: true }}"
    )
    model += layer("loss", "y t1", f"{DOUBLE} mean_squared_error {{}}")
    settings = "damping_act: '1 0.1' damping_err: '0.3' damping_warmup_steps: 8 "
    settings += "use_pi: true update_intervals: '2' kronecker_decay: 0.75 learning_rate_factor: 0.5"
    train(kfac(model, 5, 6, settings), "--checkpoint_dir=saved", *flags, ranks=ranks)

    running, damping = [None, None], 1
    for step in range(6):
        some = slice(step % 3 * 5, step % 3 * 5 + 5)
        a = with_ones(x[some])
        hidden = np.maximum(a @ first.T, 0)
        e = hidden @ second.T - target[some]
        pairs = [(a, e @ second * (hidden > 0)), (hidden, e)]
        damping = 0.75 * damping + 0.25 * 0.1
        if step % 2 == 0:
            held = damping
            running = [
                [
                    0.75 * o + 0.25 * m
                    for o, m in zip(old or factors(*pair), factors(*pair), strict=True)
                ]
                for old, pair in zip(running, pairs, strict=True)
            ]
        moves = []
        for pair, moments in zip(pairs, running, strict=True):
            pi = np.sqrt(moments[0].diagonal().mean() / moments[1].diagonal().mean())
            moves.append(0.5 * RATE * natural(*pair, moments, (held * pi, 0.3 / pi)))
        first = first - np.hstack([limited(moves[0][:, :4]), limited(moves[0][:, 4:])])
        second = second - limited(moves[1])
    state = stored_state("saved")
    np.testing.assert_allclose(np.column_stack([state["m"], state["b"]]), first, rtol=1e-10)
    np.testing.assert_allclose(state["n"].T, second, rtol=1e-10)


def moves_of(body, inputs, errors, weights, split="sample=2,width=2"):
    """One step for a loss whose gradient at the layer's output is `errors`."""
    model = fed([errors, *inputs]) + "".join(
        stored_weights(f"w{i}", w) for i, w in enumerate(weights)
    )
    names = [f"w{i}" for i in range(len(weights))]
    parents = " ".join(f"t{i + 1}" for i in range(len(inputs)))
    model += layer("y", parents, f"{DOUBLE} weights: {names} {body}")
    model += layer("z", "y t0", f"{DOUBLE} hadamard {{}}") + layer(
        "loss", "z", f"{DOUBLE} reduction {{}}"
    )
    train(kfac(model, len(errors)), "--checkpoint_dir=saved", f"--split={split}", ranks=4)
    state = stored_state("saved")
    return [
        (w - state[name].reshape(w.shape)) / RATE for name, w in zip(names, weights, strict=True)
    ]


def test_a_convolution_in_groups():
    x, e = RANDOM.normal(size=(3, 4, 9)), RANDOM.normal(size=(3, 6, 5))
    body = "convolution { out_channels: 6 kernel_size: 3 stride: 2 padding: 1 groups { value: 2 } }"
    kernel, bias = moves_of(body, [x], e, [np.zeros((6, 6)), np.zeros(6)])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1)]), 3, 2)
    patches = windows[:, :, ::2].transpose(0, 2, 1, 3).reshape(3, 5, 2, 6)
    expected = [natural(with_ones(patches[:, :, g]), e.mT[..., 3 * g : 3 * g + 3]) for g in (0, 1)]
    np.testing.assert_allclose(np.column_stack([kernel, bias]), np.vstack(expected))


def test_a_channelwise_matrix():
    x, e = RANDOM.normal(size=(3, 5, 4)), RANDOM.normal(size=(3, 5, 2))
    moves = moves_of(
        "channelwise_fully_connected { output_channel_dims: 2 }",
        [x],
        e,
        [np.zeros((2, 4)), np.zeros(2)],
    )
    np.testing.assert_allclose(np.column_stack(moves), natural(with_ones(x), e))


def test_a_batch_normalization():
    x, e = RANDOM.normal(size=(2, 5, 3, 4))
    moves = moves_of("batch_normalization {}", [x], e, [np.full(3, 2.0), np.ones(3)])
    standard = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(
        x.var((0, 2), ddof=1, keepdims=True) + 1e-5
    )
    own = np.hstack([(e * standard).sum(2), e.sum(2)])
    fisher = own.T @ own / 5 + np.diag([0.3] * 3 + [0.5] * 3)
    np.testing.assert_allclose(np.concatenate(moves), np.linalg.solve(fisher, own.mean(0)))


def test_a_gru():
    """At zero weights both gates are a half, and the state halves each time."""
    x, start, e = (
        RANDOM.normal(size=(3, 4, 5)),
        RANDOM.normal(size=(3, 1, 2)),
        RANDOM.normal(size=(3, 4, 2)),
    )
    shapes = [(6, 5), (6, 2), 6, 6]
    moves = moves_of("gru { hidden_size: 2 }", [x, start], e, [np.zeros(s) for s in shapes])
    before = start * 0.5 ** np.arange(4)[:, None]
    carried = np.triu(0.5 ** (np.arange(4) - np.arange(4)[:, None]).astype(float)) @ e
    for i, (a, share) in enumerate([(x, 0.5), (before, 0.25)]):
        gates = np.concatenate([0 * e, carried * before / 4, carried * share], -1)
        np.testing.assert_allclose(
            np.column_stack(moves[i::2]), natural(with_ones(a), gates), atol=1e-12
        )


def test_it_resumes_and_leaves_disabled_layers_to_the_optimizer():
    model = fed([RANDOM.normal(size=(9, 4))])
    model += layer("y", "t0", "fully_connected { num_neurons: 3 }") + layer(
        "loss", "y", "l2_norm2 {}"
    )
    values = assert_resumes(
        kfac(model, 3, 7, "update_intervals: '1 3' update_interval_steps: 4"), 4
    )
    plain = objectives(
        train(
            experiment(
                model + objective("loss"), optimizer=f"sgd {{ learn_rate: {RATE} }}", batch=3
            )
        )
    )
    assert objectives(train(kfac(model, 3, 3, "disable_layers: 'y'"))) == plain != values[:3]


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="needs Debian's dataset-fashion-mnist",
)
def test_it_takes_fewer_steps_than_tuned_sgd_on_fashion_mnist(monkeypatch):
    """The settings are the best that `./run bench kfac` finds for each."""
    monkeypatch.setattr(sys, "path", [str(ROOT / "bench"), *sys.path])
    import kfac as bench

    assert (
        bench.effort(bench.KFAC, 0.003, 0.95, seed=5)[0]
        < 0.7 * bench.effort(bench.SGD, 0.2, 0.8, seed=5)[0]
        < np.inf
    )
