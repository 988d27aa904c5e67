"""The cohort's mean image. Cycles compare transforms with each other; this compares them with the scans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import MIRROR, Array, Grid, Volume
from arthroquant.parallel import iterate_threads
from arthroquant.registration.graph.miniature import METRIC, MIDDLE_VOXELS, Miniature, merit, refine, starts
from arthroquant.registration.linear import refine_linear
from arthroquant.registration.pyramid import Feature, Pyramid

SECOND_STARTS = 6
FINE_METRIC = replace(METRIC, compares=Feature.FINE)
MIRRORED_SHARE = 0.6  # A joint is so nearly symmetric that a mirrored fit below this share of its own is misplaced.


class Placement(NamedTuple):
    common_from_scan: Array
    fit: float
    """Correlation of local detail with the mean image."""


class MeanImage:
    """The mean of the scans' local detail. A mean of their intensities would follow the scans of most contrast."""

    def __init__(self, miniatures: Sequence[Miniature], common_from_scan: Array) -> None:
        self._miniatures, self._scan_from_common = miniatures, np.linalg.inv(common_from_scan)
        self._spacing_mm = miniatures[0].spacing_mm
        shape = np.median([miniature.image.grid.shape for miniature in miniatures], axis=0)
        self._grid = Grid.around(np.zeros(3), shape, self._spacing_mm * np.eye(3)[::-1])
        self._sums = np.zeros((2, *self._grid.shape))
        for share in iterate_threads(self._share, range(len(miniatures))):
            self._sums += share

    @property
    def image(self) -> Volume:
        return self._divided(self._sums)

    def without(self, scan: int) -> Pyramid:
        """The mean of the others: a scan that is part of the mean would fit it even where it does not belong."""
        return Pyramid(self._divided(self._sums - self._share(scan)), self._spacing_mm)

    def _share(self, scan: int) -> Array:
        """The scan's detail in the common frame, and where it covers that."""
        detail = self._miniatures[scan].levels().level(self._spacing_mm, METRIC.compares)
        matrix = self._scan_from_common[scan]
        covered = detail.grid.contains(self._grid.points(detail.grid.index_from_world @ matrix))
        return np.array([resample(detail, self._grid, matrix).array, covered])

    def _divided(self, sums: Array) -> Volume:
        return Volume((sums[0] / np.maximum(sums[1], 1)).astype(np.float32), self._grid)


def place(mean: Pyramid, scan: Miniature, common_from_scan: Array, expected_fit: float = -1.0) -> Placement:
    """Move a scan to the nearest best fit with the mean. If that is poorer than expected, search for a better one."""
    levels = scan.levels()
    best = refine(mean, levels, np.linalg.inv(common_from_scan), "affine")
    if merit(mean, levels, best) < expected_fit:
        others = [refine(mean, levels, start, "affine") for start in starts(mean, levels, MIDDLE_VOXELS, SECOND_STARTS)]
        best = max([best, *others], key=lambda matrix: merit(mean, levels, matrix))
    # Nothing averages this result as it does the edges, so it ends with more points, on finer detail.
    best = refine_linear(mean, levels, mean.finest_mm, best, "affine", FINE_METRIC)
    return Placement(np.linalg.inv(best), merit(mean, levels, best))


def mirrored_fit(mean: Pyramid, scan: Miniature, placed: Placement) -> float:
    """How well a scan would fit as a joint of the other side."""
    return place(mean, scan.mirrored(), MIRROR @ placed.common_from_scan @ MIRROR, MIRRORED_SHARE * placed.fit).fit
