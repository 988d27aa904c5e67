"""A right knee of simple solids, whose cartilage has a known thickness and area."""

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Grid, affine, rotation_matrix
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE, TISSUES

DESS_MM = (0.365, 0.365, 0.7)
APART_MM = 23.0  # From the midline to the middle of each condyle and each tibial plate.
RING_MM, TUBE_MM, COVERED = 7.0, 15.0, np.radians(48)  # The condyles are tori, covered this far to either side.
PLATEAU_MM, HALF_AXES_MM = -31.0, (14.5, 22.0)  # The plateau is flat, with elliptic plates.
PLATE_MM2 = np.pi * np.prod(HALF_AXES_MM)


def shell_knee(thickness_mm, seed=0, hole=None, spacing_mm=DESS_MM):
    """The labels, on a grid that `seed` turns and shifts.

    `hole` says where there is no cartilage, from the place on the bone: mm outwards and mm backwards from the middle
    of the plate. On a condyle these are measured across it, and along its crest.
    """
    rng = np.random.default_rng(seed)
    grid = Grid.around((0, -3, -12), np.divide((96, 82, 96), spacing_mm), np.eye(3)[::-1] * spacing_mm)
    x, y, z = grid.points(affine(rotation_matrix(rng.normal(0, 0.05, 3)), rng.normal(0, 1, 3)))
    out, from_ring = abs(x) - APART_MM, np.maximum(np.hypot(y, z) - RING_MM, 0)
    condyle, across, along = np.hypot(out, from_ring) - TUBE_MM, np.arctan2(out, from_ring), np.arctan2(y, -z)
    trochlea = np.hypot(np.hypot(y + 16, z - 1), np.maximum(abs(x + 2) - 13, 0)) - 17
    femur = np.minimum(condyle, trochlea)
    on_femur = ((abs(across) < COVERED) & (z < 10)) | ((y < -12) & (abs(x) < APART_MM) & (z < 8))
    on_tibia = np.hypot(out / HALF_AXES_MM[0], (y - 3) / HALF_AXES_MM[1]) < 1
    if hole:
        on_femur &= ~hole(TUBE_MM * across, (RING_MM + TUBE_MM) * along)
        on_tibia &= ~hole(out, y - 3)
    labels = np.zeros(grid.shape, np.uint8)
    labels[on_femur & (femur < thickness_mm)] = FEMORAL_CARTILAGE
    labels[on_tibia & (z > PLATEAU_MM) & (z < PLATEAU_MM + thickness_mm)] = TIBIAL_CARTILAGE
    labels[(femur < 0) | ((np.hypot(x / 1.4, y + 6) < 15) & (z > 8))] = FEMUR
    labels[(z <= PLATEAU_MM) & ((x / 40) ** 4 + ((y - 3) / 26) ** 4 < 1)] = TIBIA
    return LabelMap(labels, grid, {value: TISSUES[value] for value in range(1, 5)})


def hole_areas_mm2(hole):
    """The area that a hole takes from a condyle, and from a tibial plate."""
    step_mm = 0.05
    out, back = np.ogrid[-25:25:step_mm, -25:25:step_mm]
    stretch = (RING_MM + TUBE_MM * np.cos(out / TUBE_MM)) / (RING_MM + TUBE_MM) * (abs(out) < TUBE_MM * COVERED)
    plate = np.hypot(out / HALF_AXES_MM[0], back / HALF_AXES_MM[1]) < 1
    return [float((weights * hole(out, back)).sum()) * step_mm**2 for weights in (stretch, plate)]


def disc(out_mm, back_mm, radius_mm):
    return lambda out, back: np.hypot(out - out_mm, back - back_mm) < radius_mm


HOLES = {
    "middle": disc(0, 0, 6),
    "outer rim": disc(13, 0, 8),
    "inner rim": disc(-13, 0, 8),
    "outer rim, large": disc(13, 0, 11),
    "outer rim, square": lambda out, back: (out > 7) & (abs(back) < 8),
}
