"""Scoring one case into a draft folder. Only the process that holds the study's lock moves a draft into place."""

import errno
import functools
import shutil
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arthroquant import __version__
from arthroquant.errors import InputError
from arthroquant.study.analysis import Analysis
from arthroquant.study.cohort import Case
from arthroquant.study.inputs import content_of, corrected_recipe, without_paths
from arthroquant.study.outcome import THUMBNAIL, Outcome, Status, written_files

THUMBNAIL_PIXELS = 200
RESERVE_BYTES = 50_000_000


@dataclass(frozen=True)
class Task:
    analysis: Analysis
    case: Case
    stamp: str
    settings: str
    """The hash of the study's `settings_of`."""
    folder: Path
    correction: Path | None = None

    @functools.cached_property
    def recipe(self) -> str:
        return corrected_recipe(self.settings, self.correction) if self.correction else self.settings

    def ended(self, status: Status, reason: str) -> Outcome:
        return Outcome(status, reason, self.stamp, recipe=self.recipe)


def settings_of(analysis: Analysis) -> dict[str, Any]:
    """What all cases of a study share."""
    return {
        "analysis": analysis.name,
        "version": __version__,
        "parameters": dict(analysis.settings()),
        "inputs": {name: content_of(path) for name, path in analysis.sources().items()},
    }


def perform(task: Task, draft: Path) -> Outcome:
    """Only a full disk raises: it is no fault of the case, and would fail all others too."""
    start = time.perf_counter()
    case = replace(task.case, labels=task.correction) if task.correction else task.case
    try:
        findings = task.analysis.analyse(case, draft)
        picture = findings.picture.convert("RGB")
        picture.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        picture.save(draft / THUMBNAIL, quality=80)
        outcome = replace(
            task.ended(Status.REFUSED if findings.refusal else Status.DONE, findings.refusal),
            tables={name: list(rows) for name, rows in findings.tables.items()},
            summary=findings.summary,
            doubts=list(findings.doubts),
            written=written_files(draft),
        )
    except Exception as error:
        shutil.rmtree(draft, ignore_errors=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        reason = without_paths(error, case, draft, *task.analysis.sources().values())
        if isinstance(error, InputError):
            outcome = task.ended(Status.REFUSED, reason)
        else:
            traceback.print_exc()
            outcome = task.ended(Status.FAILED, f"{type(error).__name__}: {reason}")
    check_room(draft.parent)
    return replace(outcome, seconds=round(time.perf_counter() - start, 2))


def check_room(folder: Path) -> None:
    """Stop short of a full disk: not every image writer reports one, and the tables are still to be written."""
    if shutil.disk_usage(folder).free < RESERVE_BYTES:
        raise OSError(errno.ENOSPC, f"Less than {RESERVE_BYTES // 10**6} MB are free on the study's disk")
