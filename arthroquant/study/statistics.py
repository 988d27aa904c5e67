"""Figures of agreement, with intervals that resample people."""

from collections.abc import Callable, Sequence

import numpy as np

from arthroquant.imaging.volume import Array

RESAMPLES = 1000


def auc(scores: Array, positive: Array) -> float:
    """The chance that a positive case outscores a negative one, ties counting half. NaN without both kinds."""
    negatives = np.sort(scores[~positive])
    if not (len(negatives) and positive.any()):
        return np.nan
    beaten = np.searchsorted(negatives, scores[positive], "left") + np.searchsorted(
        negatives, scores[positive], "right"
    )
    return float(beaten.mean() / (2 * len(negatives)))


def interval(
    statistic: Callable[..., float], columns: Sequence[Array], people: Array, *, seed: int = 0
) -> tuple[float, float]:
    """The 95% bootstrap interval of `statistic(*columns)`. A person's rows are drawn together, as they are related."""
    person = np.unique(people, return_inverse=True)[1]
    count, rng = person.max() + 1, np.random.default_rng(seed)
    values = []
    for _ in range(RESAMPLES):
        rows = np.repeat(np.arange(len(person)), np.bincount(rng.integers(count, size=count), minlength=count)[person])
        values.append(statistic(*(column[rows] for column in columns)))
    if not (finite := [value for value in values if np.isfinite(value)]):
        return np.nan, np.nan
    low, high = np.percentile(finite, [2.5, 97.5])
    return float(low), float(high)
