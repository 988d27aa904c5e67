"""Learning where in the maps of shape and tissue a grade or a measure shows.

Disease shows at few places, and the rest of a map is noise. So each member of a committee keeps the points of one
map that correlate best with the target, and fits a ridge regression to them. Validation weighs the members.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import lsqr

from arthroquant.imaging.volume import Array
from arthroquant.knee.design import deal
from arthroquant.parallel import map_threads

KEPT_SHARES = (0.0025, 0.005, 0.015)  # Of a map's points, by each of its members.
SPREAD_FLOOR = 0.25  # Of the map's mean spread: a point that hardly varies must not count as much as the others.
MOST_SPREADS = 4.0
INNER_FOLDS = 4
CHUNK = 2000


@dataclass(frozen=True)
class Pattern:
    """A weighted sum of standardised points of the maps."""

    points: Array
    centres: Array
    spreads: Array
    weights: Array
    """One per point; or, for a committee, a column per member."""
    intercept: float

    def predict(self, maps: Array) -> Array:
        """From maps of shape (knees, maps, points)."""
        values = maps.reshape(len(maps), -1).take(self.points, axis=1)
        return np.asarray(_standard(values, self.centres, self.spreads) @ self.weights + self.intercept)


@dataclass(frozen=True)
class Fit:
    pattern: Pattern
    held_out: Array
    """Each training knee's prediction by members that had not seen it; NaN for the other knees."""


def fit_patterns(maps: Array, targets: Sequence[Array], subjects: Array, seed: int, leeway: float) -> list[Fit]:
    """A pattern for each target. A knee whose target is NaN has no part in that pattern at all.

    `leeway` is how far a member's weight is expected to lie from an equal share.
    """

    def fit(target: Array) -> Fit:
        known = ~np.isnan(target)
        inner = np.full(len(target), -1)
        inner[known] = deal(subjects[known], target[known], INNER_FOLDS, seed)
        folds = np.unique(inner[known])
        *parts, whole = _committees(maps, np.array([*(np.where(inner == at, np.nan, target) for at in folds), target]))
        votes = np.full((len(target), whole.weights.shape[1]), np.nan)
        for at, part in zip(folds, parts, strict=True):
            votes[inner == at] = part.predict(maps[inner == at]) - part.intercept
        shares = _shares(votes[known], target[known] - whole.intercept, leeway)
        pattern = Pattern(whole.points, whole.centres, whole.spreads, whole.weights @ shares, whole.intercept)
        return Fit(pattern, votes @ shares + whole.intercept)

    return map_threads(fit, targets)


def _committees(maps: Array, targets: Array) -> list[Pattern]:
    """One per row of targets. Their sums over the knees are taken in one pass through the maps."""
    known = ~np.isnan(targets)
    intercepts = np.nanmean(targets, axis=1)
    centred = np.nan_to_num(targets - intercepts[:, None]).astype(np.float32)
    shares = (known / known.sum(axis=1, keepdims=True)).astype(np.float32)
    flat = maps.reshape(len(maps), -1)
    moments = np.empty((3, len(targets), flat.shape[1]), np.float32)
    for start in range(0, flat.shape[1], CHUNK):
        values = flat[:, start : start + CHUNK].astype(np.float32)
        moments[:, :, start : start + CHUNK] = shares @ values, shares @ (values * values), centred @ values
    means, squares, products = moments.reshape(3, len(targets), *maps.shape[1:])
    variances = np.maximum(squares - means**2, 0)
    spreads = np.sqrt(variances + SPREAD_FLOOR**2 * variances.mean(axis=2, keepdims=True) + 1e-12)
    counts = [min(max(round(share * maps.shape[2]), 4), maps.shape[2]) for share in KEPT_SHARES]

    committees = []
    for at, knees in enumerate(known):
        relevance = abs(products[at]) / spreads[at]
        best = np.argsort(-relevance, axis=1)[:, : counts[-1]]
        points = (best + maps.shape[2] * np.arange(len(best))[:, None]).ravel()
        centres, scales = means[at].take(points), spreads[at].take(points)
        emphasis = relevance.take(points) / (relevance.max() + np.float32(1e-20))
        values = _standard(flat.take(points, axis=1)[knees], centres, scales) * emphasis
        weights = np.zeros((len(points), len(best) * len(counts)), np.float32)
        for member, (number, count) in enumerate((n, count) for n in range(len(best)) for count in counts):
            own = slice(number * counts[-1], number * counts[-1] + count)
            weights[own, member] = emphasis[own] * _ridge(np.ascontiguousarray(values[:, own]), centred[at, knees])
        committees.append(Pattern(points, centres, scales, weights, float(intercepts[at])))
    return committees


def _standard(values: Array, centres: Array, spreads: Array) -> Array:
    return np.asarray(np.clip((values.astype(np.float32) - centres) / spreads, -MOST_SPREADS, MOST_SPREADS))


def _ridge(values: Array, target: Array) -> Array:
    """The penalty is a knee's mean squared length, which expects as much signal as noise."""
    damp = float(np.linalg.norm(values)) / len(values) ** 0.5
    return np.asarray(lsqr(values, target, damp, atol=1e-3, btol=1e-3)[0])


def _shares(votes: Array, target: Array, leeway: float) -> Array:
    """Weights that stay near equal unless the held-out votes clearly favour some members."""
    from scipy import optimize

    count = votes.shape[1]
    pull = (target - votes.mean(axis=1)).std() / leeway + 1e-12
    return np.asarray(
        optimize.nnls(np.vstack([votes, pull * np.eye(count)]), np.append(target, np.full(count, pull / count)))[0]
    )
