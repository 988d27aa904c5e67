"""Geodesic registration: transforms composed along the shortest paths, and fused (sections 5.2.6 and 6.2.2)."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, yen

from arthroquant.imaging.volume import Array
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.matrices import frechet_mean

FIRST_CANDIDATES = 32


def shortest_paths(adjacency: sparse.csr_array, start: int, end: int, wanted: int) -> tuple[list[Array], Array]:
    """Yen's shortest loopless paths, as the scans on each, and their lengths. There may be fewer than wanted.

    No path through a scan is shorter than its distances to both ends. So the search keeps to the scans for which
    that sum is least, and widens until none left out could give a shorter path.
    """
    detours = dijkstra(adjacency, indices=[start, end]).sum(axis=0)
    order, size = np.argsort(detours), FIRST_CANDIDATES
    while True:
        near = np.union1d(order[:size], [start, end])
        source, sink = np.searchsorted(near, [start, end])
        lengths, before = yen(adjacency[near][:, near], source, sink, wanted, return_predecessors=True)
        if size >= len(order) or (len(lengths) == wanted and lengths[-1] <= detours[order[size]]):
            return [near[trace(row, sink)] for row in before], lengths
        size *= 4


def trace(before: Array, end: int) -> list[int]:
    """The path that leads to `end`, given the scan before each."""
    path = [end]
    while before[path[-1]] >= 0:
        path.append(before[path[-1]])
    return path[::-1]


class Geodesics:
    """A graph with one choice of edge weights, ready for queries."""

    def __init__(self, edges: Edges, weights: Array) -> None:
        self._edges, self._numbers = edges, edges.numbers()
        self._adjacency = edges.adjacency(np.maximum(weights, 1e-6))  # A weight of zero would mean no edge.

    def between(self, start: int, end: int, paths: int = 1, *, weighted: bool = False) -> Array:
        """The end_from_start matrix. `weighted` counts each path by the inverse square of its length."""
        if start == end:
            return np.eye(4)
        found, lengths = shortest_paths(self._adjacency, start, end, paths)
        composed = np.array([self._edges.along(self._numbers[path[:-1], path[1:]]) for path in found])
        return frechet_mean(composed, lengths**-2 if weighted else None)
