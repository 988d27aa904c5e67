"""Labels that can be divided into regions, yet would give wrong figures."""

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import apply_affine
from arthroquant.knee.morphometry.names import PLATES
from arthroquant.knee.morphometry.plates import Articular

COARSEST_MM = 2.0  # From head to foot, which is across the weight-bearing cartilage.
LEAST_ON_BONE = 0.6
MOST_CUT_MM2 = 35.0  # Labels cropped to their extent touch the edge with less.
WRONG_SIDE_MM = (2.0, 1.0)  # How far medial of the midline the ridge and the cartilage of the trochlea then lie.


def check_spacing(knee: LabelMap) -> None:
    if (spacing_mm := knee.grid.spacing_mm[0]) > COARSEST_MM:
        raise InputError(
            f"The voxels are {spacing_mm:.1f} mm from head to foot; cartilage needs {COARSEST_MM:g} mm or less."
        )


def check_on_bone(part: Articular) -> float:
    """The share of the cartilage's volume that the thickness map accounts for."""
    volume_mm3 = part.layers.cartilage_points_mm.shape[1] * part.layers.cartilage.grid.voxel_mm3
    share = float((part.thickness_mm * part.surface.area_mm2).sum() / volume_mm3)
    if share < LEAST_ON_BONE:
        raise InputError(f"Only {share:.0%} of the {part.layers.name} lies on the joint surface. Is the scheme right?")
    return share


def check_whole(regions: LabelMap) -> None:
    for plate, values in PLATES.items():
        for axis in range(3):
            faces = np.isin(regions.array.take([0, -1], axis), values)
            if faces.sum() * regions.grid.voxel_mm3 / regions.grid.spacing_mm[axis] > MOST_CUT_MM2:
                raise InputError(f"The edge of the image cuts through the plate {plate}.")


def check_side(femur: Articular, side: Side) -> None:
    """The trochlea leans to the lateral side, and its lateral ridge stands furthest forward."""
    x, y, z = apply_affine(femur.chart.frame, femur.surface.points_mm)
    trochlea = (femur.thickness_mm > 0) & (y < -0.23 * femur.chart.width_mm)
    front_mm = np.where(z < 12, y, np.inf)
    ridge = front_mm < front_mm.min() + 6
    if trochlea.any() and x[ridge].mean() > WRONG_SIDE_MM[0] and x[trochlea].mean() > WRONG_SIDE_MM[1]:
        raise InputError(
            f"The side was given as {side}, but the trochlea has the shape of a {side.other} knee's. "
            "If the side is right and the labels are not mirrored, turn off check_side."
        )
