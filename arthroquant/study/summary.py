"""A study's tables and its page. They are made anew from the cases' folders, and hold nothing of their own."""

import collections
import contextlib
import itertools
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.study.folder import file_hash, read_json, result_file, scratch_beside, write_json
from arthroquant.study.outcome import THUMBNAIL, Outcome, Status
from arthroquant.study.report import Link, Report, Tile
from arthroquant.study.store import CaseState, Study
from arthroquant.study.tables import Cell, Row, write_table

PAGE = "report.html"
DECISION_COLUMNS = ("action", "reviewer", "time", "blind", "correction", "note")
WRITTEN = ".arthroquant-tables.json"


@dataclass(frozen=True)
class Standing:
    """A case with the outcome that is in force."""

    state: CaseState
    outcome: Outcome

    @property
    def doubts(self) -> list[str]:
        return self.state.doubts(self.outcome)

    @property
    def folder(self) -> str:
        """The result folder, from the study's."""
        return "/".join(self.state.result_folder.parts[-3:])

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """Doubtful cases first, then the others from the lowest quality; those reviewed or waiting come last."""
        quality = self.outcome.summary.get("quality")
        is_waiting = self.outcome.status == Status.WAITING and not self.doubts
        return (
            is_waiting,
            bool(self.state.review),
            not self.doubts,
            quality if isinstance(quality, float) else -math.inf,
        )

    @property
    def status_row(self) -> dict[str, Cell]:
        state = self.state
        row: dict[str, Cell] = {"id": state.id, **state.entry.described, "status": self.outcome.status}
        return row | {"review": state.review, "reviewer": state.decisions[-1].reviewer if state.review else ""}


def standings(study: Study) -> list[Standing]:
    return [Standing(state, state.outcome()) for state in study.states()]


def write_summary(study: Study) -> None:
    """Call it with the study's `tables_lock` held."""
    cases = standings(study)
    for stale in study.folder.glob(".arthroquant-" + "[0-9a-f]" * 8):
        shutil.rmtree(stale, ignore_errors=True)
    with scratch_beside(study.folder / PAGE) as drafts:
        for name, rows in _tables(study, cases).items():
            write_table(rows, drafts / f"{name}.csv")
        _page(study, cases).write(drafts / PAGE)
        _publish(drafts, study.folder)


def _tables(study: Study, cases: list[Standing]) -> dict[str, list[Row]]:
    found = {name: rows[0] for case in cases for name, rows in case.outcome.tables.items() if rows}
    # Every case has a row in each table that can give a reason, so that none goes missing unseen.
    complete = {study.main_table, *(name for name, row in found.items() if "reason" in row)}

    def rows(state: CaseState, outcome: Outcome, table: str) -> list[Row]:
        blank: list[Row] = [{"reason": outcome.reason or outcome.status}] if table in complete else []
        return [{"id": state.id, **state.entry.described, **row} for row in outcome.tables.get(table) or blank]

    tables: dict[str, list[Row]] = collections.defaultdict(list)
    is_reviewed = any(case.state.decisions for case in cases)
    for case in cases:
        state, outcome = case.state, case.outcome
        if state.review == "excluded":
            outcome = Outcome(reason=f"excluded: {state.decisions[-1].note}".removesuffix(": "))
        for name in {*complete, *found}:
            tables[name] += [{**row, "review": state.review} for row in rows(state, outcome, name)]
            if is_reviewed:
                tables[f"automatic-{name}"] += rows(state, state.automatic, name)
        doubts = " ".join(case.doubts[bool(case.outcome.reason) :])
        details = {
            "reason": case.outcome.reason,
            "doubts": doubts,
            "seconds": case.outcome.seconds,
            "folder": case.folder,
        }
        tables["status"].append(case.status_row | details)
        tables["decisions"] += [
            {"id": state.id, **{name: getattr(each, name) for name in DECISION_COLUMNS}} for each in state.decisions
        ]
    return {name: _aligned(rows) for name, rows in tables.items() if rows}


def _aligned(rows: list[Row]) -> list[Row]:
    """The order of the columns does not depend on whether the first case has failed."""
    widest = max(rows, key=len)
    return [{**dict.fromkeys(widest), **rows[0]}, *rows[1:]]


def _page(study: Study, cases: list[Standing]) -> Report:
    report, rows, tiles = Report(f"Study: {study.analysis}"), [], []
    counts = collections.Counter(word for case in cases for word in (case.outcome.status, case.state.review) if word)
    report.paragraph(
        f"{len(cases)} cases: {', '.join(f'{count} {word}' for word, count in counts.items())}. "
        "Doubtful cases come first. Click a heading to sort."
    )
    for case in sorted(cases, key=lambda case: case.rank):
        folder, is_shown = case.state.result_folder, bool(case.outcome.written)
        link = Link(case.state.id, f"{case.folder}/{PAGE}")
        values = {} if case.state.review == "excluded" else case.outcome.summary
        rows.append(
            {**case.status_row, "id": link if is_shown else link.text, **values, "doubts": " ".join(case.doubts)}
        )
        if is_shown:
            with contextlib.suppress(FileNotFoundError):
                tiles.append(Tile(link, (folder / THUMBNAIL).read_bytes(), case.state.review, bool(case.doubts)))
    used = {name for row in rows for name, cell in row.items() if cell not in ("", None)}
    widest = max(rows, key=len)
    report.table([{name: row.get(name) for name in widest if name in used} for row in rows], sortable=True)
    report.heading("Contact sheet")
    report.contact_sheet(tiles)
    report.values("Parameters", {**study.parameters, **study.settings["inputs"]})
    return report


def _publish(drafts: Path, folder: Path) -> None:
    """Replace the study's files. One that someone has saved changes to is set aside."""
    known: dict[str, list[str]] = {}
    with contextlib.suppress(InputError):
        known = read_json(folder / WRITTEN, "the list of tables")
    new = {path.name: file_hash(path) for path in drafts.iterdir()}
    old = {path.name: file_hash(path) for path in folder.iterdir() if path.name in known or path.name in new}
    for name, found in list(old.items()):
        if found not in (*known.get(name, ()), new.get(name)):
            aside = (folder / f"edited-{number}-{name}" for number in itertools.count(1))
            (folder / name).rename(next(path for path in aside if not path.exists()))
            del old[name]
    # Both versions are on record, since the process may be killed while the files are replaced.
    with result_file(folder / WRITTEN) as path:
        write_json({name: [each[name] for each in (old, new) if name in each] for name in old | new}, path)
    for name in old.keys() - new.keys():
        (folder / name).unlink()
    for name in new:
        if new[name] != old.get(name):
            (drafts / name).replace(folder / name)
