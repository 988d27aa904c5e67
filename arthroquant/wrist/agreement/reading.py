"""Tables with a value per exam and bone: long, with a `bone` column, or wide, with a column per bone."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.sides import Side
from arthroquant.study.cohort import refuse_faults
from arthroquant.study.tables import MISSING, Table, number, read_table
from arthroquant.wrist.agreement.headings import TOTAL, Heading, parse_heading, plain

SUBJECT = ("subject", "subject_id", "patient", "patient_id", "patientid", "participant", "participant_id")
NAME = ("id", "exam", "exam_id", "case", "case_id", *SUBJECT)
VISIT = ("visit", "timepoint", "time_point")
GROUP = ("cohort", "group")
READER = ("reader", "rater", "observer")
BONE = ("bone", "location", "site")
SUMMARY_ROWS = ("total", "sum", "mean", "average", "median", "sd")
HIGHEST_GRADE = 3


class Key(NamedTuple):
    name: str
    visit: str
    side: str


@dataclass
class Exam:
    subject: str = ""
    cohort: str = ""
    values: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """By bone, then by reader."""
    reasons: dict[str, str] = field(default_factory=dict)


Exams = dict[Key, Exam]


def read_scores(path: PathLike) -> tuple[Exams, Exams]:
    """The percentages of edema, and the automatic grades if there are any."""
    table, role = read_table(path, "the scores", NAME), f"the scores ({path})"
    if "bone" not in table.columns:
        return _exams(table, _wide_columns(table, role, ()), role, 100), {}
    if "edema_percent" not in table.columns:
        raise InputError(f"Expected the column edema_percent in {role}; found {', '.join(table.columns)}.")
    own = {"edema_percent": parse_heading("")}
    grades = _exams(table, {"grade": parse_heading("")}, role, HIGHEST_GRADE) if "grade" in table.columns else {}
    return _exams(table, own, role, 100), grades


def read_ramris(path: PathLike, own_bones: Collection[str]) -> tuple[Exams, list[str]]:
    """The readers' grades, and the columns that they were read from."""
    table, role = read_table(path, "the RAMRIS table", NAME), f"the RAMRIS table ({path})"
    columns = _long_columns(table, role) if _bone_column(table) else _wide_columns(table, role, own_bones)
    exams = _exams(table, columns, role, HIGHEST_GRADE)
    grades = {grade for exam in exams.values() for readers in exam.values.values() for grade in readers.values()}
    if 0 not in grades and any(not row[name] for row in table.rows.values() for name in columns):
        raise InputError(
            f"There are empty cells and no grade 0 in {role}. Write 0 for no edema, and NA for a bone not graded."
        )
    return exams, list(columns)


def _bone_column(table: Table) -> str:
    """A `site` is often the hospital, so that column counts only if it names bones."""
    for name in filter(table.columns.__contains__, BONE):
        if name == "bone" or any(parse_heading(cell).bone for cell in {row[name] for row in table.rows.values()}):
            return name
    return ""


def _edema_columns(headings: Mapping[str, Heading]) -> dict[str, Heading]:
    """Where some headings name edema, the others hold something else."""
    usable = {name: heading for name, heading in headings.items() if not heading.other_feature}
    return {name: heading for name, heading in usable.items() if heading.edema} or usable


def _long_columns(table: Table, role: str) -> dict[str, Heading]:
    headings = {name: parse_heading(name) for name in table.columns}
    columns = _edema_columns(
        {name: each for name, each in headings.items() if each.holds_value and not (each.rest or each.bone)}
    )
    if not columns:
        raise InputError(
            f"Expected a column of grades in {role}, named ramris, grade, bme or reader_1; "
            f"found {', '.join(table.columns)}."
        )
    return columns


def _wide_columns(table: Table, role: str, own_bones: Collection[str]) -> dict[str, Heading]:
    headings = {name: parse_heading(name, own_bones) for name in table.columns}
    known = {name: each for name, each in headings.items() if not each.rest}
    columns = _edema_columns({name: each for name, each in known.items() if each.bone not in ("", TOTAL)})
    totals = {name: each for name, each in known.items() if each.bone == TOTAL or (each.holds_value and not each.bone)}
    if any(each.other_feature for each in headings.values()):  # A bare total may then include erosions.
        totals = {name: each for name, each in totals.items() if each.edema}
    first_total = {(each.reader, each.side): name for name, each in reversed(_edema_columns(totals).items())}
    columns |= {name: totals[name] for name in first_total.values()}
    if not columns:
        raise InputError(
            f"Expected a column named bone, or a column per bone, in {role}; found {', '.join(table.columns)}."
        )
    return columns


def first_cell(row: Mapping[str, str], names: Sequence[str]) -> str:
    """The cell of the first of these columns that the table has; empty if its value is missing."""
    cell = next((row[name] for name in names if name in row), "")
    return "" if cell.lower() in MISSING else cell


def _exams(table: Table, columns: Mapping[str, Heading], role: str, highest: float) -> Exams:
    exams: Exams = {}
    faults: list[str] = []
    bone_column, parse = _bone_column(table), functools.cache(parse_heading)
    above: dict[str, str] = {}
    for line, row in table.rows.items():
        if not first_cell(row, NAME) and first_cell(row, (bone_column, *READER)):
            # The exam is named on its first row alone, or in merged cells.
            shared = {*NAME, *VISIT, *GROUP, *READER, "side"}
            row = row | {name: above[name] for name in shared & set(above) if not row[name]}
        above = row
        if first_cell(row, NAME).lower() in SUMMARY_ROWS or parse(row.get("feature", "")).other_feature:
            continue
        for column, heading in columns.items():
            try:
                _add(exams, row, column, heading, row.get(bone_column), highest, parse)
            except InputError as error:
                faults.append(f"line {line}: {error}".rstrip("."))
    refuse_faults(dict.fromkeys(faults), role)
    return exams


def _add(
    exams: Exams,
    row: Mapping[str, str],
    column: str,
    heading: Heading,
    bone_cell: str | None,
    highest: float,
    parse: Callable[[str], Heading],
) -> None:
    bone, side = heading.bone or TOTAL, heading.side
    if bone_cell is not None:
        named = parse(bone_cell)
        if named.other_feature:
            return
        bone, side = (named.bone, side or named.side) if named.bone and not named.rest else (plain(bone_cell), side)
    cell = row[column].removesuffix("%").strip() if highest == 100 else row[column]
    try:
        value = number(cell)
    except InputError as error:
        raise InputError(f"{column}: {error}") from error
    name = first_cell(row, NAME)
    if value is not None and not (name and bone):
        raise InputError("the bone is empty" if name else "the id is empty")
    if not name:
        return
    bone = bone or TOTAL  # A case that failed has one row, with no bone and its reason.
    if value is not None and (value < 0 or (value > highest and bone != TOTAL)):
        raise InputError(f"{column} must lie between 0 and {highest}, or be NA; found {row[column]!r}")
    side = side or first_cell(row, ["side"])
    exam = exams.setdefault(Key(name, first_cell(row, VISIT), side and Side.parse(side).value), Exam())
    exam.subject, exam.cohort = exam.subject or first_cell(row, SUBJECT), exam.cohort or first_cell(row, GROUP)
    exam.reasons[bone] = row.get("reason", "")
    reader = heading.reader or first_cell(row, READER)
    if exam.values.setdefault(bone, {}).setdefault(reader, value) != value:
        raise InputError(f"{name} has two values for {bone}; tell them apart by a column named reader, visit or side")
