"""Scans that show both knees."""

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Volume

STEP_MM = 4.0
NARROWEST_PAIR_MM = 160.0  # Two knees side by side; the scan of one is hardly wider.
WIDEST_KNEE_MM = 200.0
LEAST_APART_MM = 70.0  # Between the knees' middles. One knee's condyles are nearer.
LEAST_SIZE_RATIO = 0.5  # Anything smaller is the edge of the other knee, or a phantom.
LEAST_DIP = 0.3  # How far the section narrows between two knees, even if they touch.
TISSUE_LEVEL = 0.12  # As a share of the brightest tissue: above noise, below suppressed fat.


def one_knee[Image: Volume](image: Image, side: Side) -> Image:
    """That side's half of a scan or segmentation of both knees, on the same voxels. One knee comes back as it is."""
    across = int(abs(image.grid.directions[0]).argmax())
    if image.grid.extent_mm[across] < NARROWEST_PAIR_MM or (cut := _between_knees(image, across)) is None:
        return image
    ascends_to_left = image.grid.directions[0, across] > 0
    half = slice(cut, None) if (side is Side.LEFT) == ascends_to_left else slice(cut)
    return image.cropped(tuple(half if axis == across else slice(None) for axis in range(3)))


def _between_knees(image: Volume, across: int) -> int | None:
    """The index of the narrowest section between two wide ones."""
    from scipy.ndimage import binary_fill_holes, gaussian_filter1d

    strides = np.maximum(np.rint(STEP_MM / image.grid.spacing_mm), 1).astype(int)
    coarse = image.array[tuple(slice(None, None, stride) for stride in strides)]
    dark, bright = np.percentile(coarse.astype(np.float32), [1, 99])
    tissue = coarse > (0 if isinstance(image, LabelMap) else dark + TISSUE_LEVEL * (bright - dark))
    step_mm = strides[across] * image.grid.spacing_mm[across]
    # Dark marrow is a hole in each cross-section of the leg.
    section = tuple(axis for axis in range(3) if axis != abs(image.grid.directions[2]).argmax())
    filled = np.moveaxis(binary_fill_holes(tissue, axes=section), across, 0)
    area = gaussian_filter1d(filled.sum(axis=(1, 2)).astype(float), 1.5 * STEP_MM / step_mm)
    # The lower of the highest sections on either side of each.
    rim = np.minimum(np.maximum.accumulate(area), np.maximum.accumulate(area[::-1])[::-1])
    depth = rim - area
    deepest = np.flatnonzero(depth >= depth.max() - 0.01 * area.max())
    cut = int(deepest[len(deepest) // 2])
    sizes = area[:cut].sum(), area[cut:].sum()
    if depth[cut] <= LEAST_DIP * rim[cut] or min(sizes) < LEAST_SIZE_RATIO * max(sizes):
        if step_mm * (area > area.max() / 2).sum() > WIDEST_KNEE_MM:
            raise InputError(
                "It seems to show both knees, but not where one ends. Crop it to one knee, or check its voxel size."
            )
        return None
    positions_mm = step_mm * np.arange(len(area))
    first, second = (np.average(positions_mm[part], weights=area[part]) for part in (slice(cut), slice(cut, None)))
    return cut * int(strides[across]) if second - first >= LEAST_APART_MM else None
