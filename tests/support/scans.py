"""Scans with an oblique geometry, as SimpleITK and pydicom write them."""

from pathlib import Path

import numpy as np
import pydicom
import SimpleITK
from pydicom import uid

DIRECTION = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])


def itk_image(array, spacing=(0.5, 0.75, 2)):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing(spacing)
    image.SetOrigin((3, -4, 5))
    image.SetDirection(DIRECTION.ravel())
    return image


def ras_affine(image):
    """From the indices x, y and z."""
    steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return np.diag([-1, -1, 1, 1]) @ np.vstack([np.c_[steps, image.GetOrigin()], [0, 0, 0, 1]])


def save_series(folder, array, number=1, syntax=uid.ExplicitVRLittleEndian):
    """The files' names and instance numbers are shuffled. Returns the paths by position."""
    Path(folder).mkdir(exist_ok=True, parents=True)
    paths = []
    for z, name in enumerate(np.random.default_rng(number).permutation(len(array))):
        data = pydicom.Dataset()
        data.SOPClassUID, data.Modality = uid.CTImageStorage, "CT"
        data.SeriesInstanceUID = f"1.2.3.{number}"
        data.SeriesNumber, data.SeriesDescription = number, f"phase {number}"
        data.InstanceNumber = int(name)
        data.ImageOrientationPatient = DIRECTION.T[:2].ravel().tolist()
        data.ImagePositionPatient = [3, -4, 5 + 2 * z]
        data.PixelSpacing, data.SliceThickness = [0.75, 0.5], 3
        data.RescaleSlope, data.RescaleIntercept = 2, -1024
        data.set_pixel_data(array[z], "MONOCHROME2", 16)
        if syntax.is_compressed:
            data.compress(syntax)
        data.file_meta.TransferSyntaxUID = syntax
        paths.append(Path(folder, f"IM{number}{name:03}"))
        data.save_as(paths[-1], enforce_file_format=True)
    return paths
