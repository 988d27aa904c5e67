"""Cohort tables: one row per case, checked as a whole before any work starts."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike, split_series
from arthroquant.imaging.sides import Side
from arthroquant.study.privacy import unmasker
from arthroquant.study.tables import MISSING, Table, number, read_table

DESCRIPTIVE = ("id", "subject", "visit", "site", "side", "kl", "labels", "cohort", "group", "note", "kl_note")
IMAGE_ENDINGS = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd", ".dcm")
MOST_FAULTS_SHOWN = 50

Locate = Callable[[str], Path]


@dataclass(frozen=True)
class Case:
    id: str
    images: Mapping[str, ImageLike]
    side: Side | None = None
    subject: str = ""
    kl: int | None = None
    labels: ImageLike | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """The whole row, as text."""


def read_cohort(path: PathLike, images: Sequence[str] | None = None) -> list[Case]:
    """The cases of a table. `images` names the image columns; by default, every column that holds paths."""
    table, unmask = read_table(path, "the cohort table"), unmasker()

    def locate(cell: str) -> Path:
        # Windows's "Copy as path" adds quotes.
        return unmask(Path(path).parent / cell.strip('"').replace("\\", "/"))

    images = images or _image_columns(table, locate)
    if not images or set(images) - set(table.columns):
        expected = f"the columns {', '.join(images)}" if images else "a column of image paths"
        raise InputError(f"Expected {expected} in the cohort table ({path}); found {', '.join(table.columns)}.")
    cases, faults = [], []
    first_line: dict[str, int] = {}
    for line, row in table.rows.items():
        problems: list[str] = []
        cases.append(_case(row, images, locate, problems))
        if row["id"] and first_line.setdefault(row["id"], line) != line:
            problems.append(f"the id {row['id']!r} is also on line {first_line[row['id']]}")
        faults += [f"line {line}: {problem}" for problem in problems]
    refuse_faults(faults, f"the cohort table ({path})")
    return cases


def refuse_faults(faults: Iterable[str], role: str) -> None:
    """Report every fault in one message."""
    if faults := list(faults):
        more = [f"and {len(faults) - MOST_FAULTS_SHOWN} more"] if len(faults) > MOST_FAULTS_SHOWN else []
        raise InputError("\n  ".join([f"Cannot use {role}:", *faults[:MOST_FAULTS_SHOWN], *more]))


def _image_columns(table: Table, locate: Locate) -> list[str]:
    def holds_path(cell: str) -> bool:
        # Folders are often named by number, so a number is never taken for one. Neither is a date.
        if cell.lower() in MISSING or re.fullmatch(r"\d[\d.,]*|\d\d?/\d\d?/\d+[ :\d]*|\d{4}/\d\d?/\d\d?", cell):
            return False
        # A column whose paths are all wrong must be reported, not passed over.
        first, *rest = re.split(r"[/\\]", cell)
        return (
            cell.lower().strip('"').endswith(IMAGE_ENDINGS)
            or _exists(locate(cell), os.path.isdir)
            or bool(rest and (re.fullmatch(r"[A-Za-z]:|", first) or _exists(locate(first), os.path.isdir)))
            or (len(rest) > 1 and " " not in cell)
        )

    return [
        name
        for name in table.columns
        if name not in DESCRIPTIVE and any(map(holds_path, {row[name] for row in table.rows.values()}))
    ]


def _exists(path: Path, test: Callable[[Path], bool] = os.path.exists) -> bool:
    """With `os.path`'s tests, which unlike `Path`'s take any text, such as a long note."""
    return test(split_series(path)[0])


def _case(row: Mapping[str, str], images: Sequence[str], locate: Locate, problems: list[str]) -> Case:
    problems += [f"{name} is empty" for name in ("id", *images) if not row[name]]
    paths = {name: locate(row[name]) for name in images if row[name]}
    if row.get("labels", "").lower() not in MISSING:
        paths["labels"] = locate(row["labels"])
    problems += [f"{name}: there is no {path}" for name, path in paths.items() if not _exists(path)]
    side = grade = None
    try:
        side = None if row.get("side", "").lower() in MISSING else Side.parse(row["side"])
    except InputError:
        problems.append(f"side must be left or right; found {row['side']!r}")
    try:
        if (grade := number(row.get("kl", ""))) not in (None, 0, 1, 2, 3, 4):
            raise InputError
    except InputError:
        problems.append(f"kl must be 0, 1, 2, 3, 4 or empty; found {row['kl']!r}")
    labels = paths.pop("labels", None)
    subject = "" if row.get("subject", "").lower() in MISSING else row["subject"]
    return Case(row["id"], paths, side, subject, None if grade is None else int(grade), labels, row)
