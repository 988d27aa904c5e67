"""How alike knees look in a region. Each measure takes rows of voxels, and gives a matrix of weights."""

import numpy as np
from scipy import special

from arthroquant.imaging.volume import Array

CHUNK = 5000
BINS, BINNED_SPREADS = 16, 2.5
MOST_BINNED_VOXELS = 4000  # 16 for each cell of the joint histogram.


def standardised(rows: Array) -> Array:
    """Zero mean and unit length, so that products are correlations."""
    rows = rows.astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + np.float32(1e-20)
    return rows


def ncc(first: Array, second: Array) -> Array:
    """A few thousand voxels at a time, so that a large cohort is never copied to single precision as a whole."""
    sides = [first] if second is first else [first, second]
    means = [rows.mean(axis=1, keepdims=True, dtype=np.float32) for rows in sides]
    squares = [np.full(len(rows), 1e-30, np.float32) for rows in sides]
    result = np.zeros((len(first), len(second)), np.float32)
    for start in range(0, first.shape[1], CHUNK):
        parts = [rows[:, start : start + CHUNK] - mean for rows, mean in zip(sides, means, strict=True)]
        result += parts[0] @ parts[-1].T
        for total, part in zip(squares, parts, strict=True):
            total += np.einsum("ij,ij->i", part, part)
    result /= np.sqrt(squares[0])[:, None]
    result /= np.sqrt(squares[-1])
    return result


def ssd(first: Array, second: Array) -> Array:
    """Scans have been scaled to a mean of 1, so the mean squared difference has no unit."""
    a = first.astype(np.float32)
    squares = squared_distances(a, a if second is first else second.astype(np.float32))
    return np.asarray(1 / (1 + squares / a.shape[1]))


def nmi(first: Array, second: Array) -> Array:
    """Studholme's (H(a) + H(b)) / H(a, b), less its floor of 1."""

    def binned(rows: Array) -> Array:
        rows = standardised(rows[:, :: -(-rows.shape[1] // MOST_BINNED_VOXELS)])
        levels = (rows * rows.shape[1] ** 0.5 / BINNED_SPREADS + 1) * BINS / 2
        return np.asarray(np.clip(levels, 0, BINS - 1), np.intp)

    cells = binned(second) + BINS**2 * np.arange(len(second))[:, None]
    result = np.empty((len(first), len(second)), np.float32)
    for out, row in zip(result, binned(first), strict=True):
        counts = np.bincount((cells + BINS * row).ravel(), minlength=BINS**2 * len(second)).reshape(-1, BINS, BINS)
        joint = counts / len(row)
        apart = special.entr(joint.sum(axis=1)).sum(axis=1) + special.entr(joint.sum(axis=2)).sum(axis=1)
        out[:] = np.maximum(apart / np.maximum(special.entr(joint).sum(axis=(1, 2)), 1e-9) - 1, 0)
    return result


def squared_distances(first: Array, second: Array) -> Array:
    result: Array = first @ second.T
    result *= -2
    result += np.einsum("ij,ij->i", first, first)[:, None]
    result += np.einsum("ij,ij->i", second, second)
    return np.maximum(result, 0, out=result)


SIMILARITIES = {"ncc": ncc, "nmi": nmi, "ssd": ssd}
