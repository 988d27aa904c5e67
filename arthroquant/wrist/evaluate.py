"""How well an atlas set segments: each atlas in turn, from all the others (Roex, sections 2.2 and 2.3)."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.overlap import Agreement, agreement
from arthroquant.parallel import serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Row, write_table
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.segment import segment

ANALYSIS = "wrist evaluate"
THESIS_SWEEP: Mapping[str, Sequence[Any]] = {
    "iterations": (10, 60),
    "metric": ("squared-differences", "correlation", "mutual-information"),
    "control_spacing_mm": (8.0, 16.0),
    "resolution_mm": (1.2, 1.6),  # Every voxel is used, so this stands for the thesis's number of samples.
    "otsu": (True,),
}
FIGURES = [field.name for field in fields(Agreement)]


@dataclass(frozen=True)
class Evaluation:
    rows: list[Row]
    """One per setting, atlas and bone. A bone that was not found has Dice 0."""
    run: Run

    def means(self, by: str) -> list[Row]:
        """By setting; or by atlas or bone, under the first setting."""
        rows = [row for row in self.rows if by == "setting" or row["setting"] == self.rows[0]["setting"]]
        means: list[Row] = []
        for group in dict.fromkeys(row[by] for row in rows):
            table = np.ma.masked_invalid(
                np.array([[row[name] for name in FIGURES] for row in rows if row[by] == group], float)
            )
            figures = dict(zip(FIGURES, table.mean(axis=0).tolist(), strict=True))
            means.append({by: group, **figures, "median_dice": float(np.median(table.data[:, 0]))})
        return means

    def save(self, out: PathLike) -> None:
        with result_folder(out, self.run) as folder:
            write_table(self.rows, folder / "overlap.csv")
            write_table(self.means("setting"), folder / "summary.csv")
            report = Report("An atlas set, leaving one out")
            for by in ("setting", "atlas", "bone"):
                report.heading(f"By {by}")
                report.table(self.means(by))
            report.values("Parameters", self.run.parameters)
            report.write(folder / "report.html")


def evaluate_atlases(
    atlas: AtlasSet | PathLike,
    parameters: WristParameters | None = None,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """`sweep` gives other values to try for some parameters, one parameter at a time."""
    atlas_set, parameters = (
        atlas if isinstance(atlas, AtlasSet) else AtlasSet.load(atlas),
        parameters or WristParameters(),
    )
    if len(atlas_set.atlases) < 2:
        raise InputError("Leaving one out needs at least two atlases.")
    settings = {"as given": parameters} | {
        f"{name} = {value}": WristParameters.from_dict(parameters.to_dict() | {name: value})
        for name, values in (sweep or {}).items()
        for value in values
    }
    trials = [(setting, left_out) for setting in settings for left_out in atlas_set.atlases]
    rows: list[Row] = []
    for number, (setting, left_out) in enumerate(trials):
        progress(number / len(trials), f"Segmenting {left_out.name}, {setting}")
        others = AtlasSet([each for each in atlas_set.atlases if each is not left_out])
        try:
            with serial_blas():
                result = segment(left_out.scan, others, settings[setting])
            found, source = result.bones.array, result.checks["segmented by"]
        except InputError:
            found, source = np.zeros_like(left_out.bones.array), ""
        for value, bone in atlas_set.segments.items():
            figures = agreement(found == value, left_out.bones.array == value, left_out.scan.grid.spacing_mm)
            rows.append(
                {
                    "setting": setting,
                    "atlas": left_out.name,
                    "bone": bone.key,
                    **asdict(figures),
                    "segmented_by": source,
                }
            )
    return Evaluation(rows, Run(ANALYSIS, parameters.to_dict(), atlas_set.fingerprints()))
