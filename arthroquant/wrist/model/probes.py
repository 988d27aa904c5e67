"""Asking a scan whether a bone lies somewhere: marrow is bright at points inside it, and the rim around it dark."""

import functools
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine
from arthroquant.wrist.model.shapes import anatomies

POINTS = 64  # Inside each bone, and as many in its rim.
CORE_MM, RIM_MM = 1.0, 2.0
LONG_BONE_MM = 14.0  # How far from the centre of its end a long bone is probed.
_WEIGHTS = np.repeat(np.array([1, -1], np.float32), POINTS) / (2 * POINTS)


@dataclass(frozen=True)
class Probes:
    centres_mm: Array
    """Shape (3, bones)."""
    points_mm: Array
    """Shape (3, bones, 2 * POINTS): the marrow's, then the rim's."""


@functools.cache
def probes(source: str) -> Probes:
    points = []
    for shape in anatomies()[source].values():
        grid = Grid.around(shape.centre_mm, (34, 34, 34), np.eye(3))
        depth, positions = shape.depth(grid), grid.points()
        near = (np.inf if shape.shaft_mm is None else LONG_BONE_MM) > np.linalg.norm(
            positions.T - shape.centre_mm, axis=-1
        ).T
        zones = [positions[:, near & zone] for zone in (depth > CORE_MM, (depth < 0) & (depth > -RIM_MM))]
        points.append(np.hstack([_spread(zone) for zone in zones]))
    return Probes(np.array([shape.centre_mm for shape in anatomies()[source].values()]).T, np.stack(points, axis=1))


def _spread(points: Array) -> Array:
    """POINTS of the points, each as far as can be from those before."""
    chosen, gaps = [], np.linalg.norm(points.T - points.mean(axis=1), axis=1) + 1e3
    for _ in range(POINTS):
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, np.linalg.norm(points.T - points[:, chosen[-1]], axis=1))
    return points[:, chosen]


class Responder:
    """Scores sets of probes at every whole-voxel shift within a reach, by one lookup per probe and shift."""

    def __init__(self, level: Volume, sign: int, reach_voxels: int) -> None:
        self._reach, self._grid = reach_voxels, level.grid
        self._padded = np.pad(sign * level.array, 2 * reach_voxels + 1)
        self._strides = np.array(self._padded.strides) // self._padded.itemsize
        cube = np.indices((2 * reach_voxels + 1,) * 3).reshape(3, -1) - reach_voxels
        shifts = cube[:, (cube**2).sum(axis=0) <= reach_voxels**2 + 1]
        self._offsets = self._strides @ shifts
        self.shifts_mm = (level.grid.world_from_index[:3, :3] @ shifts).T

    def __call__(self, points_mm: Array) -> Array:
        """For probes of shape (3, sets, 2 * POINTS), the scores, shape (sets, shifts). A good fit gives about 0.7."""
        index = np.rint(apply_affine(self._grid.index_from_world, points_mm)).astype(np.intp).T + 2 * self._reach + 1
        flat = (np.clip(index, self._reach, np.array(self._padded.shape) - self._reach - 1) @ self._strides).T
        return np.array(
            [_WEIGHTS @ self._padded.ravel().take(each[:, None] + self._offsets, mode="wrap") for each in flat]
        )
