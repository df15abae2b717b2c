"""The cifar10 and imagenet readers, and the image transforms."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import fault, files_reader, seen, transforms

RANDOM = np.random.default_rng(3)
RGB = RANDOM.integers(0, 256, (12, 16, 3), dtype=np.uint8)
BGR = np.moveaxis(RGB, -1, 0)[::-1].astype(float)
GREY = np.round(0.114 * BGR[:1] + 0.587 * BGR[1:2] + 0.299 * BGR[2:])
LAYOUT = "to_lbann_layout {}"


def imagenet(*steps):
    settings = "data_filedir: 'my images' data_filename: 'list.txt' num_labels: 3"
    return files_reader("imagenet", f"{settings} {transforms(*steps)}")


@pytest.fixture(autouse=True)
def one_image(tmp_path):
    (tmp_path / "my images").mkdir()
    Image.fromarray(RGB).save(tmp_path / "my images/a.png")
    (tmp_path / "list.txt").write_text("a.png 2\n")


def pixels(*steps, **settings):
    return np.round(255 * seen(imagenet(*steps, LAYOUT), **settings))


def test_images_of_any_mode_under_any_name():
    image = Image.fromarray(RGB)
    kinds = [("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")]
    for i, (mode, kind) in enumerate(kinds):
        image.convert(mode).save(f"my images/an é {i}.JPEG", kind)
    lines = "".join(f"an é {i}.JPEG\t{i % 3} \r\n\r\n" for i in range(5))
    Path("list.txt").write_bytes(("\ufeff" + lines).encode())
    images, labels = seen(imagenet(LAYOUT), "samples labels", "--split=width=2", ranks=2)
    assert labels.argmax(1).tolist() == [0, 1, 2, 0, 1]
    for i, found in enumerate(images):
        with Image.open(f"my images/an é {i}.JPEG") as stored:
            expected = np.moveaxis(np.array(stored.convert("RGB")), -1, 0)[::-1]
        np.testing.assert_allclose(255 * found, expected, atol=1.01)


def test_cifar10():
    records = RANDOM.integers(0, 256, (5, 2, 3073), dtype=np.uint8)
    records[..., 0] %= 10
    for i, batch in enumerate(records):
        batch.tofile(f"data_batch_{i + 1}.bin")
    layout = "normalize_to_lbann_layout { means: '0.1 0.2 0.3' stddevs: '1 2 4' }"
    cifar = files_reader("cifar10", transforms(layout))
    images, labels = seen(cifar, "samples labels")
    planes = records[..., 1:].reshape(10, 3, -1) / 255
    expected = (planes - [[0.1], [0.2], [0.3]]) / [[1], [2], [4]]
    np.testing.assert_allclose(images.reshape(10, 3, -1), expected, atol=1e-12)
    assert labels.argmax(1).tolist() == records[..., 0].ravel().tolist()
    records[0].ravel()[:-1].tofile("data_batch_3.bin")
    assert "'data_batch_3.bin' is truncated" in fault(cifar)


def resized(planes, height, width):
    for axis, size in [(1, height), (2, width)]:
        old = np.arange(planes.shape[axis])
        new = (np.arange(size) + 0.5) * len(old) / size - 0.5
        planes = np.apply_along_axis(
            lambda line, x, xs: np.interp(x, xs, line), axis, planes, new, old
        )
    return planes


SQUARE = "random_resized_crop { height: 6 width: 6 ar_min: 1 ar_max: 1 %s }"
FORMULAS = {
    "resize { height: 7 width: 20 }": resized(BGR, 7, 20),
    "center_crop { height: 5 width: 8 }": BGR[:, 4:9, 4:12],
    "resized_center_crop { height: 6 width: 6 crop_height: 3 crop_width: 4 }": resized(
        BGR[:, 3:9, 4:12], 3, 4
    ),
    "horizontal_flip { p: 1 }": BGR[:, :, ::-1],
    "vertical_flip { p: 1 }": BGR[:, ::-1],
    "vertical_flip { p: 0 }": BGR,
    "pad { pad: 2 }": np.pad(BGR, [(0, 0), (2, 2), (2, 2)]),
    "grayscale {}": GREY,
    "grayscale {} } transforms { colorize {}": np.repeat(GREY, 3, 0),
    "adjust_brightness { factor: 1.5 }": 1.5 * BGR,
    "adjust_contrast { factor: 0.5 }": (BGR + np.round(GREY.mean())) / 2,
    "adjust_saturation { factor: 2 }": 2 * BGR - GREY,
    "color_jitter { min_saturation_factor: 2 max_saturation_factor: 2 }": 2 * BGR - GREY,
    "random_affine { rotate_min: 180 rotate_max: 180 }": BGR[:, ::-1, ::-1],
    "random_affine { scale_min: 2 scale_max: 2 }": resized(BGR, 24, 32)[:, 6:18, 8:24],
    SQUARE % "scale_min: 2 scale_max: 2": resized(BGR[:, :, 2:14], 6, 6),
}


@pytest.mark.parametrize("step", FORMULAS)
def test_transforms_follow_their_formulas(step):
    np.testing.assert_allclose(pixels(step)[0], np.clip(FORMULAS[step], 0, 255), atol=0.5001)


def is_a_crop(image):
    windows = np.lib.stride_tricks.sliding_window_view(BGR, image.shape)
    return (windows == image).all((3, 4, 5)).any()


def has_a_hole(image):
    changed = (image != BGR).any(0)
    return 4 <= changed.sum() <= 16 and not image[:, changed].any()


def is_shifted(image):
    wide = np.pad(BGR, [(0, 0), (0, 0), (4, 4)], "edge")
    return any((wide[..., shift : shift + 16] == image).all() for shift in range(9))


RANDOM_STEPS = {
    "random_crop { height: 5 width: 6 }": is_a_crop,
    "random_resized_crop_with_fixed_aspect_ratio "
    "{ height: 12 width: 12 crop_height: 5 crop_width: 6 }": is_a_crop,
    SQUARE % "scale_min: 0.19 scale_max: 0.2": is_a_crop,
    "horizontal_flip { p: 0.5 }": lambda image: (
        (image == BGR).all() or (image == BGR[..., ::-1]).all()
    ),
    "cutout { num_holes: 1 length: 4 }": has_a_hole,
    "random_affine { translate_w: 0.25 }": is_shifted,
    "color_jitter { min_brightness_factor: 0.2 max_brightness_factor: 0.8 }": lambda image: (
        np.allclose(image, BGR * image.sum() / BGR.sum(), atol=1)
    ),
}


@pytest.mark.parametrize("step", RANDOM_STEPS)
def test_random_transforms_vary_by_epoch_and_not_by_split(step):
    images = pixels(step, epochs=8)
    assert len({image.tobytes() for image in images}) > 1
    assert all(map(RANDOM_STEPS[step], images))
    split = seen(
        imagenet(step, LAYOUT), "samples", "--split=height=2", "--data-cache=1MB", ranks=2, epochs=8
    )
    np.testing.assert_array_equal(np.round(255 * split), images)


def cut_image(kind):
    Image.fromarray(np.tile(RGB, (8, 8, 1))).save("my images/a.png", kind)
    contents = Path("my images/a.png").read_bytes()
    Path("my images/a.png").write_bytes(contents[: len(contents) // 2])


def add_small_image():
    Image.fromarray(RGB[1:]).save("my images/b.png")
    Path("list.txt").write_text("a.png 0\nb.png 1\n")


@pytest.mark.parametrize(
    ("steps", "damage", "expected"),
    [
        ([], None, "no layout transform"),
        ([LAYOUT, "pad {}"], None, "before a layout transform"),
        (["resize {}", LAYOUT], None, "it has the size 0x0"),
        (["center_crop { height: 13 width: 2 }", LAYOUT], None, "a crop of 13x2 does not fit"),
        ([LAYOUT], lambda: cut_image("PNG"), "a.png' is truncated or damaged"),
        ([LAYOUT], lambda: cut_image("JPEG"), "a.png' is truncated or damaged"),
        ([LAYOUT], lambda: cut_image("BMP"), "neither JPEG nor PNG"),
        ([LAYOUT], add_small_image, "sample 1 of 'my images/b.png' has the shape 3x11x16"),
        (
            [LAYOUT],
            lambda: Path("list.txt").write_text("a.png 0\n\na.png 3"),
            "on line 3, has the label 3",
        ),
        ([LAYOUT], lambda: Path("list.txt").write_text("a.png,0"), "list.txt:1: "),
    ],
)
def test_faults(steps, damage, expected):
    if damage:
        damage()
    assert expected in fault(imagenet(*steps))
