"""The report of a training run: validation figures, ROC curves, embeddings, rankings and regressions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.volume import Array
from arthroquant.knee.grading import THRESHOLDS, leading_threshold
from arthroquant.knee.parameters import COMBINATIONS
from arthroquant.study.report import Report
from arthroquant.study.statistics import roc_curve
from arthroquant.study.tables import Row

if TYPE_CHECKING:
    from arthroquant.knee.model import KneeModel

GRADE_COLOURS = ("#2166ac", "#67a9cf", "#e6ab02", "#d6604d", "#67001f")
PANEL_INCHES = 4.2
KNEES_PER_BIN = 25


def training_report(model: "KneeModel") -> Report:
    report, metrics, tables = Report("Knee model"), model.metrics, model.tables
    report.paragraph(
        f"{metrics['knees']} knees of {metrics['people']} people. Unless it says 'in sample', each figure is for "
        f"knees that were held out, in {metrics['folds']} folds. Intervals are 95% and resample people."
    )
    report.table([_flat({"kl_at_least": least} | metrics[f"kl{least}"]) for least in THRESHOLDS])
    thresholds = [least for least in THRESHOLDS if "auc" in metrics[f"kl{least}"]]
    report.picture(_grades(model.training, thresholds), "Grading, and the first two dimensions of the embedding")
    for name, mean in model.reference.means.items():
        report.picture(overlay(mean, [model.reference.regions]), f"The regions on the mean {name} image")
    if metrics["left_out"]:
        report.values("Knees that were left out", metrics["left_out"])
    titles = {"combinations": "LDA on combined eigenmaps", "regions": "LDA on each region", "regression": "Regression"}
    for name, title in titles.items():
        if name in tables:
            report.heading(title)
            report.table(tables[name])
    for name in metrics.get("outcomes", ()):
        report.picture(_regression(name, model.training, tables), name)
    if "search" in tables:
        figure, (axes,) = _panels(1)
        for k in sorted(set(_column(tables["search"], "neighbours"))):
            rows = [row for row in tables["search"] if row["neighbours"] == k]
            axes.plot(_column(rows, "dimensions"), _column(rows, "auc"), label=f"k = {k:g}")
        axes.set(xlabel="m", ylabel="Mean AUC of the regions")
        axes.legend()
        report.picture(_picture(figure), "The search for k and m, on the knees set aside")
    report.values("Parameters", model.reference.parameters.to_dict())
    return report


def _grades(training: Sequence[Row], thresholds: Sequence[int]) -> Image.Image:
    figure, (embedding, *others) = _panels(4 if thresholds else 1)
    grades = _column(training, "kl")
    x, y = (np.nan_to_num(_column(training, f"embedding_{axis}")) for axis in (1, 2))
    embedding.plot(x[np.isnan(grades)], y[np.isnan(grades)], ".", color="0.7")
    for grade, colour in enumerate(GRADE_COLOURS):
        embedding.plot(x[grades == grade], y[grades == grade], ".", color=colour, label=f"KL {grade}")
    embedding.set(title="Embedding", xlabel="First dimension", ylabel="Second dimension")
    if thresholds:
        roc, combined, calibration = others
        tested = [row for row in training if row["kl"] is not None and not row.get("set_aside")]

        def pairs(column: str, least: int) -> tuple[Array, Array]:
            known = ~np.isnan(predicted := _column(tested, column))
            return predicted[known], _column(tested, "kl")[known] >= least

        for least in thresholds:
            predicted, positive = pairs(f"p_kl{least}", least)
            style: dict[str, Any] = {"color": GRADE_COLOURS[least], "label": f"KL ≥ {least}"}
            roc.plot(*roc_curve(predicted, positive), **style)
            bins = np.array_split(np.argsort(predicted), np.clip(len(predicted) // KNEES_PER_BIN, 2, 10))
            calibration.plot(*([each[at].mean() for at in bins] for each in (predicted, positive)), "o-", **style)
        lead = leading_threshold(thresholds)
        for name in COMBINATIONS:
            combined.plot(*roc_curve(*pairs(f"p_kl{lead}_{name}", lead)), label=name)
        for axes, title in ((roc, "The model"), (combined, f"Combined eigenmaps, KL ≥ {lead}")):
            axes.set(title=title, xlabel="1 - specificity", ylabel="Sensitivity")
        calibration.set(title="Calibration", xlabel="Predicted probability", ylabel="Observed share")
    for axes in others:
        axes.plot([0, 1], [0, 1], ":", color="0.6")
    for axes in (embedding, *others):
        axes.legend()
    return _picture(figure)


def _regression(name: str, training: Sequence[Row], tables: Mapping[str, list[Row]]) -> Image.Image:
    figure, (scatter, by_k, by_m) = _panels(3)
    observed = _column(training, f"observed_{name}")
    scatter.plot(observed, _column(training, f"predicted_{name}"), ".")
    scatter.axline((float(np.nanmean(observed)),) * 2, slope=1, linestyle=":", color="0.6")
    scatter.set(xlabel="Observed", ylabel="Predicted, held out")
    for best in (row for row in tables["regression"] if row["outcome"] == name and row["method"] == "eigenmap"):
        for axes, varied, held in ((by_k, "neighbours", "dimensions"), (by_m, "dimensions", "neighbours")):
            same = ("outcome", "sequence", held)
            rows = [row for row in tables["regression_curves"] if all(row[key] == best[key] for key in same)]
            label = f"{best['sequence']}, {best[held]} {held}"
            axes.plot(_column(rows, varied), _column(rows, "r2_in_sample"), ".-", label=label)
            axes.set(xlabel=varied.capitalize(), ylabel="R² of the eigenmap, in sample")
            for text in axes.legend().get_texts():
                text.set_parse_math(False)
    return _picture(figure)


def _flat(entry: Mapping[str, Any], prefix: str = "") -> Row:
    row: dict[str, Any] = {}
    for name, value in entry.items():
        if isinstance(value, Mapping):
            row |= _flat(value, f"{name} ")
        else:
            row[prefix + name] = "{:.2f} to {:.2f}".format(*value) if isinstance(value, tuple) else value
    return row


def _column(rows: Sequence[Row], name: str) -> Array:
    return np.array([row.get(name) for row in rows], float)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((PANEL_INCHES * count, PANEL_INCHES), dpi=80, layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _picture(figure: Figure) -> Image.Image:
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", size, pixels)
