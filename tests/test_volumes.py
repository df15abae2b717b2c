"""The volumes and hdf5 readers, and their transforms."""

import gzip
import json
import struct
from functools import partial
from pathlib import Path

import h5py
import nibabel
import numcodecs
import numpy as np
import pytest
from driver import data_layer, experiment, layer, objective, objectives, tilewise, train
from samples import (
    dumped,
    fault,
    files_reader,
    save_hdf5,
    save_nifti,
    save_zarr,
    seen,
    transforms,
    watching,
)
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

RANDOM = np.random.default_rng(5)
SCANS = RANDOM.integers(1, 100, (3, 5, 6, 7))
MASKS = SCANS % 3


def volumes(pattern="*.npy", settings="", role="train"):
    return files_reader("volumes", f"data_filename: '{pattern}' {settings}", role)


def save_pairs(scans=SCANS):
    for i, scan in enumerate(scans):
        np.save(f"{i}.npy", scan)
        np.save(f"{i}_mask.npy", scan % 3)


def pairs(*steps, settings=""):
    return volumes(
        settings=f"label_filename: '*_mask.npy' num_labels: 3 {transforms(*steps)} {settings}"
    )


def in_fortran_order(path, array):
    np.save(path, np.asfortranarray(array))


ZARR_2 = partial(save_zarr, zarr_format=2)
FORMATS = {
    "npy": (".npy", "<f4", np.save),
    "npy, Fortran order": (".npy", ">i2", in_fortran_order),
    "npy, half": (".npy", "<f2", np.save),
    "npz": (".npz", "u1", np.savez_compressed),
    "hdf5": (".h5", ">f8", save_hdf5),
    "hdf5, half": (".h5", "<f2", save_hdf5),
    "hdf5, booleans": (".h5", "?", save_hdf5),
    "hdf5, chunks": (
        ".HDF5",
        "<u2",
        partial(save_hdf5, key="a/b", chunks=(2, 4, 3), compression="gzip", shuffle=True),
    ),
    "hdf5, lzf": (".h5", "<f8", partial(save_hdf5, compression="lzf", fletcher32=True)),
    "hdf5 under another name": (".nc", "<i4", save_hdf5),
    "nifti": (".nii", "<i2", save_nifti),
    "nifti, gzip": (".nii.gz", ">f4", save_nifti),
    "nifti 2": (".nii.gz", "<i8", partial(save_nifti, kind=nibabel.Nifti2Image)),
    "nifti pair": (".hdr", ">i2", partial(save_nifti, kind=nibabel.Nifti1Pair)),
    "nifti 2 pair, gzip": (".img.gz", "<f4", partial(save_nifti, kind=nibabel.Nifti2Pair)),
    "analyze": (".img", "u1", partial(save_nifti, kind=nibabel.AnalyzeImage)),
    "zarr 2": (".zarr", "<f4", ZARR_2),
    "zarr 2, blosc": (".zarr", ">i4", partial(ZARR_2, order="F", compressors=numcodecs.Blosc())),
    "zarr 2, zlib": (
        ".zarr",
        "?",
        partial(
            ZARR_2,
            compressors=numcodecs.Zlib(),
            chunk_key_encoding={"name": "v2", "separator": "/"},
        ),
    ),
    "zarr 3": (".zarr", "<f8", save_zarr),
    "zarr 3, in a group": (".zarr", "i1", partial(save_zarr, name="a/b", compressors=None)),
    "zarr 3, codecs": (
        ".zarr",
        "<u2",
        partial(
            save_zarr,
            filters=[TransposeCodec(order=(1, 2, 0))],
            serializer=BytesCodec(endian="big"),
            compressors=[GzipCodec(), Crc32cCodec()],
        ),
    ),
    "zarr 3, shards": (
        ".zarr",
        "<f2",
        partial(save_zarr, chunks=(2, 2, 2), shards=(4, 4, 6), compressors=BloscCodec()),
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_each_rank_its_box(kind):
    suffix, dtype, save = FORMATS[kind]
    scans = (SCANS % 2 if dtype == "?" else SCANS).astype(dtype)
    for i, scan in enumerate(scans):
        save(f"scan {i}{suffix}", scan)
    axis = ["depth", "height", "width"][list(FORMATS).index(kind) % 3]
    found = seen(volumes(f"scan *{suffix}"), "samples", f"--split={axis}=2", ranks=2)
    np.testing.assert_array_equal(found, scans[:, None])


@pytest.mark.parametrize("shards", [None, (4, 4, 8)])
def test_chunks_that_zarr_left_out_hold_the_fill_value(shards):
    scan = np.full((5, 6, 7), 7.0)
    scan[0, 0, 0] = 1
    save_zarr("a.zarr", scan, fill_value=7, chunks=(2, 2, 2), shards=shards)
    np.testing.assert_array_equal(seen(volumes("a.zarr"))[0, 0], scan)


def test_nifti_is_scaled_and_has_its_channels_last():
    image = nibabel.Nifti1Image(RANDOM.normal(100, 50, (4, 5, 6, 2)), np.eye(4), dtype=np.int16)
    image.to_filename("a.nii.gz")
    stored = nibabel.load("a.nii.gz")
    assert stored.dataobj.slope != 1
    np.testing.assert_allclose(seen(volumes("a.nii.gz"))[0], np.moveaxis(stored.get_fdata(), -1, 0))


def test_images_with_their_channels_last():
    np.save("a.npy", SCANS[0])
    found = seen(volumes(settings="volumes { num_dims: 2 channels_last: true }"))
    np.testing.assert_array_equal(found[0], np.moveaxis(SCANS[0], -1, 0))


def test_files_pair_up_by_what_the_star_stands_for():
    for folder in ("my [data]/images", "my [data]/masks"):
        Path(folder).mkdir(parents=True)
    for name, scan in zip(["a", "a-b", "a.b (é)"], SCANS, strict=True):
        np.save(f"my [data]/images/{name}_0.npy", scan)
        save_nifti(f"my [data]/masks/{name}.nii", (scan % 3 * 50).astype("u1"))
    Path("my [data]/images/._a_0.npy").write_text("from a Mac")
    settings = (
        "data_filedir: 'my [data]' label_filename: 'masks/*.nii' volumes { binary_labels: true }"
    )
    scans, masks = seen(volumes("images/*_0.npy", settings), "samples labels")
    assert len(scans) == 3
    np.testing.assert_array_equal(masks, scans % 3 > 0)


@pytest.mark.parametrize("settings", ["num_labels: 3", "volumes { binary_labels: true }"])
def test_the_ignored_label_passes_through(settings):
    np.save("a.npy", SCANS[0])
    np.save("a_mask.npy", np.where(MASKS[0] == 2, -100, MASKS[0]))
    found = seen(volumes(settings=f"label_filename: '*_mask.npy' {settings}"), "labels")
    np.testing.assert_array_equal(found[0, 0], np.load("a_mask.npy"))


def test_images_may_have_a_z_axis_of_one():
    last = np.moveaxis(SCANS[0], 0, -1).astype("i2")
    save_nifti("0.nii", last[:, :, None, None])
    save_nifti("1.nii", last[:, :, None])
    save_zarr("2.zarr", SCANS[0][None, :, None])
    found = seen(volumes("*.nii", "volumes { num_dims: 2 }"))
    np.testing.assert_array_equal(found, [SCANS[0]] * 2)
    np.testing.assert_array_equal(seen(volumes("*.zarr", "volumes { num_dims: 2 }"))[0], SCANS[0])


@pytest.mark.parametrize(("name", "file"), [("numpy", "a.npy"), ("numpy_npz", "a.npz")])
def test_numpy_readers_look_in_their_folder(name, file):
    Path("new").mkdir()
    for folder, array in [(".", SCANS), ("new", -SCANS)]:
        np.save(f"{folder}/a.npy", array)
        np.savez(f"{folder}/a.npz", data=array)
    settings = f"data_filename: '{file}' disable_labels: true disable_responses: true"
    found = seen(files_reader(name, settings), "samples", "--data_filedir=new")
    np.testing.assert_array_equal(found, -SCANS)
    absolute = files_reader(name, settings.replace(file, str(Path(file).resolve())))
    assert "is an absolute path outside it" in fault(absolute, "samples", "--data_filedir=new")
    unread = files_reader(name, f"{settings} label_filename: 'a.npy'")
    assert f"label_filename, which the {name} reader does not read" in fault(unread)


def test_the_fields_of_one_file_are_found_by_key():
    for key, array in [("x", SCANS[0]), ("y", MASKS[0]), ("z", [1.5, 2])]:
        save_hdf5("a.h5", array, key)
    keys = "num_labels: 3 volumes { data_key: 'x' label_key: 'y' response_key: 'z' }"
    found = seen(volumes("*.h5", keys), "samples labels responses")
    for array, expected in zip(found, [SCANS[0], MASKS[0], [1.5, 2]], strict=True):
        np.testing.assert_array_equal(array.squeeze(), expected)


@pytest.mark.parametrize("name", ["hdf5", "cosmoflow_hdf5"])
def test_lbann_hdf5(name):
    for i, scan in enumerate(SCANS):
        for key, array in [
            ("full", scan[None].astype("i2")),
            ("mask", scan[None] % 3),
            ("par", [i, 2.5]),
        ]:
            save_hdf5(f"{i}.hdf5", array, key)
    settings = (
        "data_filedir: '.' data_file_pattern: '*.hdf5' hdf5_key_data: 'full' "
        "hdf5_key_labels: 'mask' hdf5_hyperslab_labels: true "
        "hdf5_key_responses: 'par' num_responses: 2"
    )
    fields = "samples label_reconstruction responses"
    scans, masks, responses = seen(files_reader(name, settings), fields, "--split=depth=2", ranks=2)
    np.testing.assert_array_equal(scans[:, 0], SCANS)
    np.testing.assert_array_equal(masks[:, 0], MASKS)
    assert responses.tolist() == [[0, 2.5], [1, 2.5], [2, 2.5]]
    assert "num_responses is 3" in fault(files_reader(name, settings.replace(": 2", ": 3")))


def standardized(scan):
    return (scan - scan.mean()) / scan.std()


def cropped_and_padded(scan, value=0):
    return np.pad(scan[1:4], [(0, 0), (1, 2), (0, 0)], constant_values=value)


@pytest.mark.parametrize(
    ("steps", "formula"),
    [
        (["sample_normalize {}"], standardized),
        (["intensity_window { min: 20 max: 60 }"], lambda x: np.clip((x - 20) / 40, 0, 1)),
        (
            ["scale { scale: 2 }", "normalize { means: '3' stddevs: '4' }"],
            lambda x: (2 * x - 3) / 4,
        ),
        (
            ["sample_normalize {}", "crop_or_pad { size: [3, 9, 7] value: -5 }"],
            lambda x: cropped_and_padded(standardized(x), -5),
        ),
        (
            ["crop_or_pad { size: [3, 9, 7] }", "sample_normalize {}"],
            lambda x: (cropped_and_padded(x) - x[1:4].mean()) / x[1:4].std(),
        ),
    ],
)
def test_transforms_see_the_whole_volume_under_a_split(steps, formula):
    save_pairs()
    found = seen(pairs(*steps), "samples", "--split=height=3", ranks=3, epochs=2)
    np.testing.assert_allclose(found[:, 0], [formula(scan) for scan in SCANS] * 2, atol=1e-12)


AUGMENTED = ["crop_or_pad { size: [3, 4, 9] random: true }", "random_flip {}"]


def test_random_crops_and_flips_move_the_labels_too_and_ignore_how_samples_are_read():
    save_pairs([SCANS[0], SCANS[1][:4], SCANS[2][:, :5]])
    scans, masks = seen(pairs(*AUGMENTED), "samples labels", epochs=8)
    np.testing.assert_array_equal(masks, scans % 3)
    assert len({scan.tobytes() for scan in scans}) > 20
    padded = np.pad(SCANS[0], [(0, 0), (0, 0), (2, 2)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 4, 9)).reshape(-1, 3, 4, 9)
    flips = [(), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    possible = {np.flip(window, axes).tobytes() for window in windows for axes in flips}
    assert {scan.astype(int).tobytes() for scan in scans[::3]} <= possible
    for ranks, flags in [
        (4, ["--split=depth=2,width=2"]),
        (2, ["--split=height=2", "--data-cache=1MiB", "--num_io_threads=3"]),
        (1, ["--data-cache=4KiB"]),
        (1, ["--num_io_threads=0"]),
    ]:
        np.testing.assert_array_equal(
            seen(pairs(*AUGMENTED), "samples", *flags, ranks=ranks, epochs=8), scans
        )


def test_samples_that_are_held_out_are_not_augmented():
    save_pairs()
    seen(
        pairs(
            "crop_or_pad { size: [3, 9, 7] random: true }",
            "random_flip {}",
            settings="validation_fraction: 0.34",
        ),
        epochs=3,
    )
    np.testing.assert_array_equal(
        dumped("samples", "validation")[:, 0], [cropped_and_padded(SCANS[2])] * 3
    )


def test_a_flat_layer_reads_its_part_of_a_volume():
    save_pairs()
    model = data_layer() + layer("y", "x", "fully_connected { num_neurons: 2 }")
    text = experiment(model + layer("loss", "y", "l2_norm2 {}") + objective("loss"), pairs())
    split = train(text, "--split=channel=4", ranks=4)
    assert objectives(split) == pytest.approx(objectives(train(text)), rel=1e-5)


def test_a_nan_may_be_replaced():
    np.save("a.npy", np.where(MASKS[0] == 0, np.nan, SCANS[0]))
    found = seen(volumes(settings="replace_nan { value: -1 }"))
    np.testing.assert_array_equal(found[0, 0], np.where(MASKS[0] == 0, -1, SCANS[0]))


def cut(path, size):
    Path(path).write_bytes(Path(path).read_bytes()[:size])


def patch(path, offset, data):
    contents = bytearray(Path(path).read_bytes())
    contents[offset : offset + len(data)] = data
    Path(path).write_bytes(contents)


def claim_in_nifti(suffix, side):
    patch("a.nii", 42, struct.pack("<3h", side, side, side))
    if suffix:
        Path("a.nii.gz").write_bytes(gzip.compress(Path("a.nii").read_bytes()))


def claim_in_hdf5(side):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (side,) * 3, "f4", chunks=(4, 4, 4))


def claim_in_zarr(**changes):
    path = Path("a.zarr/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


FAULTS = [
    (volumes("*.nope"), None, "no file fits '*.nope'"),
    (volumes("a.hdr"), None, "cannot read 'a.hdr'"),
    (volumes(settings="skip_rows: 1"), None, "skip_rows, which the volumes reader does not read"),
    (volumes("net.prototext"), None, "does not tell its format"),
    (pairs(), lambda: Path("1_mask.npy").unlink(), "'1.npy' has no labels"),
    (pairs(), lambda: cut("2.npy", -8), "'2.npy' is truncated"),
    (pairs(), lambda: np.save("2.npy", SCANS[2] * np.nan), "sample 2 of '2.npy' has a NaN"),
    (
        pairs(),
        lambda: save_pairs([SCANS[0], SCANS[1][1:]]),
        "sample 1 of '1.npy' has the shape 1x4x6x7",
    ),
    (
        pairs(AUGMENTED[0]),
        lambda: np.save("1_mask.npy", MASKS[1][1:]),
        "its labels in '1_mask.npy' have 1x4x6x7",
    ),
    (
        pairs(),
        lambda: np.save("1_mask.npy", MASKS[1] + 1),
        "sample 1 of '1_mask.npy' has the label 3",
    ),
    (pairs(), lambda: np.save("1_mask.npy", MASKS[1] / 2), "has the label 0.5"),
    (pairs(), lambda: np.save("0.npy", SCANS[0, 0]), "and not 3 axes of space"),
    (volumes(settings="label_filename: '*_mask.npy'"), None, "no num_labels"),
    (pairs("crop_or_pad { size: [1, 2, 3, 4] }"), None, "size has 4 extents"),
    (pairs("random_flip { axes: 3 }"), None, "there is no axis 3"),
    (pairs("normalize { means: '1 2' stddevs: '1 1' }"), None, "one per channel"),
    (volumes("a.nii"), lambda: cut("a.nii", -1), "'a.nii' is truncated"),
    (volumes("a.nii"), lambda: cut("a.nii", 100), "'a.nii' is truncated. "),
    (volumes("a.nii"), lambda: patch("a.nii", 344, b"ni1"), "not a NIfTI file"),
    (volumes("a.nii"), lambda: claim_in_nifti("", 32000), "past the limit of 2^40"),
    (volumes("a.nii.gz"), lambda: claim_in_nifti(".gz", 2000), "too small for the"),
    (volumes("a.nii.gz"), lambda: cut("a.nii.gz", -3), "'a.nii.gz' is truncated"),
    (volumes("a.nii.gz"), lambda: patch("a.nii.gz", -8, b"oops"), "'a.nii.gz' is damaged"),
    (volumes("a.h5"), lambda: cut("a.h5", -100), "'a.h5': truncated file"),
    (volumes("a.h5"), lambda: save_hdf5("a.h5", MASKS[0], "mask"), "it holds [mask, scan]"),
    (volumes("a.h5", "volumes { data_key: 'scam' }"), None, "has no array 'scam'"),
    (volumes("b.h5"), lambda: save_hdf5("b.h5", SCANS[0] * 1j), "does not hold real numbers"),
    (volumes("a.h5"), lambda: claim_in_hdf5(1 << 20), "claims the shape"),
    (volumes("a.h5"), lambda: claim_in_hdf5(10000), "but this host has"),
    (volumes("a.zarr"), lambda: cut("a.zarr/1.0.1", -2), "1.0.1' is truncated or damaged"),
    (volumes("a.zarr"), lambda: cut("a.zarr/.zarray", 40), "damaged metadata"),
    (volumes("a.zarr"), lambda: claim_in_zarr(chunks=[5000] * 3), "past the limit of 1 GiB"),
    (volumes("a.zarr"), lambda: claim_in_zarr(compressor={"id": "lzma"}), "the codec 'lzma'"),
]


@pytest.mark.parametrize(("readers", "damage", "expected"), FAULTS, ids=[row[2] for row in FAULTS])
def test_faults_name_the_file_and_the_cause(readers, damage, expected):
    save_pairs()
    for path in ("a.nii", "a.nii.gz"):
        save_nifti(path, SCANS[0].astype("i2"))
    save_hdf5("a.h5", SCANS[0])
    ZARR_2("a.zarr", SCANS[0])
    if damage:
        damage()
    assert expected in fault(readers, "samples labels" if "_mask" in readers else "samples")


def test_a_fault_that_one_rank_finds_stops_all():
    save_pairs()
    scan = SCANS[2].astype(float)
    scan[-1, -1, -1] = np.nan
    np.save("2.npy", scan)
    assert "sample 2 of '2.npy' has a NaN" in fault(pairs(), "samples", "--split=depth=2", ranks=2)


def test_headers_are_checked_before_training():
    save_pairs()
    cut("2_mask.npy", -8)
    Path("net.prototext").write_text(watching(pairs(), ["samples"]))
    for command, ranks in [("describe", 1), ("train", 2)]:
        done = tilewise(command, "--prototext=net.prototext", ranks=ranks)
        assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)
