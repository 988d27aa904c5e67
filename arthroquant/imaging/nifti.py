"""Two faults that ITK's NIfTI reader hides: it pads a cut-off file, and turns NaN into 0."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from arthroquant.errors import InputError

FLOAT_TYPES = {"16": "f4", "64": "f8"}  # NIfTI's datatype codes
HEADER_SIZES = (348, 540)  # The first field of NIfTI-1 and NIfTI-2, which shows the byte order.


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
