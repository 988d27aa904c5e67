"""Reading and writing scans, with the checks that every scan passes before any analysis."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.itk import grid_of, reading, to_itk
from arthroquant.imaging.limits import FEWEST_SLICES, FIELD_OF_VIEW_MM, check_size, check_stored
from arthroquant.imaging.nifti import check_nifti, place_nifti
from arthroquant.imaging.volume import Volume

PathLike = str | os.PathLike[str]
type ImageLike = PathLike | Volume | sitk.Image

DETACHED_HEADERS = (".nhdr", ".mhd", ".hdr")
SPACING_FIELDS = {
    ".nrrd": rb"(?im)^(space directions|spacings):.*\d",
    ".nhdr": rb"(?im)^(space directions|spacings):.*\d",
    ".mha": rb"(?m)^Element(Spacing|Size) *=",
    ".mhd": rb"(?m)^Element(Spacing|Size) *=",
}
HEADER_BYTES = 100_000
TAG_PREFIX = "ArthroQuant_"  # How a volume's tags are kept in an NRRD or MHA header.


def load_scan(source: ImageLike, role: str = "the scan") -> Volume:
    """A checked scan from a file, a DICOM folder, a SimpleITK image or a `Volume`. `role` names it in errors."""
    role = described(source, role)
    if isinstance(source, Volume):
        volume = source
    elif isinstance(source, sitk.Image):
        volume = from_itk(source, role)
    else:
        volume = _read_scan(*split_series(source), role)
    check_geometry(volume, role)
    if volume.array.dtype.kind not in "buif":
        raise InputError(f"Expected one real value per voxel in {role}; found {volume.array.dtype}.")
    low, high = volume.array.min(), volume.array.max()
    if not np.isfinite([low, high]).all():
        raise InputError(f"There are NaN or infinite values in {role}.")
    if low == high:
        raise InputError(f"There is no picture in {role}: every voxel is {low:g}.")
    return volume


def split_series(source: PathLike) -> tuple[Path, str]:
    """The file or folder, and the label of the DICOM series that a path such as `exam/#5` chooses in it."""
    path = Path(source)
    chooses = re.fullmatch(r"#-?[\d.]+", path.name) and not os.path.exists(path)  # noqa: PTH110
    return (path.parent, path.name[1:]) if chooses else (path, "")


@contextlib.contextmanager
def readable(role: str) -> Iterator[None]:
    """A file that the system will not open, as when it is locked or another user's, is bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {role}: {error.strerror or error}.") from error


def is_dicom(path: Path, role: str) -> bool:
    """By content, whatever the name. Old files have no preamble and start with an element of group 8."""
    with readable(role), path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(re.match(rb"\x08\x00[\x00\x05\x08\x16]\x00", start))


def _read_scan(path: Path, series: str, role: str) -> Volume:
    if path.is_dir() or (path.is_file() and is_dicom(path, role)):
        from arthroquant.imaging.dicom import read_dicom

        return read_dicom(path, role, series)
    return from_itk(read_file(path, role), role)


def described(source: object, role: str) -> str:
    """The role of an input, with its path if it has one."""
    return f"{role} ({os.fspath(source)})" if isinstance(source, str | os.PathLike) else role


def read_file(path: Path, role: str) -> sitk.Image:
    if not path.is_file():
        raise InputError(f"Cannot read {role}: {'it is a folder' if path.is_dir() else 'there is no such file'}.")
    if is_dicom(path, role):
        raise InputError(f"Cannot read {role}: it is DICOM. Load it in Slicer, and save it as .seg.nrrd.")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with reading(role):
        reader.ReadImageInformation()
        check_size((*reader.GetSize(), reader.GetNumberOfComponents()), role)
        if path.suffix.lower() not in DETACHED_HEADERS:
            check_stored(math.prod(reader.GetSize()), path, role)
        image = reader.Execute()
    if image.HasMetaDataKey("nifti_type"):
        check_nifti(path, image, role)
        place_nifti(image, role)
    if set(image.GetSpacing()) == {1.0} and _lacks_spacing(path, image):
        raise InputError(f"The header of {role} gives no voxel spacing. Convert the scan again, from its DICOM files.")
    return image


def _lacks_spacing(path: Path, image: sitk.Image) -> bool:
    """ITK puts 1 mm for a spacing that the file does not state."""
    if image.HasMetaDataKey("nifti_type"):
        return {image.GetMetaData("qform_code"), image.GetMetaData("sform_code")} == {"0"}
    if field := SPACING_FIELDS.get(path.suffix.lower()):
        with path.open("rb") as file:
            return not re.search(field, file.read(HEADER_BYTES))
    return path.suffix.lower() in (".tif", ".tiff")


def from_itk(image: sitk.Image, role: str = "the image") -> Volume:
    """The image's voxels. Several components per voxel become a fourth axis, which `check_geometry` refuses."""
    size = image.GetSize()
    if len(size) < 3 or any(length > 1 for length in size[3:]):
        raise InputError(f"Expected one 3D volume as {role}; found {len(size)}D, {' x '.join(map(str, size))} voxels.")
    array = sitk.GetArrayFromImage(image)[(0,) * (len(size) - 3)]
    keys = [key for key in image.GetMetaDataKeys() if key.startswith(TAG_PREFIX)]
    return Volume(array, grid_of(image), tags={key.removeprefix(TAG_PREFIX): image.GetMetaData(key) for key in keys})


def check_geometry(volume: Volume, role: str) -> None:
    shape = volume.array.shape
    if len(shape) > 3:
        raise InputError(f"Expected one value per voxel in {role}; found {shape[3]} (a colour or vector image).")
    if len(shape) < 3 or min(shape) < FEWEST_SLICES:
        raise InputError(
            f"Expected a 3D volume as {role}; found a 2D or empty image, {' x '.join(map(str, shape[::-1]))} voxels. "
            "For DICOM, give the folder."
        )
    check_size(shape, role)
    extent_mm = volume.grid.extent_mm
    if not FIELD_OF_VIEW_MM[0] <= extent_mm.min() <= extent_mm.max() <= FIELD_OF_VIEW_MM[1]:
        found = " x ".join(f"{length:g}" for length in extent_mm[::-1])
        raise InputError(f"The field of view of {role} is {found} mm. Is its spacing in millimetres?")
    thinnest, middle, _ = sorted(shape)
    # No joint is scanned as a wide, thin slab of 1 mm cubes: that is a stack of thick slices saved from a bare array.
    if (volume.grid.spacing_mm == 1).all() and middle >= max(5 * thinnest, 128):
        raise InputError(
            f"The voxel spacing of {role} seems lost: {thinnest} slices of {middle} pixels, all exactly 1 mm. "
            "Convert the scan again, from its DICOM files."
        )
    directions = volume.grid.directions
    if not abs(directions.T @ directions - np.eye(3)).max() < 0.01:
        raise InputError(f"The axes of {role} are not at right angles. Resample it onto a regular grid.")


def write_volume(
    volume: Volume, path: PathLike, *, compress: bool = True, header: Mapping[str, str] | None = None
) -> None:
    """Write in the format that the file's ending names."""
    image = to_itk(volume)
    for key, value in ({TAG_PREFIX + key: value for key, value in volume.tags.items()} | dict(header or {})).items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, os.fspath(path), useCompression=compress, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(f"Cannot write {os.fspath(path)}.") from error
