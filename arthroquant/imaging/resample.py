"""Moving an image from one grid to another, and smoothing it."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.volume import Array, Grid, Volume

ANTIALIAS = 0.45  # Width of the blur before shrinking, in new voxels.


def separable(array: Array, matrices: Sequence[Array]) -> Array:
    """Apply one matrix along each of the last three axes."""
    along_k, along_j, along_i = matrices
    *lead, depth, rows, columns = array.shape
    if len(along_i) * len(along_j) < rows * columns:  # Take the order that keeps the intermediates small.
        array = along_j @ (array.reshape(-1, columns) @ along_i.T).reshape(-1, rows, len(along_i))
        array = along_k @ array.reshape(-1, depth, len(along_j) * len(along_i))
    else:
        array = along_j @ (along_k @ array.reshape(-1, depth, rows * columns)).reshape(-1, rows, columns)
        array = array.reshape(-1, columns) @ along_i.T
    return np.reshape(array, (*lead, len(along_k), len(along_j), len(along_i)))


@functools.lru_cache(maxsize=256)
def _gaussian_matrix(size: int, sigma: float) -> Array:
    return np.asarray(ndimage.gaussian_filter(np.eye(size, dtype=np.float32), (sigma, 0), mode="reflect"))


def blur(array: Array, sigma_voxels: ArrayLike) -> Array:
    """Gaussian smoothing of the last three axes, as matrix products: several times faster than filtering."""
    sigmas = np.broadcast_to(sigma_voxels, 3).tolist()
    matrices = [_gaussian_matrix(size, sigma) for size, sigma in zip(array.shape[-3:], sigmas, strict=True)]
    return separable(np.asarray(array, np.float32), matrices)


def _cubic_matrix(positions: Array, size: int) -> Array:
    """Catmull-Rom weights at evenly spaced positions, blurred enough to avoid aliasing."""
    step = abs(positions[1] - positions[0]) if len(positions) > 1 else 1.0
    taps = np.floor(positions)[:, None] + np.arange(-1, 3)
    gap = abs(positions[:, None] - taps)
    weights = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2)
    matrix = np.zeros((len(positions), size), np.float32)
    np.add.at(matrix, (np.arange(len(positions))[:, None], np.clip(taps, 0, size - 1).astype(int)), weights)
    if step > 1.01:
        matrix = ndimage.gaussian_filter1d(matrix, ANTIALIAS * np.sqrt(step**2 - 1), axis=1, truncate=3.0)
    return matrix


def rescale(volume: Volume, grid: Grid) -> Volume:
    """Resample onto a grid with parallel axes: cubic where it is finer, averaged where it is coarser."""
    parallel = grid.positions_along(volume.grid)
    if parallel is None:
        raise ValueError("rescale needs grids with parallel axes; use resample.")
    order, positions = parallel
    matrices = [_cubic_matrix(along, size) for along, size in zip(positions, volume.grid.shape, strict=True)]
    used = tuple(slice(hit[0], hit[-1] + 1) for hit in (np.flatnonzero(m.any(axis=0)) for m in matrices))
    # Multiply in the order the voxels have in memory: transposing the small result is cheaper than the scan.
    layout = np.argsort([-abs(stride) for stride in volume.array.strides], kind="stable")
    source = np.asarray(volume.array[used].transpose(layout), np.float32, order="C")
    result = separable(source, [matrices[axis][:, used[axis]] for axis in layout])
    return Volume(np.ascontiguousarray(result.transpose(np.argsort(np.array(order)[layout]))), grid)


def sample(volume: Volume, index: Array, *, nearest: bool = False) -> Array:
    """The values at continuous indices of shape (3, ...), and 0 outside the volume, as ITK has it."""
    if nearest:
        values = volume.array[
            tuple(
                np.clip(along + 0.5, 0, size - 1).astype(np.intp)
                for along, size in zip(index, volume.grid.shape, strict=True)
            )
        ]
    else:
        values = Interpolator(volume.array).values(index)
    return np.asarray(values * volume.grid.contains(index))


def resample(volume: Volume, grid: Grid, volume_from_grid: Array | None = None, *, nearest: bool = False) -> Volume:
    """Resample onto any grid, through a 4 x 4 matrix between their worlds if one is given."""
    placed = grid if volume_from_grid is None else grid.moved(volume_from_grid)
    result = np.zeros(grid.shape, volume.array.dtype if nearest else np.float32)
    box = placed.box_around(volume.grid.corners_mm)
    if result[box].size:
        part = placed.cropped(box)
        source = volume.cropped(volume.grid.box_around(part.corners_mm, float(volume.grid.spacing_mm.max())))
        if source.array.size:
            result[box] = sample(source, part.points(source.grid.index_from_world), nearest=nearest)
    return Volume(result, grid)


def shared_fraction(grid: Grid, other: Grid) -> float:
    """How much of `grid`'s field of view lies in `other`'s."""
    coarse = grid.with_spacing(grid.extent_mm / 16)
    return float(other.contains(coarse.points(other.index_from_world)).mean())


def grown(mask: Volume, margin_mm: float) -> Volume:
    """The voxels within a margin of the non-zero ones."""
    result = np.zeros(mask.grid.shape, bool)
    box = mask.grid.box_around(mask.trimmed().grid.corners_mm, margin_mm)
    result[box] = ndimage.distance_transform_edt(mask.array[box] == 0, mask.grid.spacing_mm) <= margin_mm + 1e-6
    return Volume(result, mask.grid)
