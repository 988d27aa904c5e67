"""Figures of agreement and summaries, as rows of a table."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.study.statistics import auc, interval, pearson, spearman, spearman_p, weighted_kappa
from arthroquant.study.tables import Cell, Row
from arthroquant.wrist.agreement.pairs import Pair

FEWEST_PATIENTS = 5  # With fewer, resampling them says nothing about the uncertainty.
AUTOMATIC = "automatic"


def grouped(pairs: Iterable[Pair], by: Callable[[Pair], str]) -> dict[str, list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[by(pair)].append(pair)
    return dict(groups)


def by_grade(pairs: Iterable[Pair]) -> dict[str, list[Pair]]:
    return grouped(sorted(pairs, key=lambda pair: pair.ramris), lambda pair: f"{round(pair.ramris, 2):g}")


def exam_means(pairs: Sequence[Pair]) -> list[Pair]:
    """The mean over its bones of each exam that has them all. Rounded, so that equal means tie."""
    count = len({pair.bone for pair in pairs})
    return [
        replace(
            bones[0],
            bone="mean",
            edema_percent=round(fmean(pair.edema_percent for pair in bones), 9),
            ramris=round(fmean(pair.ramris for pair in bones), 9),
        )
        for bones in grouped(pairs, lambda pair: pair.id).values()
        if len(bones) == count
    ]


def _estimate(name: str, statistic: Callable[..., float], columns: Sequence[Array], people: Array) -> dict[str, Cell]:
    value = statistic(*columns)
    known = np.isfinite(value) and len(set(people)) >= FEWEST_PATIENTS
    low, high = interval(statistic, columns, people) if known else (None, None)
    return {name: value if np.isfinite(value) else None, f"{name}_low": low, f"{name}_high": high}


def agreement(level: str, pairs: Sequence[Pair]) -> Row:
    """Correlations, and the AUC for a grade above 0. The p value is given only where the pairs are independent."""
    percent, ramris = np.array([(pair.edema_percent, pair.ramris) for pair in pairs]).T
    people = np.array([pair.subject for pair in pairs])
    row: dict[str, Cell] = {"level": level, "n": len(pairs), "patients": len(set(people))}
    row |= _estimate("spearman", spearman, (percent, ramris), people)
    independent = row["spearman_low"] is not None and row["patients"] == len(pairs)
    row["spearman_p"] = spearman_p(percent, ramris) if independent else None
    row |= _estimate("pearson", pearson, (percent, ramris), people)
    return row | {"with_edema": int((ramris > 0).sum())} | _estimate("auc", auc, (percent, ramris > 0), people)


def summary(pairs: Sequence[Pair]) -> dict[str, Cell]:
    row: dict[str, Cell] = {"n": len(pairs)}
    for name in ("ramris", "edema_percent"):
        values = np.array([getattr(pair, name) for pair in pairs])
        row |= {f"{name}_mean": float(values.mean()), f"{name}_sd": float(values.std(ddof=1)) if pairs[1:] else None}
    return row | {"edema_percent_median": float(np.median([pair.edema_percent for pair in pairs]))}


def between_raters(pairs: Sequence[Pair]) -> list[Row]:
    """How far each two sets of grades agree, the automatic ones among them: two readers show what can be reached."""
    grades = [
        ({} if pair.grade is None else {AUTOMATIC: pair.grade})
        | {f"reader {name}".strip(): grade for name, grade in pair.readers.items()}
        for pair in pairs
    ]
    rows: list[Row] = []
    for one, other in itertools.combinations(sorted({name for each in grades for name in each}), 2):
        if both := [at for at, each in enumerate(grades) if one in each and other in each]:
            first, second = np.array([(grades[at][one], grades[at][other]) for at in both]).T
            same = float(100 * np.mean(first == second))
            kappa = _estimate("kappa", weighted_kappa, (first, second), np.array([pairs[at].subject for at in both]))
            rows.append({"first": one, "second": other, "n": len(both), "same_grade_percent": same, **kappa})
    return rows
