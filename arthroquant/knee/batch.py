"""Studies of many knees: scored against a model, or measured."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.pictures import overlay
from arthroquant.knee.morphometry.cohort import visits_by_knee
from arthroquant.knee.morphometry.measure import Morphometry, measure_knee
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.schemes import check_scheme, load_tissues
from arthroquant.progress import Progress, silent
from arthroquant.study.analysis import Analysis, Findings
from arthroquant.study.batch import run_batch
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.inputs import content_of
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.review import Review
from arthroquant.study.store import Study
from arthroquant.study.tables import Cell

if TYPE_CHECKING:
    from arthroquant.knee.model import KneeModel

SHOWN_MEASURES = ("MT_ThCtAB_aMe", "cMF_ThCtAB_aMe", "LT_ThCtAB_aMe", "cLF_ThCtAB_aMe")
BASELINE = "baseline "
"""A later visit has its baseline among its images, under this and the baseline's id. So a new baseline redoes it."""


@dataclass(frozen=True)
class Scoring(Analysis):
    model: Path
    sequences: list[str]

    name = "knee score batch"

    def settings(self) -> Mapping[str, Any]:
        return {"sequences": self.sequences}

    def sources(self) -> Mapping[str, Path]:
        return {"model": self.model}

    def analyse(self, case: Case, out: Path) -> Findings:
        from arthroquant.knee.score import score_knee

        result = score_knee(_cached_model(self.model), case)
        result.save(out)
        return Findings(
            {"scores": [result.row], "regions": result.regional, "similar": result.similar},
            {name: cell for name, cell in result.row.items() if name.startswith(("p_kl", "quality"))},
            overlay(result.scan, [result.regions], slices=2),
            ["The model was trained on this scan."] if result.row["in_training"] else [],
            refusal=str(result.row["reason"]),
        )


@dataclass(frozen=True)
class Measuring(Analysis):
    parameters: MeasureParameters
    scheme: str | None

    name = "knee measure batch"
    main_table = "measures"
    can_correct = True

    def settings(self) -> Mapping[str, Any]:
        return self.parameters.to_dict() | {"scheme": self.scheme}

    def analyse(self, case: Case, out: Path) -> Findings:
        baseline, named = None, {}
        for name, labels in case.images.items():
            named = {"baseline": name.removeprefix(BASELINE)}
            try:
                baseline = _measured(self, path := Path(str(labels)), content_of(path), case.side)
            except InputError as error:
                raise InputError(f"Its baseline, {named['baseline']}, cannot be measured. {error}") from error
        result = measure_knee(case.labels or "", case.side, self.parameters, scheme=self.scheme, baseline=baseline)
        result.save(out, case.id)
        row: dict[str, Cell] = {**result.columns, **named, "reason": ""}
        return Findings({"measures": [row]}, {name: row[name] for name in SHOWN_MEASURES}, result.thickness_map())

    def read_correction(self, labels: ImageLike, case: Case) -> LabelMap:
        return load_tissues(labels, self.scheme, "the corrected labels")


def _load_model(folder: Path) -> "KneeModel":
    from arthroquant.knee.model import KneeModel

    return KneeModel.load(folder)


_cached_model = functools.lru_cache(1)(_load_model)


@functools.lru_cache(1)
def _measured(analysis: Measuring, labels: Path, content: str, side: str | None) -> Morphometry:
    return measure_knee(labels, side, analysis.parameters, scheme=analysis.scheme)


def score_knees(
    cohort: PathLike,
    out: PathLike,
    model: PathLike,
    *,
    options: BatchOptions | None = None,
    progress: Progress = silent,
) -> Study:
    """Score every knee of a table against a stored model."""
    sequences = _load_model(folder := Path(model).resolve()).sequences
    return run_batch(Scoring(folder, sequences), read_cohort(cohort, sequences), out, options, progress)


def measure_knees(
    cohort: PathLike,
    out: PathLike,
    parameters: MeasureParameters | None = None,
    *,
    scheme: str | None = None,
    options: BatchOptions | None = None,
    progress: Progress = silent,
) -> Study:
    """Measure every segmentation of a table, each later visit in the regions of its first."""
    check_scheme(scheme)
    return run_batch(Measuring(parameters or MeasureParameters(), scheme), _visits(cohort), out, options, progress)


def review_knees(cohort: PathLike, out: PathLike, reviewer: str, *, blind: bool = False) -> Review:
    study = Study.open(out, Scoring.name, Measuring.name)
    settings = study.parameters
    if study.analysis == Scoring.name:
        return Review(out, reviewer, read_cohort(cohort, settings["sequences"]), blind=blind)
    scheme = settings.pop("scheme")
    return Review(out, reviewer, _visits(cohort), Measuring(MeasureParameters.from_dict(settings), scheme), blind=blind)


def _visits(cohort: PathLike) -> list[Case]:
    cases = read_cohort(cohort, ["labels"])
    knees = visits_by_knee(cases, f"the cohort table ({cohort})")
    baselines = {case.id: {BASELINE + first.id: first.labels or ""} for first, *later in knees for case in later}
    return [replace(case, images=baselines.get(case.id, {}), subject="") for case in cases]
