"""From coordinates or a score to the probability of each KL grade, and how well such probabilities do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from arthroquant.imaging.volume import Array
from arthroquant.study.statistics import auc, interval

THRESHOLDS = (1, 2, 3, 4)
FEWEST_PER_SIDE = 10
LEAST_SLOPE = 0.1  # Log odds per grade of the score. A higher score never means a lower grade.


def usable_thresholds(grades: Array) -> list[int]:
    """`grades` is NaN for an ungraded knee."""
    return [least for least in THRESHOLDS if min((grades >= least).sum(), (grades < least).sum()) >= FEWEST_PER_SIDE]


def leading_threshold(thresholds: Sequence[int]) -> int:
    """The one that ranks regions: KL 2, where osteoarthritis begins, or the nearest there is."""
    return min(thresholds, key=lambda least: abs(least - 2.1))


def probabilities(weights: Array, coordinates: Array) -> Array:
    """Of at least each grade, shape (n, 4). They never rise with the grade.

    `weights` gives log odds: a row per threshold with the intercept last, NaN where there is no such threshold.
    """
    raw = special.expit(coordinates @ weights[:, :-1].T + weights[:, -1])
    return np.where(np.isnan(raw), np.nan, np.fmin.accumulate(raw, axis=1))


def discriminants(coordinates: Array, grades: Array, thresholds: Sequence[int]) -> Array:
    """Linear discriminant analysis at each threshold, as weights for `probabilities`."""
    weights = np.full((len(THRESHOLDS), coordinates.shape[1] + 1), np.nan)
    for least in thresholds:
        low, high = (coordinates[side].astype(float) for side in (grades < least, grades >= least))
        if len(low) and len(high):
            within = np.vstack([low - low.mean(axis=0), high - high.mean(axis=0)])
            covariance = within.T @ within / len(within) + 1e-8 * np.eye(within.shape[1])
            normal = np.linalg.solve(covariance, high.mean(axis=0) - low.mean(axis=0))
            middle = (high.mean(axis=0) + low.mean(axis=0)) / 2
            weights[least - 1] = [*normal, np.log(len(high) / len(low)) - normal @ middle]
    return weights


def calibration(scores: Array, grades: Array, thresholds: Sequence[int]) -> Array:
    """Logistic curves of one slope through held-out scores, as weights for `probabilities`."""
    from scipy import optimize

    known = ~np.isnan(scores + grades)
    scores, above = scores[known], grades[known] >= np.array(thresholds)[:, None]
    # Platt's targets, just inside 0 and 1, keep the slope finite when the scores separate the grades.
    count = above.sum(axis=1, keepdims=True)
    targets = np.where(above, (count + 1) / (count + 2), 1 / (len(scores) - count + 2))

    def loss(unknowns: Array) -> tuple[float, Array]:
        odds = unknowns[0] * scores + unknowns[1:, None]
        errors = special.expit(odds) - targets
        return (np.logaddexp(0, odds) - targets * odds).sum(), np.append((errors @ scores).sum(), errors.sum(axis=1))

    bounds = [(LEAST_SLOPE, None)] + [(None, None)] * len(thresholds)
    slope, *intercepts = optimize.minimize(loss, np.ones(len(bounds)), jac=True, bounds=bounds).x
    weights = np.full((len(THRESHOLDS), 2), np.nan)
    weights[np.array(thresholds) - 1] = [(slope, intercept) for intercept in intercepts]
    return weights


def performance(predicted: Array, positive: Array, subjects: Array, seed: int) -> dict[str, Any]:
    """Of held-out probabilities at one threshold. Knees without one do not count."""
    known = ~np.isnan(predicted)
    predicted, positive = predicted[known], positive[known]
    if positive.all() or not positive.any():
        return {"auc": np.nan, "auc_interval": (np.nan, np.nan)}
    called = predicted >= 0.5
    return {
        "auc": auc(predicted, positive),
        "auc_interval": interval(auc, (predicted, positive), subjects[known], seed=seed),
        "sensitivity": float(called[positive].mean()),
        "specificity": float((~called[~positive]).mean()),
        "accuracy": float((called == positive).mean()),
        "brier": float(((predicted - positive) ** 2).mean()),
    }


def auc_gain(predicted: Array, other: Array, positive: Array, subjects: Array, seed: int) -> dict[str, Any]:
    """The other probabilities' AUC, and the paired difference from it."""
    known = ~np.isnan(predicted + other)
    if not known.any():
        return {}
    columns = predicted[known], other[known], positive[known]

    def gain(first: Array, second: Array, positive: Array) -> float:
        return auc(first, positive) - auc(second, positive)

    bounds = interval(gain, columns, subjects[known], seed=seed)
    return {"auc": auc(*columns[1:]), "gain": gain(*columns), "gain_interval": bounds}
