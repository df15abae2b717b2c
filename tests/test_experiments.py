"""Experiment files: their forms, their wiring, and writing them back."""

from pathlib import Path

import numpy as np
import pytest
from driver import (
    data_layer,
    experiment,
    layer,
    metric,
    objective,
    objectives,
    reader,
    run_files,
    tilewise,
    train,
)

MODEL = (
    data_layer()
    + layer("conv", "x", "convolution { num_dims: 2 out_channels: 3 kernel_size: 3 }")
    + layer("norm", "conv", "batch_normalization {}")
    + layer("drop", "norm", "dropout { keep_prob: 0.9 }")
    + "layer { parents: 'drop' children: 'loss' datatype: DOUBLE "
    + "fully_connected { num_neurons: 4 } }"
    + layer("loss", "", "l2_norm2 {}")
    + objective("loss")
    + metric("loss")
)
READERS = reader() + reader(role="test")
SGD = "sgd { learn_rate: 0.01 momentum: 0.5 }"
WHOLE = experiment(MODEL, READERS, SGD, epochs=2)


@pytest.fixture(autouse=True)
def samples(in_scratch_folder):
    np.save("x.npy", np.random.default_rng(3).normal(size=(10, 2, 5, 5)))


def results(report):
    return objectives(report), report["metrics"]


def test_parts_merge_to_the_whole():
    trainer, optimizer, readers, *model = WHOLE.splitlines()
    Path("m").write_text("\n".join([trainer, *model]))
    Path("r").write_text(readers)
    Path("o").write_text(optimizer)
    assert results(run_files("--model=m", "--reader=r", "--optimizer=o")) == results(train(WHOLE))


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_line_ends_change_nothing(line_end):
    saved = f"\ufeff# A comment\n{WHOLE}".replace("\n", line_end)
    assert results(train(saved)) == results(train(WHOLE))


@pytest.mark.parametrize("copy", ["copy.prototext", "copy.protobin"])
def test_a_model_writes_back_to_the_same_results(copy):
    original = train(WHOLE, "--random_seed=5")
    tilewise(
        "describe", "--prototext=net.prototext", "--random_seed=5", f"--write-experiment={copy}"
    )
    assert results(run_files(f"--prototext={copy}")) == results(original)


@pytest.mark.parametrize("copy", ["trained.prototext", "trained.protobin"])
def test_trained_weights_write_back_exactly(copy):
    trained = train(WHOLE, f"--write-experiment={copy}")
    reloaded = run_files(f"--prototext={copy}", "--num_epochs=0")
    assert reloaded["metrics"]["test"] == trained["metrics"]["test"]
    assert reloaded["metrics"]["test"] != train(WHOLE, "--num_epochs=0")["metrics"]["test"]


def test_describe_lists_layers_types_and_weights():
    Path("net.prototext").write_text(WHOLE)
    text = tilewise("describe", "--prototext=net.prototext").stdout
    assert (
        "conv: convolution { num_dims: 2 out_channels: 3 kernel_size: [3] } -> float 3x3x3" in text
    )
    assert "layer4: fully_connected { num_neurons: 4 } -> double 4" in text
    assert "layer4_linearity_weights: double 4x27, he_normal_initializer, sgd {" in text
    assert "norm_running_variance: float 3, constant_initializer { value: 1 }, not trained" in text


def test_child_order_picks_slices_and_a_repeated_parent_counts_twice():
    np.save("x.npy", np.array([[1.0, 10, 100]]))
    model = layer("twice", "b b", "sum {}") + layer("once", "a a", "relu {}")
    model += layer("b", "parts", "identity {}") + layer("a", "", "identity {}")
    model += layer("parts", "x", "children: 'a' slice { slice_points: [0, 1, 2, 3] }")
    model += data_layer() + metric("twice") + metric("once") + metric("parts")
    assert train(experiment(model))["metrics"]["train"] == {"twice": 20, "once": 1, "parts": 100}


def test_settings_without_effect_get_one_notice():
    text = WHOLE.replace("num_epochs", "super_steps: 3 num_epochs")
    Path("net.prototext").write_text(
        text.replace("l2_norm2", "parallel_strategy { replications: 2 } l2_norm2")
    )
    done = tilewise("--prototext=net.prototext", "--max_io_thread_rngs=2", ranks=2)
    assert done.returncode == 0
    for subject in ["super_steps", "--max_io_thread_rngs", "replications"]:
        assert done.stderr.count(subject) == 1
