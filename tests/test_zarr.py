"""Zarr stores as zarr-python and xarray read them."""

import base64
import json
import shutil
import struct
import zipfile
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from samples import fault, files_reader, save_zarr, seen
from zarr.codecs import Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec
from zarr.codecs import numcodecs as wrapped

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SCAN = np.random.default_rng(10).integers(1, 250, (4, 6, 8))
MISSING = -7


def reader(pattern="*.zarr", settings=""):
    nan = f"replace_nan {{ value: {MISSING} }}"
    return files_reader("volumes", f"data_filename: '{pattern}' {nan} {settings}")


def version_2(*filters, **settings):
    return {"zarr_format": 2, "filters": filters, **settings}


SHARDS = {"chunks": (4, 6, 4), "serializer": ShardingCodec(chunk_shape=(2, 2, 2))}
CODECS = [
    ("<f4", version_2(compressors=numcodecs.LZ4())),
    ("<f8", version_2(numcodecs.Shuffle(8), compressors=numcodecs.BZ2())),
    ("<f4", version_2(numcodecs.Delta("<f4"), order="F")),
    ("u1", version_2(numcodecs.Delta("u1"), compressors=None)),
    (">i8", version_2(numcodecs.Delta(">i8", "<i2"), numcodecs.Shuffle(2))),
    ("<f4", version_2(numcodecs.BitRound(3))),
    ("<f8", version_2(numcodecs.Quantize(1, "<f8", "<f4"))),
    ("<f4", version_2(numcodecs.FixedScaleOffset(10, 7, "<f4", "<i2"), numcodecs.Delta("<i2"))),
    ("<f4", version_2(numcodecs.AsType("<f8", "<f4"))),
    ("?", version_2(numcodecs.PackBits())),
    ("<i2", version_2(numcodecs.CRC32(), numcodecs.Adler32(location="end"), numcodecs.CRC32C())),
    ("u1", version_2(numcodecs.Zlib(), compressors=numcodecs.Blosc())),
    ("<f4", {"compressors": [wrapped.Shuffle(elementsize=4), wrapped.LZ4(), wrapped.CRC32()]}),
    ("<i4", {"filters": [wrapped.Delta(dtype="int32")], "compressors": wrapped.Zlib()}),
    ("<f8", {"filters": [wrapped.FixedScaleOffset(offset=3, scale=10, astype="int16")]}),
    ("<f4", {"filters": [wrapped.BitRound(keepbits=4)], "shards": (4, 6, 8)}),
    ("<f4", SHARDS | {"compressors": [GzipCodec(), Crc32cCodec()]}),
    ("<f4", SHARDS | {"filters": [TransposeCodec(order=(2, 0, 1))], "compressors": None}),
]


def test_codecs_and_filters_give_what_zarr_reads():
    expected = []
    for i, (dtype, settings) in enumerate(CODECS):
        values = {"f": SCAN / 7, "b": SCAN % 2}.get(np.dtype(dtype).kind, SCAN)
        save_zarr(f"{i:02}.zarr", values.astype(dtype), **settings)
        expected.append(zarr.open_array(f"{i:02}.zarr")[...])
    found = seen(reader(), "samples", "--split=height=2", ranks=2)
    for row, values, wanted in zip(CODECS, found[:, 0], expected, strict=True):
        np.testing.assert_array_equal(values, wanted, err_msg=str(row))


def edit(path, change):
    metadata = json.loads(Path(path).read_text())
    change(metadata)
    Path(path).write_text(json.dumps(metadata))


def test_nested_chunks_need_no_separator():
    save_zarr("a.zarr", SCAN, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    edit("a.zarr/.zarray", lambda metadata: metadata.pop("dimension_separator"))
    np.testing.assert_array_equal(seen(reader())[0, 0], SCAN)


def test_zip_stores_and_groups_under_any_name():
    Path("stores").mkdir()
    for name, version, method in [("a", 2, zipfile.ZIP_STORED), ("b", 3, zipfile.ZIP_DEFLATED)]:
        with zarr.storage.ZipStore(f"stores/{name}.zip", mode="w", compression=method) as store:
            array = zarr.create_array(store, name="g/x", data=SCAN + 1, zarr_format=version)
            array[...] = SCAN
    save_zarr("c.zarr", SCAN, name="g/x")
    shutil.make_archive("stores/c.zarr", "zip", ".", "c.zarr")
    save_zarr("stores/d", SCAN, name="g/x")
    for settings in ["", "volumes { data_key: '/g/x' }"]:
        np.testing.assert_array_equal(seen(reader("stores/*", settings))[:, 0], [SCAN] * 4)


def test_a_large_shard_in_a_zip_store():
    scan = np.arange(96.0**3).reshape(96, 96, 96)
    with zarr.storage.ZipStore("a.zip", mode="w") as store:
        zarr.create_array(store, data=scan, chunks=(32,) * 3, shards=scan.shape, compressors=None)
    crop = "transforms { crop_or_pad { size: [2, 2, 40] } }"
    np.testing.assert_array_equal(seen(reader("a.zip", crop))[0, 0], scan[47:49, 47:49, 28:68])


AXES = {"_ARRAY_DIMENSIONS": ["z", "y", "x"]}
PACKING = {"scale_factor": 0.5, "add_offset": 100}
BASE64 = base64.standard_b64encode(struct.pack("<d", -99)).decode()
ATTRIBUTES = [
    (2, "i2", -99, AXES | PACKING, [MISSING, 100, 102]),
    (2, "f4", -99, AXES, [MISSING, 0, 4]),
    (2, "f4", -99, {}, [-99, 0, 4]),
    (2, "i2", 0, AXES, [-99, 0, 4]),
    (2, "i2", 0, AXES | PACKING, [50.5, MISSING, 102]),
    (2, "i1", 0, {"_Unsigned": "true", "missing_value": [4]}, [157, 0, MISSING]),
    (3, "i2", 0, PACKING | {"_FillValue": -99}, [MISSING, 100, 102]),
    (3, "f4", 0, {"_FillValue": BASE64}, [MISSING, 0, 4]),
    (3, "f4", 0, {"missing_value": np.nan, "range": [-np.inf, np.inf], "a": '"NaN'}, [-99, 0, 4]),
]


def test_cf_attributes_are_applied():
    for i, (version, dtype, fill, attributes, _) in enumerate(ATTRIBUTES):
        stored = np.array([[[-99, 0, 4]]], dtype)
        save_zarr(f"{i}.zarr", stored, zarr_format=version, fill_value=fill, attributes=attributes)
    assert seen(reader())[:, 0, 0, 0].tolist() == [row[-1] for row in ATTRIBUTES]


def test_an_absent_chunk_is_missing_data_unless_there_is_a_fill_value():
    save_zarr("a.zarr", SCAN, zarr_format=2, fill_value=None)
    Path("a.zarr/0.0.0").unlink()
    save_zarr("b.zarr", SCAN.astype("f4"))
    edit("b.zarr/zarr.json", lambda metadata: metadata.update(fill_value="0x40200000"))
    Path("b.zarr/c/0/0/0").unlink()
    assert seen(reader())[:, 0, 0, 0, 0].tolist() == [MISSING, 2.5]


def test_lost_or_damaged_chunks_are_refused():
    save_zarr("a.zarr", SCAN, zarr_format=2, compressors=numcodecs.CRC32())
    chunk = Path("a.zarr/0.0.0")
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"!")
    assert "crc32 fails on it" in fault(reader())
    chunk.unlink()
    chunk.symlink_to("nowhere")
    assert "cannot read 'a.zarr/0.0.0'" in fault(reader())
    Path("a.zip").write_bytes(b"PK\3\4" + bytes(40))
    assert "'a.zip' is truncated" in fault(reader("a.zip"))
