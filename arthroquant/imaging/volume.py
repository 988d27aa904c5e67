"""Arrays that know where they lie. The world is LPS in millimetres; arrays are indexed k, j, i."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Box = tuple[slice, ...]

SAME_POSITION_MM = 1e-3
MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
"""Swaps the patient's left and right."""


def affine(matrix: ArrayLike, offset: ArrayLike = 0.0) -> Array:
    """The 4 x 4 form of x -> matrix @ x + offset."""
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = matrix, offset
    return result


def apply_affine(matrix: Array, points: Array) -> Array:
    """Map points of shape (3, ...), keeping single precision if they have it."""
    matrix = matrix.astype(np.result_type(points, np.float32))
    moved: Array = matrix[:3, :3] @ points.reshape(3, -1)
    moved += matrix[:3, 3:]
    return moved.reshape(points.shape)


def rotation_matrix(vector: Array) -> Array:
    """The rotation about `vector` by its length in radians."""
    angle = float(np.linalg.norm(vector))
    cross = np.cross(np.eye(3), vector / (angle or 1))
    return np.asarray(np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross)


def bounding_box(mask: Array, margin: ArrayLike = 0) -> Box:
    """The smallest box around the non-zero voxels, grown by `margin` voxels per axis. Empty if there are none."""
    plane = np.asarray(mask.any(axis=0))
    hits = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    if not hits[0].size:
        return (slice(0, 0),) * 3
    margins = np.broadcast_to(np.ceil(margin).astype(int), 3)
    return tuple(
        slice(int(max(hit[0] - pad, 0)), int(min(hit[-1] + 1 + pad, size)))
        for hit, pad, size in zip(hits, margins, mask.shape, strict=True)
    )


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of an array lie: `world_from_index` maps (k, j, i, 1) to (L, P, S, 1)."""

    shape: tuple[int, ...]
    world_from_index: Array

    @classmethod
    def around(cls, centre_mm: ArrayLike, shape: ArrayLike, steps_mm: Array) -> Self:
        """The grid with this centre whose axes advance by the columns of `steps_mm`."""
        size = np.asarray(shape, int)
        return cls(tuple(size.tolist()), affine(steps_mm, np.asarray(centre_mm) - steps_mm @ (size - 1) / 2))

    @property
    def index_from_world(self) -> Array:
        return np.linalg.inv(self.world_from_index)

    @property
    def spacing_mm(self) -> Array:
        return np.asarray(np.linalg.norm(self.world_from_index[:3, :3], axis=0))

    @property
    def directions(self) -> Array:
        """Unit vectors of the array's axes, as columns."""
        return np.asarray(self.world_from_index[:3, :3] / self.spacing_mm)

    @property
    def extent_mm(self) -> Array:
        return self.spacing_mm * self.shape

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.world_from_index)))

    @property
    def centre_mm(self) -> Array:
        return apply_affine(self.world_from_index, (np.array(self.shape) - 1) / 2)

    @property
    def corners_mm(self) -> Array:
        """The eight outer corners, shape (3, 8)."""
        corners = np.array(list(itertools.product(*[(-0.5, size - 0.5) for size in self.shape])))
        return apply_affine(self.world_from_index, corners.T)

    def points(self, target_from_world: Array | None = None) -> Array:
        """The voxel centres, shape (3, *shape), in the world or in the space that a matrix maps it to."""
        matrix = self.world_from_index if target_from_world is None else target_from_world @ self.world_from_index
        k, j, i = ((matrix[:3, axis, None] * np.arange(size)) for axis, size in enumerate(self.shape))
        plane = (j[:, :, None] + i[:, None, :] + matrix[:3, 3, None, None]).astype(np.float32)
        return np.asarray(k.astype(np.float32)[:, :, None, None] + plane[:, None])

    def contains(self, index: Array) -> Array:
        """Which continuous indices, shape (3, ...), fall in a voxel."""
        inside = np.ones(index.shape[1:], bool)
        for along, size in zip(index, self.shape, strict=True):
            inside &= (along >= -0.5) & (along < size - 0.5)
        return inside

    def cropped(self, box: Box) -> "Grid":
        ranges = [range(size)[part] for part, size in zip(box, self.shape, strict=True)]
        old_from_new = affine(np.diag([part.step for part in ranges]), [part.start for part in ranges])
        return Grid(tuple(map(len, ranges)), self.world_from_index @ old_from_new)

    def box_around(self, points_mm: Array, margin_mm: float = 0.0) -> Box:
        """The voxels of the smallest box that holds the points, shape (3, n), and a margin."""
        index, margin = apply_affine(self.index_from_world, points_mm), margin_mm / self.spacing_mm
        low = np.clip(np.floor(index.min(axis=1) - margin + 0.501), 0, self.shape).astype(int)
        high = np.clip(np.ceil(index.max(axis=1) + margin + 0.499), 0, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def with_spacing(self, spacing_mm: ArrayLike) -> "Grid":
        """The same axes, centre and field of view at another spacing."""
        shape = np.maximum(np.floor(self.extent_mm / spacing_mm + 0.501), 2)
        return Grid.around(self.centre_mm, shape, self.directions * spacing_mm)

    def standard(self) -> "Grid":
        """The same voxels, ordered so that i, j and k run most nearly left, back and up."""
        along = self.directions[::-1]
        order = list(max(itertools.permutations(range(3)), key=lambda axes: abs(along[range(3), axes]).sum()))
        steps = self.world_from_index[:3, order] * np.where(along[range(3), order] < 0, -1, 1)
        return Grid.around(self.centre_mm, np.array(self.shape)[order], steps)

    def moved(self, new_from_world: Array) -> "Grid":
        return Grid(self.shape, new_from_world @ self.world_from_index)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.corners_mm, other.corners_mm, 0, SAME_POSITION_MM)

    def positions_along(self, other: "Grid") -> tuple[list[int], list[Array]] | None:
        """If the axes are parallel to `other`'s: for each of its axes, which of ours, and our voxels' indices on it."""
        matrix = other.index_from_world @ self.world_from_index
        order = abs(matrix[:3, :3]).argmax(axis=1).tolist()
        drift = abs(matrix[:3, :3]) * self.shape * other.spacing_mm[:, None]
        drift[range(3), order] = 0
        if len(set(order)) < 3 or drift.max() > SAME_POSITION_MM:
            return None
        return order, [
            matrix[row, 3] + matrix[row, axis] * np.arange(self.shape[axis]) for row, axis in enumerate(order)
        ]


@dataclass(frozen=True, eq=False)
class Volume:
    """An image on a grid. `tags` holds a few header fields, none of which identifies a person."""

    array: Array
    grid: Grid
    tags: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def cropped(self, box: Box) -> Self:
        return replace(self, array=self.array[box], grid=self.grid.cropped(box))

    def trimmed(self, margin_mm: float = 0.0) -> Self:
        """Cropped to the non-zero voxels and a margin."""
        return self.cropped(bounding_box(self.array, margin_mm / self.grid.spacing_mm))

    def moved(self, new_from_world: Array) -> Self:
        """The same voxels somewhere else; `MIRROR` turns a left joint into a right one."""
        return replace(self, grid=self.grid.moved(new_from_world))

    def reordered(self, grid: Grid) -> Self:
        """A view on a grid that holds the same voxels in another order."""
        steps = np.rint(self.grid.index_from_world @ grid.world_from_index)[:3, :3]
        flipped = np.flip(self.array, tuple(np.flatnonzero(steps.sum(axis=1) < 0)))
        return replace(self, array=flipped.transpose(abs(steps).argmax(axis=0)), grid=grid)

    def standard(self) -> Self:
        return self.reordered(self.grid.standard())

    def fingerprint(self) -> str:
        """SHA-256 of the voxels and their geometry. Unlike a path, it cannot hold a patient's name."""
        digest = hashlib.sha256(np.ascontiguousarray(self.array).data)
        digest.update(repr((self.array.shape, (self.grid.world_from_index.round(3) + 0.0).tolist())).encode())
        return digest.hexdigest()
