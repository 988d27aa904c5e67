"""Moving the boundary that the atlases propose onto the edge of the marrow."""

import numpy as np

from arthroquant.imaging.resample import blur, resample
from arthroquant.imaging.volume import Array, Volume
from arthroquant.registration.carry import Shares

SMOOTHING_MM, NOISE_MM, NEIGHBOURHOOD_MM = 0.6, 0.4, 2.2
THICK_SLICE_MM = 1.5  # Nothing is smoothed across slices thicker than this.
PULL = 0.35  # The most that the image adds to a share, over its departure from the boundary's level.
BOUNDARY_LEVEL = 0.2  # Between the surroundings and the marrow. It is low since the dark cortex is bone too.
CLEAR_CONTRAST = 0.4  # Of marrow with its surroundings, over the signal of marrow.


def refine_boundaries(shares: Shares, scan: Volume) -> dict[int, Volume]:
    """Where the atlases disagree, a voxel as bright as the marrow beside it is bone, and a dark one is not.

    Beside a dark lesion the marrow gives no contrast, so the atlases decide, and the lesion stays in. Synovium is
    darker than marrow, and stays out. With dark marrow there is no such contrast anywhere.
    """
    return {value: _refined(share, resample(scan, share.grid, nearest=True).array) for value, share in shares.items()}


def _refined(share: Volume, scan: Array) -> Volume:
    spacing_mm = share.grid.spacing_mm
    in_plane = (spacing_mm <= THICK_SLICE_MM) / spacing_mm
    bone, signal = np.clip(blur(share.array, SMOOTHING_MM * in_plane), 0, 1), blur(scan, NOISE_MM * in_plane)
    if not (sure := bone > 0.9).any():
        return share
    zones = np.array([sure, (bone > 0.02) & (bone < 0.3)], np.float32)
    totals, weights = blur(np.array([zones * signal, zones]), NEIGHBOURHOOD_MM / spacing_mm)
    marrow, surroundings = totals / (weights + np.float32(1e-9))
    clear = CLEAR_CONTRAST * max(float(np.percentile(signal[sure], 70)), 1e-9)
    level = (signal - surroundings) / np.maximum(marrow - surroundings, clear / 3)
    trust = np.clip((marrow - surroundings) / clear, 0, 1) * 4 * bone * (1 - bone)
    return Volume(bone + PULL * trust * np.clip(level - BOUNDARY_LEVEL, -0.5, 0.5), share.grid)
