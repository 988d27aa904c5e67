"""The page that compares methods, with the plots of figures 5.4 to 5.6 and 6.4 to 6.8."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from arthroquant.imaging.volume import Array
from arthroquant.study.report import Report
from arthroquant.study.tables import Row

FAILURE_MM = 10.0
EQUAL_MM = 1.0
SHOWN = ("direct", "geodesic", "thesis", "consensus")
ERROR = "Landmark error (mm)"


def evaluation_report(
    errors_mm: Mapping[str, Array],
    *,
    methods: Sequence[Row],
    against_k: Sequence[Row],
    against_paths: Sequence[Row],
    repeatability: Sequence[Row],
) -> Report:
    from matplotlib.figure import Figure

    report = Report("Registration error at landmarks")
    report.paragraph(f"The error of a pair is the mean distance of its landmarks. Over {FAILURE_MM:g} mm, it failed.")
    report.table(methods)
    if repeatability:
        report.heading("The reader's repeatability")
        report.table(repeatability)

    figure = Figure(figsize=(12, 14), layout="constrained")
    axes = figure.subplot_mosaic("aa;bc;de;fg")
    axes["a"].boxplot(list(errors_mm.values()), tick_labels=[name.replace(", ", ",\n") for name in errors_mm])
    axes["a"].set(title="Every method", ylabel=ERROR, ylim=(0, None))
    bins = np.linspace(0, max(errors_mm[name].max() for name in SHOWN) + 0.1, 40).tolist()
    for name in SHOWN:
        axes["b"].hist(errors_mm[name], bins, histtype="step", label=name)
        shares = np.linspace(95, 100, 50)
        axes["c"].plot(shares, np.percentile(errors_mm[name], shares), label=name)
    axes["b"].set(title="Distribution", xlabel=ERROR, ylabel="Pairs")
    axes["c"].set(title="The worst 5%", xlabel="Percentile", ylabel=ERROR)
    _against_direct(axes["d"], errors_mm, "thesis")
    _against_direct(axes["e"], errors_mm, "consensus")
    _curves(axes["f"], against_k, "k")
    _curves(axes["g"], against_paths, "paths")
    for panel in "bcdefg":
        axes[panel].legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    report.heading("Plots")
    report.picture(Image.open(buffer), "A k at which the graph falls apart is left out.")
    return report


def _against_direct(axes: Any, errors_mm: Mapping[str, Array], name: str) -> None:
    direct, own = errors_mm["direct"], errors_mm[name]
    for label, colour, chosen in (
        ("better", "tab:green", own < direct - EQUAL_MM),
        (f"within {EQUAL_MM:g} mm", "tab:orange", abs(own - direct) <= EQUAL_MM),
        ("worse", "tab:red", own > direct + EQUAL_MM),
    ):
        axes.scatter(own[chosen], direct[chosen], 8, colour, label=f"{label}: {chosen.sum()}")
    axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
    axes.set(title=f"{name} against direct, pair by pair", xlabel=f"{name} (mm)", ylabel="direct (mm)")


def _curves(axes: Any, rows: Sequence[Row], column: str) -> None:
    for name in dict.fromkeys(row["method"] for row in rows):
        points = [(row[column], row["mean_mm"]) for row in rows if row["method"] == name]
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
    axes.set(title=f"Error against {column}", xlabel=column, ylabel="Mean error (mm)")
    axes.set_xticks(list(dict.fromkeys(row[column] for row in rows)))
