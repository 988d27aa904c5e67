"""Logarithms, means and distances of affine matrices, many at a time.

A logarithm depends on the origin. All matrices here are between centred frames, so the origin is in the joint.
"""

import numpy as np
from scipy.linalg import expm

from arthroquant.imaging.volume import Array

MEAN_STEPS, MEAN_TOLERANCE = 20, 1e-6
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


def logarithm(matrices: Array) -> Array:
    """The principal logarithm, as the integral of (A - I) (I + t (A - I))^-1 over t from 0 to 1.

    It is exact to 1e-7 up to turns of 120 degrees. scipy's takes a millisecond a matrix, and may turn complex.
    """
    change = (matrices - np.eye(4))[..., None, :, :]
    terms = np.linalg.solve(np.eye(4) + (_NODES[:, None, None] + 1) / 2 * change, change)
    return np.asarray(np.einsum("t,...tij->...ij", _WEIGHTS / 2, terms))


def frechet_mean(matrices: Array, weights: Array | None = None) -> Array:
    """The matrix from which the logarithms of the others sum to zero. The mean of the inverses is its inverse."""
    mean: Array = matrices[0]
    for _ in range(MEAN_STEPS):
        step = np.average(logarithm(np.linalg.solve(mean, matrices)), axis=0, weights=weights)
        mean = mean @ expm(step)
        if abs(step).max() < MEAN_TOLERANCE:
            break
    return mean


def apart_mm(first: Array, second: Array, points_mm: Array) -> Array:
    """The mean distance between where two stacks of matrices put the points, shape (3, n)."""
    difference = (first - second)[..., :3, :]
    shifts = difference.reshape(-1, 4) @ np.vstack([points_mm, np.ones(points_mm.shape[1])])
    shifts = shifts.reshape(*difference.shape[:-1], points_mm.shape[1])
    return np.asarray(np.sqrt(np.einsum("...ij,...ij->...j", shifts, shifts)).mean(axis=-1))
