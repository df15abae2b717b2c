"""Files that each format's usual library wrote give that library's values and geometry."""

from pathlib import Path

import netCDF4
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from ome_zarr.format import FormatV04, FormatV05
from ome_zarr.io import parse_url
from ome_zarr.writer import write_multiscale
from scans import DIRECTION, itk_image, ras_affine

import tilewise as tw

X = np.random.default_rng(0).integers(-900, 900, (5, 37, 41)).astype(np.int16)


def assert_reads(path, expected, key=""):
    array = tw.open(path, key)
    np.testing.assert_array_equal(array, np.asarray(expected, np.float32), strict=True)
    box = tuple(slice(extent // 3, extent - extent // 4) for extent in array.shape)
    np.testing.assert_array_equal(array[box], np.asarray(expected, np.float32)[box])
    return array


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f2", "f4", "f8", "?"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True, "rowsperstrip": 7},
        {"compression": "zlib", "tile": (16, 32)},
        {"metadata": None},
    ],
    ids=str,
)
def test_tiff_stacks(dtype, options):
    tifffile.imwrite("x.tif", (X % 200).astype(dtype), **options)
    assert_reads("x.tif", tifffile.imread("x.tif"))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((37, 41), {}),
        ((2, 1, 5, 9, 11), {}),
        ((3, 9, 11), {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 9, 11, 3), {"photometric": "rgb"}),
        ((5, 2, 9, 11), {"imagej": True}),
        ((5, 9, 11), {"imagej": True, "truncate": True}),
        ((5, 9, 11), {"truncate": True}),
        ((2, 5, 9, 11), {"ome": True, "metadata": {"axes": "CZYX"}}),
        ((2, 5, 2, 9, 11), {"ome": True, "metadata": {"axes": "TZCYX"}}),
        ((5, 9, 11), {"compression": "zlib", "predictor": True}),
    ],
    ids=str,
)
def test_tiff_axes(shape, options):
    tifffile.imwrite("x.tiff", np.resize(X, shape).astype("u1"), **options)
    assert_reads("x.tiff", tifffile.imread("x.tiff"))


def test_tiff_spacing_and_images():
    metadata = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("j.tif", X, imagej=True, resolution=(2, 4), metadata=metadata)
    assert tw.open("j.tif").spacing == (2.5, 0.25, 0.5)
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
    with tifffile.TiffWriter("o.ome.tif") as file:
        file.write(X, subifds=1, metadata=sizes | {"Name": "first"})
        file.write(X[:, ::2, ::2], subfiletype=1)
        file.write(-X, metadata=sizes | {"Name": "second"})
    assert assert_reads("o.ome.tif", X, "first").spacing == (3, 0.25, 0.5)
    assert_reads("o.ome.tif", -X, "second")
    with pytest.raises(tw.InputError, match=r"first.*second"):
        tw.open("o.ome.tif")


def test_appended_and_unequal_pages():
    for plane in X:
        tifffile.imwrite("x.tif", plane, append=True)
    assert_reads("x.tif", X)
    tifffile.imwrite("x.tif", X[0, 1:], append=True)
    with pytest.raises(tw.InputError, match="different sizes"):
        tw.open("x.tif")


@pytest.mark.parametrize("name", ["x.mha", "x.mhd", "x.nrrd", "x.nhdr"])
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])
def test_files_of_simpleitk(name, is_compressed, dtype):
    image = itk_image(X.astype(dtype))
    SimpleITK.WriteImage(image, name, is_compressed)
    order = [2, 1, 0] if ".m" in name else [0, 1, 2]
    array = assert_reads(name, X.astype(dtype).T.transpose(order))
    np.testing.assert_allclose(array.affine, ras_affine(image)[:, [*order, 3]], atol=1e-5)
    assert array.spacing == pytest.approx(np.array(image.GetSpacing())[order])


def test_vector_images():
    image = SimpleITK.GetImageFromArray(np.stack([X, -X], -1), isVector=True)
    for name in ("x.mha", "x.nrrd"):
        SimpleITK.WriteImage(image, name)
    assert_reads("x.mha", SimpleITK.GetArrayFromImage(image))
    assert assert_reads("x.nrrd", nrrd.read("x.nrrd")[0]).spacing == (None, 1, 1, 1)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "ascii"])
@pytest.mark.parametrize("dtype", ["<i2", ">f4"])
def test_files_of_pynrrd(encoding, dtype):
    steps = DIRECTION * [[1], [2], [3]]
    header = {"space": "RAS", "space directions": steps, "space origin": [4, 5, 6]}
    nrrd.write("x.nrrd", X.astype(dtype), header | {"encoding": encoding})
    array = assert_reads("x.nrrd", nrrd.read("x.nrrd")[0])
    np.testing.assert_allclose(array.affine[:3], np.c_[steps.T, [4, 5, 6]], atol=1e-9)


@pytest.mark.parametrize(
    "kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
)
@pytest.mark.parametrize("is_unlimited", [False, True])
def test_netcdf(kind, is_unlimited):
    with netCDF4.Dataset("x.nc", "w", format=kind) as file:
        for name, extent, step in zip("zyx", X.shape, (4, 0.5, 0.25), strict=True):
            file.createDimension(name, None if is_unlimited and name == "z" else extent)
            file.createVariable(name, "f8", name)[:] = 7 + step * np.arange(extent)
        packed = file.createVariable("heat", "i2", tuple("zyx"), fill_value=-999)
        packed.scale_factor, packed.add_offset = 0.5, 3.0
        packed[:] = np.ma.masked_array(X / 2, X > 800)
        file.createVariable("wind", "f4", tuple("zyx"))[:4] = X[:4]
    with netCDF4.Dataset("x.nc") as file:
        for key in ("heat", "wind"):
            array = assert_reads("x.nc", file[key][:].astype("f4").filled(np.nan), key)
            assert array.spacing == (4, 0.5, 0.25)
    with pytest.raises(tw.InputError, match=r"heat.*wind"):
        tw.open("x.nc")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [FormatV04, FormatV05])
def test_ome_zarr(version):
    levels = [X[None], X[None, :, ::2, ::2]]
    steps = [[{"type": "scale", "scale": [1, 3, k / 2, k / 4]}] for k in (1, 2)]
    group = zarr.group(parse_url("x.ome.zarr", "w", fmt=version()).store)
    write_multiscale(levels, group, fmt=version(), axes="czyx", coordinate_transformations=steps)
    second = sorted(zarr.open_group("x.ome.zarr"))[1]
    assert assert_reads("x.ome.zarr", levels[0]).spacing == (None, 3, 0.5, 0.25)
    assert assert_reads("x.ome.zarr", levels[1], second).spacing == (None, 3, 1, 0.5)


def write_netcdf(path):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", X.size)
        file.createVariable("v", "i2", "x")[:] = X.ravel()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.tif", lambda path: tifffile.imwrite(path, X)),
        ("x.tif", lambda path: tifffile.imwrite(path, X, metadata=None, compression="zlib")),
        ("x.tif", lambda path: tifffile.imwrite(path, X, imagej=True)),
        ("x.ome.tif", lambda path: tifffile.imwrite(path, X)),
        ("x.nrrd", lambda path: nrrd.write(path, X)),
        ("x.nrrd", lambda path: SimpleITK.WriteImage(itk_image(X), path)),
        ("x.mha", lambda path: SimpleITK.WriteImage(itk_image(X), path)),
        ("x.mha", lambda path: SimpleITK.WriteImage(itk_image(X), path, True)),
        ("x.nc", write_netcdf),
    ],
)
@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.9])
def test_a_truncated_file_is_refused(name, write, share, capfd):
    write(name)
    contents = Path(name).read_bytes()
    Path(name).write_bytes(contents[: int(share * len(contents))])
    with pytest.raises(tw.InputError, match=name):
        np.asarray(tw.open(name))
    assert capfd.readouterr() == ("", "")
