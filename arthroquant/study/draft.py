"""Drafting a cohort table from a tree of DICOM files."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.frames import Frame, read_frames
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.series import Stack, stacks_of
from arthroquant.progress import Progress, silent
from arthroquant.study import oai
from arthroquant.study.cohort import DESCRIPTIVE
from arthroquant.study.privacy import Patient, masked, words
from arthroquant.study.tables import Row

ROLE = "the tree"
SIDE_WORDS = {"left", "right", "lt", "rt", "l", "r"}
PLAIN_WORDS = (
    words("dicom dcm data scans images results series se st mr mri exam study visit v subject sub ses") | SIDE_WORDS
)


@dataclass(frozen=True)
class Scan:
    subject: str
    visit: str
    """OAI's code; in any other study, something that sorts the visits by date."""
    side: str
    description: str
    part: str
    """Which echo or image type of its series; empty if there is one."""
    cell: str
    """Its path in the table."""


def draft_cohort(
    tree: PathLike, table: PathLike, columns: Mapping[str, str] | None = None, progress: Progress = silent
) -> tuple[list[Row], list[str]]:
    """A row per person, visit and side, with paths relative to `table`; and what was passed over, for the screen only.

    `columns` gives each image column a pattern of series descriptions. By default each description is a column.
    """
    if not Path(tree).is_dir():
        raise InputError(f"Cannot read {ROLE} ({tree}): there is no such folder.")
    if taken := sorted(set(columns or ()) & set(DESCRIPTIVE)):
        raise InputError(f"An image column cannot be named {taken[0]}.")
    skipped: list[str] = []
    scans = _scans(Path(tree).resolve(), Path(table).resolve().parent, skipped, progress)
    if not scans:
        raise InputError("\n  ".join([f"There is no DICOM volume in {ROLE} ({tree}).", *skipped[:20]]))
    named = [(name, scan) for scan in scans for name in _column_names(scan, columns)]
    names = list(columns or sorted({name for name, _ in named}))
    if unmatched := [name for name in names if name not in dict(named)]:
        known = sorted({f"{scan.description}{scan.part}" for scan in scans})
        raise InputError(f"No series fits the pattern of {unmatched[0]}. There are: {'; '.join(known)}.")
    return _rows(named, names), skipped


def _column_names(scan: Scan, columns: Mapping[str, str] | None) -> list[str]:
    text = f"{scan.description}{scan.part}".lower()
    if columns:
        return [name for name, pattern in columns.items() if fnmatch.fnmatchcase(text, f"*{pattern.lower()}*")]
    name = "_".join(word for word in re.findall(r"[^\W_]+", text) if word not in SIDE_WORDS)
    return [f"{name}_scan" if name in DESCRIPTIVE else name]


def _rows(named: list[tuple[str, Scan]], names: list[str]) -> list[Row]:
    visits = defaultdict(set)
    cases: dict[tuple[str, str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, scan in named:
        visits[scan.subject].add(scan.visit)
        cases[scan.subject, scan.visit, scan.side][name].append(scan.cell)
    rows: list[Row] = []
    for (subject, visit, side), cells in sorted(cases.items()):
        visit = visit if oai.visit_code(visit) else f"visit{sorted(visits[subject]).index(visit) + 1}"
        notes = [f"{name} could be {' or '.join(cells[name])}; choose one" for name in names if len(cells[name]) > 1]
        notes += [f"no series for {name}" for name in names if not cells[name]]
        notes += [] if side else ["the headers give no side"]
        rows.append(
            {"id": "_".join(filter(None, (subject, visit, side))), "subject": subject, "visit": visit, "side": side}
            | {name: cells[name][0] if len(cells[name]) == 1 else "" for name in names}
            | {"note": "; ".join(notes)}
        )
    return rows


def _folders(tree: Path) -> list[tuple[Path, list[str]]]:
    """Each folder with its files. Links are followed, but to no folder twice."""
    found: dict[Path, tuple[Path, list[str]]] = {}
    for name, below, files in os.walk(tree, followlinks=True):
        first = found.setdefault(Path(name).resolve(), (Path(name), sorted(files)))[0] == Path(name)
        below[:] = sorted(below) if first else []
    return list(found.values())


def _scans(tree: Path, table_folder: Path, skipped: list[str], progress: Progress) -> list[Scan]:
    folders = _folders(tree)
    scans: list[Scan] = []
    by_folder: dict[Path, list[Frame]] = defaultdict(list)
    for number, (folder, files) in enumerate(folders):
        progress(number / len(folders), "Reading headers")
        for name in files:
            try:
                by_folder[folder] += read_frames(folder / name, f"{ROLE} ({folder})")
            except InputError as error:
                skipped.append(str(error))
            if by_folder[folder] and oai.folder_identity(folder):
                break  # OAI has millions of files, and one series in each folder.
    series_folders = defaultdict(set)
    for folder, frames in by_folder.items():
        for frame in frames:
            series_folders[frame.source.series or folder].add(folder)
    # A series that is spread over folders is read from the one above them.
    for home in sorted({Path(os.path.commonpath(list(each))) for each in series_folders.values()}):
        inside = [home, *(Path(folder, name) for folder, names, _ in os.walk(home) for name in names)]
        stacks = stacks_of(frame for folder in inside for frame in by_folder.get(folder, ()))
        identity = oai.folder_identity(home)
        for stack in stacks:
            source = stack.frames[0].source
            if Path(os.path.commonpath(list(series_folders[source.series or source.path.parent]))) != home:
                continue
            if identity or not (problem := stack.summary()["problem"]):
                scans.append(_scan(stack, stacks, home, tree, table_folder))
            else:
                skipped.append(f"{home} #{stack.label} ({source.description}): {problem}")
    return scans


def _scan(stack: Stack, beside: list[Stack], home: Path, tree: Path, table_folder: Path) -> Scan:
    source = stack.frames[0].source
    patient = Patient.of(source.path)
    subject, visit = oai.folder_identity(home) or (patient.code, patient.study_date or patient.study_uid)
    if patient.study_description.startswith("OAI^") and not oai.folder_identity(home):
        visit = oai.visit_code(patient.study_description) or visit
    description = "series" if patient.named_in(source.description) else source.description or "series"
    own = [each for each in beside if each.frames[0].source.series == source.series]
    part = f" part {[each.label for each in own].index(stack.label) + 1}" if own[1:] else ""

    def shown(folder: Path) -> str:
        # The header may have been anonymised while the folder was not, so within the tree only known words pass.
        known = PLAIN_WORDS | words(f"{description} {subject}")
        unknown = tree in folder.parents and any(len(word) > 1 for word in words(folder.name) - known)
        return masked(folder.name) if unknown or patient.named_in(folder.name) else folder.name

    parts, folder = [], table_folder
    for step in Path(os.path.relpath(home, table_folder)).parts:
        folder = folder.parent if step == ".." else folder / step
        parts.append(step if step == ".." else shown(folder))
    # The leading dot shows `read_cohort` that a folder named by a number is a path.
    cell = "/".join([*(["."] if len(parts) < 2 else []), *parts, *([f"#{stack.label}"] if beside[1:] else [])])
    return Scan(subject, visit, stack.tags.get("side", ""), description, part, cell)
