"""A model predicts as it was trained."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from driver import error_of, output_of, tilewise
from small_models import QUIET, echo

import tilewise as tw
from tilewise import layers, nn, transforms
from tilewise.readers import volumes

SCAN = np.random.default_rng(0).normal(500, 50, (4, 6, 8)).astype(np.float32)
FROZEN = {"loss": "mse", "optimizer": tw.Frozen(), **QUIET}


def square(output, _target):
    return layers.L2Norm2(output)


def with_responses(pattern, **settings):
    return volumes(pattern, response_filename=pattern, **settings)


def run_predict(folder, source, target, *flags, ranks=1):
    arguments = [f"--checkpoint={folder}", f"--input={source}", f"--output={target}", *flags]
    return tilewise("predict", *arguments, ranks=ranks)


def predicted(*arguments, **settings):
    output_of(run_predict(*arguments, **settings))
    target = arguments[2]
    return np.load(target) if target.endswith(".npy") else nibabel.load(target)


def trained_echo(steps, shape=SCAN.shape, **settings):
    np.save("scan.npy", SCAN)
    model = echo((1, *shape))
    model.fit(with_responses("scan.npy", transforms=steps), **FROZEN, **settings)
    return model


def test_the_readers_transforms_last_through_save_and_load():
    steps = [transforms.IntensityWindow(min=0, max=1000), transforms.RandomFlip()]
    model = trained_echo(steps, checkpoint_dir="run")
    model.save("saved")
    tw.load("run").save("again")
    for folder in ("run", "saved", "again"):
        np.testing.assert_allclose(predicted(folder, "scan.npy", "out.npy"), SCAN / 1000, 1e-6)
        found = tw.load(folder).predict(volumes("scan.npy"))
        np.testing.assert_allclose(found[0, 0], SCAN / 1000, 1e-6)
    assert (model.predict(volumes("scan.npy", transforms=[]))[0, 0] == SCAN).all()


def test_only_training_augments():
    for i in range(6):
        np.save(f"{i}.npy", SCAN + i)
    steps = [transforms.RandomFlip(), transforms.CropOrPad(size=[2, 2, 2], random=True)]
    scans = with_responses("*.npy", transforms=steps)
    middles = np.array([SCAN[1:3, 2:4, 3:5] + i for i in range(6)])[:, None]
    model = echo((1, 2, 2, 2))
    assert (model.predict(scans) == middles).all()
    expected = pytest.approx(np.square(middles, dtype=float).sum() / 6)
    assert model.evaluate(scans, loss=square)["loss"] == expected
    history = model.fit(scans, validation=with_responses("*.npy"), **FROZEN | {"loss": square})
    assert history.validation[0]["loss"] == expected != history.train[0]["loss"]


@pytest.mark.parametrize("flips", [[], [transforms.RandomFlip()]])
def test_padding_stays_out_of_a_scans_statistics(flips):
    steps = [transforms.CropOrPad(size=[7, 7, 9]), *flips, transforms.SampleNormalize()]
    model = trained_echo(steps, (7, 7, 9), checkpoint_dir="run")
    normal = (SCAN - SCAN.mean()) / SCAN.std()
    np.testing.assert_allclose(predicted("run", "scan.npy", "out.npy"), normal, atol=1e-4)
    padded = np.concatenate([normal.ravel(), [-SCAN.mean() / SCAN.std()] * (441 - SCAN.size)])
    history = model.fit(
        with_responses("scan.npy", transforms=steps),
        **FROZEN | {"loss": square},
        epochs=4,
    )
    assert history.losses == pytest.approx([np.sum(padded**2)] * 4, 1e-4)


def test_predict_can_replace_nan():
    trained_echo([]).save("saved")
    np.save("holes.npy", np.where(SCAN > 500, np.nan, SCAN))
    assert "--replace-nan=0" in error_of(run_predict("saved", "holes.npy", "out.npy"))
    found = predicted("saved", "holes.npy", "out.npy", "--replace-nan=-1")
    assert (found == np.where(SCAN > 500, -1, SCAN)).all()


TURNS = {
    "LAS": [[0, -1], [1, 1], [2, 1]],
    "permuted and flipped": [[2, -1], [0, 1], [1, -1]],
}


def trained_on_ras(output):
    scan = nibabel.Nifti1Image(SCAN / 500, np.diag([1, 2, 3, 1]))
    nibabel.save(scan, "ras.nii")
    model = tw.Model(output, (1, *SCAN.shape))
    model.fit(
        with_responses("ras.nii"),
        **FROZEN | {"loss": square},
        checkpoint_dir="run",
    )
    model.save("saved")
    return scan, model


@pytest.mark.parametrize("name", TURNS)
def test_a_scan_is_predicted_by_its_affine(name):
    scan, model = trained_on_ras(nn.conv(nn.samples(), 2))
    turned = scan.as_reoriented(np.array(TURNS[name]))
    nibabel.save(turned, "turned.nii")
    logits = np.moveaxis(model.predict(SCAN[None, None] / 500)[0], 0, -1)
    expected = nibabel.Nifti1Image(logits, scan.affine).as_reoriented(np.array(TURNS[name]))
    for folder, ranks in [("run", 1), ("saved", 3)]:
        found = predicted(folder, "turned.nii", "out.nii", ranks=ranks)
        np.testing.assert_allclose(found.get_fdata(), expected.get_fdata(), atol=1e-5)
        np.testing.assert_allclose(found.affine, turned.affine)
    for one in (model, tw.load("saved")):
        found = np.moveaxis(one.predict(volumes("turned.nii"))[0], 0, -1)
        np.testing.assert_allclose(found, expected.get_fdata(), atol=1e-5)


def test_a_prediction_off_the_scans_grid_is_not_written_as_nifti():
    trained_on_ras(nn.pool(nn.samples(), "max", 2))
    assert "in the wrong place" in error_of(run_predict("saved", "ras.nii", "out.nii"))
    assert predicted("saved", "ras.nii", "out.npy").shape == (2, 3, 4, 1)


def test_loaded_weights_need_their_orientation():
    scan, _ = trained_on_ras(nn.conv(nn.samples(), 2, scope=nn.Scope()))
    nibabel.save(scan.as_reoriented(np.array(TURNS["LAS"])), "las.nii")
    model = tw.Model(nn.conv(nn.samples(), 2, scope=nn.Scope()), (1, *SCAN.shape))
    settings = FROZEN | {
        "loss": square,
        "flags": ["--load_model_weights_dir=run"],
    }
    with pytest.raises(ValueError, match='orientation: "RAS"'):
        model.fit(with_responses("las.nii"), **settings)
    model.fit(with_responses("las.nii", orientation="RAS"), **settings)


def test_a_prediction_never_replaces_its_checkpoint():
    trained_on_ras(nn.conv(nn.samples(), 2))
    (weights, *_) = Path("saved").glob("*/*.npy")
    for folder in ("saved", weights.parent):
        assert "is an input" in error_of(run_predict(folder, "ras.nii", weights, "--overwrite"))
