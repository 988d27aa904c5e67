"""Studies of many wrists."""

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from arthroquant.imaging.io import ImageLike, PathLike, load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.pictures import overlay
from arthroquant.progress import Progress, silent
from arthroquant.study.analysis import Analysis, Findings
from arthroquant.study.batch import run_batch
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.review import Review
from arthroquant.study.store import Study
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.bones import load_bones
from arthroquant.wrist.files import save_result
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.score import score_wrist


@dataclass(frozen=True)
class WristAnalysis(Analysis):
    parameters: WristParameters
    atlas: Path | None = None

    name = "wrist batch"
    can_correct = True

    def settings(self) -> Mapping[str, Any]:
        return self.parameters.to_dict()

    def sources(self) -> Mapping[str, Path]:
        return {"atlas": self.atlas} if self.atlas else {}

    def analyse(self, case: Case, out: Path) -> Findings:
        atlas = _atlas_set(self.atlas) if self.atlas and not case.labels else None
        t1, post, axial = case.images["t1"], case.images["post"], case.images.get("axial")
        result = score_wrist(t1, post, self.parameters, atlas=atlas, bones=case.labels, side=case.side, axial=axial)
        save_result(result, out, case.id)
        checks = result.checks
        best_atlas = max((value for name, value in checks.items() if name.endswith("quality")), default=None)
        summary = {name: result.total[name] for name in ("sequence", "bones", "edema_percent", "grade_sum")}
        summary |= {"segmented_by": checks.get("segmented by", "given"), "quality": checks.get("model fit", best_atlas)}
        missing = collections.defaultdict(list)
        for score in result.scores:
            missing[score.reason].append(score.bone)
        doubts = [f"{', '.join(bones).capitalize()}: {reason}." for reason, bones in missing.items() if reason]
        return Findings(
            {"scores": result.rows, "total": [result.total]},
            summary,
            overlay(result.post.moved(np.linalg.inv(result.post_from_t1)), [result.bones, result.edema], slices=1),
            doubts,
        )

    def read_correction(self, labels: ImageLike, case: Case) -> LabelMap:
        return load_bones(labels, load_scan(case.images["t1"], "the T1 scan"), "the corrected bones")


_atlas_set = functools.lru_cache(1)(AtlasSet.load)


def score_wrists(
    cohort: PathLike,
    out: PathLike,
    parameters: WristParameters | None = None,
    *,
    atlas: PathLike | None = None,
    options: BatchOptions | None = None,
    progress: Progress = silent,
) -> Study:
    """Score every wrist of a table. Where a row has `labels`, those bones are scored and nothing is segmented."""
    cases = _read(cohort)
    if atlas:
        AtlasSet.load(atlas)  # A faulty one is refused once, and not by every case.
    analysis = WristAnalysis(parameters or WristParameters(), Path(atlas).resolve() if atlas else None)
    return run_batch(analysis, cases, out, options, progress)


def review_wrists(cohort: PathLike, out: PathLike, reviewer: str, *, blind: bool = False) -> Review:
    parameters = WristParameters.from_dict(Study.open(out, WristAnalysis.name).parameters)
    return Review(out, reviewer, _read(cohort), WristAnalysis(parameters), blind=blind)


def _read(cohort: PathLike) -> list[Case]:
    cases = read_cohort(cohort, ["t1", "post"])
    if any(case.cells.get("axial") for case in cases):  # It changes the scores, so every wrist needs one.
        cases = read_cohort(cohort, ["t1", "post", "axial"])
    return [replace(case, subject="") for case in cases]  # No score depends on it, so a change of it redoes nothing.
