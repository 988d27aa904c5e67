"""The page of agreement, with the plots of figures 4.1 to 4.3."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from arthroquant.study.report import Report
from arthroquant.study.tables import Row
from arthroquant.wrist.agreement.figures import by_grade, grouped
from arthroquant.wrist.agreement.pairs import Pair

TITLES = {
    "by_cohort": "Patients by cohort",
    "by_bone": "By bone",
    "by_grade": "Bones by the readers' grade",
    "raters": "Grade against grade",
    "left_out": "Left out",
}
PERCENT = "Edema (%)"


def with_intervals(rows: Sequence[Row]) -> list[Row]:
    """For reading: each figure and its interval in one cell."""

    def cell(row: Row, name: str) -> Any:
        if name.endswith("_p") and isinstance(row[name], float):
            return f"{row[name]:.2g}"
        if row.get(f"{name}_low") is None:
            return row[name]
        return f"{row[name]:.3f} ({row[f'{name}_low']:.2f} to {row[f'{name}_high']:.2f})"

    return [{name: cell(row, name) for name in row if not name.endswith(("_low", "_high"))} for row in rows]


def agreement_report(
    tables: Mapping[str, Sequence[Row]], exams: Sequence[Pair], bones: Sequence[Pair], notes: Sequence[str]
) -> Report:
    report = Report("Agreement with readers")
    report.paragraph(
        "Percent edema against the readers' RAMRIS grade. The AUC is for a grade above 0. "
        "In brackets are 95% intervals, from resampling patients."
    )
    report.table(with_intervals(tables["agreement"]))
    for note in notes:
        report.paragraph(note)
    report.heading("Plots")
    report.picture(_plots(exams, bones), "Boxes span the quartiles; whiskers reach at most 1.5 times as far again.")
    for name, title in TITLES.items():
        if name in tables:
            report.heading(title)
            report.table(with_intervals(tables[name]))
    return report


def _plots(exams: Sequence[Pair], bones: Sequence[Pair]) -> Image.Image:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    cohorts = grouped(exams, lambda pair: pair.cohort or "all")
    rows = ["ab"] * bool(exams) + ["cd"] * bool(bones) + ["ef"] * (len(cohorts) > 1)
    with rc_context({"text.parse_math": False}):  # A cohort's name may hold a dollar sign.
        figure = Figure(figsize=(12, 4.2 * len(rows)), layout="constrained")
        axes = figure.subplot_mosaic("\n".join(rows) + "\n")
        if exams:
            points = [
                axes["a"].scatter([pair.ramris for pair in pairs], [pair.edema_percent for pair in pairs], alpha=0.7)
                for pairs in cohorts.values()
            ]
            axes["a"].legend(points, list(cohorts))
            axes["a"].set(title="Per patient", xlabel=f"RAMRIS, {exams[0].bone}", ylabel=PERCENT)
            _roc(axes["b"], {"patients": exams, "bones": bones})
        if bones:
            _boxes(axes["c"], by_grade(bones), "edema_percent", "Bones by the readers' grade", PERCENT)
            _boxes(axes["d"], grouped(bones, lambda pair: pair.bone), "edema_percent", "By bone", PERCENT)
            axes["d"].tick_params("x", labelrotation=60)
        if len(cohorts) > 1:
            _boxes(axes["e"], cohorts, "edema_percent", "Score by cohort", PERCENT)
            _boxes(axes["f"], cohorts, "ramris", "Readers by cohort", f"RAMRIS, {exams[0].bone}")
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100)
    return Image.open(buffer)


def _boxes(axes: Any, groups: Mapping[str, Sequence[Pair]], value: str, title: str, unit: str) -> None:
    axes.boxplot(
        [[getattr(pair, value) for pair in pairs] for pairs in groups.values()],
        tick_labels=[f"{name} ({len(pairs)})" for name, pairs in groups.items()],
    )
    axes.set(title=title, ylabel=unit)


def _roc(axes: Any, levels: Mapping[str, Sequence[Pair]]) -> None:
    from sklearn.metrics import roc_curve

    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    for name, pairs in levels.items():
        if len(set(positive := [pair.ramris > 0 for pair in pairs])) == 2:
            axes.plot(*roc_curve(positive, [pair.edema_percent for pair in pairs])[:2], label=name)
    axes.set(title="Finding a grade above 0", xlabel="1 - specificity", ylabel="Sensitivity")
    axes.legend(loc="lower right")
