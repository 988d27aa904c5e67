"""The result of a registration: a map from fixed to moving points, which is also an ordinary ITK transform."""

import os
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.itk import to_itk
from arthroquant.imaging.resample import sample, separable
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine
from arthroquant.parallel import map_threads

INVERSE_STEPS, INVERSE_TOLERANCE_MM = 60, 0.01


def spline_matrix(positions: Array, size: int, *, derivative: bool = False) -> Array:
    """The cubic B-spline weight of each of `size` control points at each position, or its slope."""
    offset = positions[:, None] - np.arange(size)
    outer, inner = np.maximum(2 - abs(offset), 0), np.maximum(1 - abs(offset), 0)
    weights = np.sign(offset) * (2 * inner**2 - outer**2 / 2) if derivative else (outer**3 - 4 * inner**3) / 6
    return np.asarray(weights, np.float32)


@dataclass(frozen=True, eq=False)
class Warp:
    """A cubic B-spline displacement. Its three outer layers of control points are zero, so it fades out smoothly."""

    coefficients_mm: Array
    """World displacements, shape (3, *control.shape)."""
    control: Grid

    def at(self, points_mm: Array) -> Array:
        index = apply_affine(self.control.index_from_world, points_mm)
        return np.array(
            map_threads(
                lambda part: ndimage.map_coordinates(part, index, order=3, prefilter=False), self.coefficients_mm
            )
        )

    def on(self, grid: Grid) -> Array:
        """The displacement at every voxel of a grid; three matrix products if its axes are parallel to ours."""
        parallel = grid.positions_along(self.control)
        if parallel is None:
            return self.at(grid.points())
        order, positions = parallel
        matrices = [spline_matrix(along, size) for along, size in zip(positions, self.control.shape, strict=True)]
        return separable(self.coefficients_mm, matrices).transpose(0, *(1 + np.argsort(order)))

    def jacobians(self, per_cell: int = 2) -> Array:
        """The local volume ratio at `per_cell` points per control spacing. It is not positive where space folds."""
        in_cells = np.tensordot(self.control.index_from_world[:3, :3].astype(np.float32), self.coefficients_mm, 1)
        columns = []
        for axis in range(3):
            matrices = [
                spline_matrix(np.arange(per_cell * (size - 1) + 1) / per_cell, size, derivative=other == axis)
                for other, size in enumerate(self.control.shape)
            ]
            columns.append(separable(in_cells, matrices))
            columns[axis][axis] += 1
        a, b, c = columns
        return np.asarray(sum(a[n] * (b[n - 2] * c[n - 1] - b[n - 1] * c[n - 2]) for n in range(3)))


@dataclass(frozen=True, eq=False)
class Transform:
    """x -> linear @ (x + warp(x)), between worlds. Mirroring is a reflection in `linear`."""

    linear: Array
    warp: Warp | None = None

    def __call__(self, points_mm: Array) -> Array:
        """Map points of shape (3, ...)."""
        return apply_affine(self.linear, points_mm + self.warp.at(points_mm) if self.warp else points_mm)

    def indices(self, fixed: Grid, moving: Grid) -> Array:
        """Where each voxel of `fixed` lands in `moving`, as continuous indices of shape (3, *fixed.shape)."""
        index_from_world = moving.index_from_world @ self.linear
        index = fixed.points(index_from_world)
        if self.warp:
            in_voxels = np.tensordot(index_from_world[:3, :3].astype(np.float32), self.warp.coefficients_mm, 1)
            index += Warp(in_voxels, self.warp.control).on(fixed)
        return index

    def resample(self, moving: Volume, fixed: Grid, *, nearest: bool = False) -> Volume:
        """The moving image on a grid in the fixed world."""
        return Volume(sample(moving, self.indices(fixed, moving.grid), nearest=nearest), fixed)

    def inverse(self, like: Grid | None = None) -> "Transform":
        """The way back: exact if linear, and otherwise a B-spline through the true inverse at every half cell.

        Its control points run along the axes of `like`, so that it is quick to evaluate on that grid.
        """
        linear = np.linalg.inv(self.linear)
        if self.warp is None:
            return Transform(linear)
        control = self.warp.control
        axes = (like or control).directions
        step_mm = control.spacing_mm.min() / 2
        free = control.cropped((slice(1, -1),) * 3).moved(self.linear)
        knots = Grid.around(free.centre_mm, np.ceil(np.ptp(axes.T @ free.corners_mm, axis=1) / step_mm), axes * step_mm)
        dense = control.with_spacing(control.spacing_mm / 4)
        forward = [Interpolator(part) for part in self.warp.on(dense)]
        points = knots.points(linear).reshape(3, -1)
        back, unsettled = np.zeros_like(points), np.arange(points.shape[1])
        for _ in range(INVERSE_STEPS):  # Half steps converge even where the warp stretches by more than double.
            guess = back.take(unsettled, axis=1)
            index = apply_affine(dense.index_from_world, points.take(unsettled, axis=1) + guess)
            miss = guess + np.array([part.values(index) for part in forward])
            back[:, unsettled] = guess - miss / 2
            if not (unsettled := unsettled[abs(miss).max(axis=0) > INVERSE_TOLERANCE_MM]).size:
                break
        turned = np.tensordot(self.linear[:3, :3], back.reshape(3, *knots.shape), 1)
        coefficients = np.array([np.pad(ndimage.spline_filter(part, output=np.float32), 3) for part in turned])
        return Transform(
            linear, Warp(coefficients, Grid.around(knots.centre_mm, coefficients.shape[1:], axes * step_mm))
        )

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.linear) < 0)

    def to_itk(self) -> sitk.Transform:
        linear = sitk.AffineTransform(self.linear[:3, :3].ravel().tolist(), self.linear[:3, 3].tolist())
        if self.warp is None:
            return linear
        # Slicer holds a B-spline's axes as a rotation, so store the control points in right-handed order.
        parts = [Volume(part.astype(float), self.warp.control) for part in self.warp.coefficients_mm]
        spline = sitk.BSplineTransform([to_itk(part.standard()) for part in parts], 3)
        return sitk.CompositeTransform([linear, spline])

    def write(self, path: PathLike) -> None:
        """Write a `.tfm` or `.h5` file, which Slicer and SimpleITK read."""
        try:
            sitk.WriteTransform(self.to_itk(), os.fspath(path))
        except RuntimeError as error:
            raise OSError(f"Cannot write {os.fspath(path)}.") from error
