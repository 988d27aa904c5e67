"""Fitting each bone's surface to the edge of its marrow, from a pose that is a few millimetres off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import distance

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.volume import Array, Volume, apply_affine
from arthroquant.wrist.model.shapes import Shape, harmonics

RAYS = 300
STEP_MM = 0.5
EDGE_STEPS = 3  # Averaged on either side of an edge.
STRONG_EDGE = 1.6  # Stronger edges count no more: what tells a bone from a pocket of fat is that it is closed.
# Per round: how far the surface may move, and how free its harmonics are (0: the bone only moves and stretches).
TRIAL_ROUNDS = [(3.0, 0.0)] * 3 + [(2.0, 0.3)] * 2 + [(1.2, 0.3)]
FINAL_ROUNDS = [(2.0, 0.3)] * 3 + [(1.2, 1.0)] * 3
STRAIN_COST, SHAPE_COST = 3.0, 0.04


def _directions() -> Array:
    """Evenly over the sphere, on Fibonacci's spiral."""
    height, angle = 1 - (2 * np.arange(RAYS) + 1) / RAYS, np.pi * (3 - np.sqrt(5)) * np.arange(RAYS)
    return np.array([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])


_DIRECTIONS = _directions()
_BASIS = harmonics(_DIRECTIONS).T


def _roughness() -> Array:
    """A quadratic form that charges for any change of radius, and more for one that differs between neighbours."""
    near = np.exp((_DIRECTIONS.T @ _DIRECTIONS - 1) / 0.05)
    detail = _BASIS - near @ _BASIS / near.sum(axis=1, keepdims=True)
    return np.asarray((_BASIS.T @ _BASIS + 10 * detail.T @ detail) / RAYS)


_ROUGHNESS = _roughness()


@dataclass(frozen=True)
class Fit:
    shape: Shape
    start: Shape
    contrast: float = 0.0
    """The mean strength of the edge along the surface, in local standard deviations."""


class SurfaceFitter:
    """`level` is locally normalised, with bright marrow. A bone's surface lies `cortex_mm` beyond its marrow's edge."""

    def __init__(self, level: Volume, cortex_mm: float) -> None:
        self._grid, self._cortex_mm = level.grid, cortex_mm
        self._interpolator, self._index_from_world = Interpolator(level.array), level.grid.index_from_world

    def trial(self, shape: Shape) -> Fit:
        """Fit one bone, as if there were no other."""
        fit = Fit(shape, shape)
        for reach_mm, freedom in TRIAL_ROUNDS:
            fit = self._step(fit, [], reach_mm, freedom)
        return fit

    def together(self, fits: Sequence[Fit]) -> list[Fit]:
        """Fit bones that keep out of each other."""
        fits = list(fits)
        for reach_mm, freedom in FINAL_ROUNDS:
            for number, fit in enumerate(fits):
                near = [
                    each.shape for each in fits if 0 < np.linalg.norm(each.shape.centre_mm - fit.shape.centre_mm) < 25
                ]
                fits[number] = self._step(fit, near, reach_mm, freedom)
        return fits

    def _step(self, fit: Fit, others: Sequence[Shape], reach_mm: float, freedom: float) -> Fit:
        """Look along each normal for the strongest fall from bright to dark nearby, and move the shape there."""
        steps = round(1.5 * reach_mm / STEP_MM)
        moves_mm = STEP_MM * np.arange(-steps, steps + 1)
        samples_mm = STEP_MM * (np.arange(-steps - EDGE_STEPS, steps + EDGE_STEPS) + 0.5)
        side = samples_mm[:, None] - moves_mm
        falling = -np.sign(side) * (abs(side) < EDGE_STEPS * STEP_MM) / EDGE_STEPS
        points, normals = _surface(fit.shape)
        rays = points[:, :, None] + normals[:, :, None] * (samples_mm - self._cortex_mm)
        index = apply_affine(self._index_from_world, rays)
        profiles = self._interpolator.values(index)
        for other in others:  # Its marrow is taken, and its far edge is not ours.
            np.minimum(profiles, -0.3, out=profiles, where=_inside(other, rays))
        seen = self._grid.contains(index[:, :, steps + EDGE_STEPS])
        edges = np.maximum(profiles @ falling, 0) * seen[:, None]
        best = (edges * np.exp(-0.5 * (moves_mm / reach_mm) ** 2)).argmax(axis=1)
        weights = np.minimum(edges[range(RAYS), best], STRONG_EDGE) ** 2
        shape = _moved(fit.shape, fit.start, points, normals, moves_mm[best], weights, freedom)
        return Fit(shape, fit.start, float(np.minimum(edges[:, steps], STRONG_EDGE).sum() / max(seen.sum(), RAYS / 2)))


def gap_mm(first: Shape, second: Shape) -> float:
    """The width of the joint between two bones, where it is narrow over more than a point."""
    return float(np.percentile(distance.cdist(_surface(first)[0].T, _surface(second)[0].T).min(axis=1), 2))


def _surface(shape: Shape) -> tuple[Array, Array]:
    """Points, and outward normals."""
    radius = np.maximum(_BASIS @ shape.radius, 0.2)
    slope = np.einsum("anb,b->an", _SLOPES, shape.radius)
    normals = np.linalg.solve(shape.axes_mm.T, _DIRECTIONS - slope / radius)
    return shape.centre_mm[:, None] + shape.axes_mm @ (_DIRECTIONS * radius), normals / np.linalg.norm(normals, axis=0)


def _slopes() -> Array:
    nudged = [_DIRECTIONS + 1e-4 * axis[:, None] for axis in np.eye(3)]
    return np.array([(harmonics(each / np.linalg.norm(each, axis=0)).T - _BASIS) / 1e-4 for each in nudged])


_SLOPES = _slopes()


def _inside(shape: Shape, points_mm: Array) -> Array:
    local = np.linalg.solve(shape.axes_mm, points_mm.reshape(3, -1) - shape.centre_mm[:, None])
    length = np.linalg.norm(local, axis=0) + 1e-9
    inside = length < 1.4
    inside[inside] = shape.radius @ harmonics(local[:, inside] / length[inside]) > length[inside] + 0.05
    return np.asarray(inside.reshape(points_mm.shape[1:]))


def _moved(
    shape: Shape, start: Shape, points: Array, normals: Array, moves_mm: Array, weights: Array, freedom: float
) -> Shape:
    """The least-squares step of shift, turn, stretch and harmonics, held back towards the starting shape."""
    offsets = points - shape.centre_mm[:, None]
    by_matrix = (normals[:, None] * offsets).reshape(9, -1).T
    by_radius = _BASIS * (normals * (shape.axes_mm @ _DIRECTIONS)).sum(axis=0)[:, None]
    jacobian = np.hstack([normals.T, by_matrix, by_radius])
    linear = shape.axes_mm @ np.linalg.inv(start.axes_mm)
    symmetric = (np.eye(9) + np.eye(9).reshape(3, 3, 9).transpose(1, 0, 2).reshape(9, 9)) / 2
    size_mm2 = abs(np.linalg.det(start.axes_mm)) ** (2 / 3)
    prior, pull = np.zeros((jacobian.shape[1],) * 2), np.zeros(jacobian.shape[1])
    prior[:3, :3], prior[3:12, 3:12] = 0.02 * np.eye(3), STRAIN_COST * symmetric + 0.5 * np.eye(9)
    prior[12:, 12:] = SHAPE_COST * size_mm2 * _ROUGHNESS / max(freedom, 1e-6)
    pull[3:12] = STRAIN_COST * ((linear @ linear.T - np.eye(3)) / 2).ravel()
    pull[12:] = prior[12:, 12:] @ (shape.radius - start.radius)
    robust = np.ones(RAYS)
    for _ in range(3):
        weighted = jacobian.T * (weights * robust) / RAYS
        step = np.linalg.solve(weighted @ jacobian + prior, weighted @ moves_mm - pull)
        robust = 1 / (1 + ((jacobian @ step - moves_mm) / 1.2) ** 2)
    return replace(
        shape,
        centre_mm=shape.centre_mm + step[:3],
        axes_mm=(np.eye(3) + step[3:12].reshape(3, 3)) @ shape.axes_mm,
        radius=shape.radius + step[12:],
    )
