"""The built-in wrist: each bone is an ellipsoid whose radius varies as a low-order polynomial of direction."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Array, Grid, affine, apply_affine
from arthroquant.wrist.bones import WRIST_BONES

DEGREE = 5
# On a sphere, the monomials of two successive degrees span every spherical harmonic up to the higher one.
_POWERS = np.array(
    [(a, b, total - a - b) for total in (DEGREE - 1, DEGREE) for a in range(total + 1) for b in range(total + 1 - a)]
)
_LONGEST_RADIUS = 1.7


def harmonics(directions: Array) -> Array:
    """The basis at unit vectors of shape (3, n); shape (36, n)."""
    powers = np.cumprod([np.ones_like(directions), *[directions] * DEGREE], axis=0)
    return np.asarray(powers[_POWERS[:, 0], 0] * powers[_POWERS[:, 1], 1] * powers[_POWERS[:, 2], 2])


@dataclass(frozen=True)
class Shape:
    centre_mm: Array
    axes_mm: Array
    """Maps the unit sphere onto the bone's ellipsoid."""
    radius: Array
    """Coefficients of `harmonics`."""
    shaft_mm: Array | None = None
    """For a long bone, whose end the rest describes: a point on the shaft's axis, and its radius there."""

    def depth(self, grid: Grid) -> Array:
        """At each voxel, about how far inside the bone it is, in millimetres; negative outside."""
        size_mm = np.cbrt(abs(np.linalg.det(self.axes_mm)))
        local = grid.points(np.linalg.inv(affine(self.axes_mm, self.centre_mm)))
        length = np.sqrt((local * local).sum(axis=0)) + 1e-6
        depth = 1 - length
        near = length < _LONGEST_RADIUS
        depth[near] = self.radius.astype(np.float32) @ harmonics(local[:, near] / length[near]) - length[near]
        depth *= size_mm
        if self.shaft_mm is not None:
            axis = self.shaft_mm[:3] - self.centre_mm
            offsets = grid.points(affine(np.eye(3), -self.centre_mm))
            along = np.maximum(np.tensordot(axis / np.linalg.norm(axis), offsets, 1), 0)
            depth = np.maximum(depth, self.shaft_mm[3] - np.sqrt(abs((offsets * offsets).sum(axis=0) - along**2)))
        return np.asarray(depth)

    def moved(self, new_from_old: Array) -> "Shape":
        matrix, shaft_mm = new_from_old[:3, :3], self.shaft_mm
        if shaft_mm is not None:
            shaft_mm = np.append(
                apply_affine(new_from_old, shaft_mm[:3]), shaft_mm[3] * np.cbrt(abs(np.linalg.det(matrix)))
            )
        return Shape(apply_affine(new_from_old, self.centre_mm), matrix @ self.axes_mm, self.radius, shaft_mm)

    def corners_mm(self) -> Array:
        """Of a box that holds the bone, without its shaft."""
        reach_mm = _LONGEST_RADIUS * np.linalg.norm(self.axes_mm, axis=1)
        return np.column_stack([self.centre_mm - reach_mm, self.centre_mm + reach_mm])


Anatomy = Mapping[int, Shape]


@functools.cache
def anatomies() -> dict[str, Anatomy]:
    """The measured wrists, by source. The thumb is towards +x, the palm towards -y and the fingers towards +z."""
    stored = json.loads(resources.files(__package__).joinpath("shapes.json").read_bytes())
    values = {segment.key: value for value, segment in WRIST_BONES.items()}
    return {
        source: {
            values[bone]: Shape(**{name: np.array(figure) for name, figure in figures.items()})
            for bone, figures in entry["bones"].items()
        }
        for source, entry in stored.items()
    }


def draw(anatomy: Anatomy, grid: Grid, joint_space_mm: float = 1.0) -> LabelMap:
    """The bones on a grid. Where two come closer than the joint space, both give way."""
    labels = np.zeros(grid.shape, np.uint8)
    first, second = np.full((2, *grid.shape), -9.0, np.float32)
    for value, shape in anatomy.items():
        box = grid.box_around(grid.corners_mm if shape.shaft_mm is not None else shape.corners_mm())
        if labels[box].size:
            depth = shape.depth(grid.cropped(box))
            labels[box][depth > first[box]] = value
            second[box] = np.maximum(second[box], np.minimum(depth, first[box]))
            first[box] = np.maximum(first[box], depth)
    labels[(first <= 0) | (first - second < joint_space_mm)] = 0
    return LabelMap(labels, grid, {value: WRIST_BONES[value] for value in anatomy})
