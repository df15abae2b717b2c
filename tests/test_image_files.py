"""PNG and JPEG files as Pillow reads them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import fault, files_reader, seen, transforms

RANDOM = np.random.default_rng(4)
DEEP = RANDOM.integers(0, 1 << 16, (8, 8, 4))
# The first row and column, and their steps, of each pass of Adam7.
PASSES = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def save_png(path, pixels, bits, colour_type, interlaced=False, **chunks):
    """Pillow writes few of the kinds that it reads."""

    def packed(row):
        digits = row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1
        return b"\0" + np.packbits(digits).tobytes()

    passes = PASSES if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, down, across in passes for row in pixels[y::down, x::across]]
    header = struct.pack(">2I5B", *pixels.shape[1::-1], bits, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(map(packed, rows)))
    contents = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": data, "IEND": b""}.items():
        chunk = name.encode() + body
        contents += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path(path).write_bytes(contents)


def volumes(pattern, settings=""):
    return files_reader(
        "volumes", f"data_filename: '{pattern}' {settings} volumes {{ num_dims: 2 }}"
    )


def photos(names, *steps):
    """As red, green and blue planes of 0 to 1."""
    Path("list.txt").write_text("".join(f"{name} 0\n" for name in names))
    steps = transforms(*steps, "to_lbann_layout {}")
    return seen(files_reader("imagenet", f"data_filename: 'list.txt' {steps}"))[:, ::-1]


def planes(pixels):
    return np.moveaxis(np.asarray(pixels), -1, 0)


LINEAR = struct.pack(">I", 100000)
PALETTE = RANDOM.bytes(3 * 256)


def test_photos_have_their_stored_colours():
    kinds = [(bits, 0, 1, {}) for bits in (1, 2, 4, 8)]
    kinds += [(bits, 3, 1, {"PLTE": PALETTE[: 3 << bits], "tRNS": b"\0\7"}) for bits in (1, 4, 8)]
    kinds += [(8, 4, 2, {}), (8, 2, 3, {"tRNS": bytes(6)}), (8, 6, 4, {"sRGB": b"\0"})]
    names = [f"{i}.png" for i in range(len(kinds))]
    for i, (bits, colour_type, channels, chunks) in enumerate(kinds):
        pixels = DEEP[..., :channels] >> (16 - bits)
        save_png(names[i], pixels, bits, colour_type, i % 2 == 0, gAMA=LINEAR, **chunks)
    for name, found in zip(names, photos(names), strict=True):
        with Image.open(name) as image:
            np.testing.assert_allclose(255 * found, planes(image.convert("RGBA"))[:3], err_msg=name)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_16_bits_are_kept(colour_type, channels):
    save_png("a.png", DEEP[..., :channels], 16, colour_type, channels == 3, gAMA=LINEAR)
    stored = planes(DEEP)[: 3 if channels > 2 else 1]
    np.testing.assert_array_equal(seen(volumes("a.png"))[0], stored)
    halved = stored.reshape(-1, 4, 2, 4, 2).mean((2, 4)) / 65535
    found = photos(["a.png"], "resize { height: 4 width: 4 }")[0]
    np.testing.assert_allclose(found, np.broadcast_to(halved, found.shape), atol=1e-6)


@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_every_exif_orientation_is_applied(kind):
    expected = []
    for code in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[code % 2]
        exif[0x010F] = "a camera"
        exif[0x0112] = code
        pixels = (DEEP[:5, :, :3] if code < 5 else DEEP[:, :5, :3]).astype("u1")
        Image.fromarray(pixels).save(f"{code}.{kind}", exif=exif)
        with Image.open(f"{code}.{kind}") as image:
            expected.append(planes(ImageOps.exif_transpose(image)))
    found = seen(volumes(f"*.{kind}"), "samples", "--split=width=2", ranks=2)
    np.testing.assert_allclose(found, expected, atol=1)


MASKS = volumes("*_x.png", "label_filename: '*_mask.png' num_labels: 4")
CLASSES = DEEP[..., :1] % 4


def test_masks_give_class_numbers():
    kinds = [
        (CLASSES % 2, 1, 0, {}),
        (CLASSES, 2, 0, {}),
        (CLASSES, 16, 0, {"gAMA": LINEAR}),
        (CLASSES, 2, 3, {"PLTE": PALETTE[:12], "tRNS": b"\0"}),
        (CLASSES, 8, 3, {"PLTE": PALETTE}),
        (CLASSES.repeat(3, -1), 8, 2, {}),
    ]
    for i, (pixels, bits, colour_type, chunks) in enumerate(kinds):
        save_png(f"{i}_x.png", CLASSES, 8, 0)
        save_png(f"{i}_mask.png", pixels, bits, colour_type, **chunks)
    np.testing.assert_array_equal(seen(MASKS, "labels"), [planes(kind[0])[:1] for kind in kinds])


@pytest.mark.parametrize(
    ("pixels", "kind", "expected"),
    [
        (DEEP[..., :3] % 4, "PNG", "holds colours, and not class numbers"),
        (np.dstack([0 * CLASSES, CLASSES]), "PNG", "varies only in its alpha channel"),
        (CLASSES[..., 0], "JPEG", "compression changes class numbers"),
    ],
)
def test_masks_without_class_numbers_are_refused(pixels, kind, expected):
    save_png("a_x.png", CLASSES, 8, 0)
    Image.fromarray(pixels.astype("u1")).save("a_mask.png", kind)
    assert expected in fault(MASKS, "labels")


def test_colours_are_no_axis_of_space():
    save_png("a.png", DEEP[..., :3], 16, 2)
    assert "Set volumes { num_dims: 2 }" in fault(files_reader("volumes", "data_filename: 'a.png'"))
