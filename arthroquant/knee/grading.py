"""From similarity to the probability of each KL grade, and how well that works on unseen knees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from arthroquant.imaging.volume import Array
from arthroquant.knee.embedding import Eigenmap, eigenmap
from arthroquant.knee.parameters import KneeParameters
from arthroquant.study.statistics import auc, interval

THRESHOLDS = (1, 2, 3, 4)
FEWEST_PER_SIDE = 10


@dataclass(frozen=True)
class Grader:
    embedding: Eigenmap
    weights: Array
    """A linear discriminant per threshold, shape (4, m + 1) with the intercept last; NaN where there is none."""

    def probabilities(self, coordinates: Array) -> Array:
        """Of at least each grade, shape (n, 4). They never rise with the grade."""
        raw = special.expit(coordinates @ self.weights[:, :-1].T + self.weights[:, -1])
        return np.where(np.isnan(raw), np.nan, np.fmin.accumulate(raw, axis=1))


def usable_thresholds(grades: Array) -> list[int]:
    """`grades` is NaN for an ungraded knee."""
    return [least for least in THRESHOLDS if min((grades >= least).sum(), (grades < least).sum()) >= FEWEST_PER_SIDE]


def fit_grader(similarity: Array, grades: Array, thresholds: Sequence[int], parameters: KneeParameters) -> Grader:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    embedding = eigenmap(similarity, neighbours=parameters.neighbours, dimensions=parameters.dimensions)
    graded = ~np.isnan(grades)
    weights = np.full((len(THRESHOLDS), embedding.coordinates.shape[1] + 1), np.nan)
    for least in thresholds:
        if len(set(grades[graded] >= least)) == 2:
            discriminant = LinearDiscriminantAnalysis().fit(embedding.coordinates[graded], grades[graded] >= least)
            weights[least - 1] = [*discriminant.coef_[0], discriminant.intercept_[0]]
    return Grader(embedding, weights)


def cross_validate(similarity: Array, grades: Array, subjects: Array, parameters: KneeParameters) -> Array:
    """Each knee's probabilities from an embedding and discriminants that saw no knee of that person."""
    people = np.unique(subjects, return_inverse=True)[1]
    folds = np.random.default_rng(parameters.seed).permutation(people.max() + 1)[people] % parameters.folds
    probabilities = np.full((len(grades), len(THRESHOLDS)), np.nan)
    for fold in np.unique(folds):
        seen = folds != fold
        grader = fit_grader(similarity[np.ix_(seen, seen)], grades[seen], usable_thresholds(grades), parameters)
        probabilities[~seen] = grader.probabilities(grader.embedding.extend(similarity[np.ix_(~seen, seen)]))
    return probabilities


def validation_metrics(probabilities: Array, grades: Array, subjects: Array, seed: int) -> dict[str, Any]:
    """AUC with a 95% interval at each threshold, or why there is none."""
    metrics: dict[str, Any] = {}
    for least, predicted in zip(THRESHOLDS, probabilities.T, strict=True):
        entry: dict[str, Any] = {"at_least": int((grades >= least).sum()), "below": int((grades < least).sum())}
        if least in usable_thresholds(grades):
            known = ~np.isnan(grades + predicted)
            columns = (predicted[known], grades[known] >= least)
            entry |= {"auc": auc(*columns), "auc_interval": interval(auc, columns, subjects[known], seed=seed)}
        else:
            entry["reason"] = f"fewer than {FEWEST_PER_SIDE} knees on one side of the threshold"
        metrics[f"kl{least}"] = entry
    return metrics
