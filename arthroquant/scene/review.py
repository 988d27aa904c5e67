"""Reviewing a study in the scene, one case at a time."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.scene.job import Command, Job, absolute, blocking
from arthroquant.scene.nodes import Node, all_or_nothing
from arthroquant.scene.results import Result
from arthroquant.scene.volumes import add_volume
from arthroquant.study.cohort import Case

if TYPE_CHECKING:  # It needs packages that Slicer may lack.
    from arthroquant.study.review import Item, Review


class CaseViewer(ABC):
    """`show` puts a case in the scene, in place of the last. Decisions are about the case that is shown.

    In a blind review the scene gets no id, header field, score or overlay that was made from a score.
    """

    kind: ClassVar[str]
    labels_role: ClassVar[str]
    """The role of the segmentation that a reviewer may correct."""

    def __init__(self, review: "Review", cohort: PathLike) -> None:
        self.review, self.cohort = review, absolute(cohort)
        self.items = review.items()
        if not self.items:
            raise InputError("No case of this study has finished. Run the batch first.")
        self.index = 0
        self._result: Result | None = None
        self._fault = ""

    @abstractmethod
    def load(self, result: Result, case: Case, item: "Item") -> None:
        """Put the case's scans and segmentations: first the scan to show, last the scan to draw on."""

    @abstractmethod
    def read(self, node: Node) -> LabelMap:
        """The corrected segmentation."""

    @property
    def item(self) -> "Item":
        return self.items[self.index]

    @property
    def result(self) -> Result | None:
        """None once the scene has been closed."""
        return self._result if self._result and self._result.node.GetScene() else None

    @property
    def is_edited(self) -> bool:
        return bool(self.result and self.result.is_edited(self.labels_role))

    def show(self, index: int, *, discard_edits: bool = False) -> Result:
        """A case whose files cannot be read is shown as a note, so that it can still be excluded."""
        item = self.review.item(self.items[index].id)
        self.close(discard_edits=discard_edits)
        self.index, self.items[index], self._fault = index, item, ""
        self._result = result = Result.create(self.kind, item.title)
        try:
            with all_or_nothing():
                self.load(result, self.review.case(item.id), item)
        except InputError as error:
            self._fault = "Cannot read the files of this case." if self.review.blind else str(error)
        if item.rows:
            result.put_rows("scores", item.rows)
        status = "" if item.status == "done" else f"This case has no scores ({item.status})."
        result.set_value("note", "\n".join(filter(None, [status, *item.doubts, self._fault])))
        return result

    def close(self, *, discard_edits: bool = False) -> None:
        if not discard_edits:
            self._refuse_edits()
        if self.result:
            self.result.remove()
        self._result = None

    def accept(self, note: str = "") -> None:
        self._check_shown()
        if self._fault:
            raise InputError("A case that could not be shown cannot be accepted.")
        self.review.accept(self.item.id, note)
        self.items[self.index] = self.review.item(self.item.id)

    def exclude(self, note: str = "") -> None:
        self._check_shown()
        self.review.exclude(self.item.id, note)
        self.items[self.index] = self.review.item(self.item.id)

    def revert(self, note: str = "") -> Result:
        """Go back to the automatic result, unreviewed."""
        self._check_shown()
        self.review.revert(self.item.id, note)
        return self.show(self.index)

    def start_correct(self, note: str = "") -> Job[Result]:
        """Score the segmentation as it has been edited, and put it in force. The automatic one is kept."""
        if not (self.review.can_correct and self.result and self.is_edited):
            raise InputError("Edit the segmentation first.")
        node, command = self.result[self.labels_role], Command("review", "correct")
        staged = self.read(node)
        command.option("labels", command.stage("labels", staged))
        for name, value in (("cohort", self.cohort), ("reviewer", self.review.reviewer), ("note", note)):
            command.option(name, value)
        command.add(*["--blind"] * self.review.blind, "--", self.review.study.folder, self.item.id)
        return Job(
            command, lambda: self.show(self.index, discard_edits=self.read(node).fingerprint() == staged.fingerprint())
        )

    correct = blocking(start_correct)

    def put_scan(self, result: Result, role: str, scan: Volume) -> Node:
        result.put(role, node := add_volume(replace(scan, tags={}) if self.review.blind else scan, result.title(role)))
        return node

    def _check_shown(self) -> None:
        if self.result is None:
            raise InputError("Show a case first.")
        self._refuse_edits()

    def _refuse_edits(self) -> None:
        if self.is_edited:
            raise InputError("The segmentation has edits that are not saved. Save the correction, or discard them.")
