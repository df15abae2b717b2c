"""The predict command."""

import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from driver import data_layer, error_of, experiment, layer, objective, reader, tilewise, train
from organs import organs, stored
from PIL import Image
from samples import files_reader, load_volume, save_hdf5, save_nifti, transforms

SCAN = np.random.default_rng(1).normal(3, 2, (13, 10, 7)).astype("f4")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        train(organs(epochs=1), "--checkpoint_dir=saved", "--split=depth=2", ranks=2)
        shutil.rmtree("data")
        return Path.cwd()


@pytest.fixture
def checkpoint(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "scan.npy", SCAN)


def run(source, target, *flags, ranks=1):
    return tilewise(
        "predict",
        "--checkpoint=saved",
        f"--input={source}",
        f"--output={target}",
        *flags,
        ranks=ranks,
    )


def predict(source, target, *flags, ranks=1):
    done = run(source, target, *flags, ranks=ranks)
    assert done.returncode == 0, done.stderr
    return load_volume(target)


def convolved(planes, kernel):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(planes, 1), (3, 3, 3))
    return np.einsum("dhwijk,fijk->fdhw", windows, kernel[:, 0])


@pytest.mark.usefixtures("checkpoint")
class TestVolumes:
    def test_it_normalises_and_pads_as_training_did(self):
        padded = np.pad((SCAN - SCAN.mean()) / SCAN.std(), [(0, 1), (0, 0), (0, 1)])
        expected = convolved(padded, stored("saved")["first_kernel"])[:, :13, :, :7]
        np.testing.assert_allclose(
            predict("scan.npy", "out.npy", "--layer=first"), expected, atol=1e-5
        )

    @pytest.mark.parametrize(
        ("target", "ranks", "split"),
        [
            ("out.npy", 3, "auto"),
            ("out.h5", 3, "depth=3"),
            ("new folder/out.zarr", 4, "height=2,width=2"),
            ("out.nii", 2, "filter=2"),
            ("out.nii.gz", 3, "width=3"),
            ("out.npy", 2, "sample=2"),
        ],
    )
    def test_a_split_leaves_no_seam_in_any_format(self, target, ranks, split):
        whole = predict("scan.npy", "whole.npy")
        assert whole.shape == (3, *SCAN.shape)
        predict("scan.npy", target, "--classes")
        found = predict("scan.npy", target, f"--split={split}", ranks=ranks)
        expected = np.moveaxis(whole, 0, -1) if ".nii" in target else whole
        np.testing.assert_allclose(found, expected, atol=2e-5)
        assert not list(Path().rglob("*.part*"))

    @pytest.mark.parametrize(
        ("kind", "dtype"), [(nibabel.Nifti1Image, ">f4"), (nibabel.Nifti2Image, "<f8")]
    )
    def test_nifti_keeps_its_geometry(self, kind, dtype):
        affine = np.array([[0, -0.5, 0, 9], [2, 0, 0, -8], [0, 0, 3, 7], [0, 0, 0, 1]])
        save_nifti("scan.nii.gz", SCAN.astype(dtype), kind, affine)
        classes = predict("scan.nii.gz", "out.nii.gz", "--classes", ranks=2)
        assert classes.dtype == np.uint8
        np.testing.assert_array_equal(classes, predict("scan.npy", "out.npy").argmax(0))
        np.testing.assert_array_equal(nibabel.load("out.nii.gz").affine, affine)
        assert nibabel.load("out.nii.gz").header.get_zooms() == (2, 0.5, 3)

    def test_many_files_of_many_sizes_and_a_stack(self):
        scans = {"a": SCAN, "b": SCAN[::-1], "c $(d)": SCAN[:4], "e": -SCAN}
        for name, scan in scans.items():
            save_hdf5(f"{name}.h5", scan)
        done = run("*.h5", "out/*_found.npy", "--input=scan.npy", ranks=2)
        assert done.returncode == 0, done.stderr
        assert len(os.listdir("out")) == 5
        assert np.load("out/c $(d)_found.npy").shape == (3, 4, 10, 7)
        np.save("stack.npy", [scans[name] for name in "abe"])
        expected = [np.load(f"out/{name}_found.npy") for name in "abe"]
        np.testing.assert_allclose(predict("stack.npy", "out.npy", ranks=2), expected, atol=2e-5)

    @pytest.mark.parametrize(
        ("source", "target", "flags", "expected"),
        [
            ("scan.npy", "./scan.npy", [], "which is an input"),
            ("*.npy", "out.h5", [], "Put a * in the output"),
            ("scan.npy", "out.gif", [], "End the name with"),
            ("scan.npy", "mine.zarr", [], "is not a volume of that format"),
            ("gone.npy", "out.npy", [], "cannot read 'gone.npy'"),
            ("flat.npy", "out.npy", [], "trained on samples of 1x8x8x8"),
            ("nan.npy", "out.npy", [], "'nan.npy' has a NaN"),
            ("scan.npy", "out.npy", ["--layer=loss"], "needs the labels"),
            ("scan.npy", "out.npy", ["--layer=logit"], "Did you mean 'logits'?"),
            ("scan.npy", "out.npy", ["--layer=x", "--classes"], "has one"),
            ("scan.npy", "out.npy", ["--prototext=net.prototext"], "from --checkpoint"),
        ],
    )
    def test_faults_leave_nothing_behind(self, source, target, flags, expected):
        np.save("flat.npy", SCAN[0])
        np.save("nan.npy", SCAN * np.nan)
        Path("mine.zarr").mkdir()
        before = sorted(os.listdir())
        assert expected in error_of(run(source, target, *flags))
        assert sorted(os.listdir()) == before


def test_it_gives_what_validation_saw():
    dump = "dump_outputs { layers: 'x logits' format: 'npy' execution_modes: 'validate' }"
    text = organs(f"callback {{ {dump} }}", steps=[], epochs=1)
    text = text.replace('name: "down"', 'name: "down" grid_tag { value: 2 }')
    train(text, "--checkpoint_dir=saved", "--num-subgrids=2", ranks=2)
    prefix = "trainer0/model0/sgd.validation.epoch.0.step.0"
    found = predict(f"{prefix}_x_output0.npy", "out.npy", ranks=3)
    np.testing.assert_allclose(found, np.load(f"{prefix}_logits_output0.npy"), atol=1e-5)


def classifier(readers):
    model = data_layer() + data_layer("t", "labels") + objective("loss")
    model += layer("scores", "x", "fully_connected { num_neurons: 3 }") + layer(
        "p", "scores", "softmax {}"
    )
    model += layer("loss", "p t", "cross_entropy {}")
    train(experiment(model, readers, "sgd { learn_rate: 0.01 }"), "--checkpoint_dir=saved")
    return stored("saved")["scores_linearity_weights"].reshape(3, -1)


def test_a_classifier_takes_a_stack_of_its_own_size_only():
    images = (SCAN * 10).astype("i2")
    np.savez("x.npz", data=images, labels=np.arange(13) % 3)
    settings = "disable_responses: true scaling_factor_int16: 0.015625"
    matrix = classifier(reader("x.npz", name="numpy_npz", settings=settings))
    scores = images.reshape(13, -1) / 64 @ matrix.T
    np.testing.assert_allclose(
        predict("x.npz", "out.npy", "--layer=scores", ranks=3), scores, atol=1e-5
    )
    assert predict("x.npz", "out.h5", "--classes", ranks=2).tolist() == scores.argmax(1).tolist()
    np.save("wide.npy", np.zeros((10, 8), "f4"))
    assert "layer 'scores' would need weights of" in error_of(run("wide.npy", "out.npy"))


def test_an_image_is_cropped_in_the_middle_and_never_flipped():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype="u1")
    Image.fromarray(pixels).save("a.png")
    Path("list.txt").write_text("a.png 1")
    steps = transforms(
        "random_crop { height: 2 width: 4 }", "horizontal_flip { p: 1 }", "to_lbann_layout {}"
    )
    matrix = classifier(
        files_reader("imagenet", f"data_filename: 'list.txt' num_labels: 3 {steps}")
    )
    expected = matrix @ np.moveaxis(pixels[2:4, 2:6, ::-1], -1, 0).ravel() / 255
    np.testing.assert_allclose(predict("a.png", "out.npy", "--layer=scores"), expected, atol=1e-5)
