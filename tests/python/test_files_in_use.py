"""Files that the calling program shares with the engine."""

import h5py
import numpy as np
import pytest

import tilewise as tw

SCAN = np.arange(24, dtype="f4").reshape(1, 2, 3, 4)


def read(path):
    model = tw.Model(tw.layers.Identity(tw.nn.samples()), SCAN.shape)
    return model.predict(tw.readers.volumes(path))[0]


@pytest.mark.parametrize(
    "settings",
    [{}, {"mode": "a"}, {"locking": False}, {"locking": True}, {"swmr": True}],
    ids=str,
)
def test_h5py_may_hold_a_file_or_its_source_open(tmp_path, settings):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["x"] = SCAN
    layout = h5py.VirtualLayout(SCAN.shape, SCAN.dtype)
    layout[...] = h5py.VirtualSource("a.h5", "x", SCAN.shape)
    with h5py.File(tmp_path / "virtual.h5", "w", libver="latest") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "a.h5", **settings) as file:
        for name in ("a.h5", "virtual.h5"):
            np.testing.assert_array_equal(read(tmp_path / name), SCAN)
        np.testing.assert_array_equal(file["x"], SCAN)


def test_a_fill_value_is_told_from_its_neighbour_in_a_model_of_floats(tmp_path):
    stored = (SCAN.astype("i8") - 2**31 + 1).astype("i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=stored)
        dataset.attrs.update(_FillValue=np.int32(-(2**31)), add_offset=2.0**31 - 1)
    np.testing.assert_array_equal(read(tmp_path / "a.h5"), SCAN)
