"""Judging an alignment of scans of different contrast. Their edges may barely correlate, as on a noisy STIR."""

import numpy as np

from arthroquant.imaging.volume import Array, affine, apply_affine
from arthroquant.registration.linear import FEWEST_POINTS
from arthroquant.registration.metrics import mutual_information
from arthroquant.registration.pyramid import Feature, Pyramid

POINTS = 12_000


def information(fixed: Pyramid, moving: Pyramid, moving_from_fixed: Array) -> float:
    """Mutual information, times the share of the fixed region that it was measured on."""
    spacing_mm = fixed.finest_mm
    points_mm, values = fixed.points(spacing_mm, Feature.INTENSITY, POINTS)
    level = moving.level(spacing_mm, Feature.INTENSITY)
    index = apply_affine(level.grid.index_from_world @ moving_from_fixed, points_mm)
    if (counted := moving.counts(level.grid, index)).sum() < FEWEST_POINTS:
        return 0.0
    cost = mutual_information(values, (counted / counted.sum()).astype(np.float32), level.array)
    return float(-cost(moving.interpolator(spacing_mm, Feature.INTENSITY).values(index))[0] * counted.mean())


def prominence(fixed: Pyramid, moving: Pyramid, moving_from_fixed: Array, shift_mm: float) -> float:
    """The share of the information that is lost by the least harmful shift. Near 0 if the alignment is arbitrary."""
    shifts_mm = shift_mm * np.vstack([np.eye(3), -np.eye(3)]) @ fixed.grid.directions.T
    beside = max(information(fixed, moving, moving_from_fixed @ affine(np.eye(3), shift)) for shift in shifts_mm)
    return 1 - beside / max(information(fixed, moving, moving_from_fixed), 1e-9)
