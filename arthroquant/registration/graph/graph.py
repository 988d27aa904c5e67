"""A built graph, and the transforms that it gives."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import serial_blas
from arthroquant.registration.graph.cycles import cycle_weights
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.miniature import Miniature, link, refine
from arthroquant.registration.graph.parameters import PATH_METHODS, QueryParameters
from arthroquant.registration.graph.paths import Geodesics


@dataclass(frozen=True, eq=False)
class Graph:
    """Scans are known by their numbers. Stored matrices are between centred frames."""

    miniatures: Sequence[Miniature]
    k: int
    edges: Edges
    mean: Volume

    # One value per edge.
    ranks: Array
    """The least k at which the edge is in the graph."""
    before: Array
    """Correlation of the blurred scans, centred but not registered."""
    after: Array
    """Correlation of their local detail once registered."""
    cycle_errors_mm: Array

    # One value per scan.
    poses: Array
    """common_from_scan, solved from the edges alone."""
    consensus: Array
    """common_from_scan, after fitting to the mean image."""
    fits: Array
    mirrored_fits: Array

    _geodesics: dict[str, Geodesics] = field(default_factory=dict, init=False)

    @functools.cached_property
    def corners_mm(self) -> Array:
        """The corners of a typical field of view, where the errors of edges are measured."""
        return typical_corners_mm(self.miniatures)

    def between(self, fixed: int, moving: int, query: QueryParameters) -> Array:
        """The moving_from_fixed matrix between the worlds of two scans."""
        if fixed == moving:
            return np.eye(4)
        first, second = self.miniatures[fixed], self.miniatures[moving]
        with serial_blas():
            if query.method == "direct":
                matrix = link(first.levels(), second.levels())
            elif query.method in PATH_METHODS:
                weights, fused = PATH_METHODS[query.method]
                matrix = self._paths(weights).between(
                    fixed, moving, query.paths if fused else 1, weighted=query.weighted
                )
            else:
                poses = self.poses if query.method == "poses" else self.consensus
                matrix = np.linalg.solve(poses[moving], poses[fixed])
            if query.refine:
                matrix = refine(first.levels(), second.levels(), matrix, "affine9")
        return np.linalg.solve(second.centred_from_world, matrix @ first.centred_from_world)

    def _paths(self, weights: str) -> Geodesics:
        if weights not in self._geodesics:
            lengths = {
                "before": 1 - self.before,
                "after": 1 - self.after,
                "cycles": cycle_weights(self.cycle_errors_mm),
            }
            self._geodesics[weights] = Geodesics(self.edges, lengths[weights])
        return self._geodesics[weights]


def typical_corners_mm(miniatures: Sequence[Miniature]) -> Array:
    return np.asarray(np.median([miniature.image.grid.corners_mm for miniature in miniatures], axis=0))
