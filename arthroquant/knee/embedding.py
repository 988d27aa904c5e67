"""Laplacian eigenmaps, and Nyström's extension of them to knees that they have not seen."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from arthroquant.imaging.volume import Array

THESIS_KNEES, THESIS_NEIGHBOURS, THESIS_DIMENSIONS = 1131, 120, 20
LEAST_WEIGHT = 1e-6  # A negative correlation must not become a negative edge.
LEAST_EIGENVALUE = 0.02  # The extension divides by the eigenvalue, so near zero it would only amplify noise.
MOST_DENSE = 400  # Beyond this many knees, Lanczos's method is the faster.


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
    return np.partition(similarity, -k, axis=1)[:, -k].copy()


def scaled_sizes(count: int) -> tuple[int, int]:
    """The thesis's k and m, scaled down for a smaller cohort."""
    neighbours = np.clip(round(THESIS_NEIGHBOURS * count / THESIS_KNEES), 5, THESIS_NEIGHBOURS)
    return int(neighbours), int(np.clip(count // 10, 2, THESIS_DIMENSIONS))


def eigenmap(similarity: Array, *, neighbours: int, dimensions: int) -> Eigenmap:
    """Embed knees by their similarity matrix. The number of neighbours grows until the graph is connected."""
    count = len(similarity)
    neighbours, dimensions = min(neighbours, count - 1), min(dimensions, count - 2)
    while True:
        reach = _kth_largest(similarity, neighbours + 1)  # A knee is most like itself.
        rows, columns = np.nonzero((similarity >= reach) | (similarity >= reach[:, None]))
        rows, columns = rows[rows != columns], columns[rows != columns]
        edges = np.maximum(similarity[rows, columns], LEAST_WEIGHT).astype(float)
        scale = np.maximum(np.bincount(rows, edges, count), LEAST_WEIGHT) ** -0.5
        graph = sparse.csr_array((edges * scale[rows] * scale[columns], (rows, columns)), (count, count))
        if csgraph.connected_components(graph, connection="strong")[0] == 1:
            break
        neighbours = min(neighbours + 1 + neighbours // 4, count - 1)
    if count <= MOST_DENSE:
        values, vectors = linalg.eigh(graph.toarray(), subset_by_index=(count - 1 - dimensions, count - 1))
    else:
        values, vectors = eigsh(graph, dimensions + 1, which="LA", v0=np.cos(np.arange(count)), tol=1e-4)
    kept = np.flatnonzero((values[:-1] > LEAST_EIGENVALUE) | (values[:-1] == values[-2]))[::-1]
    coordinates = (vectors * scale[:, None])[:, kept]
    coordinates *= signs(coordinates) / coordinates.std(axis=0)
    return Eigenmap(coordinates.astype(np.float32), values[kept].astype(np.float32), reach, neighbours)


def signs(columns: Array) -> Array:
    """The sign of each column's largest entry. An eigenvector's own sign is arbitrary."""
    return np.asarray(np.sign(columns[abs(columns).argmax(axis=0), range(columns.shape[1])]))
