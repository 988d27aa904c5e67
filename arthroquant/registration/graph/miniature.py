"""The small copy of a scan that a graph keeps, and registration between two of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from arthroquant.imaging.resample import blur, resample, rescale
from arthroquant.imaging.volume import MIRROR, Array, Grid, Volume, affine
from arthroquant.registration.engine import judge
from arthroquant.registration.linear import refine_linear
from arthroquant.registration.metrics import METRICS
from arthroquant.registration.pyramid import Pyramid
from arthroquant.registration.search import poses, search
from arthroquant.registration.transform import Transform

METRIC_NAME = "local-correlation"
METRIC = METRICS[METRIC_NAME]
SEARCH_DEGREES, STARTS = 40.0, 2
SEARCH_VOXELS, MIDDLE_VOXELS = 3.2, 2.0  # The voxel sizes of the coarser levels, in the miniature's own.
GLANCE_SIZE, GLANCE_VOXELS = 16, 3.0


@dataclass(frozen=True, eq=False)
class Miniature:
    image: Volume
    """Isotropic bytes in the centred frame, whose origin is the middle of the scan."""
    centred_from_world: Array

    @classmethod
    def of(cls, scan: Volume, spacing_mm: float, *, mirror: bool = False) -> Self:
        """`mirror` turns the joint into one of the other side."""
        centred_from_world = (MIRROR if mirror else np.eye(4)) @ affine(np.eye(3), -scan.grid.centre_mm)
        scan = scan.moved(centred_from_world)
        small = rescale(scan, scan.grid.standard().with_spacing(spacing_mm))
        low, high = np.percentile(small.array, [0.05, 99.95])
        array = np.clip((small.array - low) * (255 / ((high - low) or 1)), 0, 255).round().astype(np.uint8)
        return cls(Volume(array, small.grid), centred_from_world)

    @property
    def spacing_mm(self) -> float:
        return round(float(self.image.grid.spacing_mm[0]), 6)

    def levels(self) -> Pyramid:
        return Pyramid(self.image, self.spacing_mm)

    def mirrored(self) -> "Miniature":
        return Miniature(self.image.moved(MIRROR), MIRROR @ self.centred_from_world)

    def glance(self) -> Array:
        """The middle, blurred and downsampled, with zero mean and unit length: products are correlations."""
        grid = Grid.around(np.zeros(3), (GLANCE_SIZE,) * 3, np.eye(3) * GLANCE_VOXELS * self.spacing_mm)
        values = resample(Volume(blur(self.image.array, GLANCE_VOXELS / 2), self.image.grid), grid).array.ravel()
        values -= values.mean()
        return np.asarray(values / (np.linalg.norm(values) or 1))


def link(fixed: Pyramid, moving: Pyramid) -> Array:
    """The 9-parameter moving_from_fixed matrix of an edge.

    These are the steps of `align` with fewer starts and points, in under half its time: a graph averages many
    edges and outvotes a wrong one.
    """
    middle_mm = MIDDLE_VOXELS * fixed.finest_mm
    settled = [
        refine_linear(fixed, moving, middle_mm, start, "similarity", METRIC, points=1500, iterations=8, tolerance=1e-3)
        for start in starts(fixed, moving, SEARCH_VOXELS, STARTS)
    ]
    best = max(settled, key=lambda matrix: merit(fixed, moving, matrix, MIDDLE_VOXELS))
    return refine(fixed, moving, best, "affine9")


def starts(fixed: Pyramid, moving: Pyramid, voxels: float, count: int) -> list[Array]:
    """The best of all shifts and turns on a coarse level."""
    spacing_mm = voxels * fixed.finest_mm
    tried = poses(fixed, spacing_mm, METRIC.judges, SEARCH_DEGREES, (False,))
    return search(fixed, moving, spacing_mm, METRIC.judges, tried, count)


def refine(fixed: Pyramid, moving: Pyramid, start: Array, model: str) -> Array:
    """The nearest optimum on the finest level."""
    return refine_linear(fixed, moving, fixed.finest_mm, start, model, METRIC, points=6000, tolerance=3e-4)


def merit(fixed: Pyramid, moving: Pyramid, matrix: Array, voxels: float = 1.0) -> float:
    """The correlation of local detail under a matrix, lowered if little overlaps. `voxels` chooses the level."""
    return judge(fixed, moving, Transform(matrix), METRIC_NAME, voxels * fixed.finest_mm).merit
