"""`--profile`, `--exact-convolution`, and what the fast kernels promise."""

import re
import sys

import numpy as np
import pytest
from driver import (
    ROOT,
    data_layer,
    experiment,
    launch,
    layer,
    objective,
    objectives,
    reader,
    stored_weights,
    tilewise,
    train,
)

CHANNELS, SIDE, BATCH = 16, 24, 2


def convolutions(rate=1e-7, readers=None):
    """Small integers, whose plain sums of products are exact in float."""
    dice = np.random.default_rng(0)
    np.save(
        "x.npy", dice.integers(-1, 2, (3 * BATCH, CHANNELS, SIDE, SIDE, SIDE)).astype(np.float32)
    )
    kernel = dice.integers(-1, 2, (CHANNELS, CHANNELS, 3, 3, 3))
    model = stored_weights("w", kernel).replace("DOUBLE", "FLOAT") + data_layer()
    settings = f"out_channels: {CHANNELS} kernel_size: 3 padding: 1 has_bias {{}}"
    model += layer("conv", "x", f'weights: "w" convolution {{ {settings} }}')
    model += layer("act", "conv", "relu {}")
    model += layer("loss", "act", "datatype: DOUBLE l2_norm2 {}") + objective("loss")
    return experiment(model, readers, f"sgd {{ learn_rate: {rate} }}", BATCH)


@pytest.mark.parametrize("ranks", [1, 2])
def test_exact_convolution_gives_plain_sums(ranks):
    text, split = convolutions(rate=0), f"--split=depth={ranks}"
    exact = np.array(objectives(train(text, split, "--exact-convolution", ranks=ranks))) * BATCH
    fast = np.array(objectives(train(text, split, ranks=ranks))) * BATCH
    assert (exact == exact.round()).all()
    assert (fast != exact).all()
    assert fast == pytest.approx(exact, rel=2e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_same_command_gives_the_same_bits(threads):
    runs = [objectives(train(convolutions(), f"--threads={threads}")) for _ in range(2)]
    assert runs[0] == runs[1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_profile_accounts_for_each_layer_of_the_training_steps(ranks):
    plain = train(convolutions(readers=reader() + reader(role="test")), ranks=ranks)
    done = tilewise("--prototext=net.prototext", "--profile", ranks=ranks)
    assert "per training step, in the mean of 2:" in done.stdout
    header = "layer time forward backward update messages share GFLOP/s GB/s"
    table = re.split(header.replace(" ", " +") + "\n", done.stdout)[1].replace("%", "")
    lines = (line.rsplit(maxsplit=8) for line in table.splitlines())
    rows = {name: list(map(float, figures)) for name, *figures in lines}
    assert {"conv", "loss", "all layers"} <= set(rows)
    time, forward, backward, update, messages, _, rate, bandwidth = rows["conv"]
    assert min(forward, backward, update, bandwidth) > 0
    assert (messages > 0) == (ranks > 1)
    # The forward pass and the filter's gradient. The rate is rounded to a tenth.
    operations = 2 * 2 * BATCH * CHANNELS**2 * 27 * SIDE**3
    assert operations / time / 1e6 == pytest.approx(rate, rel=0.02, abs=0.06)
    if ranks == 1:
        total = rows.pop("all layers")
        assert sum(row[0] for row in rows.values()) == pytest.approx(total[0], abs=0.01)
    assert objectives(train(convolutions(), "--profile", ranks=ranks)) == objectives(plain)


def test_a_profile_without_steps_says_so():
    train(convolutions())
    done = tilewise("--prototext=net.prototext", "--profile", "--exit_after_setup")
    assert "no training step to profile" in done.stdout
    assert (
        "--profile has no effect"
        in tilewise("plan", "--prototext=net.prototext", "--profile").stderr
    )


@pytest.mark.parametrize("name", ["lenet", "mlp", "resnet18", "cosmoflow", "unet3d", "transformer"])
def test_the_benchmarks_networks_are_valid_experiments(name):
    script = f"""import pathlib, sys
sys.path.insert(0, sys.argv[1])
import networks
networks.SPEED[{name!r}]().write(pathlib.Path())"""
    assert launch([sys.executable, "-B", "-c", script, ROOT / "bench"]).returncode == 0
    done = tilewise("plan", "--prototext=experiment.prototext", "--ranks=2")
    assert (done.returncode, done.stderr) == (0, "")
