"""`tw.predict` gives what PyTorch and MONAI give."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from driver import output_of, python
from monai.inferers import sliding_window_inference
from PIL import Image
from torch import nn

import tilewise as tw
from compiled import Does
from tilewise.pytorch.inference import Inference, evaluating

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
X = torch.randn(1, 2, 21, 14, 19, generator=torch.Generator().manual_seed(0))
AFFINE = np.array([[0, -0.5, 0, 9], [2, 0, 0, -8], [0, 0, 1, 7], [0, 0, 0, 1]])


def network(outputs=3, seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv3d(2, 4, 3, padding=1), nn.InstanceNorm3d(4), nn.Tanh()
    return nn.Sequential(*layers, nn.Conv3d(4, outputs, 1)).requires_grad_(False)


def predicted(module, x=X, **options):
    np.save("x.npy", x[0])
    tw.predict(module, "x.npy", "y.npy", **options)
    return torch.from_numpy(np.load("y.npy"))[None]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)


def assert_classes(found, logits):
    """Rounding may decide a near tie."""
    assert (logits.amax(1) - logits.gather(1, found[:, None].long())[:, 0]).max() < 1e-5


def save_scan(path, x=X):
    """As NRRD, with voxels of 2 by 0.5 by 1."""
    header = f"""NRRD0004
type: float
dimension: 4
space: RAS
sizes: {" ".join(map(str, x.shape[1:]))}
space directions: none (0,2,0) (-0.5,0,0) (0,0,1)
space origin: (9,-8,7)
endian: little
encoding: raw

"""
    Path(path).write_bytes(header.encode() + x.numpy().tobytes("F"))


@pytest.mark.parametrize("outputs", [3, 9])
@pytest.mark.parametrize("blend", ["constant", "gaussian"])
@pytest.mark.parametrize(
    ("window", "overlap"),
    [((8, 8, 8), 0.25), ((7, 20, 5), 0.5), ((32, 6, 19), (0, 0.75, 0.1)), ((30, 30, 30), 0.25)],
)
def test_windows_are_monais(outputs, blend, window, overlap):
    module, options = network(outputs), {"window": window, "overlap": overlap, "blend": blend}
    expected = sliding_window_inference(X, window, 1, module, overlap, blend)
    assert_close(predicted(module, **options), expected)
    assert_classes(predicted(module, classes=True, **options), expected)


@pytest.mark.parametrize("is_trained", [False, True])
def test_features_are_blended_before_a_last_layer_that_widens_them(is_trained):
    module = network(9).requires_grad_(is_trained)
    with evaluating([module]):
        inference = Inference(module, [module], X.shape)
        assert inference.split_head().biases == module[-1].bias.tolist()
    assert inference.output_shape[1] == 4


def test_windows_of_an_image():
    module, x = nn.Conv2d(2, 3, 3, padding=1).requires_grad_(False), X[:, :, 0]
    assert_close(predicted(module, x, window=8), sliding_window_inference(x, 8, 1, module))


def test_blending_on_disk():
    x, module = torch.randn(1, 2, 40, 100, 100), nn.Conv3d(2, 24, 3, padding=1)
    expected = sliding_window_inference(x, 16, 4, module, 0.25, "gaussian").detach()
    assert_close(predicted(module, x, window=16, blend="gaussian", memory_limit="12MiB"), expected)


@pytest.mark.parametrize("window", [None, 8])
@pytest.mark.parametrize(("mirror", "axes"), [(True, (2, 3, 4)), ([0, 2], (2, 4)), (False, ())])
def test_mirroring_and_ensembles(window, mirror, axes):
    modules = [network(9), network(9, seed=1)]
    flips = [one for n in range(4) for one in itertools.combinations(axes, n)]

    def mean(x):
        return torch.stack([one(x.flip(f)).flip(f) for one in modules for f in flips]).mean(0)

    expected = sliding_window_inference(X, window, 1, mean) if window else mean(X)
    assert_close(predicted(modules, window=window, mirror=mirror), expected)


@pytest.mark.parametrize("window", [None, 8])
@pytest.mark.parametrize("outputs", [3, 9])
def test_spacing_resamples_there_and_back(window, outputs):
    save_scan("x.nrrd")
    module = network(outputs)
    x = nn.functional.interpolate(X, (42, 7, 19), mode="trilinear")
    y = sliding_window_inference(x, window, 1, module) if window else module(x)
    expected = nn.functional.interpolate(y, X.shape[2:], mode="trilinear")
    tw.predict(module, "x.nrrd", "y.npy", window=window, spacing=1)
    assert_close(torch.tensor(np.load("y.npy"))[None], expected)
    tw.predict(module, "x.nrrd", "y.nii.gz", window=window, spacing=1, classes=True)
    mask = tw.open("y.nii.gz")
    assert_classes(torch.tensor(np.asarray(mask))[None], expected)
    np.testing.assert_array_equal(mask.affine, AFFINE)


def test_a_whole_volume_is_padded_to_fit_and_the_module_is_left_as_it_was():
    def forward(self, x):
        return self.drop(x + self.up(self.down(x)))

    parts = {"down": nn.Conv3d(2, 3, 2, 2), "up": nn.ConvTranspose3d(3, 2, 2, 2)}
    module = Does(forward, drop=nn.Dropout(), **parts).requires_grad_(False)
    with pytest.warns(UserWarning, match="padded"):
        found = predicted(module)
    assert module.drop.training
    assert "forward" not in vars(module)
    assert_close(found, module.eval()(nn.functional.pad(X, (0, 1, 0, 0, 0, 1)))[..., :21, :, :19])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("window", [None, 8])
def test_a_module_that_looks_at_its_values(window):
    module = Does(lambda self, x: self.net(x) * (2 if x.sum() > 0 else 3), net=network())
    expected = sliding_window_inference(X, window, 1, module) if window else module(X)
    assert_close(predicted(module, window=window), expected)


def test_a_stack_of_samples_and_split_threads():
    stack, module = torch.cat([X, -X]), network()
    options = {"split": {"depth": 2}, "threads": 1}
    assert_close(predicted(module, stack[None], **options)[0], module(stack))
    expected = sliding_window_inference(stack, 8, 1, module)
    assert_close(predicted(module, stack[None], window=8, **options)[0], expected)


def test_a_folder_survives_a_bad_scan_and_goes_on_where_it_stopped():
    Path("scans").mkdir()
    for name in "abc":
        save_scan(f"scans/{name}.nrrd")
    Path("scans/notes.txt").write_text("no scan")
    os.truncate("scans/b.nrrd", 900)

    def rewritten(module, **options):
        before = {path: path.stat().st_mtime_ns for path in Path().glob("masks/*.nrrd")}
        tw.predict(module, "scans", "masks", window=8, classes=True, **options)
        return sorted(
            x.name[0] for x in Path().glob("masks/*.nrrd") if x.stat().st_mtime_ns != before.get(x)
        )

    with pytest.raises(tw.InputError, match=r"(?s)1 of 3 scans.*b\.nrrd"):
        rewritten(network())
    save_scan("scans/b.nrrd")
    assert rewritten(network()) == ["b"]
    save_scan("scans/c.nrrd", -X)
    assert rewritten(network()) == ["c"]
    assert rewritten(network(seed=1)) == rewritten(network(seed=1), mirror=True) == list("abc")


def test_a_preview_has_the_mask_in_colour_over_the_grey_scan():
    x = torch.full((1, 2, 20, 20, 20), -1.0)
    x[..., 4:9, 6:12, 10:18] = 1
    module = Does(lambda _, x: torch.cat([-x[:, :1], x[:, :1]], 1))
    predicted(module, x, classes=True, preview="p.png")
    pixels = np.asarray(Image.open("p.png").convert("RGB")).astype(int)
    is_coloured = np.ptp(pixels, axis=-1) > 0
    assert 0.02 < is_coloured.mean() < 0.2
    assert all(third.any() for third in np.array_split(is_coloured, 3, axis=1))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"overlap": 0.5}, "Give a window"),
        ({"window": 8, "overlap": 1}, "overlap"),
        ({"window": "8"}, "whole number"),
        ({"window": 8, "blend": "linear"}, "gaussian"),
        ({"mirror": [3]}, "mirror"),
        ({"spacing": 1}, "spacing"),
        ({"preview": "p.gif"}, r"\.png"),
        ({"memory_limit": "1KiB"}, "memory"),
    ],
    ids=str,
)
def test_bad_options(options, expected):
    with pytest.raises(tw.InputError, match=expected):
        predicted(network(), **options)
    assert os.listdir() == ["x.npy"]


def test_bad_modules_and_outputs():
    with pytest.raises(tw.InputError, match="threshold"):
        predicted(network(1), classes=True)
    with pytest.raises(tw.InputError, match="each of their voxels"):
        predicted(nn.Conv3d(2, 2, 3), window=8)
    with pytest.raises(tw.InputError, match="NaN"):
        predicted(network(), X.log())
    with pytest.raises(tw.InputError, match="input"):
        tw.predict(network(), "x.npy", "x.npy", overwrite=True)


def test_a_file_in_the_outputs_place_is_kept():
    for number in (1, 2):
        Path("y.npy").write_text(f"mine {number}")
        with pytest.warns(UserWarning, match=rf"kept as 'y\.npy\.~{number}~'"):
            predicted(network())
    assert_close(predicted(network()), network()(X))
    assert [path.read_text() for path in sorted(Path().glob("y.npy.*"))] == ["mine 1", "mine 2"]


def test_under_a_launcher():
    np.save("x.npy", X[0])
    script = """
        import numpy as np, torch, tilewise as tw
        torch.manual_seed(0)
        module = torch.nn.Conv3d(2, 3, 3, padding=1)
        tw.predict(module, "x.npy", "whole.npy")
        tw.predict(module, "x.npy", "windows.npy", window=8)
    """
    output_of(python(script, ranks=2))
    torch.manual_seed(0)
    module = nn.Conv3d(2, 3, 3, padding=1).requires_grad_(False)
    assert_close(torch.tensor(np.load("whole.npy")), module(X)[0])
    assert_close(torch.tensor(np.load("windows.npy")), sliding_window_inference(X, 8, 1, module)[0])
