"""Arrays, data sets and readers."""

import random
import weakref

import h5py
import numpy as np
import pytest
import zarr
from small_models import CLASSES, QUIET, X, classifier, echo, fit

import tilewise as tw

WHOLE = np.arange(120).reshape(5, 4, 6)


def mapped():
    np.save("x.npy", WHOLE)
    return np.load("x.npy", mmap_mode="r")


def in_records():
    records = np.zeros(WHOLE.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = WHOLE
    return records["value"]


def in_hdf5():
    return h5py.File("x.h5", "w").create_dataset("x", data=WHOLE)


LAYOUTS = {
    "column-major": lambda: np.asfortranarray(WHOLE),
    "reversed": lambda: WHOLE[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "with gaps": lambda: WHOLE.repeat(2, 0).repeat(3, 2)[::2, :, ::3],
    "big-endian": lambda: WHOLE.astype(">i2"),
    "half": lambda: WHOLE.astype(np.float16),
    "long double": lambda: WHOLE.astype(np.longdouble),
    "records": in_records,
    "mapped": mapped,
    "lists": WHOLE.tolist,
    "a list of arrays": lambda: list(WHOLE),
    "hdf5": in_hdf5,
    "zarr": lambda: zarr.array(WHOLE, chunks=(2, 2, 2)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_just_works(name):
    assert (echo((4, 6), batch_size=2).predict(LAYOUTS[name]()) == WHOLE).all()


@pytest.mark.parametrize(
    ("x", "y", "error", "text"),
    [
        (X[:, :1], CLASSES, ValueError, r"\(10, 1, 6, 6\), but the model takes .*\(2, 6, 6\)"),
        (X[0], CLASSES, ValueError, r"shape \(2, 6, 6\), but the model takes \(N, 2, 6, 6\)"),
        (X[:0], CLASSES[:0], ValueError, "no samples"),
        (X, CLASSES[:9], ValueError, r"\(10, 2, 6, 6\), but y has the shape \(9,\)"),
        (X.astype(np.complex64), CLASSES, TypeError, "complex64, but the model takes float32"),
        (X.astype(object), CLASSES, TypeError, "object, but the model takes float32"),
        (X, np.array(["cat"] * 10), TypeError, "<U3, but the model takes float32"),
        (np.ma.masked_less(X, 0), CLASSES, TypeError, "masked"),
        (list(np.ma.masked_less(X, 0)), CLASSES, TypeError, "masked"),
        (np.where(X > 2, np.nan, X), CLASSES, tw.InputError, "has a NaN"),
        ("x.npy", None, TypeError, "str, but the model takes an array"),
        (iter(X), None, TypeError, "__getitem__"),
        (list(zip(X, CLASSES, strict=True)), CLASSES, TypeError, "Leave out y"),
        ([(X[0], 0), (X[0, :1], 1)], None, ValueError, r"sample 1 has the shape \(1, 6, 6\)"),
        ([{"scan": X[0]}], None, ValueError, r"keys \['scan'\]"),
    ],
)
def test_a_wrong_shape_or_type_is_named(x, y, error, text):
    with pytest.raises(error, match=text):
        fit(classifier(), x, y)


def test_tokens_are_whole_numbers_of_the_vocabulary():
    model = tw.models.transformer(5, 2, 4, 1, 1)
    with pytest.raises(TypeError, match="float64, but the model takes int64"):
        model.predict(np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"holds 5, but .* 0 to 4"):
        model.predict([[0, 5]])


class Dataset:
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.item(index)


BUFFER = np.empty_like(X[0])


def through_one_buffer(index):
    BUFFER[:] = X[index]
    return BUFFER, CLASSES[index]


@pytest.mark.parametrize(
    "item",
    [
        lambda i: (X[i], int(CLASSES[i])),
        lambda i: [np.asfortranarray(X[i]), CLASSES[i]],
        lambda i: {"image": X[i], "label": CLASSES[i], "path": "a"},
        through_one_buffer,
    ],
)
def test_a_data_set_trains_as_its_arrays_do(item):
    model = classifier()
    threads = {"flags": ["--num_io_threads=3"]}
    assert (
        fit(model, Dataset(item), None, epochs=2, **threads).losses
        == fit(classifier(), epochs=2).losses
    )
    assert (model.predict(Dataset(item)) == model.predict(X)).all()


def test_a_data_sets_exception_comes_out_as_it_is():
    def item(index):
        return X[index], {i: CLASSES[i] for i in range(9)}[index]

    model = classifier()
    with pytest.raises(KeyError, match="9"):
        fit(model, Dataset(item), None, shuffle=False)
    two_steps = classifier()
    fit(two_steps, steps=2, shuffle=False)
    assert (model.predict(X) == two_steps.predict(X)).all()


def test_random_samples_follow_the_seed_and_leave_the_scripts_generators_alone():
    noisy = Dataset(lambda i: (X[i] + np.random.normal() + random.random(), CLASSES[i]))
    np.random.seed(1)
    first = fit(classifier(), noisy, None, epochs=2).losses
    assert np.random.random() == np.random.RandomState(1).random()
    assert fit(classifier(), noisy, None, epochs=2).losses == first


def test_the_model_lets_go_of_the_data():
    model, x = classifier(), np.asfortranarray(X)
    watch = weakref.ref(x)
    fit(model, x)
    model.predict(x)
    del x
    assert watch() is None


def test_a_reader_of_files_trains_as_its_arrays_do():
    scans = X[:3, :1, :4, :4, None].repeat(4, -1)
    for i, scan in enumerate(scans):
        np.save(f"scan{i}.npy", scan[0])
        np.save(f"mask{i}.npy", scan[0] > 0)
    files = tw.readers.volumes("scan*.npy", "mask*.npy", classes=2)
    first, second = (tw.models.unet3d((1, 4, 4, 4), 2, (2, 2)) for _ in range(2))
    settings = {"loss": "dice", **QUIET}
    assert first.fit(files, **settings).losses == second.fit(scans, scans > 0, **settings).losses
    doubled = tw.readers.volumes("scan*.npy", transforms=[tw.transforms.Scale(scale=2)])
    assert (first.predict(doubled) == second.predict(2 * scans)).all()
    with pytest.raises(ValueError, match=r"\(1, 4, 4, 4\), but the model takes \(2, 6, 6\)"):
        classifier().predict(files)
