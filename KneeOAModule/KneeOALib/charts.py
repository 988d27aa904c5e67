"""The plots of a knee, and the plots and figures of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.scene.charts import GREY, PALETTE, Chart, Series
from arthroquant.study.statistics import roc_curve
from arthroquant.study.tables import Row

THRESHOLDS = (1, 2, 3, 4)
BLACK = (0, 0, 0)


def _numbers(rows: Sequence[Row], *columns: str) -> tuple[list[Row], Array]:
    """The rows that have all these columns, and their values by column."""
    whole = [row for row in rows if all(isinstance(row.get(name), int | float) for name in columns)]
    return whole, np.array([[row[name] for row in whole] for name in columns], float)


def grade_bars(row: Row) -> Chart:
    known = {f"KL {least}+": cell for least in THRESHOLDS if isinstance(cell := row.get(f"p_kl{least}"), int | float)}
    bars = Series("Probability", list(known), list(known.values()), kind="bars")
    return Chart("Grade probabilities", "", "Probability", [bars], (0.0, 1.0))


def cohort_plot(training: Sequence[Row], patient: Row | None = None) -> Chart:
    """The training knees in the first two dimensions of the embedding, by grade."""

    def series(name: str, rows: Sequence[Row], colour: tuple[int, int, int], size: float = 7.0) -> Series:
        rows, (x, y) = _numbers(rows, "embedding_1", "embedding_2")
        return Series(name, x.tolist(), y.tolist(), colour, size=size, labels=[str(row["id"]) for row in rows])

    grades = [
        series(f"KL {kl}", [row for row in training if row.get("kl") == kl], PALETTE[kl]) for kl in (0, *THRESHOLDS)
    ]
    ungraded = series("Ungraded", [row for row in training if row.get("kl") is None], GREY)
    marked = series("This knee", [patient] if patient else [], BLACK, 16.0)
    return Chart("Cohort", "Embedding 1", "Embedding 2", [ungraded, *grades, marked])


def roc_curves(training: Sequence[Row]) -> Chart:
    """From the predictions for knees that were left out of training."""
    curves = [Series("Chance", [0.0, 1.0], [0.0, 1.0], GREY, "line")]
    for least in THRESHOLDS:
        grades, predicted = _numbers(_tested(training), "kl", f"p_kl{least}")[1]
        if 0 < (grades >= least).sum() < len(grades):
            false, true = roc_curve(predicted, grades >= least)
            curves.append(Series(f"KL {least}+", false.tolist(), true.tolist(), PALETTE[least], "line"))
    return Chart("ROC", "1 - specificity", "Sensitivity", curves)


def regression_plot(training: Sequence[Row], outcome: str) -> Chart:
    rows, (x, y) = _numbers(_tested(training), f"observed_{outcome}", f"predicted_{outcome}")
    points = Series(outcome, x.tolist(), y.tolist(), labels=[str(row["id"]) for row in rows])
    return Chart(f"Regression of {outcome}", "Observed", "Predicted when left out", [points])


def validation_rows(metrics: Mapping[str, Any]) -> list[Row]:
    """A row for each KL threshold."""
    rows: list[Row] = []
    for least in THRESHOLDS:
        figures = metrics[f"kl{least}"]
        low, high = figures.get("auc_interval", (None, None))
        row = {"grade": f"KL {least}+", "auc": figures.get("auc"), "auc_low": low, "auc_high": high}
        rows.append(
            row | {name: figures.get(name) for name in ("sensitivity", "specificity", "at_least", "below", "reason")}
        )
    return rows


def _tested(training: Sequence[Row]) -> list[Row]:
    """Without the knees on which k and m were chosen."""
    return [row for row in training if not row.get("set_aside")]
