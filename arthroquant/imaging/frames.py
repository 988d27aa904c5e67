"""What a DICOM header says of each slice in its file, whether classic or enhanced multi-frame."""

import re
import struct
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels.utils import as_pixel_options

from arthroquant.errors import InputError
from arthroquant.imaging.io import is_dicom
from arthroquant.imaging.limits import check_size
from arthroquant.imaging.sides import CONFLICT_TAG

DAMAGE = (OSError, EOFError, ValueError, TypeError, struct.error, zlib.error, BytesLengthException, InvalidDicomError)
MR_IMAGES = (pydicom.uid.MRImageStorage, pydicom.uid.EnhancedMRImageStorage)
TIMES = {
    "echo_ms": ("EchoTime", "MREchoSequence", "EffectiveEchoTime"),
    "repetition_ms": ("RepetitionTime", "MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "inversion_ms": ("InversionTime", "MRModifierSequence", "InversionTimes"),
}
"""Each tag's field in a classic file, then its group and field in an enhanced one."""

Numbers = tuple[float, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """One file."""

    path: Path
    frame_count: int
    shape: tuple[int, int]
    syntax: str
    inverted: bool
    is_picture: bool
    """In colour, or a segmentation: no scan."""
    series: str
    number: str
    description: str
    header_bytes: int
    pixel_options: dict[str, Any]
    """What pydicom needs to decode the pixels, so that the header is parsed only once."""


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice. Geometry that the header lacks is empty."""

    source: Source
    index: int
    position_mm: Numbers
    orientation: Numbers
    pixel_mm: Numbers
    slope_and_intercept: tuple[float, float]
    kind: str
    """The image type, which tells magnitude from phase and water from fat."""
    tags: dict[str, str]


def read_header(file: Path | BinaryIO) -> pydicom.Dataset:
    return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def read_frames(path: Path, role: str) -> list[Frame]:
    """Nothing for a file that holds no DICOM image."""
    try:
        if not is_dicom(path, role):
            return []
        # pydicom warns of each value that bends the standard.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = read_header(file)
            if header.get("Rows") and header.get("Columns"):
                return _frames(header, path, file.tell(), role)
            if not len(header) or header.file_meta.get("MediaStorageSOPClassUID") in MR_IMAGES:
                raise EOFError("it is cut short")
            return []
    except InputError:
        raise
    except (*DAMAGE, NotImplementedError, MemoryError) as error:
        raise InputError(f"Cannot read {role}: {path.name} is damaged ({error}).") from error


def _frames(header: Any, path: Path, header_bytes: int, role: str) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    check_size((count, header.Rows, header.Columns), role)
    source = Source(
        path,
        count,
        (header.Rows, header.Columns),
        str(header.file_meta.get("TransferSyntaxUID", "")),
        header.get("PhotometricInterpretation") == "MONOCHROME1",
        header.get("SamplesPerPixel", 1) != 1 or header.get("Modality") in ("SEG", "RTDOSE"),
        str(header.get("SeriesInstanceUID", "")),
        str(int(header.get("SeriesNumber") or 0)),
        str(header.get("SeriesDescription") or ""),
        header_bytes,
        as_pixel_options(header),
    )
    frames = []
    for index in range(count):
        groups = _groups(header, index)
        position, orientation, pixel, slope, intercept = (
            tuple(map(float, _values(header, groups, name, group)))
            for name, group in (
                ("ImagePositionPatient", "PlanePositionSequence"),
                ("ImageOrientationPatient", "PlaneOrientationSequence"),
                ("PixelSpacing", "PixelMeasuresSequence"),
                ("RescaleSlope", "PixelValueTransformationSequence"),
                ("RescaleIntercept", "PixelValueTransformationSequence"),
            )
        )
        kind = [
            *_values(header, groups, "ImageType", "MRImageFrameTypeSequence", "FrameType"),
            *_values(header, groups, "ComplexImageComponent", "MRImageFrameTypeSequence"),
        ]
        rescale = (slope[0] if any(slope) else 1.0, intercept[0] if intercept else 0.0)
        frames.append(
            Frame(source, index, position, orientation, pixel, rescale, " ".join(kind), header_tags(header, index))
        )
    return frames


def _groups(header: Any, index: int) -> list[Any]:
    """The functional groups that describe a frame of an enhanced file, its own first."""
    own, shared = (header.get(f"{name}FunctionalGroupsSequence") or [] for name in ("PerFrame", "Shared"))
    return [sequence[at] for sequence, at in ((own, index), (shared, 0)) if at < len(sequence)]


def _values(header: Any, groups: list[Any], name: str, group: str, name_in_group: str = "") -> list[Any]:
    places = [(each[group][0], name_in_group or name) for each in groups if each.get(group)]
    for dataset, field in (*places, (header, name)):
        if (value := dataset.get(field)) not in (None, ""):
            return [value] if isinstance(value, str | float | int) else list(value)
    return []


def header_tags(header: pydicom.Dataset, index: int = 0) -> dict[str, str]:
    """The only fields that leave a DICOM header: the side, and the echo, repetition and inversion times."""
    groups = _groups(header, index)
    times = {tag: _values(header, groups, *fields) for tag, fields in TIMES.items()}
    tags = {tag: f"{float(values[0]):g}" for tag, values in times.items() if values and float(values[0])}
    letters = {
        *_values(header, groups, "ImageLaterality", "FrameAnatomySequence", "FrameLaterality"),
        header.get("Laterality"),
        *re.findall(r"_(L(?=EFT$)|R(?=IGHT$))", str(header.get("SeriesDescription", "")).upper()),
    }
    sides = [side for side in ("left", "right") if side[0].upper() in letters]
    if len(sides) == 2:
        tags[CONFLICT_TAG] = "yes"
    elif sides:
        tags["side"] = sides[0]
    return tags
