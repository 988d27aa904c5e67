"""One volume from DICOM files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from arthroquant.errors import InputError
from arthroquant.imaging.frames import DAMAGE, Frame, Source
from arthroquant.imaging.frames import header_tags as header_tags
from arthroquant.imaging.itk import reading
from arthroquant.imaging.limits import check_stored
from arthroquant.imaging.series import Stack, find_stacks
from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import map_threads

UNCOMPRESSED = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
PIXEL_DATA_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")  # In either byte order.
MOST_CHOICES_SHOWN = 20


def read_dicom(source: Path, role: str, series: str = "") -> Volume:
    """Read a file, or a folder and its subfolders: the stack with the label `series`, or else the only one."""
    stack = _chosen(find_stacks(source, role), role, series)
    frames, grid = stack.placed(role)
    files: dict[Source, list[Frame]] = defaultdict(list)
    for frame in frames:
        files[frame.source].append(frame)
    with reading(role):
        decoded = map_threads(lambda file: _pixels(file, files[file], role), files)
    slices = {
        (file, index): pixels for file, each in zip(files, decoded, strict=True) for index, pixels in each.items()
    }
    return Volume(np.stack([slices[frame.source, frame.index] for frame in frames]), grid, tags=stack.tags)


def _chosen(stacks: list[Stack], role: str, series: str) -> Stack:
    # Scouts and screenshots are passed over. A series with a fault is not: it may be the one that was meant.
    volumes = [stack for stack in stacks if not stack.no_volume] or stacks
    found = [stack for stack in stacks if stack.label == series] if series else volumes
    if len(found) == 1:
        return found[0]
    if all(stack.no_volume for stack in volumes) and not series:
        raise InputError(
            f"None of the {len(stacks)} series of {role} is a 3D volume. The first: {stacks[0].no_volume}."
        )
    choices = "; ".join(
        f"#{stack.label} ({stack.plane}, {len(stack.frames)} slices, echo time {stack.tags.get('echo_ms', '?')} ms)"
        for stack in volumes[:MOST_CHOICES_SHOWN]
    )
    cause = f"There is no series #{series} in" if series else "Several series or echoes make up"
    raise InputError(
        f"{cause} {role}. Add one to the path, as in FOLDER/#{volumes[0].label}: {choices}. "
        "`arthroquant dicom list FOLDER` describes them all."
    )


def _pixels(file: Source, frames: list[Frame], role: str) -> dict[int, Array]:
    """These frames of a file, rescaled. pydicom is the quicker; GDCM has the decoders that pydicom lacks."""
    check_stored(file.frame_count * file.shape[0] * file.shape[1], file.path, role)
    # GDCM would give every frame of a file the same rescaling.
    scaled_by_frame = file.frame_count > 1 and any(frame.slope_and_intercept != (1, 0) for frame in frames)
    by_pydicom = (file.syntax in UNCOMPRESSED and not file.inverted) or scaled_by_frame
    try:
        if by_pydicom:
            array = _decoded(file)
        else:
            array = sitk.GetArrayFromImage(sitk.ReadImage(str(file.path), imageIO="GDCMImageIO"))
        array = array.reshape(file.frame_count, *file.shape)
    except (*DAMAGE, AttributeError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {role}: the pixels of {file.path.name} are damaged, cut short, or in an unusual compression."
        ) from error
    slices = {}
    for frame in frames:
        pixels, (slope, intercept) = array[frame.index], frame.slope_and_intercept
        if (slope, intercept) != (1, 0):
            pixels = (pixels * slope + intercept if by_pydicom else pixels).astype(np.float32)
        slices[frame.index] = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return slices


def _decoded(file: Source) -> Array:
    with file.path.open("rb") as stream:
        stream.seek(file.header_bytes)
        start = stream.read(8)
        if start[:4] not in PIXEL_DATA_TAGS:
            raise EOFError
        if start[4:8] in (b"OB\0\0", b"OW\0\0", b"UN\0\0") and file.syntax != uid.ImplicitVRLittleEndian:
            stream.read(4)  # Where the type is stated, the length follows it.
        options: dict[str, Any] = file.pixel_options | {
            "pixel_keyword": "PixelData",
            "pixel_vr": "OB" if b"OB" in start else "OW",
        }
        return get_decoder(file.syntax).as_array(stream, **options)[0]
