"""Scoring knees against a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.volume import Volume
from arthroquant.knee.cases import fingerprint_of, load_scans, without_paths
from arthroquant.knee.grading import THRESHOLDS
from arthroquant.knee.learning import embedding_columns
from arthroquant.knee.model import KneeModel
from arthroquant.knee.reference import Reading
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.transform import Transform
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Cell, Row, write_table

ANALYSIS = "knee score"
SIMILAR_KNEES = 5
SAME_KNEE = 0.75  # The likeness above which a scan shows a training knee, however it was stored.
BATCH = 32  # Knees that are compared with the cohort at once.


@dataclass(frozen=True)
class Scores:
    row: Row
    regional: list[Row]
    """Empty if the knee was refused, as is `similar`."""
    similar: list[Row]


@dataclass(frozen=True)
class KneeResult(Scores):
    model: KneeModel
    scan: Volume
    scan_from_reference: Transform
    fingerprint: str

    def regions(self) -> LabelMap:
        """The model's regions on the scan's own grid."""
        return self.model.reference.regions_on(self.scan.grid, self.scan_from_reference)

    def save(self, out: PathLike) -> None:
        run = _run(self.model, {str(self.row["id"]): self.fingerprint}, [self.row])
        with result_folder(out, run) as folder, serial_blas():
            regions = self.regions()
            _write_tables([self], folder)
            write_labels(regions, folder / "regions.seg.nrrd")
            self.scan_from_reference.write(folder / "scan_from_reference.tfm")
            report = Report(f"Knee {self.row['id']}")
            report.table([self.row])
            for least in THRESHOLDS:
                if reason := self.model.metrics[f"kl{least}"].get("reason"):
                    report.paragraph(f"There is no probability for KL {least}: training had {reason}.")
            report.picture(overlay(self.scan, [regions]), "The regions that were compared with the cohort")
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
        (scores,) = _score(model, [case], [reading])
    return KneeResult(scores.row, scores.regional, scores.similar, model, scans[0], transform, fingerprint_of(scans))


def score_cohort(
    model: KneeModel, cohort: PathLike | Sequence[Case], out: PathLike, progress: Progress = silent
) -> list[Row]:
    """Score every knee of a table into one `scores.csv`. A scan that cannot be read gets a reason, too."""
    cases = read_cohort(cohort, model.sequences) if isinstance(cohort, str | os.PathLike) else cohort
    results: list[Scores] = []
    fingerprints = {}

    def read(case: Case) -> Reading | str:
        try:
            scans, side = load_scans(case, model.sequences)
        except InputError as error:
            return without_paths(error, case)
        fingerprints[case.id] = fingerprint_of(scans)
        return model.reference.read(scans, side)[0]

    with serial_blas():
        for batch in (cases[start : start + BATCH] for start in range(0, len(cases), BATCH)):
            progress(len(results) / len(cases), f"Scoring knees ({len(results)} of {len(cases)})")
            results += _score(model, batch, map_threads(read, batch))
    rows = [each.row for each in results]
    with result_folder(out, _run(model, dict(sorted(fingerprints.items())), rows)) as folder:
        _write_tables(results, folder)
    return rows


def _score(model: KneeModel, cases: Sequence[Case], readings: Sequence[Reading | str]) -> list[Scores]:
    """In place of a reading there may be the reason why there is none."""
    reasons = [
        each if isinstance(each, str) else model.limits.reason(each.checks, model.sequences) for each in readings
    ]
    passed = [each for each, reason in zip(readings, reasons, strict=True) if isinstance(each, Reading) and not reason]
    if passed:
        found = model.predictor.predict(np.array([e.voxels for e in passed]), np.array([e.maps for e in passed]))
        columns = {f"p_kl{least}": found.probabilities[:, least - 1] for least in THRESHOLDS}
        columns |= {f"predicted_{name}": values for name, values in found.outcomes.items()}
        columns |= embedding_columns(found.coordinates)
    names = [f"p_kl{least}" for least in THRESHOLDS] + [
        f"predicted_{name}" for name in model.metrics.get("outcomes", ())
    ]
    subjects = {row["subject"] for row in model.training}
    results, at = [], 0
    for case, reading, reason in zip(cases, readings, reasons, strict=True):
        row: dict[str, Cell] = {"id": case.id, **dict.fromkeys([*names, "embedding_1", "embedding_2"], np.nan)}
        row |= {"quality": np.nan if isinstance(reading, str) else float(reading.checks.quality[0])}
        row |= {"in_training": None, "subject_in_training": int(case.subject in subjects) if case.subject else None}
        regional: list[Row] = []
        similar: list[Row] = []
        if not reason:
            likeness = found.likeness[at]
            row |= {name: float(values[at]) for name, values in columns.items()}
            row["in_training"] = int(likeness.max() > SAME_KNEE)
            regional = [
                {"region": region, "sequence": sequence, "id": case.id}
                | {f"p_kl{least}": float(values[at, least - 1]) for least in THRESHOLDS}
                for (sequence, region), values in found.regional.items()
            ]
            similar = [
                {"id": case.id, "similar_id": model.training[other]["id"], "kl": model.training[other]["kl"]}
                | {"likeness": float(likeness[other])}
                for other in np.argsort(-likeness)[:SIMILAR_KNEES]
            ]
            at += 1
        results.append(Scores(row | {"reason": reason}, regional, similar))
    return results


def _write_tables(results: Sequence[Scores], folder: Path) -> None:
    write_table([each.row for each in results], folder / "scores.csv")
    if regional := [row for each in results for row in each.regional]:
        write_table(regional, folder / "regions.csv")
        write_table([row for each in results for row in each.similar], folder / "similar.csv")


def _run(model: KneeModel, scans: dict[str, str], rows: Sequence[Row]) -> Run:
    inputs = {"model": model.fingerprint()} | {f"scan {name}": digest for name, digest in scans.items()}
    checks = {"not scored": {row["id"]: row["reason"] for row in rows if row["reason"]}}
    return Run(ANALYSIS, model.reference.parameters.to_dict(), inputs, checks)
