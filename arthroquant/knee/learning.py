"""Every step after alignment: from the readings of a cohort to a predictor and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Array
from arthroquant.knee import grading
from arthroquant.knee.design import Design, deal
from arthroquant.knee.embedding import scaled_sizes
from arthroquant.knee.grading import FEWEST_PER_SIDE, THRESHOLDS, leading_threshold, probabilities, usable_thresholds
from arthroquant.knee.manifold import Appearance, HeldOut, fit_manifold, search_sizes
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.pattern import INNER_FOLDS, Fit, Pattern, fit_patterns
from arthroquant.knee.predictor import GRADE, Predictor
from arthroquant.knee.regression import r_squared, region_of, regress
from arthroquant.progress import Progress, silent
from arthroquant.study.statistics import auc, interval
from arthroquant.study.tables import Row

GRADE_LEEWAY, OUTCOME_LEEWAY = 0.02, 0.3  # A grade shows a little in every map; a measure often shows in just one.


@dataclass
class Validation:
    metrics: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Array] = field(default_factory=dict)
    """One value per knee. Every prediction among them is out of fold."""
    tables: dict[str, list[Row]] = field(default_factory=dict)


def learn(
    appearance: Appearance, maps: Array, design: Design, parameters: KneeParameters, progress: Progress = silent
) -> tuple[Predictor, Validation]:
    grades, thresholds = design.grades, usable_thresholds(design.grades)
    folds, validation = design.folds(parameters.folds, parameters.seed), Validation()
    sizes, aside = scaled_sizes(len(grades)), np.zeros(len(grades), bool)
    if parameters.search:
        progress(0.78, "Searching k and m")
        aside, validation.tables["search"] = _search(appearance, design, parameters.seed)
        best: Any = max(validation.tables["search"], key=lambda row: row["auc"] or 0)
        sizes = best["neighbours"], best["dimensions"]
    sized = replace(
        parameters, neighbours=parameters.neighbours or sizes[0], dimensions=parameters.dimensions or sizes[1]
    )
    manifold, held_out = fit_manifold(appearance, grades, thresholds, folds, sized, progress)
    predictor, predicted = Predictor(appearance, manifold), held_out.chosen
    others = {}
    if parameters.method == "pattern" and thresholds:
        progress(0.9, "Learning and validating the pattern")
        others["eigenmaps"] = predicted
        predictor.patterns[GRADE], predictor.calibration, predicted = fit_grades(maps, design, folds, parameters.seed)
    if design.covariates is not None:
        others["covariates"] = _by_covariates(design.covariates, grades, thresholds, folds)

    validation.metrics |= {"folds": len(set(folds)), "neighbours": sized.neighbours, "dimensions": sized.dimensions}
    validation.columns |= {"fold": folds + 1} | {f"p_kl{least}": predicted[:, least - 1] for least in THRESHOLDS}
    validation.columns |= embedding_columns(manifold.ensemble.coordinates)
    if parameters.search:
        validation.columns["set_aside"] = aside.astype(int)
    tested = ~aside & ~np.isnan(grades)
    for least in THRESHOLDS:
        entry: dict[str, Any] = {"at_least": int((grades >= least).sum()), "below": int((grades < least).sum())}
        if least in thresholds:
            own, facts = (
                predicted[tested, least - 1],
                (grades[tested] >= least, design.subjects[tested], parameters.seed),
            )
            entry |= grading.performance(own, *facts)
            entry |= {name: grading.auc_gain(own, each[tested, least - 1], *facts) for name, each in others.items()}
        else:
            entry["reason"] = f"fewer than {FEWEST_PER_SIDE} knees on one side of the threshold"
        validation.metrics[f"kl{least}"] = entry
    if thresholds:
        _rank(validation, held_out, design, tested, parameters.seed)
    for name in design.outcomes:
        progress(0.95, f"Regressing {name}")
        _regress(predictor, validation, name, maps, design, folds, parameters)
    return predictor, validation


def embedding_columns(coordinates: Array) -> dict[str, Array]:
    """The first two, for plots."""
    return {f"embedding_{axis}": values for axis, values in enumerate(coordinates.T[:2], 1)}


def fit_grades(maps: Array, design: Design, folds: Array, seed: int) -> tuple[Pattern, Array, Array]:
    """The grades' pattern, its calibration, and the probabilities of nested validation."""
    grades, thresholds = design.grades, usable_thresholds(design.grades)
    predicted = np.full((len(grades), len(THRESHOLDS)), np.nan)
    whole, parts = _nested(maps, grades, design.subjects, folds, seed, GRADE_LEEWAY)
    for unseen, part in parts:
        weights = grading.calibration(part.held_out, grades, thresholds)
        predicted[unseen] = probabilities(weights, part.pattern.predict(maps[unseen])[:, None])
    return whole.pattern, grading.calibration(whole.held_out, grades, thresholds), predicted


def fit_outcome(maps: Array, values: Array, subjects: Array, folds: Array, seed: int) -> tuple[Pattern, Array]:
    """A measure's pattern, and the predictions of nested validation."""
    predicted = np.full(len(values), np.nan)
    whole, parts = _nested(maps, values, subjects, folds, seed, OUTCOME_LEEWAY)
    for unseen, part in parts:
        predicted[unseen] = part.pattern.predict(maps[unseen])
    return whole.pattern, predicted


def _nested(
    maps: Array, target: Array, subjects: Array, folds: Array, seed: int, leeway: float
) -> tuple[Fit, list[tuple[Array, Fit]]]:
    """The fit to all knees; and each fold with the fit to the others, where they are enough to learn from."""
    unseen = [folds == fold for fold in np.unique(folds)]
    unseen = [knees for knees in unseen if len(set(subjects[~knees & ~np.isnan(target)])) >= INNER_FOLDS]
    targets = [target, *(np.where(knees, np.nan, target) for knees in unseen)]
    whole, *parts = fit_patterns(maps, targets, subjects, seed, leeway)
    return whole, list(zip(unseen, parts, strict=True))


def _search(appearance: Appearance, design: Design, seed: int) -> tuple[Array, list[Row]]:
    aside = (deal(design.subjects, design.grades, 5, seed + 1) == 0) & ~np.isnan(design.grades)
    if not (thresholds := usable_thresholds(design.grades[aside])):
        raise InputError(
            f"The search needs {FEWEST_PER_SIDE} knees on each side of a KL grade in a fifth of the cohort. "
            "Leave it out: k and m are then scaled to the cohort."
        )
    return aside, search_sizes(appearance, design.grades >= leading_threshold(thresholds), aside, design.subjects, seed)


def _by_covariates(covariates: Array, grades: Array, thresholds: Sequence[int], folds: Array) -> Array:
    """Logistic regression without the images, in the same folds."""
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression())
    predicted = np.full((len(grades), len(THRESHOLDS)), np.nan)
    for fold in np.unique(folds):
        seen = (folds != fold) & ~np.isnan(grades)
        for least in thresholds:
            if len(set(grades[seen] >= least)) == 2:
                model.fit(covariates[seen], grades[seen] >= least)
                predicted[folds == fold, least - 1] = model.predict_proba(covariates[folds == fold])[:, 1]
    return predicted


def _rank(validation: Validation, held_out: HeldOut, design: Design, tested: Array, seed: int) -> None:
    thresholds, grades = usable_thresholds(design.grades), design.grades[tested]
    lead = leading_threshold(thresholds)

    def ranked(kind: str, predictions: Mapping[tuple[str, str], Array]) -> list[Row]:
        rows: list[Any] = []
        for (sequence, name), predicted in predictions.items():
            row: dict[str, Any] = {kind: name, "sequence": sequence}
            for least in thresholds:
                known = ~np.isnan(own := predicted[tested, least - 1])
                row[f"auc_kl{least}"] = auc(own[known], grades[known] >= least)
            figures = grading.performance(predicted[tested, lead - 1], grades >= lead, design.subjects[tested], seed)
            row[f"auc_kl{lead}_low"], row[f"auc_kl{lead}_high"] = figures["auc_interval"]
            rows.append(row | {f"{key}_kl{lead}": figures.get(key) for key in ("sensitivity", "specificity")})
        return sorted(rows, key=lambda row: -np.nan_to_num(row[f"auc_kl{lead}"]))

    validation.tables["regions"] = ranked("region", held_out.regions)
    validation.tables["combinations"] = ranked("combination", held_out.combinations)
    for (_, name), predicted in held_out.combinations.items():  # Those of all sequences come last.
        validation.columns[f"p_kl{lead}_{name}"] = predicted[:, lead - 1]


def _regress(
    predictor: Predictor,
    validation: Validation,
    name: str,
    maps: Array,
    design: Design,
    folds: Array,
    parameters: KneeParameters,
) -> None:
    values, region, appearance = design.outcomes[name], region_of(name), predictor.appearance

    def figures(predicted: Array) -> dict[str, Any]:
        if not (known := ~np.isnan(predicted + values)).any():
            raise InputError(f"{name} is known in only one fold, so its regression cannot be validated.")
        columns = predicted[known], values[known]
        low, high = interval(r_squared, columns, design.subjects[known], seed=parameters.seed)
        return {"knees": int(known.sum()), "r2": r_squared(*columns), "r2_low": low, "r2_high": high}

    table, curves = (validation.tables.setdefault(key, []) for key in ("regression", "regression_curves"))
    for sequence in reversed(appearance.sequences):
        similarity = appearance.similarity((sequence, region))
        found = regress(similarity, values, folds, parameters.neighbours, parameters.dimensions)
        label = {"outcome": name, "method": "eigenmap", "sequence": sequence, "region": region}
        table.append({**label, **figures(found.held_out), **found.summary})
        curves += [{**label, **row} for row in found.curves]
    predicted = found.held_out
    if parameters.method == "thesis":
        predictor.regressions[name] = found.embedding, found.weights
    else:
        predictor.patterns[name], predicted = fit_outcome(maps, values, design.subjects, folds, parameters.seed)
        table.append({"outcome": name, "method": "pattern", "sequence": "all", **figures(predicted)})
    validation.metrics.setdefault("outcomes", {})[name] = figures(predicted)
    validation.columns |= {f"observed_{name}": values, f"predicted_{name}": predicted}
