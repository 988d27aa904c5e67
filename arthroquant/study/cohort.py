"""Cohort tables: one row per case, checked as a whole before any work starts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike
from arthroquant.imaging.sides import Side
from arthroquant.study.tables import MISSING, Table, number, read_table

DESCRIPTIVE = ("id", "subject", "visit", "site", "side", "kl", "labels")
IMAGE_ENDINGS = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")
MOST_FAULTS_SHOWN = 50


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
    table, folder = read_table(path, "the cohort table"), Path(path).parent
    images = images or _image_columns(table, folder)
    if not images or set(images) - set(table.columns):
        expected = f"the columns {', '.join(images)}" if images else "a column of image paths"
        raise InputError(f"Expected {expected} in the cohort table ({path}); found {', '.join(table.columns)}.")
    cases, faults = [], []
    first_line: dict[str, int] = {}
    for line, row in table.rows.items():
        problems: list[str] = []
        cases.append(_case(row, images, folder, problems))
        if first_line.setdefault(row["id"], line) != line:
            problems.append(f"the id {row['id']!r} is also on line {first_line[row['id']]}")
        faults += [f"line {line}: {problem}" for problem in problems]
    refuse_faults(faults, f"the cohort table ({path})")
    return cases


def refuse_faults(faults: Iterable[str], role: str) -> None:
    """Report every fault in one message."""
    if faults := list(faults):
        more = [f"and {len(faults) - MOST_FAULTS_SHOWN} more"] if len(faults) > MOST_FAULTS_SHOWN else []
        raise InputError("\n  ".join([f"Cannot use {role}:", *faults[:MOST_FAULTS_SHOWN], *more]))


def _path(cell: str, folder: Path) -> Path:
    return folder / cell.replace("\\", "/")


def _image_columns(table: Table, folder: Path) -> list[str]:
    def holds_path(cell: str) -> bool:
        # Folders are often named by number, so a number is never taken for one.
        is_folder = (
            not cell.replace(".", "").isdigit()
            and cell not in MISSING
            and len(cell) < 250
            and _path(cell, folder).is_dir()
        )
        return cell.lower().endswith(IMAGE_ENDINGS) or is_folder

    return [
        name
        for name in table.columns
        if name not in DESCRIPTIVE and any(holds_path(row[name]) for row in table.rows.values())
    ]


def _case(row: Mapping[str, str], images: Sequence[str], folder: Path, problems: list[str]) -> Case:
    problems += [f"{name} is empty" for name in ("id", *images) if not row[name]]
    paths = {name: _path(row[name], folder) for name in images if row[name]}
    if row.get("labels", "").lower() not in MISSING:
        paths["labels"] = _path(row["labels"], folder)
    problems += [f"{name}: there is no {path}" for name, path in paths.items() if not path.exists()]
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
