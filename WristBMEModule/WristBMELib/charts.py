"""The plots of a wrist."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, Volume
from arthroquant.scene.charts import PALETTE, RED, Chart, Series
from arthroquant.study.tables import Cell, Row

BINS = 48
SHADES = ((1, (200, 212, 226)), (10, (110, 145, 185)), (100, (20, 60, 120)))
"""The fewest voxels in a bin of each shade."""


def edema_bars(rows: Sequence[Row]) -> Chart:
    return _bars("Edema per bone", "Edema (%)", {row["bone"]: row["edema_percent"] for row in rows})


def change_bars(rows: Sequence[Row]) -> Chart:
    changes = {row["bone"]: row["edema_percent_change"] for row in rows}
    return _bars("Change per bone", "Edema (percentage points)", changes)


def dice_bars(overlap: Sequence[Row]) -> Chart:
    """Under the parameters as given, which come first."""
    rows = [row for row in overlap if row["setting"] == overlap[0]["setting"]]
    dice = {
        row["bone"]: np.array([each["dice"] for each in rows if each["bone"] == row["bone"]], float) for row in rows
    }
    return _bars("Overlap per bone", "Mean Dice", {bone: float(values.mean()) for bone, values in dice.items()})


def _bars(title: str, y_title: str, cells: Mapping[Cell, Cell]) -> Chart:
    """A bone without a value has no place: an empty one would read as zero."""
    known = {str(bone): cell for bone, cell in cells.items() if isinstance(cell, int | float)}
    return Chart(title, "", y_title, [Series(title, list(known), list(known.values()), RED, "bars")])


def reader_scatter(pairs: Sequence[Row], *, per_patient: bool) -> Chart:
    """Our scores against the readers' grades, with a colour for each cohort."""
    chosen = [row for row in pairs if row["bone"] != "total" and (row["bone"] == "mean") == per_patient]
    series = []
    for cohort, colour in zip(dict.fromkeys(row["cohort"] for row in chosen), itertools.cycle(PALETTE)):
        rows = [row for row in chosen if row["cohort"] == cohort]
        x, y = np.array([(row["ramris"], row["edema_percent"]) for row in rows], float).T.tolist()
        series.append(Series(str(cohort or "All"), x, y, colour, labels=[f"{row['id']} {row['bone']}" for row in rows]))
    return Chart("Mean per patient" if per_patient else "Per bone", "RAMRIS grade", "Edema (%)", series)


def joint_histogram(t1: Volume, post: Volume, post_from_t1: Array, bones: LabelMap, edema: LabelMap) -> Chart:
    """The bones' voxels by their two intensities. Bins that are mostly edema are red."""
    bones = bones.trimmed()
    inside = bones.array > 0
    x = resample(t1, bones.grid, nearest=True).array[inside]
    y = resample(post, bones.grid, post_from_t1).array[inside]
    counts, x_edges, y_edges = np.histogram2d(x, y, BINS)
    is_edema = resample(edema, bones.grid, nearest=True).array[inside] > 0
    mostly_edema = 2 * np.histogram2d(x[is_edema], y[is_edema], (x_edges, y_edges))[0] > counts
    across, up = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)), indexing="ij")

    def series(name: str, bins: Array, colour: tuple[int, int, int]) -> Series:
        labels = [f"{count:.0f} voxels" for count in counts[bins]]
        return Series(name, across[bins].tolist(), up[bins].tolist(), colour, labels=labels)

    shaded = [
        series(f"{least}+ voxels", (counts >= least) & (counts < limit) & ~mostly_edema, colour)
        for (least, colour), (limit, _) in itertools.pairwise([*SHADES, (len(x) + 1, RED)])
    ]
    return Chart("Joint histogram", "T1", "Fat-suppressed", [*shaded, series("Edema", mostly_edema, RED)])
