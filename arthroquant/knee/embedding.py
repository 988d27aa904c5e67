"""Laplacian eigenmaps, and Nyström's extension of them to knees that they have not seen."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from arthroquant.imaging.volume import Array

LEAST_WEIGHT = 1e-6  # A negative correlation must not become a negative edge.


@dataclass(frozen=True)
class Eigenmap:
    coordinates: Array
    """Of the training knees, shape (n, m)."""
    eigenvalues: Array
    """Of the random walk on the graph."""
    reach: Array
    """Each training knee's similarity to its last neighbour."""
    neighbours: int

    def extend(self, similarity: Array) -> Array:
        """Coordinates of new knees, from their similarity to the training knees, shape (new, n)."""
        linked = (similarity >= _kth_largest(similarity, self.neighbours)[:, None]) | (similarity >= self.reach)
        weights = linked * np.maximum(similarity, LEAST_WEIGHT)
        return np.asarray(weights @ self.coordinates / weights.sum(axis=1, keepdims=True) / self.eigenvalues)


def _kth_largest(similarity: Array, k: int) -> Array:
    return np.partition(similarity, -k, axis=1)[:, -k]


def eigenmap(similarity: Array, *, neighbours: int = 0, dimensions: int = 0) -> Eigenmap:
    """Embed knees by their similarity matrix. The number of neighbours grows until the graph is connected.

    By default k and m are the thesis's, 120 and 20 at 1,131 knees, scaled to the cohort.
    """
    count = len(similarity)
    neighbours = min(neighbours or max(round(120 * count / 1131), 5), count - 1)
    dimensions = min(dimensions or int(np.clip(count // 10, 2, 20)), count - 2)
    others = np.where(np.eye(count, dtype=bool), -np.inf, similarity)
    while True:
        reach = _kth_largest(others, neighbours)
        linked = others >= np.minimum.outer(reach, reach)
        if csgraph.connected_components(linked, directed=False)[0] == 1:
            break
        neighbours = min(neighbours + 1 + neighbours // 4, count - 1)
    weights = linked * np.maximum(similarity, LEAST_WEIGHT).astype(float)
    scale = weights.sum(axis=1) ** -0.5
    values, vectors = linalg.eigh(weights * np.outer(scale, scale), subset_by_index=(count - 1 - dimensions, count - 2))
    # The extension divides by the eigenvalue, so near zero it would only amplify noise.
    kept = np.flatnonzero((values > 0.02) | (values == values[-1]))[::-1]
    coordinates = (vectors * scale[:, None])[:, kept]
    coordinates *= np.sign(coordinates[abs(coordinates).argmax(axis=0), range(len(kept))]) / coordinates.std(axis=0)
    return Eigenmap(coordinates, values[kept], reach, neighbours)
