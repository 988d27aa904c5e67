"""Figures of agreement, with intervals that resample people."""

from collections.abc import Callable, Sequence

import numpy as np

from arthroquant.imaging.volume import Array

RESAMPLES = 1000
MOST_PERMUTED = 500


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


def pearson(first: Array, second: Array) -> float:
    """NaN for fewer than three pairs, or if either side is constant."""
    if len(first) < 3 or not (np.ptp(first) and np.ptp(second)):
        return np.nan
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def _ranks(values: Array) -> Array:
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[position])


def spearman(first: Array, second: Array) -> float:
    """Pearson's correlation of the ranks, ties sharing theirs."""
    return pearson(_ranks(first), _ranks(second))


def spearman_p(first: Array, second: Array) -> float:
    """Two-sided, for independent pairs. The usual approximation is far too small for few pairs, or many ties."""
    from scipy import stats

    method = stats.PermutationMethod(rng=np.random.default_rng(0)) if len(first) <= MOST_PERMUTED else None
    return float(stats.pearsonr(_ranks(first), _ranks(second), method=method).pvalue)


def weighted_kappa(first: Array, second: Array) -> float:
    """Cohen's kappa with quadratic weights, in a form that also takes half grades. NaN if all grades are the same."""
    by_chance = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(1 - np.mean((first - second) ** 2) / by_chance) if by_chance > 1e-12 else np.nan


def roc_curve(scores: Array, positive: Array) -> tuple[Array, Array]:
    """The shares of negative and of positive cases at or above each score, from none to all."""
    cuts = np.append(np.inf, np.unique(scores)[::-1])
    false, true = (np.sort(scores[kind]) for kind in (~positive, positive))
    return 1 - np.searchsorted(false, cuts) / max(len(false), 1), 1 - np.searchsorted(true, cuts) / max(len(true), 1)
