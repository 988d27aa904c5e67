"""The cohort's mean image. Cycles compare transforms with each other; this compares them with the scans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.parallel import iterate_threads
from arthroquant.registration.graph.miniature import METRIC, MIDDLE_VOXELS, Miniature, link, merit, refine, starts
from arthroquant.registration.pyramid import Pyramid

SECOND_STARTS = 6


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

    def settled(start: Array) -> Placement:
        matrix = refine(mean, levels, start, "affine")
        return Placement(np.linalg.inv(matrix), merit(mean, levels, matrix))

    found = [settled(np.linalg.inv(common_from_scan))]
    if found[0].fit < expected_fit:
        found += map(settled, starts(mean, levels, MIDDLE_VOXELS, SECOND_STARTS))
    return max(found, key=lambda placement: placement.fit)


def mirrored_fit(mean: Pyramid, scan: Miniature) -> float:
    """How well the scan would fit as a joint of the other side."""
    mirrored = scan.mirrored()
    return place(mean, mirrored, np.linalg.inv(link(mean, mirrored.levels()))).fit
