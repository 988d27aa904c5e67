"""To and from SimpleITK, which indexes i, j, k where we index k, j, i."""

import contextlib
from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Grid, Volume, affine


def grid_of(image: sitk.Image) -> Grid:
    """The grid of an image's first three axes."""
    rank = image.GetDimension()
    steps = (np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing())[:3, :3]
    return Grid(tuple(image.GetSize()[2::-1]), affine(steps[:, ::-1], image.GetOrigin()[:3]))


def to_itk(volume: Volume) -> sitk.Image:
    array = volume.array.astype(np.uint8) if volume.array.dtype == bool else volume.array
    image = sitk.GetImageFromArray(array, isVector=False)
    image.SetOrigin(volume.grid.world_from_index[:3, 3].tolist())
    image.SetSpacing(volume.grid.spacing_mm[::-1].tolist())
    image.SetDirection(volume.grid.directions[:, ::-1].ravel().tolist())
    return image


@contextlib.contextmanager
def reading(role: str) -> Iterator[None]:
    """Turn ITK's failure to read into one message, without its warnings and source lines."""
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].rpartition("): ")[2].removeprefix("sitk::ERROR: ")
        raise InputError(f"Cannot read {role}: {cause}") from error
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)
