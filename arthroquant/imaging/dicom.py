"""One volume from a folder of DICOM files. Anything that could misplace a slice is refused."""

import re
import struct
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.errors import BytesLengthException, InvalidDicomError

from arthroquant.errors import InputError
from arthroquant.imaging.itk import grid_of, reading
from arthroquant.imaging.limits import check_size
from arthroquant.imaging.volume import Array, Grid, Volume, affine
from arthroquant.parallel import map_threads

SLICE_TOLERANCE = 0.1  # How far a slice may lie from its place in an even stack, in slice steps.
COPIED_FIELDS = {"EchoTime": "echo_ms", "RepetitionTime": "repetition_ms", "InversionTime": "inversion_ms"}


def read_dicom(folder: Path, role: str) -> Volume:
    """Read the one series in a folder and its subfolders."""
    slices = _only_series(_headers(folder, role), role)
    first = slices[0]
    check_size((len(slices) * int(first.get("NumberOfFrames") or 1), first.Rows, first.Columns), role)
    if len(slices) == 1:
        with reading(role):
            image = sitk.ReadImage(first.filename, imageIO="GDCMImageIO")
        return Volume(sitk.GetArrayFromImage(image), grid_of(image), tags=_tags(first))
    slices, grid = _stack(slices, role)

    def pixels(header: pydicom.FileDataset) -> Array:
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(header.filename, imageIO="GDCMImageIO")))

    with reading(role):
        return Volume(np.concatenate(map_threads(pixels, slices)), grid, tags=_tags(first))


def _headers(folder: Path, role: str) -> list[pydicom.FileDataset]:
    headers = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        try:
            header = pydicom.dcmread(str(path), stop_before_pixels=True)
        except InvalidDicomError:
            continue
        except (OSError, EOFError, ValueError, struct.error, BytesLengthException) as error:
            raise InputError(f"Cannot read {role}: {path.name} is damaged ({error}).") from error
        if "Rows" in header:
            headers.append(header)
    if not headers:
        raise InputError(f"Cannot read {role}: the folder holds no DICOM image.")
    return headers


def _only_series(headers: list[pydicom.FileDataset], role: str) -> list[pydicom.FileDataset]:
    series = defaultdict(list)
    for header in headers:
        series[header.get("SeriesInstanceUID"), header.get("EchoTime"), header.Rows, header.Columns].append(header)
    if len(series) > 1:
        choices = "; ".join(
            f"series {files[0].get('SeriesNumber', '?')} with echo time {echo} ms ({len(files)} files)"
            for (_, echo, *_), files in series.items()
        )
        raise InputError(f"Several series or echoes make up {role}: {choices}. Put one in a folder of its own.")
    return headers


def _stack(slices: list[pydicom.FileDataset], role: str) -> tuple[list[pydicom.FileDataset], Grid]:
    """The slices in order along their normal, and their grid."""
    for name, length in (("ImageOrientationPatient", 6), ("ImagePositionPatient", 3), ("PixelSpacing", 2)):
        if any(name not in header or length != header[name].VM for header in slices):
            raise InputError(f"The slices of {role} cannot be placed: {name} is missing.")
    orientations = np.array([header.ImageOrientationPatient for header in slices], float)
    if np.ptp(orientations, axis=0).max() > 1e-3:
        raise InputError(f"The slices of {role} lie in several planes, as a scout's do. Give one stack of slices.")
    along_row, along_column = orientations[0].reshape(2, 3)
    normal = np.cross(along_row, along_column)
    positions = np.array([header.ImagePositionPatient for header in slices], float)
    order = np.argsort(positions @ normal)
    positions = positions[order]
    gaps_mm = np.diff(positions @ normal)
    if gaps_mm.min() < 1e-3:
        raise InputError(
            f"Two slices of {role} lie at the same position: a file is repeated, or there are several phases."
        )
    even = positions[0] + np.outer(np.arange(len(slices)), normal * gaps_mm.mean())
    if np.linalg.norm(positions - even, axis=1).max() > SLICE_TOLERANCE * gaps_mm.mean():
        raise InputError(
            f"The slices of {role} do not form an even stack (steps of {gaps_mm.min():.2f} to {gaps_mm.max():.2f} mm): "
            "a slice is missing, or the stack is sheared."
        )
    row_mm, column_mm = map(float, slices[0].PixelSpacing)
    steps = np.column_stack([normal * gaps_mm.mean(), along_column * row_mm, along_row * column_mm])
    return [slices[at] for at in order], Grid(
        (len(slices), slices[0].Rows, slices[0].Columns), affine(steps, positions[0])
    )


def _tags(header: pydicom.FileDataset) -> dict[str, str]:
    tags = {name: f"{float(header[field].value):g}" for field, name in COPIED_FIELDS.items() if header.get(field)}
    described = re.search(r"_(L)EFT$|_(R)IGHT$", str(header.get("SeriesDescription", "")).upper())
    letter = header.get("ImageLaterality") or header.get("Laterality") or (described and described[0][1])
    if letter in ("L", "R"):
        tags["side"] = "left" if letter == "L" else "right"
    return tags
