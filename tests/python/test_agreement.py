"""Ranks agree on every sample, whatever the code that makes it does."""

from pathlib import Path

import pytest
import zarr
from driver import output_of, python
from samples import dumped, files_reader, seen
from small_models import CLASSES, START, X, classifier, fit

UNRULY = """
class Unruly:
    "Each process has an order of its own, and each reading flips by chance."
    order = np.random.default_rng().permutation(len(X))
    random = np.random.default_rng()
    def __len__(self): return len(X)
    def __getitem__(self, i):
        x = X[self.order[i]] * self.random.choice([-1, 1])
        return x, x
"""


@pytest.mark.parametrize(
    ("ranks", "split"), [(1, "sample=1"), (2, "height=2"), (3, "sample=3"), (4, "sample=2,width=2")]
)
def test_each_sample_is_whole_and_comes_once(ranks, split):
    script = f"""
model = echo(X.shape[1:], batch_size=4, split="{split}")
for flags in ([], ["--num_io_threads=0"]):
    found = abs(model.predict(Unruly(), flags=flags))
    assert sorted(map(bytes, found.astype("f"))) == sorted(map(bytes, abs(X)))
    signs = np.sign(model.predict(Unruly(), flags=flags)).reshape(len(X), -1)
    assert (abs(signs @ np.sign(X).reshape(len(X), -1).T).max(1) == X[0].size).all()
    mixup = tw.callbacks.CallbackMixup(alpha=1)
    history = model.fit(Unruly(), loss="mse", callbacks=[mixup], epochs=2, flags=flags, **QUIET)
    assert history.losses == [0] * 6
"""
    output_of(python(START + UNRULY + script, ranks))


def test_the_python_reader_is_scattered_too():
    Path("source.py").write_text(
        "import os\n"
        "count = lambda: 4\n"
        "dims = lambda: [1, 4]\n"
        "sample = lambda i: [os.urandom(1)[0] + 256 * i] * 4\n"
    )
    names = "num_samples_function: 'count' sample_dims_function: 'dims' sample_function: 'sample'"
    seen(
        files_reader("python", f"python {{ module: 'source' {names} }}"),
        "samples",
        "--split=width=2",
        ranks=2,
    )
    samples = dumped("samples")[:, 0]
    assert (samples == samples[:, :1]).all()
    assert (samples[:, 0] // 256).tolist() == [0, 1, 2, 3]


def test_ranks_may_load_for_themselves():
    script = """
asked = set()
class Data:
    def __len__(self): return 8
    def __getitem__(self, i):
        asked.add(i)
        return X[i]
model = echo(X.shape[1:], batch_size=4)
assert (model.predict(Data(), split="sample=2") == X[:8]).all()
assert asked == ({0} if tw.rank() else set(range(8)))
asked.clear()
assert (model.predict(Data(), split="sample=2", load_on_all_ranks=True) == X[:8]).all()
assert asked == ({0, 2, 3, 6, 7} if tw.rank() else {0, 1, 4, 5})
"""
    output_of(python(START + script, 2))


def test_all_ranks_go_on_after_a_sample_fails():
    script = """
class Data:
    def __len__(self): return 10
    def __getitem__(self, i): return X[i] + 1 / (i - 7), CLASSES[i]
model = classifier()
try:
    fit(model, Data(), None)
except (ZeroDivisionError, tw.InputError) as error:
    print(tw.rank(), type(error).__name__, "division by zero" in str(error), end=";")
fit(model)
"""
    lines = output_of(python(START + script, 2)).split(";")
    assert sorted(lines) == ["", "0 ZeroDivisionError True", "1 InputError True"]


def test_arrays_that_differ_in_one_entry_are_refused():
    script = "x = X.copy(); x[3, 1, 0, 5] += tw.rank(); fit(classifier(), x)"
    assert "different models, settings or data" in python(START + script, 2).stderr


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_a_rank_reads_just_its_box_of_a_stored_array(library):
    script = f"""
import h5py, zarr
if "{library}" == "h5py":
    file = h5py.File(f"{{tw.rank()}}.h5", "w")
    x, y = file.create_dataset("x", data=X), file.create_dataset("y", data=2 * X)
else:
    x, y = zarr.array(X), zarr.array(2 * X)
counts, read = [], type(x).__getitem__
def counting(self, where):
    part = read(self, where)
    counts.append(part.size)
    return part
type(x).__getitem__ = counting
figures = echo(X.shape[1:]).evaluate(x, y, loss="mse", split="height=2")
np.testing.assert_allclose(figures["loss"], np.mean(X**2), 1e-6)
# Half of x and of y, and a few entries to compare with the other rank's.
assert X.size <= sum(counts) <= X.size + 4 * 64 and max(counts) < X[0].size, counts
"""
    output_of(python(START + script, 2))


def test_labels_in_a_stored_array_are_checked():
    with pytest.raises(ValueError, match="y holds 3"):
        fit(classifier(), zarr.array(X), zarr.array(CLASSES + 1))


@pytest.mark.parametrize("pack", [lambda x, y: {"image": x, "label": y}, lambda x, y: (x, y)])
def test_each_crop_in_a_list_is_a_sample(pack):
    crops = [pack(*pair) for pair in zip(X, CLASSES, strict=True)]
    scans = [crops[i : i + 2] for i in range(0, 10, 2)]
    assert fit(classifier(), scans, None).losses == fit(classifier()).losses
    with pytest.raises(ValueError, match=r"item 5 of the data set has 1 sample\(s\)"):
        fit(classifier(), [*scans, crops[:1]], None)
