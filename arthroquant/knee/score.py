"""Scoring knees against a model."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.volume import Volume
from arthroquant.knee.cases import load_knee
from arthroquant.knee.grading import THRESHOLDS
from arthroquant.knee.model import KneeModel
from arthroquant.parallel import iterate_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.engine import Registration
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Row, write_table

ANALYSIS = "knee score"


@dataclass(frozen=True)
class KneeResult:
    model: KneeModel
    scan: Volume
    registration: Registration
    """Maps the reference's points to the scan's."""
    row: Row
    fingerprint: str

    def regions(self) -> LabelMap:
        """The model's regions on the scan's own grid."""
        return self.model.reference.region_on(self.scan.grid, self.registration)

    def save(self, out: PathLike) -> None:
        parameters = self.model.reference.parameters.to_dict()
        run = Run(
            ANALYSIS,
            parameters,
            _inputs(self.model, {str(self.row["id"]): self.fingerprint}),
            {"quality": self.row["quality"]},
        )
        with result_folder(out, run) as folder, serial_blas():
            regions = self.regions()
            write_table([self.row], folder / "scores.csv")
            write_labels(regions, folder / "regions.seg.nrrd")
            self.registration.moving_from_fixed.write(folder / "scan_from_reference.tfm")
            report = Report(f"Knee {self.row['id']}")
            report.table([self.row])
            report.picture(overlay(self.scan, [regions]), "The region that was compared with the cohort")
            report.values("Parameters", parameters)
            report.write(folder / "report.html")


def score_knee(model: KneeModel, case: Case) -> KneeResult:
    """The probability of at least each KL grade. A knee that does not align gets a reason instead."""
    scan, side = load_knee(case, model.sequence)
    with serial_blas():
        registration = model.reference.align(scan, side)
        similarity = model.voxels.astype(np.float32) @ model.reference.read(scan, registration)
    coordinates = model.grader.embedding.extend(similarity[None])
    reason = (
        ""
        if registration.merit >= model.least_quality
        else "does not align with the reference: check side and sequence"
    )
    if reason:
        coordinates[:] = np.nan
    fingerprint = scan.fingerprint()
    row: Row = {
        "id": case.id,
        **{
            f"p_kl{least}": float(value)
            for least, value in zip(THRESHOLDS, model.grader.probabilities(coordinates)[0], strict=True)
        },
        **{f"embedding_{axis}": float(value) for axis, value in enumerate(coordinates[0, :2], 1)},
        "quality": registration.merit,
        "in_training": int(fingerprint in model.inputs.values()),
        "reason": reason,
    }
    return KneeResult(model, scan, registration, row, fingerprint)


def score_cohort(
    model: KneeModel, cohort: PathLike | Sequence[Case], out: PathLike, progress: Progress = silent
) -> list[Row]:
    """Score every knee of a table into one `scores.csv`."""
    cases = read_cohort(cohort, [model.sequence]) if isinstance(cohort, str | os.PathLike) else cohort
    rows, fingerprints = [], {}
    with serial_blas():
        for case, result in zip(cases, iterate_threads(lambda case: score_knee(model, case), cases), strict=True):
            rows.append(result.row)
            fingerprints[case.id] = result.fingerprint
            progress(len(rows) / len(cases), f"Scoring knees ({len(rows)} of {len(cases)})")
    checks = {"not scored": [row["id"] for row in rows if row["reason"]]}
    with result_folder(
        out, Run(ANALYSIS, model.reference.parameters.to_dict(), _inputs(model, fingerprints), checks)
    ) as folder:
        write_table(rows, folder / "scores.csv")
    return rows


def _inputs(model: KneeModel, scans: dict[str, str]) -> dict[str, str]:
    return {"model": hashlib.sha256(model.grader.weights.tobytes()).hexdigest()} | {
        f"scan {name}": digest for name, digest in scans.items()
    }
