"""Running an analysis on every case of a study, and going on from wherever an earlier run stopped."""

import contextlib
import errno
import math
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, split_series
from arthroquant.progress import Progress, silent
from arthroquant.study.analysis import Analysis
from arthroquant.study.cohort import Case
from arthroquant.study.folder import RECORD, visible_files
from arthroquant.study.inputs import case_stamp, paths_of
from arthroquant.study.outcome import Outcome, edited_files
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.store import AUTOMATIC, Entry, Study, case_folder, tables_lock
from arthroquant.study.summary import write_summary
from arthroquant.study.task import Task, check_room, settings_of

RUN_LOCK = ".arthroquant-run.lock"
DRAFTS = ".arthroquant-drafts"
COPIED_COLUMNS = ("subject", "visit")  # Other columns may hold names or birth dates.


def run_batch(
    analysis: Analysis,
    cases: Sequence[Case],
    out: PathLike,
    options: BatchOptions | None = None,
    progress: Progress = silent,
) -> Study:
    """Bring the study in `out` up to date with `cases`. A case that fails gets a status, and the others go on."""
    options, out = options or BatchOptions(), Path(out).resolve()
    cases = [_absolute(case) for case in cases]
    _check(analysis, cases, out)
    progress(0.0, "Looking for finished cases")
    settings = settings_of(analysis)
    try:
        with _sole_run(out) as drafts:
            _check_settings(out, settings, options.redo)
            check_room(out)
            study = Study(out, settings, analysis.main_table, {case.id: _entry(case, out) for case in cases})
            with tables_lock(out):
                study.save()
                write_summary(study)
            try:
                tasks = [
                    Task(analysis, case, study.entries[case.id].stamp, study.recipe, _automatic(out, case))
                    for case in cases
                ]
                _run(tasks, "cases", drafts, options, progress)
                # Only now is it known which corrections were drawn on the present scans.
                _run(list(_corrections(study, tasks)), "corrections", drafts, options, progress)
            finally:
                with tables_lock(out):
                    write_summary(study)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(f"{error.strerror}. The finished cases are kept: make room, and run this again.") from error
        raise
    progress(1.0, "Finished")
    return study


def _absolute(case: Case) -> Case:
    """A cluster's workers have another working directory."""
    paths = {name: path.absolute() for name, path in paths_of(case).items()}
    if len(paths) < len(case.images) + (case.labels is not None):
        raise InputError(f"A batch reads its scans from files; those of {case.id} are in memory.")
    return replace(case, images={name: paths[name] for name in case.images}, labels=paths.get("labels"))


def _check(analysis: Analysis, cases: Sequence[Case], out: Path) -> None:
    if not cases or len({case.id for case in cases}) < len(cases):
        raise InputError("A batch needs at least one case, and a different id for each.")
    for source in {*analysis.sources().values(), *(path for case in cases for path in paths_of(case).values())}:
        if out.is_relative_to(split_series(source)[0].resolve()):
            raise InputError(f"The output folder ({out}) lies inside an input ({source}). Choose another.")
    if not (out / RECORD).exists() and (out.is_file() or visible_files(out)):
        raise InputError(f"The output folder ({out}) exists and holds other files. Choose a new one.")
    if (out / RECORD).exists():
        Study.open(out)


def _check_settings(out: Path, settings: dict[str, Any], redo: bool) -> None:
    if not (out / RECORD).exists():
        return
    stored = Study.open(out, settings["analysis"]).settings
    before, now = ({"release": each["version"], **each["parameters"]} for each in (stored, settings))
    changes = [f"{name} was {before.get(name)}" for name in before | now if before.get(name) != now.get(name)]
    changes += {f"the {name} differs" for name, _ in stored["inputs"].items() ^ settings["inputs"].items()}
    if changes and not redo:
        raise InputError(
            f"The study in {out} was made with other settings: {'; '.join(changes)}. "
            "Choose a new folder, or add --redo to score every case again."
        )


@contextlib.contextmanager
def _sole_run(out: Path) -> Iterator[Path]:
    """Lock the study, and yield a folder for drafts. The system lifts the lock when the process ends."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / RUN_LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is working in {out}. Wait for it, or stop it.") from None
    with held:
        shutil.rmtree(out / DRAFTS, ignore_errors=True)
        (out / DRAFTS).mkdir(exist_ok=True)
        try:
            yield out / DRAFTS
        finally:
            shutil.rmtree(out / DRAFTS, ignore_errors=True)


def _automatic(out: Path, case: Case) -> Path:
    return case_folder(out, case.id) / AUTOMATIC


def _entry(case: Case, out: Path) -> Entry:
    folder = _automatic(out, case)
    described = {name: case.cells[name] for name in COPIED_COLUMNS if name in case.cells}
    described |= {"side": case.side.value} if case.side else {}
    return Entry(case_stamp(case), described, edited_files(folder, Outcome.read(folder)))


def _corrections(study: Study, tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        if labels := (state := study.state(task.case.id)).correction:
            yield replace(task, folder=state.corrected_folder, correction=labels)


def _run(tasks: Sequence[Task], noun: str, drafts: Path, options: BatchOptions, progress: Progress) -> None:
    from arthroquant.study.workers import dask_workers, local_workers, result_of

    def is_finished(task: Task) -> bool:
        stored = Outcome.read(task.folder)
        return (stored.stamp, stored.recipe) == (task.stamp, task.recipe) and stored.is_whole(task.folder)

    if not (left := [task for task in tasks if not is_finished(task)]):
        return
    done, start = len(tasks) - len(left), time.monotonic()
    progress(done / len(tasks), f"{done} of {len(tasks)} {noun}")
    with (
        dask_workers(options, drafts)
        if options.scheduler
        else local_workers(options, drafts, len(left), left[0].analysis.memory_gb)
    ) as submit:
        futures = {submit(task): task for task in left}
        for count, future in enumerate(as_completed(futures), 1):
            task = futures.pop(future)
            _keep(task.folder, *result_of(future, task, drafts), drafts)
            left_s = (time.monotonic() - start) / count * len(futures)
            progress((done + count) / len(tasks), f"{done + count} of {len(tasks)} {noun}, {_duration(left_s)} left")


def _keep(folder: Path, outcome: Outcome, draft: Path | None, drafts: Path) -> None:
    if draft is None:
        outcome.write(folder)
        return
    if edited_files(folder, Outcome.read(folder)):
        return
    if not outcome.written:  # A process that was killed may have left half a result.
        shutil.rmtree(draft, ignore_errors=True)
    outcome.write(draft)
    old = drafts / secrets.token_hex(6)
    if folder.exists():
        folder.rename(old)
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
