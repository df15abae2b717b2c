"""Readers, and the choice and order of samples."""

import numpy as np
import pytest
from driver import (
    PLAIN,
    data_layer,
    experiment,
    layer,
    metric,
    objective,
    objectives,
    reader,
    train,
    write_idx,
)
from samples import fault


def fingerprint(field, size):
    """The objective is the sum of the field's entries, each times its place counted from 1."""
    values = list(range(1, size + 1))
    return (
        data_layer(field=field)
        + f"weights {{ name: 'w' initializer {{ value_initializer {{ values: {values} }} }} }}"
        + layer("y", "x", "weights: 'w' fully_connected { num_neurons: 1 }")
        + objective("y")
        + metric("y")
    )


def read(readers, field, size, *flags, epochs=1, ranks=1):
    """The fingerprint of each sample, in the order of training."""
    text = experiment(fingerprint(field, size), readers, batch=1, epochs=epochs)
    return objectives(train(text, *flags, ranks=ranks))


def fingerprints(array):
    flat = array.reshape(len(array), -1).astype(float)
    return list(flat @ np.arange(1, flat.shape[1] + 1))


DATA = np.random.default_rng(2).integers(0, 100, (5, 2, 3, 4))
LABELS = np.array([2, 0, 1, 2, 1])


@pytest.mark.parametrize(
    "dtype", ["<f4", ">f4", "<f8", "<f2", "u1", "i1", ">i2", "<u4", "<i8", "?"]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_type_and_order(dtype, order):
    array = DATA.astype(dtype, order=order)
    np.save("x.npy", array)
    assert read(reader(), "samples", 24) == fingerprints(array)


def test_a_nan_is_refused_or_replaced():
    np.save("x.npy", [1, np.nan])
    assert "sample 1 of 'x.npy' has a NaN" in fault(reader())
    assert read(reader(settings=f"{PLAIN} replace_nan {{ value: 7 }}"), "samples", 1) == [1, 7]


def test_each_rank_reads_its_box():
    np.save("x.npy", DATA)
    assert read(reader(), "samples", 24, "--split=height=2,width=2", ranks=4) == fingerprints(DATA)


def test_the_last_column_of_a_npy_is_the_label_or_the_response():
    np.save("x.npy", np.column_stack([DATA[:, 0, 0], LABELS]))
    labelled = reader(settings="disable_responses: true")
    assert read(labelled, "samples", 4) == fingerprints(DATA[:, 0, 0])
    assert read(labelled, "labels", 3) == list(LABELS + 1)
    assert read(reader(settings="disable_labels: true"), "responses", 1) == list(LABELS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    save("x.npz", data=DATA.astype(np.int16), labels=LABELS, responses=DATA[:, 1])
    settings = "scaling_factor_int16: 0.5 transforms { scale { scale: 4 } }"
    archive = reader("x.npz", name="numpy_npz", settings=settings)
    assert read(archive, "samples", 24) == fingerprints(2 * DATA)
    assert read(archive, "labels", 3) == list(LABELS + 1)
    assert read(archive, "responses", 12) == fingerprints(DATA[:, 1])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist(suffix):
    write_idx(f"images{suffix}", DATA[:, 0] + 150)
    write_idx(f"labels{suffix}", LABELS)
    settings = f"data_filedir: '.' label_filename: 'labels{suffix}' first_n: 4"
    mnist = reader(f"images{suffix}", name="mnist", settings=settings)
    assert read(mnist, "samples", 12) == fingerprints(DATA[:4, 0] + 150)
    assert read(mnist, "labels", 10) == list(LABELS[:4] + 1)


def test_synthetic_samples_are_new_in_each_epoch_and_the_same_on_any_split():
    synthetic = reader(
        "", name="synthetic", settings="num_samples: 200 synth_dimensions: '2 3' num_labels: 4"
    )
    drawn = read(synthetic, "samples", 6, epochs=2)
    assert len(set(drawn)) == 400
    assert np.std(drawn) == pytest.approx(91**0.5, rel=0.15)
    split = read(synthetic, "samples", 6, "--split=width=2", epochs=2, ranks=2)
    np.testing.assert_allclose(split, drawn, atol=1e-5)
    assert set(read(synthetic, "labels", 4)) == {1, 2, 3, 4}


def test_shuffling_is_seeded_and_keeps_the_validation_split():
    np.save("x.npy", np.arange(100.0))
    shuffled = reader(settings=f"{PLAIN} shuffle: true validation_fraction: 0.29")
    order = read(shuffled, "samples", 1, epochs=2)
    first, second = order[:71], order[71:]
    assert first != second
    assert set(first) == set(second) != set(range(71))
    assert len(set(first)) == 71
    assert read(shuffled, "samples", 1) == first
    assert read(shuffled, "samples", 1, "--random_seed=7") != first


def test_flags_choose_how_much_is_read():
    np.save("x.npy", np.arange(10.0))
    np.save("other.npy", np.array([42.0]))
    assert read(reader(), "samples", 1, "--absolute_sample_count=2") == [0, 1]
    assert read(reader(), "samples", 1, "--data_reader_fraction=0.35") == [0, 1, 2]
    assert read(reader(), "samples", 1, "--data_filename_train=other.npy") == [42]
    assert read(reader(), "samples", 1, "--mini_batch_size=50", "--num_epochs=2") == [4.5, 4.5]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_each_sample_counts_once_in_short_batches(ranks):
    powers = 2.0 ** np.arange(20)
    np.save("x.npy", powers)
    held_out = reader(settings=f"{PLAIN} validation_fraction: 0.35")
    report = train(
        experiment(fingerprint("samples", 1), held_out, batch=6), "--poison", ranks=ranks
    )
    assert report["metrics"]["train"]["y"] == pytest.approx(powers[:13].mean(), rel=1e-12)
    assert report["metrics"]["validation"]["y"] == pytest.approx(powers[13:].mean(), rel=1e-12)
