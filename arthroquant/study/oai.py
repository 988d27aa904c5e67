"""The Osteoarthritis Initiative's folders, visits and grade tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.sides import Side
from arthroquant.study.cohort import refuse_faults
from arthroquant.study.tables import Row, number, read_table

VISIT_BY_MONTH = {0: 0, 12: 1, 18: 2, 24: 3, 30: 4, 36: 5, 48: 6, 72: 8, 96: 10}
SIDE_CODES: dict[float | None, Side] = {1: Side.RIGHT, 2: Side.LEFT}
PREFERRED_PROJECT = 15

Knee = tuple[str, Side, str]
"""Person, side and visit."""


def folder_identity(folder: Path) -> tuple[str, str] | None:
    """The person and visit of a series in OAI's layout, such as `0.E.1/9000099/20050712/10424405`."""
    found = re.search(r"(?:^|/)(\d\d?)\.[A-Z]\.\d/(9\d{6})/\d{8}/\d{8}$", folder.as_posix())
    return (found[2], f"V{int(found[1]):02}") if found else None


def visit_code(text: str) -> str:
    """`V01` from `v01`, `12m` or `OAI^MR^12 MONTH^LEFT`. Empty for a bare number, which may be a code or months."""
    text = text.strip().lower()
    if found := re.fullmatch(r"v(\d\d)", text):
        return f"V{found[1]}"
    if re.search(r"\b(baseline|enrollment)\b|^0+$", text):
        return "V00"
    months = re.search(r"\b(\d+) ?m(onths?)?\b", text)
    return f"V{VISIT_BY_MONTH[int(months[1])]:02}" if months and int(months[1]) in VISIT_BY_MONTH else ""


def read_grades(paths: Sequence[PathLike]) -> dict[Knee, set[int]]:
    """Each knee's KL grades: project 15's if it gave one, else all that were given. Several mean a conflict."""
    readings: dict[Knee, dict[bool, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in paths:
        table, role = read_table(path, "the OAI grade table"), f"the OAI grade table ({path})"
        columns = [name for name in table.columns if re.fullmatch(r"v\d\dxrkl", name)]
        if not columns or "side" not in table.columns:
            raise InputError(f"Expected the columns ID, SIDE and one such as V00XRKL in {role}.")
        faults = []
        for line, row in table.rows.items():
            try:
                side, preferred = _side(row["side"]), number(row.get("readprj", "")) == PREFERRED_PROJECT
                for column in columns:
                    # SAS writes its special missing values as a full stop and a letter.
                    grade = None if re.match(r"\.[A-Z]\b", row[column]) else number(row[column])
                    if grade not in (None, 0, 1, 2, 3, 4):
                        raise InputError(f"{column} must be 0, 1, 2, 3, 4 or missing; found {row[column]!r}")
                    if grade is not None:
                        readings[row["id"].removesuffix(".0"), side, column[:3].upper()][preferred].add(int(grade))
            except InputError as error:
                faults.append(f"line {line}: {error}")
        refuse_faults(faults, role)
    return {knee: grades[True] or grades[False] for knee, grades in readings.items()}


def _side(cell: str) -> Side:
    if re.match(r"\d", cell) and (code := number(cell)) in SIDE_CODES:
        return SIDE_CODES[code]
    return Side.parse(cell)


def join_grades(cohort: PathLike, tables: Sequence[PathLike]) -> list[Row]:
    """The cohort's rows, with `kl` from OAI's tables and, where they give none, the reason in `kl_note`."""
    table, grades = read_table(cohort, "the cohort table"), read_grades(tables)
    visits = sorted({visit for _, _, visit in grades})
    rows: list[Row] = []
    faults = []
    for line, row in table.rows.items():
        try:
            visit = visit_code(row["visit"]) if "visit" in row else visits[0] if len(visits) == 1 else ""
            if not visit:
                raise InputError(f"visit must be such as V00, baseline or 12m; found {row.get('visit', '')!r}")
            found = grades.get((row.get("subject") or row["id"], Side.parse(row.get("side", "")), visit), set())
            grade, own = min(found) if len(found) == 1 else None, number(row.get("kl", ""))
            if None not in (grade, own) and grade != own:
                raise InputError(f"kl is {row['kl']}, but OAI's table says {grade}")
        except InputError as error:
            faults.append(f"line {line}: {error}")
            continue
        note = f"readings conflict: {' and '.join(map(str, sorted(found)))}" if found else "not in OAI's table"
        kl = row.get("kl", "") if grade is None else str(grade)
        rows.append(row | {"kl": kl, "kl_note": note if grade is None else ""})
    refuse_faults(faults, f"the cohort table ({cohort})")
    if all(row["kl_note"] for row in rows):
        raise InputError(
            f"No knee of the cohort has a grade in OAI's table, which holds {', '.join(visits) or 'none'}. "
            "Is OAI's ID in the column subject?"
        )
    return rows
