"""The plots of a knee, and of a model."""

from collections.abc import Sequence

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.scene.charts import GREY, PALETTE, Chart, Series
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
    return Chart("Grade probabilities", "", "Probability", [bars])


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
        grades, predicted = _numbers(training, "kl", f"p_kl{least}")[1]
        cuts = np.append(np.inf, np.unique(predicted)[::-1])
        groups = [np.sort(predicted[side]) for side in (grades < least, grades >= least)]
        if all(map(len, groups)):
            false, true = (1 - np.searchsorted(group, cuts) / len(group) for group in groups)
            curves.append(Series(f"KL {least}+", false.tolist(), true.tolist(), PALETTE[least], "line"))
    return Chart("ROC", "1 - specificity", "Sensitivity", curves)
