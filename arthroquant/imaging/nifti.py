"""Faults that ITK's NIfTI reader hides: it pads a cut-off file, turns NaN into 0, and bends the geometry."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from arthroquant.errors import InputError

FLOAT_TYPES = {"16": "f4", "64": "f8"}  # NIfTI's datatype codes
HEADER_SIZES = (348, 540)  # The first field of NIfTI-1 and NIfTI-2, which shows the byte order.
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns

# Otherwise ITK refuses axes that are a hair off square. `check_geometry` refuses those that are far off.
os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "1")


def place_nifti(image: sitk.Image, role: str) -> None:
    """Take the geometry from the sform where ITK squared its axes, or scaled them by `pixdim` for want of a qform."""
    if image.GetMetaData("sform_code") == "0" or (rank := image.GetDimension()) < 3:
        return
    sform = np.array([image.GetMetaData(f"srow_{axis}").split() for axis in "xyz"], float) * [[-1], [-1], [1]]
    sform *= MM_PER_UNIT.get(int(image.GetMetaData("xyzt_units") or 0) % 8, 1.0)
    if not (np.isfinite(sform).all() and np.linalg.det(sform[:, :3])):
        if image.GetMetaData("qform_code") == "0":
            raise InputError(f"The header of {role} gives no voxel spacing. Convert the scan again.")
        return
    spacing_mm = np.linalg.norm(sform[:, :3], axis=0)
    directions = np.eye(rank)
    directions[:3, :3] = sform[:, :3] / spacing_mm
    skewed = not np.allclose(directions.T @ directions, np.eye(rank), 0, 1e-4)
    if skewed or (image.GetMetaData("qform_code") == "0" and not np.allclose(spacing_mm, image.GetSpacing()[:3], 1e-4)):
        image.SetSpacing([*spacing_mm, *image.GetSpacing()[3:]])
        image.SetOrigin([*sform[:, 3], *image.GetOrigin()[3:]])
        image.SetDirection(directions.ravel().tolist())


def check_nifti(path: Path, image: sitk.Image, role: str) -> None:
    name = path.name.lower()
    if not name.endswith((".nii", ".nii.gz")):
        return
    start = int(float(image.GetMetaData("vox_offset")))
    count = image.GetNumberOfPixels() * image.GetNumberOfComponentsPerPixel()
    end = start + image.GetNumberOfPixels() * int(image.GetMetaData("bitpix")) // 8
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
            content = file.read(end)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"Cannot read {role}: the file is damaged or cut short.") from error
    if len(content) < end:
        raise InputError(f"Cannot read {role}: the file is cut short.")
    if (kind := FLOAT_TYPES.get(image.GetMetaData("datatype"))) and count == image.GetNumberOfPixels():
        order = "<" if int.from_bytes(content[:4], "little") in HEADER_SIZES else ">"
        if not np.isfinite(np.frombuffer(content, order + kind, count, start)).all():
            raise InputError(f"There are NaN or infinite values in {role}.")
