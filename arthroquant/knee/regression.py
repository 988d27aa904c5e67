"""Chapter 3 of the thesis: linear regression of a measure on the eigenmap of one region."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from arthroquant.imaging.volume import Array
from arthroquant.knee.embedding import Eigenmap, eigenmap
from arthroquant.knee.ensemble import WHOLE
from arthroquant.knee.manifold import embed_fold, tried_neighbours
from arthroquant.knee.regions import MEMBERS
from arthroquant.study.tables import Row

MOST_DIMENSIONS = 30
KNEES_PER_DIMENSION = 4


@dataclass(frozen=True)
class Regression:
    embedding: Eigenmap
    weights: Array
    """Of the first m coordinates, after the intercept."""
    held_out: Array
    """Predictions with k, m, eigenmap and weights all chosen without the knee's fold."""
    summary: Row
    curves: list[Row]


def region_of(outcome: str) -> str:
    """The region that a column such as cMF_ThCtAB_aMe is named after, or else all of them."""
    return next((name for name in MEMBERS if name.lower() == outcome.partition("_")[0]), WHOLE)


def r_squared(predicted: Array, values: Array) -> float:
    return float(1 - ((predicted - values) ** 2).mean() / values.var()) if np.ptp(values) else np.nan


def predict(weights: Array, coordinates: Array) -> Array:
    return np.asarray(weights[0] + coordinates[:, : len(weights) - 1] @ weights[1:])


def regress(similarity: Array, values: Array, folds: Array, neighbours: int = 0, dimensions: int = 0) -> Regression:
    """Knees without a value shape the eigenmap only. A k or m of 0 is chosen by leave-one-out error."""
    known = ~np.isnan(values)
    tried = [neighbours] if neighbours else tried_neighbours(len(values))
    most = dimensions or int(np.clip(known.sum() // KNEES_PER_DIMENSION, 1, MOST_DIMENSIONS))

    def best(candidates: list[Array], used: Array) -> tuple[int, Array, list[Array]]:
        curves = [_curves(coordinates[used], values[used]) for coordinates in candidates]
        sizes = [len(curve) if dimensions else int(curve[:, 1].argmax()) + 1 for curve in curves]
        at = int(np.argmax([curve[size - 1, 1] for curve, size in zip(curves, sizes, strict=True)]))
        return at, np.linalg.lstsq(_with_ones(candidates[at][used, : sizes[at]]), values[used])[0], curves

    held_out = np.full(len(values), np.nan)
    for seen in (folds != fold for fold in np.unique(folds[known])):
        if (seen & known).sum() > 3:
            candidates = [embed_fold(similarity, seen, k, most) for k in tried]
            at, weights, _ = best(candidates, seen & known)
            held_out[~seen] = predict(weights, candidates[at][~seen])

    embeddings = [eigenmap(similarity, neighbours=k, dimensions=most) for k in tried]
    at, weights, curves = best([each.coordinates for each in embeddings], known)
    size = len(weights) - 1
    fitted, free = float(curves[at][size - 1, 0]), int(known.sum()) - size - 1
    f = fitted / size / max((1 - fitted) / free, 1e-300)
    summary: Row = {"neighbours": tried[at], "dimensions": size, "r2_in_sample": fitted, "f": f}
    rows: list[Row] = [
        {"neighbours": k, "dimensions": m, "r2_in_sample": float(inside), "r2_leave_one_out": float(outside)}
        for k, curve in zip(tried, curves, strict=True)
        for m, (inside, outside) in enumerate(curve, 1)
    ]
    return Regression(embeddings[at], weights, held_out, {**summary, "p": float(special.fdtrc(size, free, f))}, rows)


def _with_ones(coordinates: Array) -> Array:
    return np.column_stack([np.ones(len(coordinates)), coordinates])


def _curves(coordinates: Array, values: Array) -> Array:
    """R² in sample and by leave-one-out for each m, from one QR decomposition; shape (m, 2)."""
    basis = np.linalg.qr(_with_ones(coordinates[:, : len(values) - 2]))[0]
    errors = values[:, None] - np.cumsum(basis * (values @ basis), axis=1)
    left_out = errors / np.maximum(1 - np.cumsum(basis**2, axis=1), 1e-9)
    return np.asarray(1 - (np.array([errors, left_out])[..., 1:] ** 2).mean(axis=1).T / (values.var() or 1))
