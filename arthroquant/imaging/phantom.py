"""What a scanner does to a drawn object. The examples of both joints use it."""

import numpy as np
from numpy.typing import ArrayLike

from arthroquant.imaging.resample import blur, resample
from arthroquant.imaging.volume import Array, Grid, Volume


def smooth_noise(rng: np.random.Generator, grid: Grid, scale_mm: ArrayLike) -> Array:
    """Random values of unit spread that change over about `scale_mm`, which may differ by axis."""
    noise = blur(rng.standard_normal(grid.shape, np.float32), np.asarray(scale_mm) / grid.spacing_mm)
    return np.asarray((noise - noise.mean()) / noise.std())


def scanned(rng: np.random.Generator, body: Volume, grid: Grid, body_from_scan: Array, noise: float = 0.025) -> Volume:
    """The body's signal with slice thickness, coil shading and Rician noise, as whole numbers."""
    depths = (-1 / 3, 0, 1 / 3) if grid.spacing_mm[0] > 1.5 * body.grid.spacing_mm.min() else (0,)
    thin = [
        Grid.around(grid.centre_mm + depth * grid.world_from_index[:3, 0], grid.shape, grid.world_from_index[:3, :3])
        for depth in depths
    ]
    signal = np.mean([resample(body, each, body_from_scan).array for each in thin], axis=0)
    offsets = grid.points() - grid.centre_mm[:, None, None, None]
    signal *= np.exp(np.tensordot(rng.normal(0, 0.2, 3) / grid.extent_mm.max(), offsets, 1))
    real, imaginary = noise * rng.standard_normal((2, *grid.shape), np.float32)
    return Volume((1000 * np.hypot(signal + real, imaginary)).astype(np.int16), grid)
