"""Graphs of made-up transforms, whose true poses are known."""

import itertools

import numpy as np

from arthroquant.imaging.volume import affine, rotation_matrix
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.neighbours import nearest_pairs, ranking

CORNERS_MM = np.array(list(itertools.product((-56.0, 56.0), (-70.0, 70.0), (-70.0, 70.0)))).T


def motions(rng, count, shift_mm, degrees):
    """Turns, scalings and shifts with about these spreads."""
    turns, scales = rng.normal(0, np.radians(degrees) / 3**0.5, (2, count, 3))
    shifts = rng.normal(0, shift_mm / 3**0.5, (count, 3))
    return np.array(
        [
            affine(rotation_matrix(turn) * np.exp(scale / 4), shift)
            for turn, scale, shift in zip(turns, scales, shifts, strict=True)
        ]
    )


def features(rng, count, dimensions, length=None):
    """Unit vectors that vary in a few dimensions, the first most, as images do."""
    points = rng.normal(size=(count, dimensions)) / np.sqrt(1 + np.arange(dimensions))
    points = (points @ rng.normal(size=(dimensions, length)) if length else points).astype(np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def synthetic(count, k, seed=0, *, noise=1.0, dimensions=4, length=None):
    """The edges of a neighbour graph, each off by about `noise` mm and degrees, and the true poses."""
    rng = np.random.default_rng(seed)
    pairs = nearest_pairs(ranking(features(rng, count, dimensions, length)), k)[0]
    poses = motions(rng, count, 15, 15)
    matrices = np.linalg.inv(poses[pairs[:, 1]]) @ motions(rng, len(pairs), noise, noise) @ poses[pairs[:, 0]]
    return Edges(count, pairs, matrices), poses


def corrupted(edges, share, seed=0):
    """The edges with a share of them failed, by 10 to 30 mm and up to 20 degrees; and which those are."""
    rng, matrices = np.random.default_rng([seed, 1]), edges.second_from_first.copy()
    bad = rng.permutation(len(matrices)) < share * len(matrices)
    for row in np.flatnonzero(bad):
        axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        turn = rotation_matrix(axis * np.radians(rng.uniform(0, 20)))
        matrices[row] = affine(turn, direction * rng.uniform(10, 30)) @ matrices[row]
    return Edges(edges.count, edges.pairs, matrices), bad
