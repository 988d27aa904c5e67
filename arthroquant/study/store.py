"""A study's folder: its cases, their outcomes, and what reviewers decided."""

import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.study.folder import RECORD, intact, read_manifest, result_file, write_json
from arthroquant.study.inputs import corrected_recipe, digest, same_files
from arthroquant.study.outcome import Outcome, Status

FORMAT = 1
AUTOMATIC = "automatic"
DECISIONS = "decisions.json"
LABELS_ENDING = ".seg.nrrd"
PLAIN_ID = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,39}")


def case_folder(study: Path, case_id: str) -> Path:
    """An id names its folder only if every file system takes it, and tells it from all others."""
    if PLAIN_ID.fullmatch(case_id):
        return study / "cases" / case_id
    readable = re.sub(r"[^A-Za-z0-9]+", "_", case_id).strip("_")[:24] or "case"
    return study / "cases" / f"{readable}~{hashlib.sha256(case_id.encode()).hexdigest()[:12]}"


def tables_lock(study: Path) -> BaseFileLock:
    """Held while a decision or the study's tables are written."""
    return FileLock(study / ".arthroquant-tables.lock")


@dataclass(frozen=True)
class Entry:
    """A case, as the latest run found it."""

    stamp: str
    described: Mapping[str, str]
    edited: list[str]
    """Files of its automatic result that someone has changed."""


@dataclass(frozen=True)
class Decision:
    action: str
    """accepted, corrected, excluded or reverted."""
    reviewer: str
    time: str
    note: str
    blind: bool
    correction: str
    """The name of the correction that is in force after this decision, if any."""
    inputs: str
    recipe: str


@dataclass(frozen=True)
class CaseState:
    id: str
    folder: Path
    entry: Entry
    automatic: Outcome
    decisions: list[Decision]

    @property
    def correction(self) -> Path | None:
        """A reviewer's labels, unless they were drawn on other scans than the case has now."""
        last = self.decisions[-1] if self.decisions else None
        if last and last.correction and same_files(last.inputs, self.automatic.inputs):
            return self.folder / (last.correction + LABELS_ENDING)
        return None

    @property
    def corrected_folder(self) -> Path:
        return self.folder / self.decisions[-1].correction

    @property
    def result_folder(self) -> Path:
        return self.corrected_folder if self.correction else self.folder / AUTOMATIC

    def outcome(self) -> Outcome:
        """The one in force."""
        if not self.correction:
            return self.automatic
        corrected = Outcome.read(self.corrected_folder)
        recipe = corrected_recipe(self.automatic.recipe, self.correction)
        if (corrected.inputs, corrected.recipe) == (self.automatic.inputs, recipe):
            return corrected
        return Outcome(reason="Its correction is still to be scored.")

    @property
    def review(self) -> str:
        """An exclusion stands whatever changes. An acceptance is of one result."""
        last = self.decisions[-1] if self.decisions else None
        if last and last.action == "excluded":
            return last.action
        if self.correction:
            return "corrected"
        if last and last.action == "accepted":
            return last.action if (last.inputs, last.recipe) == (self.automatic.inputs, self.automatic.recipe) else ""
        return ""

    def doubts(self, outcome: Outcome) -> list[str]:
        doubts = [*filter(None, [outcome.reason]), *outcome.doubts]
        if self.entry.edited and not self.correction and not outcome.reason:
            doubts.append(f"The scores ignore the edit of {', '.join(self.entry.edited)}: enter it as a correction.")
        lapsed = self.decisions and not self.review and self.decisions[-1].action != "reverted"
        if lapsed and outcome.status != Status.WAITING:
            doubts.append(f"It was {self.decisions[-1].action} before its inputs or the settings changed.")
        return doubts


@dataclass(frozen=True)
class Study:
    folder: Path
    settings: dict[str, Any]
    main_table: str
    entries: dict[str, Entry]

    @classmethod
    def open(cls, folder: PathLike, *analyses: str) -> "Study":
        """With `analyses`, a study of any other is refused."""
        folder = Path(folder).resolve()
        record = read_manifest(folder / RECORD, "the study", FORMAT)
        if "cases" not in record:
            raise InputError(f"The folder {folder} holds a single result, and no study.")
        if analyses and record.get("analysis") not in analyses:
            raise InputError(f"The folder {folder} holds a study of '{record.get('analysis')}'.")
        with intact(f"the study ({folder})"):
            settings = {name: record[name] for name in ("analysis", "version", "parameters", "inputs")}
            entries = {name: Entry(**entry) for name, entry in record["cases"].items()}
            return cls(folder, settings, Path(record["main_table"]).name, entries)

    def save(self) -> None:
        cases = {name: vars(entry) for name, entry in self.entries.items()}
        with result_file(self.folder / RECORD) as path:
            write_json({"format": FORMAT, **self.settings, "main_table": self.main_table, "cases": cases}, path)

    @property
    def analysis(self) -> str:
        return str(self.settings["analysis"])

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.settings["parameters"])

    @functools.cached_property
    def recipe(self) -> str:
        return digest(self.settings)

    def state(self, case_id: str) -> CaseState:
        """The case as it is on disk now. A result of other inputs or settings counts as none."""
        if case_id not in self.entries:
            raise InputError(f"The study ({self.folder}) has no case {case_id!r}.")
        folder, entry = case_folder(self.folder, case_id), self.entries[case_id]
        automatic = Outcome.read(folder / AUTOMATIC)
        if (automatic.stamp, automatic.recipe) != (entry.stamp, self.recipe):
            kept = f"Its earlier result was edited and is kept. Move {', '.join(entry.edited)} out of its folder."
            automatic = Outcome(reason=kept if entry.edited else "")
        return CaseState(case_id, folder, entry, automatic, read_decisions(folder))

    def states(self) -> list[CaseState]:
        return [self.state(name) for name in self.entries]


def read_decisions(folder: Path) -> list[Decision]:
    if not (folder / DECISIONS).exists():
        return []
    record = read_manifest(folder / DECISIONS, "the decisions", FORMAT)
    with intact(f"the decisions ({folder / DECISIONS})"):
        decisions = [Decision(**entry) for entry in record["decisions"]]
        if not all(re.fullmatch(r"(correction-\d+)?", decision.correction) for decision in decisions):
            raise ValueError("a correction has a foreign name")
    return decisions


def add_decision(state: CaseState, decision: Decision) -> None:
    with result_file(state.folder / DECISIONS) as path:
        write_json({"format": FORMAT, "decisions": [vars(each) for each in [*state.decisions, decision]]}, path)
