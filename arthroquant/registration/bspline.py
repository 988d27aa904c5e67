"""Fitting a cubic B-spline, coarse to fine.

The control points are written as a sum of sine modes. In that basis the bending energy is diagonal, so it
preconditions itself; a coarse level simply leaves out the fast modes; and the warp fades to zero at its border.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from arthroquant.imaging.resample import separable
from arthroquant.imaging.volume import Array, Grid
from arthroquant.registration.metrics import Metric
from arthroquant.registration.optimise import Objective, minimise
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.transform import Warp, spline_matrix

MARGIN_CELLS = 4  # Room around the region in which the warp fades.
ZERO_LAYERS = 3  # ITK and MRML treat the outer control points differently, unless they are zero.
LEAST_JACOBIAN = 0.15  # Checked twice per cell; the margin keeps the points between them positive.
STRETCHING, BENDING = 0.15, 0.03  # Weights of the squared first and second derivatives, with lengths in finest voxels.
DATA_CURVATURE = 0.05  # What the preconditioner assumes of the image term, per squared voxel.
AUTOMATIC_CELLS = 12_000  # In the region, unless the control spacing is given; a cell is at least two voxels.
VOXELS_PER_CELL = 1.5  # A level cannot tell finer modes apart.


class SplineFit:
    """The state of a warp of `fixed`, to be followed by the matrix `linear`."""

    def __init__(
        self, fixed: Pyramid, moving: Pyramid, linear: Array, metric: Metric, control_mm: float, stiffness: float
    ) -> None:
        self._fixed, self._moving, self._linear, self._metric = fixed, moving, linear, metric
        self._control_mm, self._stiffness = control_mm, stiffness
        self._feature = Feature.FINE if metric.compares is Feature.LOCAL else metric.compares
        region = fixed.region(fixed.finest_mm, self._feature)[0].grid
        shape = np.ceil(region.extent_mm / control_mm - 1e-6) + 1 + 2 * MARGIN_CELLS
        self._control = Grid.around(region.centre_mm, shape, region.directions * control_mm)
        self._frequencies = [np.pi * np.arange(1, size + 1) / (size + 1) for size in self._control.shape]
        self._sines = [
            (np.sqrt(2 / (len(waves) + 1)) * np.sin(np.outer(np.arange(1, len(waves) + 1), waves))).astype(np.float32)
            for waves in self._frequencies
        ]
        self._modes = np.zeros((3, *self._control.shape), np.float32)

    def objective(self, spacing_mm: float) -> tuple[Objective, Array, Array]:
        """The cost on one level by scaled modes; a view of the modes it uses; and their scale."""
        feature = self._feature
        region, inside = self._fixed.region(spacing_mm, feature)
        level, interpolator = self._moving.level(spacing_mm, feature), self._moving.interpolator(spacing_mm, feature)
        share = min(self._control_mm / (VOXELS_PER_CELL * spacing_mm), 1)
        counts = [max(round(share * size), 2) for size in self._control.shape]
        modes = self._modes[:, : counts[0], : counts[1], : counts[2]]
        parallel = region.grid.positions_along(self._control)
        assert parallel is not None  # Every level of a pyramid has the same axes.
        basis = [
            spline_matrix(positions, len(sines)) @ sines[:, :count]
            for positions, sines, count in zip(parallel[1], self._sines, counts, strict=True)
        ]
        adjoint = [np.ascontiguousarray(matrix.T) for matrix in basis]
        index_from_fixed = level.grid.index_from_world @ self._linear
        to_index = index_from_fixed[:3, :3].astype(np.float32)
        unwarped = region.grid.points(index_from_fixed)

        def indices(modes: Array) -> Array:
            index = separable((to_index @ modes.reshape(3, -1)).reshape(modes.shape), basis)
            index += unwarped
            return index

        counted = inside & self._moving.counts(level.grid, indices(modes))
        cost = self._metric.cost(region.array, counted, level.array)

        # Energies are means over the region, like the metric, so that stiffness does not depend on its size.
        per_cell = self._control_mm**3 / (max(int(counted.sum()), 1) * spacing_mm**3)
        k, j, i = np.ix_(*[waves[:count] for waves, count in zip(self._frequencies, counts, strict=True)])
        wave = (k**2 + j**2 + i**2) / self._control_mm**2
        energy = per_cell * self._stiffness * (STRETCHING * wave + BENDING * self._fixed.finest_mm**2 * wave**2)
        scale = (1 / np.sqrt(2 * energy + per_cell * DATA_CURVATURE / spacing_mm**2)).astype(np.float32)
        spring = (2 * energy * scale**2).astype(np.float32)

        def objective(scaled: Array) -> tuple[float, Array]:
            shaped = scaled.reshape(modes.shape)
            samples, gradients = interpolator.values_and_gradients(indices(shaped * scale))
            value, by_sample = cost(samples.ravel())
            gradients *= by_sample.reshape(samples.shape)
            by_modes = (to_index.T @ separable(gradients, adjoint).reshape(3, -1)).reshape(modes.shape)
            force = spring * shaped
            return value + float(force.ravel() @ scaled) / 2, (by_modes * scale + force).ravel()

        return objective, modes, scale

    def refine(self, spacing_mm: float, iterations: int) -> None:
        """Never stops early: rounding would decide when, and a mirrored scan would get another warp."""
        objective, modes, scale = self.objective(spacing_mm)
        found = minimise(objective, (modes / scale).ravel(), iterations=iterations, first_step=0.08, tolerance=0)
        modes[:] = found.reshape(modes.shape) * scale

    def warp(self) -> Warp:
        coefficients = np.pad(separable(self._modes, self._sines), [(0, 0)] + [(ZERO_LAYERS, ZERO_LAYERS)] * 3)
        control = Grid.around(self._control.centre_mm, coefficients.shape[1:], self._control.world_from_index[:3, :3])
        return unfolded(Warp(coefficients, control))


def unfolded(warp: Warp) -> Warp:
    """Smooth the control points around every fold until there is none. The rest of the warp is untouched."""
    coefficients = warp.coefficients_mm.copy()
    free = np.pad(np.ones(np.array(warp.control.shape) - 2 * ZERO_LAYERS, bool), ZERO_LAYERS)
    rounds = 0
    while (folds := np.array(np.nonzero(Warp(coefficients, warp.control).jacobians() < LEAST_JACOBIAN))).size:
        near = np.zeros(warp.control.shape, bool)
        near[tuple(folds // 2)] = near[tuple((folds + 1) // 2)] = True
        near = ndimage.maximum_filter(near, 3 + 2 * (rounds // 5)) & free  # A stubborn fold needs more room.
        coefficients[:, near] += 0.5 * (ndimage.uniform_filter(coefficients, (1, 3, 3, 3)) - coefficients)[:, near]
        rounds += 1
    return Warp(coefficients, warp.control)


def fit_warp(
    fixed: Pyramid,
    moving: Pyramid,
    linear: Array,
    spacings_mm: Sequence[float],
    metric: Metric,
    *,
    control_mm: float,
    stiffness: float,
    iterations: int,
) -> Warp:
    control_mm = control_mm or max(2 * fixed.finest_mm, (fixed.volume_mm3 / AUTOMATIC_CELLS) ** (1 / 3))
    control_mm = max(control_mm, VOXELS_PER_CELL * fixed.finest_mm)
    fit = SplineFit(fixed, moving, linear, metric, control_mm, stiffness)
    for spacing_mm in spacings_mm:
        fit.refine(spacing_mm, iterations)
    return fit.warp()
