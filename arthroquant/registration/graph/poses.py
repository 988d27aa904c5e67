"""One transform per scan, into a frame common to all, that agrees with as many edges as possible."""

import numpy as np
from scipy import sparse
from scipy.linalg import expm
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import LinearOperator, cg

from arthroquant.imaging.volume import Array
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.matrices import apart_mm, frechet_mean
from arthroquant.registration.graph.paths import trace

# The weight of an edge falls with this power of its miss. The first power seeks a median, and so leaves a poor
# start; the last ignores wrong edges altogether.
POWERS = (1,) * 8 + (2,) * 4 + (4,) * 4
USUAL_MISSES = 2.0  # Edges that miss by less than this many medians count about alike.
LEAST_MISS_MM = 0.1


def solve_poses(edges: Edges, lengths: Array, corners_mm: Array) -> Array:
    """The common_from_scan matrices, by reweighted least squares from the shortest paths under `lengths`.

    The common frame is the mean of the scans' own.
    """
    poses = _along_shortest_paths(edges, lengths)
    (first, second), rows = edges.pairs.T, np.arange(len(edges.pairs))
    incidence = sparse.csr_array((np.repeat([1.0, -1.0], len(rows)), (np.r_[first, second], np.r_[rows, rows])))
    for power in POWERS:
        loops = _loops(edges, poses)
        misses_mm = apart_mm(loops, np.eye(4), corners_mm)
        usual_mm = USUAL_MISSES * max(float(np.median(misses_mm)), LEAST_MISS_MM)
        weights = (1 + (misses_mm / usual_mm) ** 2) ** (-power / 2)
        # The logarithm to second order; unlike that, it stays bounded for a wrong edge's turn.
        logarithms = (loops - np.linalg.inv(loops)).reshape(-1, 16) / 2
        steps = _solve_laplacian(edges.adjacency(weights), incidence @ (weights[:, None] * logarithms))
        poses = expm(steps.reshape(-1, 4, 4)) @ poses
    return np.asarray(frechet_mean(np.linalg.inv(poses)) @ poses)


def misses_mm(edges: Edges, poses: Array, corners_mm: Array) -> Array:
    """How far each edge is from what the poses say."""
    return apart_mm(_loops(edges, poses), np.eye(4), corners_mm)


def _loops(edges: Edges, poses: Array) -> Array:
    """From the common frame across each edge and back: the identity, if the edge agrees with the poses."""
    first, second = edges.pairs.T
    return np.asarray(poses[second] @ edges.second_from_first @ np.linalg.inv(poses)[first])


def _along_shortest_paths(edges: Edges, lengths: Array) -> Array:
    adjacency, numbers = edges.adjacency(lengths), edges.numbers()
    root = int(edges.adjacency(1 / lengths).sum(axis=0).argmax())
    before = dijkstra(adjacency, indices=root, return_predecessors=True)[1]
    poses = np.tile(np.eye(4), (edges.count, 1, 1))
    for scan in set(range(edges.count)) - {root}:
        path = trace(before, scan)
        poses[scan] = np.linalg.inv(edges.along(numbers[path[:-1], path[1:]]))
    return poses


def _solve_laplacian(adjacency: sparse.csr_array, pulls: Array) -> Array:
    """By conjugate gradients: a factorisation of a neighbour graph fills in almost completely."""
    scale = sparse.diags_array(adjacency.sum(axis=0) ** -0.5)
    # Moving all scans together costs nothing; a slight damping settles that.
    matrix = scale @ laplacian(adjacency).tocsr() @ scale + 1e-6 * sparse.eye_array(len(pulls))
    operator = LinearOperator((pulls.size,) * 2, lambda flat: (matrix @ flat.reshape(pulls.shape)).ravel(), dtype=float)
    solved = cg(operator, (scale @ pulls).ravel(), rtol=1e-3, atol=1e-9, maxiter=200)[0]
    return np.asarray(scale @ solved.reshape(pulls.shape))
