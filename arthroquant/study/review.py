"""Stepping through a study's cases, to accept, correct or exclude each. Decisions are only ever added."""

import datetime
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from arthroquant import __version__
from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike
from arthroquant.imaging.labels import write_labels
from arthroquant.study.analysis import Analysis
from arthroquant.study.cohort import Case
from arthroquant.study.folder import scratch_beside
from arthroquant.study.inputs import case_content, case_stamp, digest
from arthroquant.study.outcome import Status
from arthroquant.study.store import LABELS_ENDING, CaseState, Decision, Study, add_decision, tables_lock
from arthroquant.study.summary import Standing, standings, write_summary
from arthroquant.study.tables import Row
from arthroquant.study.task import Task, perform


@dataclass(frozen=True)
class Item:
    """A case, as a reviewer sees it. In a blind review `id` is not to be shown, and `rows` and `doubts` are empty."""

    id: str
    title: str
    status: str
    review: str
    folder: Path | None
    rows: list[Row]
    doubts: list[str]


class Review:
    """One reviewer's work on a study. It needs `cases` to show scans, and `analysis` too to score corrections."""

    def __init__(
        self,
        out: PathLike,
        reviewer: str,
        cases: Sequence[Case] = (),
        analysis: Analysis | None = None,
        *,
        blind: bool = False,
    ) -> None:
        if not reviewer.strip():
            raise InputError("Give the reviewer's name: the study keeps who decided what.")
        self.study, self.reviewer, self.blind = Study.open(out), reviewer.strip(), blind
        self._cases, self._analysis = {case.id: case for case in cases}, analysis
        self._seen: dict[str, tuple[str, str]] = {}

    @property
    def can_correct(self) -> bool:
        return bool(self._analysis and self._analysis.can_correct)

    def items(self) -> list[Item]:
        """The finished cases: doubtful ones first or, in a blind review, in an order that tells nothing."""
        numbers = self._reopen()
        cases = [case for case in standings(self.study) if case.state.automatic.status != Status.WAITING]
        cases.sort(key=(lambda case: numbers[case.state.id]) if self.blind else lambda case: case.rank)
        return [self._item(case, numbers) for case in cases]

    def item(self, case_id: str) -> Item:
        numbers = self._reopen()
        state = self._shown(case_id)
        return self._item(Standing(state, state.outcome()), numbers)

    def case(self, case_id: str) -> Case:
        """The case's row of the cohort table, if its files are still those that were scored."""
        state, case = self._shown(case_id), self._cases.get(case_id)
        if not case:
            raise InputError("This case is not in the cohort table.")
        if case_stamp(case) != state.automatic.stamp and case_content(case) != state.automatic.inputs:
            raise InputError("This case's files, side or subject are not those that were scored. Run the batch again.")
        return case

    def accept(self, case_id: str, note: str = "") -> None:
        """Approve the result in force."""
        self._decide(case_id, "accepted", note)

    def exclude(self, case_id: str, note: str = "") -> None:
        self._decide(case_id, "excluded", note)

    def revert(self, case_id: str, note: str = "") -> None:
        """Go back to the automatic result, unreviewed. Corrections stay on disk."""
        self._decide(case_id, "reverted", note)

    def correct(self, case_id: str, labels: ImageLike, note: str = "") -> None:
        """Score a corrected segmentation, and put it in force. If it cannot be scored, nothing is stored."""
        self._decide(case_id, "corrected", note, labels)

    def _decide(self, case_id: str, action: str, note: str, labels: ImageLike | None = None) -> None:
        with tables_lock(self.study.folder):
            self._reopen()
            state = self.study.state(case_id)
            result = state.automatic.inputs, state.automatic.recipe
            if state.automatic.status == Status.WAITING:
                raise InputError("This case has not been scored yet. Run the batch first.")
            if self._seen.get(case_id, result) != result:
                raise InputError("This case has been scored again since it was shown. Look at it anew.")
            if action == "accepted" and state.outcome().status != Status.DONE:
                raise InputError("This case has no scores to accept. Correct it or exclude it.")
            correction = state.decisions[-1].correction if state.correction and action != "reverted" else ""
            if labels is not None:
                correction = self._score(state, labels)
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            add_decision(state, Decision(action, self.reviewer, now, note, self.blind, correction, *result))
            write_summary(self.study)

    def _score(self, state: CaseState, labels: ImageLike) -> str:
        if not (self._analysis and self.can_correct):
            raise InputError(f"A case of '{self.study.analysis}' has no segmentation to correct.")
        if (self.study.settings["version"], self.study.parameters) != (__version__, self._analysis.settings()):
            raise InputError("The study was made with another release or parameters. Run the batch with --redo first.")
        case = self.case(state.id)
        if any(case.labels in other.images.values() for other in self._cases.values()):
            raise InputError("Later visits are measured from this one. Correct its file, and run the batch again.")
        names = (f"correction-{number}" for number in itertools.count(1))
        name = next(name for name in names if not any(state.folder.glob(f"{name}*")))
        folder = state.folder / name
        with scratch_beside(folder) as drafts:
            stored = drafts / (name + LABELS_ENDING)
            write_labels(self._analysis.read_correction(labels, case), stored)
            task = Task(self._analysis, case, state.entry.stamp, state.automatic.recipe, folder, stored)
            outcome = perform(task, drafts / name)
            if outcome.status != Status.DONE:
                raise InputError(f"Cannot score the correction. {outcome.reason}")
            replace(outcome, inputs=state.automatic.inputs).write(drafts / name)
            stored.rename(state.folder / stored.name)
            (drafts / name).rename(folder)
        return name

    def _shown(self, case_id: str) -> CaseState:
        state = self.study.state(case_id)
        self._seen[case_id] = state.automatic.inputs, state.automatic.recipe
        return state

    def _reopen(self) -> dict[str, int]:
        """Read the study again, as a batch may have run. Returns each case's number in a blind review."""
        self.study = Study.open(self.study.folder)
        shuffled = sorted(self.study.entries, key=lambda name: digest(name, self.reviewer))
        return {name: number for number, name in enumerate(shuffled, 1)}

    def _item(self, case: Standing, numbers: dict[str, int]) -> Item:
        state, outcome = case.state, case.outcome
        folder = state.result_folder if outcome.written else None
        if self.blind:
            return Item(state.id, f"Case {numbers[state.id]}", outcome.status, state.review, folder, [], [])
        rows = outcome.tables.get(self.study.main_table, [])
        return Item(state.id, state.id, outcome.status, state.review, folder, rows, case.doubts)
