"""`tw.open` reads boxes of any format."""

import pickle

import h5py
import nibabel
import numpy as np
import pytest
import zarr

import tilewise as tw

X = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
INDICES = [
    ...,
    1,
    -1,
    (slice(1, 3), 2),
    (None, ..., None, -2),
    (3, 4, 5),
    slice(9, 12),
    np.s_[:, -3:99],
]


def test_each_format():
    np.save("x.npy", X)
    np.savez("x.npz", x=X, y=-X)
    zarr.save_array("x.zarr", X)
    nibabel.save(nibabel.Nifti1Image(X, np.eye(4)), "x.nii.gz")
    with h5py.File("x.h5", "w") as file:
        file["x"] = X
    for array in [*map(tw.open, ("x.npy", "x.zarr", "x.nii.gz", "x.h5")), tw.open("x.npz", "x")]:
        np.testing.assert_array_equal(array, X.astype(np.float32), strict=True)
    with pytest.raises(tw.InputError, match="key="):
        tw.open("x.npz")
    with pytest.raises(tw.InputError, match=r"absent\.npy"):
        tw.open("absent.npy")


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_views_are_numpys(index):
    np.save("x.npy", X)
    view = tw.open("x.npy")[index][None]
    for one in (view, pickle.loads(pickle.dumps(view))):
        np.testing.assert_array_equal(one, X[index][None].astype(np.float32), strict=True)


@pytest.mark.parametrize("index", [4, -5, (0, 0, 0, 0), (..., ...), slice(None, None, 2)], ids=str)
def test_bad_indices(index):
    np.save("x.npy", X)
    with pytest.raises(IndexError):
        tw.open("x.npy")[index]
