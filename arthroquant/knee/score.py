"""Scoring knees against a model."""

import functools
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.volume import Volume
from arthroquant.knee.cases import fingerprint_of, load_scans
from arthroquant.knee.grading import THRESHOLDS
from arthroquant.knee.learning import embedding_columns
from arthroquant.knee.model import KneeModel
from arthroquant.knee.reference import Reading
from arthroquant.parallel import serial_blas
from arthroquant.registration.transform import Transform
from arthroquant.study.cohort import Case
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Cell, Row, write_table

ANALYSIS = "knee score"
SIMILAR_KNEES = 5
SAME_KNEE = 0.75  # The likeness above which a scan shows a training knee, however it was stored.


@dataclass(frozen=True)
class KneeResult:
    row: Row
    regional: list[Row]
    """Empty if the knee was refused, as is `similar`."""
    similar: list[Row]
    model: KneeModel
    scan: Volume
    scan_from_reference: Transform
    fingerprint: str

    @functools.cached_property
    def regions(self) -> LabelMap:
        """The model's regions on the scan's own grid."""
        with serial_blas():
            return self.model.reference.regions_on(self.scan.grid, self.scan_from_reference)

    def save(self, out: PathLike) -> None:
        inputs = {"model": self.model.fingerprint(), f"scan {self.row['id']}": self.fingerprint}
        run = Run(ANALYSIS, self.model.reference.parameters.to_dict(), inputs, {"reason": self.row["reason"]})
        with result_folder(out, run) as folder, serial_blas():
            for name, rows in {"scores": [self.row], "regions": self.regional, "similar": self.similar}.items():
                if rows:
                    write_table(rows, folder / f"{name}.csv")
            write_labels(self.regions, folder / "regions.seg.nrrd")
            self.scan_from_reference.write(folder / "scan_from_reference.tfm")
            report = Report(f"Knee {self.row['id']}")
            report.table([self.row])
            for least in THRESHOLDS:
                if reason := self.model.metrics[f"kl{least}"].get("reason"):
                    report.paragraph(f"There is no probability for KL {least}: training had {reason}.")
            report.picture(overlay(self.scan, [self.regions]), "The regions that were compared with the cohort")
            for title, rows in (("Each region by itself", self.regional), ("The most similar knees", self.similar)):
                if rows:
                    report.heading(title)
                    report.table(rows)
            report.values("Parameters", run.parameters)
            report.write(folder / "report.html")


def score_knee(model: KneeModel, case: Case) -> KneeResult:
    """The probability of at least each KL grade. A knee that is unlike the cohort gets a reason instead."""
    scans, side = load_scans(case, model.sequences)
    with serial_blas():
        reading, transform = model.reference.read(scans, side)
        row, regional, similar = _score(model, case, reading)
    return KneeResult(row, regional, similar, model, scans[0], transform, fingerprint_of(scans))


def _score(model: KneeModel, case: Case, reading: Reading) -> tuple[Row, list[Row], list[Row]]:
    names = [f"p_kl{least}" for least in THRESHOLDS]
    names += [f"predicted_{name}" for name in model.metrics.get("outcomes", ())]
    subjects = {row["subject"] for row in model.training}
    row: dict[str, Cell] = {"id": case.id, **dict.fromkeys([*names, "embedding_1", "embedding_2"], np.nan)}
    row |= {"quality": float(reading.checks.quality[0]), "in_training": None}
    row["subject_in_training"] = int(case.subject in subjects) if case.subject else None
    row["reason"] = model.limits.reason(reading.checks, model.sequences)
    if row["reason"]:
        return row, [], []
    found = model.predictor.predict(reading.voxels[None], reading.maps[None])
    columns = {f"p_kl{least}": found.probabilities[:, least - 1] for least in THRESHOLDS}
    columns |= {f"predicted_{name}": values for name, values in found.outcomes.items()}
    columns |= embedding_columns(found.coordinates)
    likeness = found.likeness[0]
    row |= {name: float(values[0]) for name, values in columns.items()}
    row["in_training"] = int(likeness.max() > SAME_KNEE)
    regional: list[Row] = [
        {"region": region, "sequence": sequence, "id": case.id}
        | {f"p_kl{least}": float(values[0, least - 1]) for least in THRESHOLDS}
        for (sequence, region), values in found.regional.items()
    ]
    similar: list[Row] = [
        {"id": case.id, "similar_id": model.training[other]["id"], "kl": model.training[other]["kl"]}
        | {"likeness": float(likeness[other])}
        for other in np.argsort(-likeness)[:SIMILAR_KNEES]
    ]
    return row, regional, similar
