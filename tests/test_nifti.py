"""NIfTI files as nibabel reads them, and pairs of them by their affines."""

import itertools
import struct
from pathlib import Path

import nibabel
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from samples import fault, files_reader, save_nifti, seen

SCAN = np.random.default_rng(8).integers(0, 100, (4, 5, 6)).astype("i2")
MASK = SCAN % 3
OBLIQUE = nibabel.affines.from_matvec(
    nibabel.eulerangles.euler2mat(0.3, -0.2, 0.1) * [0.7, 0.9, 2.5], [-80.3, 41.7, 310.1]
)
ORIENTATIONS = [
    "".join(letters)
    for axes in itertools.permutations(["RL", "AP", "SI"])
    for letters in itertools.product(*axes)
]


def reader(settings="", labels=True):
    masks = "label_filename: '*_mask.nii' num_labels: 3" if labels else ""
    return files_reader("volumes", f"data_filename: '*_ct.nii' {masks} volumes {{ {settings} }}")


def turned(array, letters, affine=OBLIQUE, kind=nibabel.Nifti1Image):
    change = ornt_transform(io_orientation(affine), axcodes2ornt(letters))
    return kind(array, affine).as_reoriented(change)


@pytest.mark.parametrize("form", ["sform", "qform"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_scans_and_masks_of_every_orientation_arrive_in_that_of_the_first(form, kind):
    for i, letters in enumerate(ORIENTATIONS):
        turned(SCAN, letters).to_filename(f"{i:02}_ct.nii")
        mask = turned(MASK, ORIENTATIONS[(7 * i + 3) % 48], kind=kind)
        if form == "qform":
            mask.set_qform(mask.affine, 1)
            mask.set_sform(None, 0)
        else:
            mask.set_qform(np.eye(4), 1, update_affine=False)
        mask.to_filename(f"{i:02}_mask.nii")
    scans, masks = seen(reader(), "samples labels", "--split=height=2", ranks=2)
    np.testing.assert_array_equal(scans[:, 0], [SCAN] * 48)
    np.testing.assert_array_equal(masks, scans % 3)


@pytest.mark.parametrize(
    ("setting", "letters"), [("", "PIL"), ("stored", "PIL"), ("RAS", "RAS"), ("SLA", "SLA")]
)
def test_the_orientation_may_be_set(setting, letters):
    channels = np.stack([SCAN, -SCAN], -1)
    turned(channels, "PIL").to_filename("a_ct.nii")
    turned(MASK, "LAS").to_filename("a_mask.nii")
    scans, masks = seen(reader(f"orientation: '{setting}'"), "samples labels")
    np.testing.assert_array_equal(np.moveaxis(scans[0], 0, -1), turned(channels, letters).dataobj)
    np.testing.assert_array_equal(masks[0, 0], turned(MASK, letters).dataobj)


def test_stored_leaves_each_scan_as_it_is():
    for name, letters in [("a", "RAS"), ("b", "LAS")]:
        turned(SCAN, letters).to_filename(f"{name}_ct.nii")
    found = seen(reader("orientation: 'stored'", labels=False))
    np.testing.assert_array_equal(found[:, 0], [SCAN, SCAN[::-1]])
    assert 'orientation is "RLS"' in fault(reader("orientation: 'RLS'", labels=False))


def test_slices_are_turned_within_their_plane():
    for name, scan, mask in [("a", "RAS", "PRS"), ("b", "ALI", "LPS")]:
        turned(SCAN[..., :1], scan).to_filename(f"{name}_ct.nii")
        turned(MASK[..., :1], mask).to_filename(f"{name}_mask.nii")
    scans, masks = seen(reader("num_dims: 2"), "samples labels")
    np.testing.assert_array_equal(scans[:, 0], [SCAN[..., 0]] * 2)
    np.testing.assert_array_equal(masks, scans % 3)


def test_a_mask_without_an_affine_follows_its_scans_storage():
    turned(SCAN, "LPS").to_filename("a_ct.nii")
    nibabel.Nifti1Image(MASK[::-1, ::-1], None).to_filename("a_mask.nii")
    np.testing.assert_array_equal(seen(reader("orientation: 'RAS'"), "labels")[0, 0], MASK)


OTHER_GRIDS = {
    "origin": OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), [0, 0.5, 0]),
    "spacing": OBLIQUE @ np.diag([1, 1, 1.1, 1]),
    "rotation": OBLIQUE @ nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1)),
    "flipped about the first voxel": OBLIQUE @ np.diag([-1, 1, 1, 1]),
    "identity": np.eye(4),
}


@pytest.mark.parametrize("kind", OTHER_GRIDS)
def test_a_pair_on_different_grids_is_refused(kind):
    save_nifti("a_ct.nii", SCAN, affine=OBLIQUE)
    save_nifti("a_mask.nii", MASK, affine=OTHER_GRIDS[kind])
    message = fault(reader(), "samples labels")
    assert "'a_ct.nii' has 4x5x6 voxels, the orientation RAS and the affine [" in message
    assert "'a_mask.nii' has" in message


def test_a_response_may_be_finer_but_not_elsewhere():
    save_nifti("a_ct.nii", SCAN, affine=OBLIQUE)
    fine = SCAN.repeat(2, 0)
    settings = reader("response_filename: '*_fine.nii'", labels=False)
    turned(fine, "ILA", OBLIQUE @ np.diag([0.5, 1, 1, 1])).to_filename("a_fine.nii")
    np.testing.assert_array_equal(seen(settings, "responses")[0, 0], fine)
    turned(fine, "ILA").to_filename("a_fine.nii")
    assert "different grids" in fault(settings, "responses")


@pytest.mark.parametrize("dtype", ["i2", "u1"])
@pytest.mark.parametrize("binary", [False, True])
def test_a_scaled_mask_gives_its_class_numbers(dtype, binary):
    save_nifti("a_ct.nii", SCAN)
    nibabel.Nifti1Image(MASK.astype(float), np.eye(4), dtype=dtype).to_filename("a_mask.nii")
    assert (nibabel.load("a_mask.nii").get_fdata() != MASK).any()
    found = seen(reader("binary_labels: true" if binary else ""), "labels")
    np.testing.assert_array_equal(found[0, 0], MASK > 0 if binary else MASK)


def test_a_scaled_mask_of_fractions_is_refused():
    save_nifti("a_ct.nii", SCAN)
    nibabel.Nifti1Image(MASK * 0.9, np.eye(4), dtype="i2").to_filename("a_mask.nii")
    assert "Use whole numbers" in fault(reader(), "labels")


@pytest.mark.parametrize("colours", ["RGB", "RGBA"])
def test_colours_become_channels(colours):
    voxels = np.zeros(SCAN.shape, [(letter, "u1") for letter in colours])
    for i, letter in enumerate(colours):
        voxels[letter] = SCAN + i
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename("a_ct.nii")
    found = seen(reader(labels=False), "samples", "--split=depth=2", ranks=2)
    np.testing.assert_array_equal(found[0], [SCAN + i for i in range(len(colours))])


@pytest.mark.parametrize("offset", [0, 348])
def test_entries_never_begin_inside_the_header(offset):
    contents = bytearray(nibabel.Nifti1Image(SCAN, np.eye(4)).to_bytes())
    struct.pack_into("=f", contents, 108, offset)
    Path("a_ct.nii").write_bytes(contents)
    np.testing.assert_array_equal(seen(reader(labels=False))[0, 0], SCAN)


def test_a_pair_counts_once_and_needs_both_files():
    save_nifti("scan.img", SCAN, nibabel.Nifti1Pair)
    both = files_reader("volumes", "data_filename: 'scan.*'")
    np.testing.assert_array_equal(seen(both)[:, 0], [SCAN])
    Path("scan.img").unlink()
    assert "cannot read 'scan.img'" in fault(both)
