"""Mixed precision and loss scaling, on the CPU."""

import json
from pathlib import Path

import numpy as np
import pytest
from driver import (
    data_layer,
    error_of,
    experiment,
    layer,
    objective,
    objectives,
    tilewise,
    train,
    written_values,
)
from gpus import network

ERRORS = {"fp16": 2e-3, "bf16": 2e-2}


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("split", ["sample=1", "height=2", "channel=2", "sample=2,filter=3"])
def test_narrow_types_follow_float_under_any_split(precision, split):
    ranks = np.prod([int(part[-1]) for part in split.split(",")])
    exact = objectives(train(network()))
    rough = objectives(
        train(network(), f"--precision={precision}", f"--split={split}", ranks=ranks)
    )
    assert rough == pytest.approx(exact, rel=ERRORS[precision])
    assert rough != pytest.approx(exact, rel=2e-6)


def test_fp16_layers_are_narrow_unless_the_flag_says_otherwise():
    text = network(on={"conv": "datatype: FP16", "dense": "datatype: FP16"})
    exact = objectives(train(network()))
    assert objectives(train(text, "--precision=fp32")) == exact
    assert objectives(train(text)) == pytest.approx(exact, rel=2e-3)
    assert objectives(train(text)) != pytest.approx(exact, rel=2e-6)
    assert tilewise("describe", "--prototext=net.prototext").stdout.count("precision: fp16") == 2


def test_statistics_of_groups_of_ranks_are_not_narrowed():
    text = network().replace(
        "batch_normalization {}", "batch_normalization { statistics_group_size: 1 }"
    )
    # Each entry fits in fp16, but their sums of squares do not.
    np.save("x.npy", 300 * np.load("x.npy"))
    exact = objectives(train(text, ranks=2))
    assert objectives(train(text, "--precision=fp16", ranks=2))[0] == pytest.approx(
        exact[0], rel=2e-3
    )


def test_the_cpu_says_that_it_has_no_tf32():
    Path("net.prototext").write_text(network())
    assert "no tf32" in tilewise("--prototext=net.prototext", "--precision=tf32").stderr


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_narrow_types_save_memory_on_activations(device):
    np.save("x.npy", np.zeros((4, 32**3), np.float32))
    text = data_layer() + layer("n0", "x", "reshape { dims: [1, 32, 32, 32] }")
    for i in range(8):
        text += layer(
            f"c{i}", f"n{i}", "convolution { out_channels: 16 kernel_size: 3 padding: 1 }"
        )
        text += layer(f"b{i}", f"c{i}", "batch_normalization {}") + layer(
            f"n{i + 1}", f"b{i}", "relu {}"
        )
    text += layer("loss", "n8", "l2_norm2 {}") + objective("loss")
    Path("net.prototext").write_text(experiment(text, optimizer="sgd { learn_rate: 0.1 }"))
    planned = []
    for precision in ("fp32", "bf16"):
        flags = [
            f"--device={device}",
            f"--precision={precision}",
            "--report=plan.json",
            "--threads=1",
        ]
        assert tilewise("plan", "--prototext=net.prototext", *flags).returncode == 0
        planned.append(json.loads(Path("plan.json").read_text())["planned_bytes"])
    assert planned[1] < 0.7 * planned[0]


def line(x, amp="", steps=1, rate=1.0, extra=""):
    """The objective is w x, through a product, from w = 1. So the scaled gradient is scale x."""
    np.save("x.npy", np.array([[x]], np.float32))
    text = "weights { name: 'w' initializer { constant_initializer { value: 1 } } }"
    text += data_layer() + layer("y", "x", "weights: 'w' fully_connected { num_neurons: 1 }")
    text += objective("y") + amp + extra
    return experiment(
        text, optimizer=f"sgd {{ learn_rate: {rate} momentum: 0.5 }}", batch=1, epochs=steps
    )


def test_master_weights_keep_steps_that_a_narrow_type_would_lose():
    train(line(1, steps=2, rate=1e-5), "--precision=bf16", "--write-experiment=out.prototext")
    assert written_values("out.prototext", "w") == pytest.approx(1 - 2.5e-5, abs=2e-7)


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_scale_backs_off_and_grows_and_overflowing_steps_are_skipped(ranks):
    amp = "amp { enabled: true init_scale: 131072 growth_factor: 4 backoff_factor: 0.25"
    amp += " growth_interval: 3 }"
    scale, streak, w, velocity, expected = 131072, 0, 1, 0, []
    for _ in range(12):
        expected.append(w)
        is_finite = scale <= 65504
        if is_finite:
            velocity = 0.5 * velocity + 1
            w -= velocity / 16
        streak = streak + 1 if is_finite else 0
        scale *= 0.25 if not is_finite else 4 if streak == 3 else 1
        streak %= 3
    assert len(set(expected)) == 9
    report = train(line(1, amp, 12, 1 / 16), "--precision=fp16", ranks=ranks)
    assert objectives(report) == pytest.approx(expected, abs=1e-3)


def test_scaling_keeps_gradients_that_fp16_would_flush_to_zero():
    weights = []
    for amp in ("", "amp { enabled: true }"):
        text = line(1, amp, rate=1e6).replace("fully_conn", "datatype: FP16 fully_conn")
        train(
            text.replace('layer: "y"', 'layer: "y" scale_factor: 1e-8'),
            "--write-experiment=out.prototext",
        )
        weights.append(written_values("out.prototext", "w")[0])
    assert weights == pytest.approx([1, 0.99], abs=1e-5)


def test_scaling_changes_nothing_in_float_with_clipping_and_penalties():
    extra = "callback { clip_gradient_norm { global_norm: true value: 0.05 } }"
    text = network(extra).replace(
        "objective_function {",
        "objective_function { l2_weight_regularization { scale_factor: 0.1 }",
    )
    scaled = text.replace("callback", "amp { enabled: true growth_interval: 2 } callback")
    assert objectives(train(scaled)) == pytest.approx(objectives(train(text)), rel=1e-6)


def test_micro_batches_skip_the_same_steps():
    wide = "tessellate { dims: [8, 512, 384] }"
    text = network("amp { init_scale: 1e9 backoff_factor: 1e-3 }", norm=False)
    text = text.replace("identity {}", wide).replace("_i: 2", "_i: 128")
    whole = train(text, "--precision=fp16", "--threads=1")
    flags = ["--precision=fp16", "--threads=1", "--memory-limit=100MiB"]
    assert "micro-batches" in tilewise("plan", "--prototext=net.prototext", *flags).stdout
    assert objectives(train(text, *flags)) == pytest.approx(objectives(whole), rel=2e-3)
    assert objectives(whole) != pytest.approx(objectives(train(text)), rel=2e-3)


@pytest.mark.parametrize(
    "setting",
    [
        "init_scale: -1",
        "init_scale: inf",
        "growth_factor: 0.5",
        "backoff_factor: 2",
        "growth_interval: -3",
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(setting):
    Path("net.prototext").write_text(line(1, f"amp {{ enabled: true {setting} }}"))
    assert f"amp's {setting.split(':')[0]} is" in error_of(tilewise("--prototext=net.prototext"))
