"""Where the edge of a plate ran before it lost cartilage.

A healthy edge keeps a smoothly varying distance from the edge that the bone predicts: a Gaussian process. Loss takes
a bite out of it. Bites are found by a matched filter, and the process is carried across them from what is left.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.volume import Array

OFFSET_MM, WAVE_MM, WAVELENGTH_MM = 2.0, 1.5, 12.0  # How a healthy edge departs from the expected one,
RIPPLE_MM, RIPPLE_LENGTH_MM, NOISE_MM = 0.5, 3.0, 0.7  # and how a segmentation departs from the healthy edge.
LOOSE = 1.5  # Both are this much larger where no edge of the bone bounds the plate.
HABIT_MM = (-6.0, 1.5)  # Some segmentations stop short of the bone's edge everywhere, or overshoot it.
SURE, SHALLOWEST_MM, MOST_BITES = 3.5, 2.0, 4  # A bite is this many standard deviations deep, and this many mm.
GONE_MM = 10.0  # An edge that falls this far short is lost, whatever its shape.


@dataclass(frozen=True)
class Edge:
    """Samples along one edge of a plate. Those of a `closed` edge are radii, at equal angles."""

    found_mm: Array
    """How far the cartilage reaches."""
    expected_mm: Array
    follows_bone: Array
    places_mm: Array
    """Shape (axes, n)."""
    closed: bool


def restored(edges: list[Edge]) -> list[Array]:
    """How far the edges of one bone's plates reached before any loss."""
    along_bone_mm = np.concatenate([(edge.found_mm - edge.expected_mm)[edge.follows_bone] for edge in edges])
    # Above the median, which a large loss would pull down.
    habit_mm = np.clip(np.quantile(along_bone_mm, 0.6), *HABIT_MM) if along_bone_mm.size else 0.0
    return [_restored(edge, edge.expected_mm + np.where(edge.follows_bone, habit_mm, 0)) for edge in edges]


def _restored(edge: Edge, expected_mm: Array) -> Array:
    leeway, mode = np.where(edge.follows_bone, 1.0, LOOSE), "wrap" if edge.closed else "nearest"
    if edge.closed:  # A corner in the expected edge would look like a bite out of a round plate.
        expected_mm, leeway = ndimage.gaussian_filter1d(np.array([expected_mm, leeway]), 6, mode=mode)
    apart_mm = np.linalg.norm(edge.places_mm[:, :, None] - edge.places_mm[:, None], axis=0)
    healthy = np.outer(leeway, leeway) * WAVE_MM**2 * np.exp(-0.5 * (apart_mm / WAVELENGTH_MM) ** 2) + OFFSET_MM**2
    observed = healthy + np.outer(leeway, leeway) * RIPPLE_MM**2 * np.exp(-apart_mm / RIPPLE_LENGTH_MM)
    observed += NOISE_MM**2 * np.eye(len(leeway))
    # Capped, or the edge beside a tongue of cartilage would look bitten.
    excess_mm = np.minimum(edge.found_mm - expected_mm, HABIT_MM[1] * leeway**2)
    lost = ndimage.maximum_filter1d(_lost(excess_mm, observed, _bites(len(leeway), edge.closed)), 3, mode=mode)
    fitted_mm = healthy[:, ~lost] @ np.linalg.solve(observed[np.ix_(~lost, ~lost)], excess_mm[~lost])
    return np.where(lost, np.maximum(expected_mm + fitted_mm, edge.found_mm), edge.found_mm)


def _lost(excess_mm: Array, covariance: Array, bites: Array) -> Array:
    """Take out the surest bite until none is sure."""
    lost = excess_mm < -GONE_MM
    for _ in range(MOST_BITES):
        shapes = bites[:, ~lost]
        filters = shapes @ np.linalg.inv(covariance[np.ix_(~lost, ~lost)])
        precision = (filters * shapes).sum(axis=1) + 1e-3
        depth_mm = -filters @ excess_mm[~lost] / precision
        sureness = depth_mm * np.sqrt(precision) * (depth_mm > SHALLOWEST_MM)
        if sureness.max() < SURE:
            break
        lost |= bites[sureness.argmax()] > 0
    return lost


@functools.cache
def _bites(samples: int, closed: bool) -> Array:
    """Parabolas of depth 1, of every width at every place."""
    apart = np.arange(samples)[:, None] - np.arange(samples)
    if closed:
        apart = (apart + samples // 2) % samples - samples // 2
    halves = np.linspace(3, samples * (0.3 if closed else 0.6), 17)
    return np.asarray(np.maximum(1 - (apart / halves[:, None, None]) ** 2, 0).reshape(-1, samples))
