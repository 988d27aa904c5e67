"""Change between two visits. Each is scored on its own, so swapping them negates every figure."""

from dataclasses import dataclass

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import write_labels
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, apply_affine
from arthroquant.parallel import serial_blas
from arthroquant.registration.engine import align
from arthroquant.registration.landmarks import fit_similarity
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.registration.transform import Transform
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Cell, Row, write_table
from arthroquant.wrist.bones import centres_mm
from arthroquant.wrist.motion import around_bones
from arthroquant.wrist.score import WristResult

ANALYSIS = "wrist change"
FIGURES = ("edema_percent", "edema_mm3", "relative_intensity", "grade")
FEWEST_BONES = 6  # To tell a wrist from its mirror image by the bones' centres.


@dataclass(frozen=True)
class WristChange:
    before: WristResult
    after: WristResult
    after_from_before: Array
    """Rigid, between the two T1 scans. It serves the overlays; no figure depends on it."""

    @property
    def rows(self) -> list[Row]:
        later = {row["bone"]: row for row in self.after.rows}
        return [{"bone": row["bone"], **_difference(row, later[row["bone"]], FIGURES)} for row in self.before.rows]

    @property
    def total(self) -> Row:
        return _difference(self.before.total, self.after.total, ("edema_percent", "edema_mm3", "grade_sum"))

    def save(self, out: PathLike) -> None:
        visits = {"before": self.before, "after": self.after}
        inputs = {f"{name} {part}": digest for name, each in visits.items() for part, digest in each.inputs.items()}
        checks = {f"{name} {check}": value for name, each in visits.items() for check, value in each.checks.items()}
        with result_folder(out, Run(ANALYSIS, self.before.parameters.to_dict(), inputs, checks)) as folder:
            write_table(self.rows, folder / "change.csv")
            write_table([self.total], folder / "total.csv")
            Transform(self.after_from_before).write(folder / "after_from_before.tfm")
            report = Report("Change in bone marrow edema")
            report.table(self.rows)
            report.heading("All bones together")
            report.table([self.total])
            report.heading("Both visits, in the slices of the first")
            grid = self.before.evidence.grid
            for (name, visit), matrix in zip(visits.items(), (np.eye(4), self.after_from_before), strict=True):
                edema = visit.edema.onto(self.before.edema.grid, matrix)
                write_labels(edema, folder / f"edema-{name}.seg.nrrd")
                post = resample(visit.post, grid, visit.post_from_t1 @ matrix)
                report.picture(
                    overlay(post, [self.before.bones, edema]), f"{name.title()}, with the first visit's bones"
                )
            report.values("Checks", checks)
            report.write(folder / "report.html")


def wrist_change(before: WristResult, after: WristResult) -> WristChange:
    """Compare two results of the same wrist, sequence and parameters."""
    if (first := before.checks["sequence"]) != (second := after.checks["sequence"]):
        raise InputError(f"Visits must be of the same sequence; found {first} and {second}.")
    if before.parameters != after.parameters or (before.axial_from_t1 is None) != (after.axial_from_t1 is None):
        raise InputError("Both visits must be scored with the same parameters, and both with or without an axial scan.")
    if {row["bone"] for row in before.rows} != {row["bone"] for row in after.rows}:
        raise InputError("Both visits must hold the same bones.")
    starts, mirrored = None, False
    if len(shared := sorted(set(before.bones.values()) & set(after.bones.values()))) >= FEWEST_BONES:
        ours, theirs = centres_mm(before.bones, shared), centres_mm(after.bones, shared)
        fits = [fit_similarity(ours, theirs, mirror=mirror, scales=(1, 1)) for mirror in (False, True)]
        plain, mirror = (np.linalg.norm(apply_affine(fit, ours) - theirs) for fit in fits)
        starts, mirrored = fits[:1], bool(mirror < plain / 2)
    if mirrored or {before.checks["side"], after.checks["side"]} == {"left", "right"}:
        raise InputError("One visit shows a left wrist and the other a right one.")
    with serial_blas():
        fixed = around_bones(before.t1, before.bones)
        settings = RegistrationParameters(transform="rigid", metric="local-correlation")
        aligned = align(fixed, Pyramid(after.t1, fixed.finest_mm), settings, starts=starts)
    return WristChange(before, after, aligned.moving_from_fixed.linear)


def _difference(before: Row, after: Row, names: tuple[str, ...]) -> dict[str, Cell]:
    row: dict[str, Cell] = {}
    for name in names:
        first, second = before[name], after[name]
        change = second - first if isinstance(first, int | float) and isinstance(second, int | float) else None
        row |= {f"{name}_before": first, f"{name}_after": second, f"{name}_change": change}
    reasons = [f"{visit}: {each['reason']}" for visit, each in (("before", before), ("after", after)) if each["reason"]]
    return row | {"reason": "; ".join(reasons)}
