"""Transforms from matching points."""

import numpy as np

from arthroquant.imaging.volume import Array, affine


def fit_similarity(
    start_mm: Array, end_mm: Array, *, mirror: bool = False, scales: tuple[float, float] = (0.0, np.inf)
) -> Array:
    """The turn, scale and shift that best takes points of shape (3, n) to others (Umeyama, 1991)."""
    ours, theirs = (points - points.mean(axis=1, keepdims=True) for points in (start_mm, end_mm))
    left, singular, right = np.linalg.svd(theirs @ ours.T)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right)) * (-1 if mirror else 1)])
    matrix = left * signs @ right * np.clip(singular @ signs / max((ours**2).sum(), 1e-12), *scales)
    return affine(matrix, end_mm.mean(axis=1) - matrix @ start_mm.mean(axis=1))
