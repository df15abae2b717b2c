"""DICOM series give what SimpleITK gives, or a message that names the cause."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from scans import itk_image, ras_affine, save_series

import tilewise as tw

X = np.random.default_rng(0).integers(-900, 900, (6, 10, 12)).astype(np.int16)


def assert_like(array, image):
    np.testing.assert_array_equal(array, SimpleITK.GetArrayFromImage(image))
    np.testing.assert_allclose(array.affine, ras_affine(image)[:, [2, 1, 0, 3]], atol=1e-5)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
    ],
)
def test_a_series(syntax):
    save_series("ct", X, syntax=syntax)
    Path("ct/notes.txt").write_text("not a slice")
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
    assert_like(tw.open("ct"), image)
    np.testing.assert_array_equal(tw.open("ct")[2:4, 3:, :5], 2 * X[2:4, 3:, :5] - 1024)


@pytest.mark.parametrize("compressor", ["", "JPEG", "JPEG2000"])
def test_one_file_of_many_frames(compressor):
    SimpleITK.WriteImage(
        itk_image(np.abs(X).astype("u2")), "x.dcm", bool(compressor), -1, compressor=compressor
    )
    assert_like(tw.open("x.dcm"), SimpleITK.ReadImage("x.dcm"))


def test_several_series_are_listed_and_a_key_picks_one():
    save_series("ct", X, 1)
    save_series("ct", X[:3], 2)
    with pytest.raises(tw.InputError, match=r'2 series: 1 "phase 1" \(6 file.*2 "phase 2".*key='):
        tw.open("ct")
    for key in ("2", "phase 2", "1.2.3.2"):
        assert tw.open("ct", key).shape == (3, 10, 12)


def test_a_missing_slice():
    paths = save_series("ct", X)
    paths[3].unlink()
    with pytest.raises(tw.InputError, match=f"missing slice.*{paths[2].name}.*{paths[4].name}"):
        tw.open("ct")


def test_a_copy_of_a_slice():
    shutil.copy(save_series("ct", X)[1], "ct/copy")
    with pytest.raises(tw.InputError, match=r"two slices at one position.*copy"):
        tw.open("ct")


def test_a_localizer():
    path = save_series("ct", X)[2]
    data = pydicom.dcmread(path)
    data.ImageOrientationPatient = [0, 1, 0, 0, 0, 1]
    data.save_as(path)
    with pytest.raises(tw.InputError, match="localizers"):
        tw.open("ct")


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_slice_that_is_cut_anywhere_is_refused(syntax):
    path = save_series("ct", X, syntax=syntax)[0]
    contents = path.read_bytes()
    for size in range(132, len(contents) - 10, 7):
        path.write_bytes(contents[:size])
        with pytest.raises(tw.InputError, match=path.name):
            np.asarray(tw.open("ct"))
