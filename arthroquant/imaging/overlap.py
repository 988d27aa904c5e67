"""How well two masks on one grid agree."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.volume import Array, bounding_box


@dataclass(frozen=True)
class Agreement:
    dice: float
    precision: float
    recall: float
    surface_distance_mm: float


def dice(found: Array, truth: Array) -> float:
    """Twice the shared voxels over the sum of both; NaN if both masks are empty."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(found & truth) / total) if total else np.nan


def agreement(found: Array, truth: Array, spacing_mm: Array) -> Agreement:
    """Overlap, and the mean distance between the surfaces in both directions (NaN if a mask is empty)."""
    if not (found.any() and truth.any()):
        return Agreement(0.0, 0.0, 0.0, np.nan)
    box = bounding_box(found | truth, 1)
    found, truth = found[box], truth[box]
    ours, theirs = (mask & ~ndimage.binary_erosion(mask) for mask in (found, truth))
    distances = [
        ndimage.distance_transform_edt(~to, spacing_mm)[start] for start, to in ((ours, theirs), (theirs, ours))
    ]
    shared = (found & truth).sum()
    return Agreement(
        dice(found, truth),
        float(shared / found.sum()),
        float(shared / truth.sum()),
        float(np.concatenate(distances).mean()),
    )
