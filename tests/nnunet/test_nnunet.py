"""`python -m tilewise.nnunet` beside nnU-Net's own predictor, on the same folders."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
import tifffile
import torch
from nnunet_models import REGIONS, resampling, save_model
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from PIL import Image
from scipy import ndimage

from tilewise.nnunet.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore")
TURNED = (0, 1, 0, -1, 0, 0, 0, 0, 1)


def scan(seed=0, shape=(14, 26, 22)):
    """Smooth, with a margin of zeros and a hole."""
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(60, 400, shape), 1.5)
    values[:2] = values[:, -3:] = values[:, :6, :5] = values[5:7, 9:12, 9:12] = 0
    return values.astype(np.int16)


def save_scan(path, values, spacing=(0.8, 0.6, 1.2)):
    Path(path).parent.mkdir(exist_ok=True)
    image = SimpleITK.GetImageFromArray(values)
    image.SetSpacing(spacing)
    image.SetOrigin((3, -4, 5))
    image.SetDirection(TURNED)
    SimpleITK.WriteImage(image, path)


def ours(*flags, folds="0"):
    with pytest.MonkeyPatch.context() as patch:
        line = ["", "-i", "scans", "-o", "ours", "-m", "model", "-f", *folds, *flags]
        patch.setattr(sys, "argv", line)
        return main()


def theirs(folds="0", step=0.5, mirrors=False, previous=None):
    Path("theirs").mkdir()
    predictor = nnUNetPredictor(step, True, mirrors, False, torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder("model", list(folds))
    predictor.predict_from_files_sequential("scans", "theirs", True, True, previous)


def assert_same_mask(name):
    found, expected = (SimpleITK.ReadImage(f"{side}/{name}") for side in ("ours", "theirs"))
    for fact in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection", "GetPixelID"):
        np.testing.assert_allclose(getattr(found, fact)(), getattr(expected, fact)(), atol=1e-5)
    masks = list(map(SimpleITK.GetArrayFromImage, (found, expected)))
    assert len(np.unique(masks[1])) > 1
    assert np.mean(masks[0] == masks[1]) > 0.9995


def assert_same_probabilities():
    found, expected = (np.load(f"{side}/a.npz")["probabilities"] for side in ("ours", "theirs"))
    # Logits that differ in float's last digits may round to neighbouring halves.
    assert np.mean(np.abs(found - expected) > 2e-5) < 0.03
    assert np.quantile(np.abs(found - expected), 0.999) < 2e-3


CASES = {
    "CT": {},
    "two channels with a mask": {"schemes": ["ZScore"] * 2, "use_mask_for_norm": [True, False]},
    "rescaled, residual": {"schemes": ["RescaleTo01"], "is_residual": True},
    "thick slices": {"spacing": [4, 0.5, 0.9]},
    "transposed": {"plans": {"transpose_forward": [2, 0, 1]}, "spacing": [0.7, 3, 0.5]},
    "smaller than a patch": {"patch_size": [16, 24, 8]},
    "2-D": {"patch_size": [12, 16]},
    "regions": {"dataset": REGIONS},
    "linear": resampling("data", 1),
    "nibabel": {"plans": {"image_reader_writer": "NibabelIO"}},
    "reoriented": {"plans": {"image_reader_writer": "NibabelIOWithReorient"}},
    "reoriented by ITK": {"plans": {"image_reader_writer": "SimpleITKIOWithReorient"}},
    "NRRD": {"dataset": {"file_ending": ".nrrd"}},
    "MHA": {"dataset": {"file_ending": ".mha"}},
}


@pytest.mark.parametrize("name", CASES)
def test_masks_and_probabilities(name):
    case = CASES[name]
    ending = case.get("dataset", {}).get("file_ending", ".nii.gz")
    save_model("model", **case)
    for channel in range(len(case.get("schemes", "1"))):
        save_scan(f"scans/a_{channel:04}{ending}", scan(channel))
    theirs()
    for flags in ([], ["--save_probabilities"]):
        assert ours("--disable_tta", *flags) == 0
        assert_same_mask(f"a{ending}")
    assert_same_probabilities()
    found, expected = (pickle.loads(Path(f"{x}/a.pkl").read_bytes()) for x in ("ours", "theirs"))
    for key in ("spacing", "bbox_used_for_cropping", "shape_before_cropping"):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-6)


def test_folds_mirroring_and_a_step():
    save_model("model", folds=2, spacing=[1.5, 1.1, 1.2])
    save_scan("scans/a_0000.nii.gz", scan())
    theirs("01", 0.8, mirrors=True)
    assert ours("-step_size", "0.8", "--save_probabilities", folds="01") == 0
    assert_same_mask("a.nii.gz")
    assert_same_probabilities()


def test_a_cascade():
    # At this spacing no two labels cover a voxel equally, where rounding would pick one.
    save_model("model", previous_stage="low", spacing=[1.31, 0.81, 0.926])
    save_scan("scans/a_0000.nii.gz", scan())
    save_scan("first/a.nii.gz", np.digitize(scan(1), [60, 90]).astype("u1"))
    theirs(previous="first")
    assert ours("--disable_tta") == 2
    assert ours("--disable_tta", "-prev_stage_predictions", "first") == 0
    assert_same_mask("a.nii.gz")


def test_tiff_stacks():
    save_model("model", plans={"image_reader_writer": "Tiff3DIO"}, dataset={"file_ending": ".tif"})
    Path("scans").mkdir()
    tifffile.imwrite("scans/a_0000.tif", scan())
    Path("scans/a.json").write_text('{"spacing": [1.2, 0.6, 0.8]}')
    theirs()
    assert ours("--disable_tta") == 0
    assert np.mean(tifffile.imread("ours/a.tif") == tifffile.imread("theirs/a.tif")) > 0.9995


def test_colour_images():
    files = {
        "plans": {"image_reader_writer": "NaturalImage2DIO"},
        "dataset": {"file_ending": ".png"},
    }
    save_model("model", ["RGBTo01"] * 3, patch_size=[12, 16], spacing=[1, 1], **files)
    Path("scans").mkdir()
    Image.fromarray(scan()[7:10].transpose(1, 2, 0).clip(0, 255).astype("u1")).save(
        "scans/a_0000.png"
    )
    theirs()
    assert ours("--disable_tta") == 0
    assert_same_mask("a.png")


def test_a_bad_case_does_not_end_the_rest_and_a_folder_continues(capsys):
    save_model("model")
    for name in "ac":
        save_scan(f"scans/{name}_0000.nii.gz", scan())
    Path("scans/b_0000.nii.gz").write_text("damaged")
    assert ours("--disable_tta", "--preview", "pictures") == 2
    assert "b_0000.nii.gz" in capsys.readouterr().err
    assert sorted(path.name for path in Path().glob("pictures/*.png")) == ["a.png", "c.png"]
    before = os.stat("ours/a.nii.gz").st_mtime_ns
    save_scan("scans/b_0000.nii.gz", scan())
    assert ours("--disable_tta", "--continue_prediction") == 0
    assert Path("ours/b.nii.gz").exists()
    assert os.stat("ours/a.nii.gz").st_mtime_ns == before


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_a_checkpoint_runs_no_code(capsys):
    save_model("model")
    torch.save({"network_weights": MakesAFolder()}, "model/fold_0/checkpoint_final.pth")
    assert ours() == 2
    assert "mkdir" in capsys.readouterr().err
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("torch.nn.LeakyReLU", "os.mkdir", "os.mkdir"),
        ("dynamic_network_architectures.architectures.unet", "mine", "mine.PlainConvUNet"),
        ("DefaultPreprocessor", "MyPreprocessor", "MyPreprocessor"),
        ("CTNormalization", "MyNormalization", "MyNormalization"),
        ('"patch_size"', '"size"', "lacks 'patch_size'"),
        ("[4, 8]", "[4, 9]", "do not fit"),
        ("}", "", "not JSON"),
    ],
)
def test_plans_that_cannot_be_followed(old, new, expected, capsys):
    save_model("model")
    Path("model/plans.json").write_text(Path("model/plans.json").read_text().replace(old, new))
    assert ours() == 2
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_plans_that_an_editor_has_saved(encoding):
    save_model("model")
    save_scan("scans/a_0000.nii.gz", scan())
    plans = json.loads(Path("model/plans.json").read_text())
    Path("model/plans.json").write_text(json.dumps(plans, indent=2), encoding, newline="\r\n")
    assert ours("--disable_tta") == 0
