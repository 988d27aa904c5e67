"""How the hand moved between two scans of one exam."""

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.resample import grown, resample, shared_fraction
from arthroquant.imaging.volume import Array, Volume
from arthroquant.registration.engine import align
from arthroquant.registration.information import prominence
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

CONTEXT_MM = 10.0
SHIFT_MM, LEAST_PROMINENCE = 5.0, 0.18
LEVEL_VOXELS = 400_000
_SETTINGS = RegistrationParameters(transform="rigid", metric="mutual-information", search_degrees=20)


def around_bones(t1: Volume, bones: Volume) -> Pyramid:
    """The T1's levels, masked to the bones and their context."""
    region = t1.cropped(t1.grid.box_around(bones.trimmed().grid.corners_mm, CONTEXT_MM))
    spacing_mm = max(float(np.cbrt(region.grid.extent_mm.prod() / LEVEL_VOXELS)), 0.8)
    coarse = resample(bones, bones.grid.standard().with_spacing(2.0), nearest=True)
    return Pyramid(region, spacing_mm, grown(coarse, CONTEXT_MM).trimmed())


def check_same_exam(t1: Volume, post: Volume, role: str) -> None:
    if max(shared_fraction(t1.grid, post.grid), shared_fraction(post.grid, t1.grid)) < 0.1:
        raise InputError(f"The T1 scan and {role} do not overlap. Are they of the same exam?")


def align_to_t1(t1: Volume, post: Volume, bones: Volume, role: str) -> tuple[Array, float]:
    """Rigid alignment by mutual information around the bones: the matrix from the T1's points, and its quality."""
    fixed = around_bones(t1, bones)
    moving = Pyramid(post, fixed.finest_mm)
    matrix = align(fixed, moving, _SETTINGS).moving_from_fixed.linear
    if (quality := prominence(fixed, moving, matrix, SHIFT_MM)) < LEAST_PROMINENCE:
        raise InputError(f"Cannot align {role} with the T1 scan. Are they of the same joint and exam?")
    return matrix, quality
