"""Cycle consistency (section 6.2.3): the error of each edge, from how far its triangles miss the identity."""

import numpy as np
from scipy import optimize, sparse

from arthroquant.imaging.volume import Array
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.matrices import apart_mm

TRIANGLES_AT_ONCE = 20_000


def triangles(edges: Edges) -> Array:
    """For all scans i < j < k that are joined in a ring, the numbers of the edges ij, jk and ik; shape (n, 3)."""
    upper, found = sparse.triu(edges.numbers(), format="csr"), []
    for start, stop in zip(upper.indptr[:-1], upper.indptr[1:], strict=True):
        later, numbers = upper.indices[start:stop], upper.data[start:stop]
        between = upper[later][:, later].tocoo()
        found.append(np.column_stack([numbers[between.row], between.data, numbers[between.col]]).astype(np.int32) - 1)
    return np.concatenate(found)


def cycle_errors_mm(edges: Edges, corners_mm: Array) -> Array:
    """The errors, none negative, whose sums best explain the triangles'. NaN for an edge in no triangle."""
    rings = triangles(edges)
    if not len(rings):
        return np.full(len(edges.pairs), np.nan)
    forward, backward = edges.second_from_first, np.linalg.inv(edges.second_from_first)
    misses_mm = np.concatenate(
        [
            apart_mm(backward[part[:, 2]] @ forward[part[:, 1]] @ forward[part[:, 0]], np.eye(4), corners_mm)
            for part in np.split(rings, range(TRIANGLES_AT_ONCE, len(rings), TRIANGLES_AT_ONCE))
        ]
    )
    # Columns of unit length make the problem so well conditioned that a few dozen steps solve it.
    counts = np.bincount(rings.ravel(), minlength=len(forward))
    scale = 1 / np.sqrt(np.maximum(counts, 1))
    starts = np.arange(0, rings.size + 1, 3)
    members = sparse.csr_array((scale[rings.ravel()], rings.ravel(), starts), shape=(len(rings), len(forward)))

    def squares(scaled: Array) -> tuple[float, Array]:
        residuals = members @ scaled - misses_mm
        return float(residuals @ residuals) / 2, members.T @ residuals

    start = members.T @ misses_mm / 3
    solved = optimize.minimize(squares, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(0, np.inf))
    return np.where(counts > 0, solved.x * scale, np.nan)


def cycle_weights(errors_mm: Array) -> Array:
    """Equation 6.6. An edge that no triangle has tested counts as the worst of those that one has."""
    known = errors_mm[np.isfinite(errors_mm)]
    if not len(known):
        return np.ones(len(errors_mm))
    return np.asarray(np.nan_to_num(errors_mm, nan=known.max()) + max(known.std(), 1e-6))
