"""Which scans are joined: the nearest by correlation (sections 5.2.4 and 5.3.2)."""

import bisect

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from arthroquant.imaging.volume import Array

ROWS_AT_ONCE = 500


def ranking(features: Array) -> Array:
    """For each scan, all the others, the most similar first. Features have zero mean and unit length."""
    count = len(features)
    ranked = np.empty((count, count - 1), np.min_scalar_type(count))
    for start in range(0, count, ROWS_AT_ONCE):
        unlikeness = -(features[start : start + ROWS_AT_ONCE] @ features.T)
        np.fill_diagonal(unlikeness[:, start:], np.inf)
        ranked[start : start + ROWS_AT_ONCE] = np.argsort(unlikeness, axis=1, kind="stable")[:, :-1]
    return ranked


def nearest_pairs(ranked: Array, k: int) -> tuple[Array, Array]:
    """The pairs of which one is among the other's k nearest, and the least k that joins each.

    Pairs have the lower number first; shape (edges, 2).
    """
    count, nearest = len(ranked), ranked[:, :k].T.astype(np.int64)
    own = np.arange(count)
    keys, first_seen = np.unique(np.minimum(own, nearest) * count + np.maximum(own, nearest), return_index=True)
    return np.transpose(np.divmod(keys, count)), first_seen // count + 1


def parts(count: int, pairs: Array) -> Array:
    """For each scan, the number of the connected part that it lies in."""
    links = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def smallest_connecting_k(ranked: Array) -> int:
    def connects(k: int) -> bool:
        return not parts(len(ranked), nearest_pairs(ranked, k)[0]).any()

    most = 1
    while not connects(most):
        most *= 2
    return bisect.bisect_left(range(most), True, lo=most // 2 + 1, key=connects)


def bridges(features: Array, pairs: Array, k: int) -> Array:
    """The pairs to add so that the graph is connected: up to k of the most similar out of each separate part."""
    added = np.empty((0, 2), np.int64)
    while (part := parts(len(features), np.vstack([pairs, added]))).any():
        smallest = part == np.bincount(part).argmin()
        inside, outside = np.flatnonzero(smallest), np.flatnonzero(~smallest)
        likeness = features[inside] @ features[outside].T
        best = np.argsort(-likeness.max(axis=1))[:k]
        added = np.vstack([added, np.sort(np.column_stack([inside[best], outside[likeness[best].argmax(axis=1)]]))])
    return added
