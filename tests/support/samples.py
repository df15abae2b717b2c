"""Shows what a reader gives to the model, and writes volumes in each format."""

import shutil
from pathlib import Path

import h5py
import nibabel
import numpy as np
import zarr
from driver import data_layer, error_of, experiment, tilewise, train


def files_reader(name, settings, role="train"):
    return f'reader {{ name: "{name}" role: "{role}" fraction_of_data_to_use: 1 {settings} }}'


def transforms(*steps):
    return " ".join(f"transforms {{ {step} }}" for step in steps)


def watching(readers, fields, epochs=1):
    model = "".join(data_layer(field, field, "datatype: DOUBLE") for field in fields)
    model += "callback { dump_outputs { directory: 'seen' format: 'npy' } }"
    return experiment(model, readers, batch=2, epochs=epochs)


def dumped(field, mode="training"):
    files = Path("seen/trainer0/model0").glob(f"sgd.{mode}.*_{field}_output0.npy")
    in_order = sorted(files, key=lambda path: int(path.name.split(".")[5].split("_")[0]))
    return np.concatenate([np.load(path) for path in in_order])


def seen(readers, fields="samples", *flags, ranks=1, epochs=1):
    """Each field's samples, in the order of training. One field gives a bare array."""
    shutil.rmtree("seen", ignore_errors=True)
    train(watching(readers, fields.split(), epochs), *flags, ranks=ranks)
    arrays = [dumped(field) for field in fields.split()]
    return arrays[0] if len(arrays) == 1 else arrays


def fault(readers, fields="samples", *flags, ranks=1, status=2):
    Path("net.prototext").write_text(watching(readers, fields.split()))
    return error_of(tilewise("--prototext=net.prototext", *flags, ranks=ranks), status)


def save_hdf5(path, array, key="scan", **settings):
    with h5py.File(path, "a") as file:
        file.create_dataset(key, data=array, **settings)


def save_nifti(path, array, kind=nibabel.Nifti1Image, affine=None):
    order = ">" if array.dtype.byteorder == ">" else "<"
    header = kind.header_class(endianness=order)
    kind(array, np.eye(4) if affine is None else affine, header, dtype=array.dtype).to_filename(
        path
    )


def save_zarr(path, array, **settings):
    settings = {"chunks": tuple(-(-side // 2) for side in array.shape), **settings}
    zarr.create_array(path, shape=array.shape, dtype=array.dtype, **settings)[...] = array


def load_volume(path):
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return file["prediction"][...]
    if ".nii" in path:
        return np.asanyarray(nibabel.load(path).dataobj)
    return zarr.open_array(path)[...] if path.endswith(".zarr") else np.load(path)
