"""Gradient clipping, and the callbacks that write gradients and outputs."""

from pathlib import Path

import numpy as np
import pytest
from driver import data_layer, experiment, layer, stored_weights, train, written_values

RANDOM = np.random.default_rng(2)
X, W, B = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(2, 3)), RANDOM.normal(size=2)
Y = X @ W.T + B
GRADIENTS = {"w": 2 * Y.T @ X / 4, "b": 2 * Y.mean(0)}


def dense_model(callbacks):
    np.save("x.npy", X)
    double = "datatype: DOUBLE"
    model = (
        stored_weights("w", W, "sharded: true")
        + stored_weights("b", B)
        + data_layer(settings=double)
    )
    model += layer(
        "y",
        "x",
        f"{double} weights: ['w', 'b'] fully_connected {{ num_neurons: 2 has_bias: true }}",
    )
    model += layer("loss", "y", f"{double} l2_norm2 {{}}")
    model += "objective_function { layer_term { layer: 'loss' } l2_weight_regularization {} }"
    return experiment(
        model + "".join(f"callback {{ {text} }}" for text in callbacks),
        optimizer="sgd { learn_rate: 1 }",
    )


NORMS = {name: np.linalg.norm(gradient) for name, gradient in GRADIENTS.items()}


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ("value: 0.5", {name: 0.5 / norm for name, norm in NORMS.items()}),
        ("value: 0.5 global_norm: true", dict.fromkeys(NORMS, 0.5 / np.hypot(*NORMS.values()))),
        ("value: 0.5 weights: 'b'", {"w": 1, "b": 0.5 / NORMS["b"]}),
        ("value: 1000", {"w": 1, "b": 1}),
    ],
)
def test_clipping_comes_before_the_penalty_and_between_the_dumps(settings, factors):
    callbacks = [
        "dump_gradients { basename: 'raw-' }",
        f"clip_gradient_norm {{ {settings} }}",
        "dump_gradients {}",
    ]
    train(dense_model(callbacks), "--write-experiment=out.prototext", ranks=2)
    for name, gradient in GRADIENTS.items():
        file = f"model0-epoch0-step0-{name}-Gradient.txt"
        assert np.loadtxt(f"raw-{file}") == pytest.approx(gradient)
        assert np.loadtxt(file) == pytest.approx(factors[name] * gradient)
        # The penalty's gradient cancels the old weights.
        assert written_values("out.prototext", name) == pytest.approx(
            -factors[name] * gradient.T.ravel()
        )


@pytest.mark.parametrize(
    ("kind", "load"),
    [
        ("csv", lambda path: np.loadtxt(path, delimiter=",")),
        ("tsv", lambda path: np.loadtxt(path, delimiter="\t")),
        ("npy", np.load),
        ("npz", lambda path: np.load(path)["y_output0"]),
    ],
)
def test_outputs_are_dumped_whole(kind, load):
    dump = f"dump_outputs {{ layers: 'y' directory: 'out' format: '{kind}' batch_interval: 2 }}"
    train(dense_model([dump]), "--num_epochs=3", "--split=filter=2", ranks=2)
    files = sorted(Path("out/trainer0/model0").iterdir())
    assert [path.name for path in files] == [
        f"sgd.training.epoch.{i}.step.{i}_y_output0.{kind}" for i in (0, 2)
    ]
    assert load(files[0]) == pytest.approx(Y, rel=1e-5)


def test_weights_error_signals_indices_and_the_graph_are_dumped():
    callbacks = [
        "dump_weights { directory: 'out' }",
        "dump_weights { directory: 'out' format: 'binary' epoch_interval: 2 }",
        "dump_error_signals { basename: 'out/' }",
        "dump_mb_indices { basename: 'out' }",
        "dump_model_graph {}",
    ]
    train(dense_model(callbacks), "--split=filter=2", ranks=2)
    before = Path("out/trainer0/sgd.shared.training_begin.epoch.0.step.0/model0")
    assert np.loadtxt(before / "w.txt") == pytest.approx(W)
    assert np.fromfile(before / "w.bin", "i8", 2).tolist() == [2, 3]
    assert np.fromfile(before / "w.bin", offset=16) == pytest.approx(W.T.ravel())
    after = Path("out/trainer0/sgd.shared.epoch_end.epoch.1.step.1/model0")
    assert sorted(path.name for path in after.iterdir()) == ["b.txt", "w.txt"]
    assert np.loadtxt(after / "w.txt") == pytest.approx(-GRADIENTS["w"])
    assert np.loadtxt("out/model0-epoch0-step0-loss-ErrorSignals.txt") == pytest.approx(Y.T / 2)
    assert np.loadtxt("out/model0-epoch0-step0-y-ErrorSignals.txt") == pytest.approx((Y @ W).T / 2)
    indices = Path("out/trainer0/training_e0_s0_r0-MB_Sample_Indices.txt")
    assert indices.read_text().split() == ["0", "1", "2", "3"]
    assert Path("model.dot").read_text().count("->") == 2
