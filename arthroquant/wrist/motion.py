"""How the hand moved between two scans of one exam."""

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.resample import grown, resample, shared_fraction
from arthroquant.imaging.volume import Array, Volume
from arthroquant.registration.engine import align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

CONTEXT_MM = 10.0
LEVEL_VOXELS = 400_000
_SETTINGS = RegistrationParameters(transform="rigid", metric="mutual-information", search_degrees=20)


def check_same_exam(t1: Volume, post: Volume, role: str) -> None:
    if max(shared_fraction(t1.grid, post.grid), shared_fraction(post.grid, t1.grid)) < 0.1:
        raise InputError(f"The T1 scan and {role} do not overlap. Are they of the same exam?")


def align_to_t1(t1: Volume, post: Volume, bones: Volume, role: str) -> tuple[Array, float]:
    """Rigid alignment by mutual information around the bones: the matrix from the T1's points, and its quality."""
    corners_mm = bones.trimmed().grid.corners_mm
    region = t1.cropped(t1.grid.box_around(corners_mm, CONTEXT_MM))
    spacing_mm = max(float(np.cbrt(region.grid.extent_mm.prod() / LEVEL_VOXELS)), 0.8)
    coarse = bones.grid.standard().with_spacing(2.0)
    mask = grown(resample(bones, coarse, nearest=True), CONTEXT_MM).trimmed()
    result = align(Pyramid(region, spacing_mm, mask), Pyramid(post, spacing_mm), _SETTINGS)
    return result.moving_from_fixed.linear, result.quality
