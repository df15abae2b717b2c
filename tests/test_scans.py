"""The program on scans: windows, the formats of masks, lists of files and foreground crops."""

import shutil
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from driver import error_of, output_of, tilewise, train
from organs import organs
from PIL import Image
from samples import fault, files_reader, seen, transforms
from scans import itk_image, ras_affine, save_series

SCAN = np.random.default_rng(1).integers(-9, 9, (12, 8, 16)).astype("i2")
SCANS = np.random.default_rng(2).integers(1, 100, (3, 5, 6, 7)).astype("i2")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        for epochs in (1, 2):
            train(
                organs(steps=["scale { scale: 0.5 }"], epochs=epochs),
                f"--checkpoint_dir=run{epochs}",
            )
        return Path.cwd()


@pytest.fixture
def predict(trained):
    def run(source, target, *flags, ranks=1, runs=(1,)):
        models = [f"--checkpoint={trained}/run{number}" for number in runs]
        files = f"--input={source}", f"--output={target}"
        return tilewise("predict", *models, *files, *flags, ranks=ranks)

    return run


@pytest.fixture
def logits(predict):
    def run(scans, *flags, **options):
        np.save("x.npy", scans)
        output_of(predict("x.npy", "y.npy", *flags, **options))
        return np.load("y.npy")

    return run


@pytest.mark.parametrize("ranks", [1, 2])
def test_windows_are_averaged_where_they_overlap(logits, ranks):
    first, second = logits([SCAN[:8], SCAN[4:]])
    expected = np.concatenate([first[:, :4], (first[:, 4:] + second[:, :4]) / 2, second[:, 4:]], 1)
    found = logits(SCAN, "--window=8,8,16", "--overlap=0.5", ranks=ranks)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_whole_volume_out_of_core(logits):
    scan = np.random.default_rng(0).normal(size=(96, 96, 96)).astype("f4")
    found = logits(scan, "--memory-limit=100MiB", "--threads=1")
    np.testing.assert_allclose(found, logits(scan), atol=2e-5)


def test_mirroring_and_ensembles_are_means(logits):
    pairs = [logits([SCAN, SCAN[:, ::-1]], runs=[number]) for number in (1, 2)]
    expected = np.mean([(own + mirrored[:, :, ::-1]) / 2 for own, mirrored in pairs], 0)
    np.testing.assert_allclose(logits(SCAN, "--mirror=1", runs=[1, 2]), expected, atol=2e-5)


@pytest.mark.parametrize("source", ["x.mha", "x.nrrd", "x.nii.gz"])
@pytest.mark.parametrize("target", ["y.mha", "y.nrrd", "y.nii.gz"])
def test_a_mask_lies_on_its_scan(predict, source, target):
    image = itk_image(SCAN)
    SimpleITK.WriteImage(image, source)
    for name in (target, "y.npy"):
        output_of(predict(source, name, "--classes"))
    mask, expected = SimpleITK.ReadImage(target), np.load("y.npy")
    np.testing.assert_allclose(ras_affine(mask), ras_affine(image), atol=1e-5)
    found = SimpleITK.GetArrayFromImage(mask)
    np.testing.assert_array_equal(found if source == "x.mha" else found.T, expected, strict=True)


def test_a_folder_of_series_and_previews(predict):
    for name in ("a", "b"):
        save_series(f"scans/{name}", SCAN + 512)
    save_series("scans/gap", SCAN)[5].unlink()
    done = predict("scans", "masks", "--classes", "--preview=pictures", "--spacing=1", ranks=2)
    assert "1 of 3 scans" in error_of(done)
    assert "missing slice" in done.stderr
    mask = nibabel.load("masks/b.nii.gz")
    np.testing.assert_allclose(mask.affine, ras_affine(itk_image(SCAN)), atol=1e-5)
    assert mask.shape == SCAN.T.shape
    assert Image.open("pictures/b.png").mode == "RGB"
    shutil.rmtree("scans/gap")
    again = predict("scans", "masks", "--classes", "--preview=pictures", "--spacing=1")
    assert output_of(again).count("done already") == 2


@pytest.mark.parametrize("flags", [[], ["--classes"]], ids=str)
def test_microscopy_keeps_its_scale(predict, flags):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
    tifffile.imwrite("x.ome.tif", SCAN, metadata=sizes)
    for name in ("y.npy", "y.ome.tif", "y.ome.zarr", "y.nrrd"):
        output_of(predict("x.ome.tif", name, *flags))
    expected = np.load("y.npy")
    with tifffile.TiffFile("y.ome.tif") as file:
        np.testing.assert_array_equal(file.asarray(), expected, strict=True)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [3, 0.25, 0.5]
    group = zarr.open_group("y.ome.zarr")
    np.testing.assert_array_equal(group["0"], expected, strict=True)
    [level] = group.attrs["multiscales"][0]["datasets"]
    assert level["coordinateTransformations"][0]["scale"][-3:] == [3, 0.25, 0.5]
    assert sorted(nrrd.read("y.nrrd")[0].shape) == sorted(expected.shape)


def volumes(settings, rest=""):
    return files_reader("volumes", f"volumes {{ {settings} }} {rest}")


def test_lists_of_files_pair_up_in_their_order():
    for name, scan in zip("cab", SCANS, strict=True):
        tifffile.imwrite(f"{name}*.tif", scan)
        np.save(f"{name}.npy", scan % 3)
    scans, masks = "data_files: ['c*.tif', 'a*.tif', 'b*.tif']", "label_files: ['c.npy', 'a.npy'"
    found = seen(volumes(f"{scans} {masks}, 'b.npy']", "num_labels: 3"), "samples labels")
    np.testing.assert_array_equal(found, [SCANS[:, None], SCANS[:, None] % 3])
    assert "but 2 of labels" in fault(
        volumes(f"{scans} {masks}]", "num_labels: 3"), "samples labels"
    )


def test_an_arrays_first_axis_as_the_samples():
    np.save("0.npy", SCANS[:2])
    np.save("1.npy", SCANS[2:])
    readers = volumes("sample_axis: true", "data_filename: '*.npy'")
    np.testing.assert_array_equal(
        seen(readers, "samples", "--split=depth=2", ranks=2), SCANS[:, None]
    )


def test_series_are_turned_like_other_scans():
    save_series("a", SCAN)
    SimpleITK.WriteImage(itk_image(2 * SCAN - 1024), "b.nii.gz")
    first, second = seen(volumes("data_files: ['a', 'b.nii.gz'] orientation: 'RAS'"))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_crops_favour_the_foreground(share):
    mask = np.zeros((30, 30, 30), "u1")
    mask[10:20, 10:20, 29], mask[3, 25, 7] = 1, 2
    np.save("x.npy", mask)
    crop = transforms(f"crop_or_pad {{ size: [3, 3, 3] random: true foreground: {share} }}")
    readers = volumes("data_files: 'x.npy' label_files: 'x.npy'", f"num_labels: 3 {crop}")
    scans, labels = seen(readers, "samples labels", "--split=depth=2", ranks=2, epochs=60)
    np.testing.assert_array_equal(scans, labels)
    largest = labels.max((1, 2, 3, 4))
    assert np.mean(largest > 0) == pytest.approx(share, abs=0.2 * (share < 1))
    assert np.mean(largest == 2) == pytest.approx(share / 2, abs=0.2)
