"""HDF5 and NetCDF-4 files as h5py and xarray read them."""

from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
from samples import fault, files_reader, save_hdf5, seen

SCAN = np.random.default_rng(9).integers(1, 100, (4, 5, 6))
MISSING = -7


def reader(pattern="a.h5", settings=""):
    nan = f"replace_nan {{ value: {MISSING} }}"
    return files_reader("volumes", f"data_filename: '{pattern}' {nan} {settings}")


PACKED = {
    "scale and offset": (
        np.array([-32767, 0, 12], "i2"),
        {"scale_factor": 0.5, "add_offset": [250.0], "_FillValue": np.int16(-32767)},
        [MISSING, 250, 256],
    ),
    "several missing values": (
        np.array([1, 2, 3], "u1"),
        {"missing_value": [1, 3]},
        [MISSING, 2, MISSING],
    ),
    "a wider attribute": (
        np.array([1e20, 2, 3], "f4"),
        {"missing_value": 1e20},
        [MISSING, 2, 3],
    ),
    "unsigned": (
        np.array([-1, -2, 3], "i1"),
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "scale_factor": 2},
        [MISSING, 508, 6],
    ),
    "signed": (np.array([255, 2, 3], "u1"), {"_Unsigned": np.bytes_("false")}, [-1, 2, 3]),
}


@pytest.mark.parametrize("kind", PACKED)
def test_cf_attributes_are_applied(kind):
    stored, attributes, expected = PACKED[kind]
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("t", data=stored[None, None]).attrs.update(attributes)
    assert seen(reader()).ravel().tolist() == expected


def test_a_file_that_a_swmr_writer_holds_is_read():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file["t"] = SCAN
        file.swmr_mode = True
        np.testing.assert_array_equal(seen(reader())[0, 0], SCAN)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", 9.969209968386869e36), ("i2", -32767)])
def test_netcdf_needs_no_key_and_its_default_fill_is_missing(dtype, fill):
    with h5py.File("a.nc", "w") as file:
        field = file.create_dataset("t", SCAN.shape, dtype, fillvalue=fill)
        field[1:] = SCAN[1:]
        file["x"] = np.arange(6)
        file["x"].make_scale("x")
    found = seen(reader("a.nc"))[0, 0]
    np.testing.assert_array_equal(found[1:], SCAN[1:])
    assert (found[0] == MISSING).all()
    assert "has a NaN" in fault(files_reader("volumes", "data_filename: 'a.nc'"))


def test_user_blocks_bit_fields_enums_and_blosc():
    with h5py.File("0.mat", "w", userblock_size=1024) as file:
        file["x"] = SCAN
    with h5py.File("1.mat", "w") as file:
        bits = h5py.h5t.STD_B16BE
        dataset = h5py.h5d.create(file.id, b"x", bits, h5py.h5s.create_simple(SCAN.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, SCAN.astype(">u2"), bits)
    with h5py.File("2.mat", "w") as file:
        names = h5py.enum_dtype({f"class {i}": i for i in range(100)}, "u1")
        file.create_dataset("x", data=SCAN, dtype=names)
    with h5py.File("3.mat", "w") as file:
        blosc = {"compression": 32001, "compression_opts": (2, 2, 8, SCAN.nbytes)}
        dataset = file.create_dataset(
            "x", SCAN.shape, SCAN.dtype, chunks=SCAN.shape, allow_unknown_filter=True, **blosc
        )
        dataset.id.write_direct_chunk((0, 0, 0), numcodecs.Blosc().encode(SCAN))
    np.testing.assert_array_equal(seen(reader("*.mat"))[:, 0], [SCAN] * 4)


def save_virtual(path, source, rows=slice(None), fill=None):
    layout = h5py.VirtualLayout(SCAN.shape, SCAN.dtype)
    layout[rows] = h5py.VirtualSource(source, "scan", SCAN.shape)[rows]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("scan", layout, fill)


def save_indirect_files():
    Path("data").mkdir()
    save_hdf5("data/part.hdf5", SCAN)
    save_virtual("data/virtual.h5", "part.hdf5")
    save_virtual("data/nested.h5", "virtual.h5")
    with h5py.File("data/linked.h5", "w") as file:
        file["scan"] = h5py.ExternalLink("part.hdf5", "scan")
    save_hdf5("data/raw.h5", SCAN, external=[("raw.bin", 0, h5py.h5f.UNLIMITED)])


def test_entries_may_lie_in_other_files():
    save_indirect_files()
    np.testing.assert_array_equal(seen(reader("data/*.h5"))[:, 0], [SCAN] * 4)
    save_virtual("a.h5", "data/part.hdf5", slice(1, 4), fill=5)
    assert (seen(reader())[0, 0, 0] == 5).all()


def remove_part():
    Path("data/part.hdf5").unlink()


def save_unknown_filter():
    with h5py.File("data/new.h5", "w") as file:
        file.create_dataset("x", SCAN.shape, "f4", compression=40000, allow_unknown_filter=True)


FAULTS = [
    ("virtual.h5", remove_part, "its source 'part.hdf5' is missing"),
    ("nested.h5", remove_part, "'data/virtual.h5' is virtual, and its source"),
    ("virtual.h5", lambda: h5py.File("data/part.hdf5", "w").close(), "has no array 'scan'"),
    ("new.h5", lambda: save_virtual("data/new.h5", "part.hdf5", slice(1, 4)), "covers 30 of"),
    ("linked.h5", remove_part, "is a link to 'scan' in 'part.hdf5', which is missing"),
    ("raw.h5", lambda: Path("raw.bin").write_bytes(bytes(8)), "'raw.bin', which is missing or"),
    ("new.h5", save_unknown_filter, "(number 40000), which HDF5 lacks"),
    (
        "old.nc",
        lambda: Path("data/old.nc").write_bytes(b"CDF\1" + bytes(28)),
        "has the variables []",
    ),
    ("old.mat", lambda: Path("data/old.mat").write_text("MATLAB 5.0 MAT-file"), "with -v7.3"),
]


@pytest.mark.parametrize(("file", "damage", "expected"), FAULTS, ids=[row[2] for row in FAULTS])
def test_what_cannot_be_read_is_refused(file, damage, expected):
    save_indirect_files()
    damage()
    assert expected in fault(reader(f"data/{file}"))
