"""Refining a rigid or affine transform on one level."""

from collections.abc import Callable

import numpy as np

from arthroquant.imaging.volume import Array, affine, apply_affine
from arthroquant.registration.metrics import Metric
from arthroquant.registration.optimise import Objective, minimise
from arthroquant.registration.pyramid import Pyramid

UNKNOWNS = {"rigid": 6, "similarity": 7, "affine9": 9, "affine": 12}
FEWEST_POINTS = 50
STRAIN_PENALTY = 0.02  # Too weak to bias a good match; it stops a poor one from collapsing the image.
_IDENTITY = np.eye(3)
_GENERATORS = np.array([np.cross(_IDENTITY, axis) for axis in _IDENTITY])


def _matrix(start: Array, unknowns: Array) -> tuple[Array, Array]:
    """The 3 x 3 matrix for the unknowns after the shift, and its derivative by each, shape (n, 3, 3)."""
    if len(unknowns) == 9:
        return start + unknowns.reshape(3, 3), np.eye(9).reshape(9, 3, 3)
    # Cayley's form of a rotation has a closed derivative everywhere.
    inverse = np.linalg.inv(_IDENTITY - (unknowns[:3] @ _GENERATORS.reshape(3, 9)).reshape(3, 3))
    scaled = start * np.exp(np.clip(unknowns[3:], -2, 2)) if len(unknowns) > 3 else start
    matrix = (2 * inverse - _IDENTITY) @ scaled
    by_turn = 2 * inverse @ _GENERATORS @ inverse @ scaled
    by_scale = {3: np.empty((0, 3, 3)), 4: matrix[None], 6: matrix * _IDENTITY[:, None]}[len(unknowns)]
    return matrix, np.concatenate([by_turn, by_scale])


def linear_objective(
    fixed: Pyramid,
    moving: Pyramid,
    spacing_mm: float,
    start: Array,
    model: str,
    metric: Metric,
    points: int,
    strain: float,
) -> tuple[Objective, Callable[[Array], Array]] | None:
    """The cost by unknowns that are 0 at `start`, and the matrix they stand for. None if too little overlaps.

    The unknowns are whitened by the Gauss-Newton matrix: a unit step in any direction changes the image about
    as much as a shift by one voxel, and the first quasi-Newton step is a Gauss-Newton step.
    """
    positions, values = fixed.points(spacing_mm, metric.compares, points)
    level, interpolator = moving.level(spacing_mm, metric.compares), moving.interpolator(spacing_mm, metric.compares)
    index_from_world = level.grid.index_from_world
    counts = moving.counts(level.grid, apply_affine(index_from_world @ start, positions))
    if counts.sum() < FEWEST_POINTS:
        return None
    positions, values = positions[:, counts], values[counts]
    cost = metric.cost(values, counts[counts], level.array)
    centre = positions.mean(axis=1)
    landing = apply_affine(start, centre)
    offsets = np.vstack([positions - centre[:, None], np.ones(len(values))]).astype(np.float32)
    to_index = index_from_world[:3, :3]

    def place(unknowns: Array) -> tuple[Array, Array, Array]:
        matrix, derivatives = _matrix(start[:3, :3], unknowns[3:])
        rows = index_from_world[:3] @ affine(matrix, landing + unknowns[:3])
        return matrix, derivatives, rows.astype(np.float32) @ offsets

    _, derivatives, index = place(np.zeros(UNKNOWNS[model]))
    some = slice(None, None, max(len(values) // 2000, 1))
    slopes = to_index.T @ interpolator.values_and_gradients(index[:, some])[1]
    jacobian = np.vstack([slopes, derivatives.reshape(-1, 9) @ (slopes[:, None] * offsets[:3, some]).reshape(9, -1)])
    curvature = jacobian @ jacobian.T
    if not curvature.diagonal().all():
        return None
    curvature *= 3 / (np.trace(curvature[:3, :3]) * spacing_mm**2)
    whiten = np.linalg.inv(np.linalg.cholesky(curvature + 0.02 * np.diag(curvature.diagonal()))).T

    def objective(whitened: Array) -> tuple[float, Array]:
        matrix, derivatives, index = place(whiten @ whitened)
        samples, gradients = interpolator.values_and_gradients(index)
        value, by_sample = cost(samples)
        gradients *= by_sample
        by_rows = to_index.T @ (gradients @ offsets.T)
        by_matrix = by_rows[:, :3]
        if model != "rigid":  # Shrinking costs as much as growing by the same factor.
            left, sizes, right = np.linalg.svd(matrix)
            inverses = 1 / (sizes + 1e-9)
            value += strain * float(((sizes - inverses) ** 2).sum())
            by_matrix += 2 * strain * (left * (sizes - inverses**3)) @ right
        gradient = np.concatenate([by_rows[:, 3], derivatives.reshape(-1, 9) @ by_matrix.ravel()])
        return value, gradient @ whiten

    def result(whitened: Array) -> Array:
        unknowns = whiten @ whitened
        matrix = _matrix(start[:3, :3], unknowns[3:])[0]
        return affine(matrix, landing + unknowns[:3] - matrix @ centre)

    return objective, result


def refine_linear(
    fixed: Pyramid,
    moving: Pyramid,
    spacing_mm: float,
    start: Array,
    model: str,
    metric: Metric,
    *,
    points: int = 16_000,
    iterations: int = 20,
    strain: float = STRAIN_PENALTY,
    tolerance: float = 1e-4,
) -> Array:
    """The moving_from_fixed matrix of the nearest optimum."""
    problem = linear_objective(fixed, moving, spacing_mm, start, model, metric, points, strain)
    if problem is None:
        return start
    objective, result = problem
    return result(
        minimise(objective, np.zeros(UNKNOWNS[model]), iterations=iterations, first_step=0.4, tolerance=tolerance)
    )
