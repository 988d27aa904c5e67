"""The Batch tab of both modules: run a cohort table, then review its cases."""

import collections
from collections.abc import Callable
from typing import Any

import qt

from arthroquant.scene.job import Job, absolute
from arthroquant.scene.nodes import Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.desktop import on
from arthroquant.scene.panel.form import Form, Needs
from arthroquant.scene.panel.results import ResultView
from arthroquant.scene.results import Result
from arthroquant.scene.review import CaseViewer
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.tables import Row


class BatchPage:
    def __init__(
        self,
        page: Form,
        columns: str,
        start: Callable[[str, str, BatchOptions], Job[list[Row]]],
        needs: Needs = dict,
    ) -> None:
        tip = f"A CSV or Excel table with the columns {columns}."
        self.cohort = page.add("cohort", "Cohort table", controls.path(folder=False), tip)
        tip = "A new or empty folder, or that of a study to resume or to review."
        self.folder = page.add("folder", "Study folder", controls.path(folder=True), tip)
        options = page.parameters(BatchOptions)
        self.run = page.action(
            "Run batch",
            "Only cases that are new or have changed are run, so a batch that was cancelled resumes.",
            lambda: start(self.cohort.get(), self.folder.get(), options()),
            lambda: self.needs() | needs(),
            self._count,
        )

    def needs(self) -> dict[str, object]:
        return {"Choose a cohort table.": controls.is_file(self.cohort), "Choose a study folder.": self.folder.get()}

    @staticmethod
    def _count(rows: list[Row]) -> str:
        counts = collections.Counter(row["status"] for row in rows)
        return f"Cases: {', '.join(f'{count} {status}' for status, count in counts.items())}."


class ReviewSection:
    def __init__(self, page: Form, batch: BatchPage, kind: str, start: Callable[..., CaseViewer]) -> None:
        form = page.section("Review", prefix="review")
        self._batch, self._start = batch, start
        self.viewer: CaseViewer | None = None
        self._started_with: tuple[Any, ...] = ()
        self.reviewer = form.add("reviewer", "Reviewer", controls.text(), "The study keeps who decided what.")
        tip = "Shuffle the cases, and show no id, visit or score."
        self.blind = form.add("blind", "Blind", controls.check(), tip)
        self.start = form.action(
            "Start review",
            "Show the first case that has no decision. Doubtful cases come first, unless the review is blind.",
            self._open,
            lambda: batch.needs() | {"Give the reviewer's name.": self.reviewer.get()},
        )
        self.report = self.start.beside("Open study report", "The scores of all cases.", self._open_report)

        self._form = form = form.group()
        self.cases = qt.QComboBox()
        form.row("cases", "Case", self.cases, "Each case, with its decision.")
        self.previous = form.action("Previous", "Show the case before.", lambda: self._step(-1), self._needs)
        self.following = self.previous.beside("Next", "Show the next case.", lambda: self._step(1))
        self.view = ResultView(kind, _scans)
        self.view.add_to(form, one_run=True)
        self.note = controls.text("Optional")
        form.row("note", "Note", self.note.widget, "It is kept with the decision.")
        self.accept = form.action(
            "Accept", "Approve this case, and go on.", lambda: self._decide(self._viewer.accept), self._needs
        )
        self.exclude = self.accept.beside(
            "Exclude", "Leave its values out of the scores, and go on.", lambda: self._decide(self._viewer.exclude)
        )
        self.revert = self.accept.beside(
            "Revert",
            "Go back to the automatic result, unreviewed.",
            lambda: self._shown(self._viewer.revert(self.note.get())),
        )
        self.edit = form.action("Edit", "Correct the segmentation in Segment Editor.", self._edit, self._needs)
        self.correct = self.edit.beside(
            "Save correction",
            "Score the edited segmentation. The study keeps the automatic value too.",
            lambda: self._viewer.start_correct(self.note.get()),
            self._shown,
        )
        self.discard = self.edit.beside(
            "Discard edits",
            "Load the case again.",
            lambda: self._shown(self._viewer.show(self._viewer.index, discard_edits=True)),
        )
        on(self.cases.activated, self._chosen)
        on(self.blind.changed, self._list)
        page.panel.on_refresh.append(self._list)

    @property
    def _viewer(self) -> CaseViewer:
        assert self.viewer  # The buttons are hidden until there is one.
        return self.viewer

    def _settings(self) -> tuple[Any, ...]:
        return self._batch.cohort.get(), self._batch.folder.get(), self.reviewer.get(), self.blind.get()

    def _needs(self) -> dict[str, object]:
        is_current = self._settings() == self._started_with
        self.cases.setEnabled(is_current and not self._form.panel.job)
        return {"The settings above have changed. Restore them, or start the review again.": is_current}

    def _open(self) -> None:
        cohort, folder, reviewer, blind = settings = self._settings()
        viewer = self._start(cohort, folder, reviewer, blind=blind)
        if self.viewer:
            self.viewer.close()
        self.viewer, self._started_with = viewer, settings
        self._shown(viewer.show(next((at for at, item in enumerate(viewer.items) if not item.review), 0)))

    def _open_report(self) -> str | None:
        if not (page := absolute(self._batch.folder.get()) / "report.html").is_file():
            return "Run the batch first."
        desktop.open_page(page)
        return None

    def _chosen(self) -> None:
        wanted = self.cases.property("currentIndex")
        self.cases.setCurrentIndex(self._viewer.index)
        with self.following.reporting():
            self._shown(self._viewer.show(wanted))

    def _step(self, step: int) -> None:
        self._shown(self._viewer.show((self._viewer.index + step) % len(self._viewer.items)))

    def _decide(self, decide: Callable[[str], None]) -> str | None:
        decide(self.note.get())
        index, items = self._viewer.index, self._viewer.items
        waiting = [at for at in (*range(index, len(items)), *range(index)) if not items[at].review]
        self._shown(self._viewer.show(waiting[0] if waiting else index))
        return None if waiting else "Every case has a decision."

    def _edit(self) -> str | None:
        result = self._viewer.result
        if result is None or (labels := result[self._viewer.labels_role]) is None:
            return "This case has no segmentation in the scene."
        desktop.open_segment_editor(labels, _scans(result)[1] or _scans(result)[0])
        return None

    def _shown(self, result: Result) -> None:
        self.view.select(result)
        self.note.set("")
        for action in (self.following, self.accept, self.edit):
            controls.say(action.message, "")
        self._list()

    def _list(self) -> None:
        self.report.button.setVisible(not self.blind.get())
        self._form.widget.setVisible(bool(self.viewer and self.viewer.result))
        if self.viewer:
            self.cases.clear()
            self.cases.addItems([f"{item.title} ({item.review or 'to review'})" for item in self.viewer.items])
            self.cases.setCurrentIndex(self.viewer.index)
            for action in (self.edit, self.correct, self.discard):
                action.button.setVisible(self.viewer.review.can_correct)


def _scans(result: Result) -> tuple[Node | None, Node | None]:
    scans = list(result.outputs("vtkMRMLScalarVolumeNode").values())
    return scans[0] if scans else None, scans[-1] if len(scans) > 1 else None
