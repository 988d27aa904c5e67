"""Tables as people save them, and tidy CSV for R and Excel."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike

Cell = str | int | float | None
Row = Mapping[str, Cell]

LARGEST_TABLE_BYTES = 50_000_000
SEPARATORS = ",;\t|"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-"}
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """Text cells by line number. Column names are in lower case, with `_` for spaces."""

    columns: list[str]
    rows: dict[int, dict[str, str]]


def read_table(path: PathLike, role: str, key: str = "id") -> Table:
    """Read a CSV file. The header is the first row with the column `key`; that row also shows the separator."""
    from charset_normalizer import from_bytes

    path, role = Path(path), f"{role} ({path})"
    if not path.is_file():
        raise InputError(f"Cannot read {role}: there is no such file.")
    if path.stat().st_size > LARGEST_TABLE_BYTES:
        raise InputError(f"Too large: {role} exceeds {LARGEST_TABLE_BYTES // 10**6} MB.")
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None:
        raise InputError(f"Cannot read {role}: it is not text. Save it as CSV (UTF-8).")
    lines = io.StringIO(str(text), newline="").readlines()
    try:
        for start, line in enumerate(lines[:100]):
            for separator in SEPARATORS:
                if key in map(_column_name, next(csv.reader([line], delimiter=separator, skipinitialspace=True))):
                    return _parse(lines, start, separator, role)
    except csv.Error as error:
        raise InputError(f"Cannot read {role}: {error}.") from error
    raise InputError(f"Found no header with the column '{key}' in {role}.")


def _parse(lines: list[str], start: int, separator: str, role: str) -> Table:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    header = [_column_name(name) for name in next(reader)]
    columns = list(filter(None, header))
    if repeated := sorted({name for name in columns if columns.count(name) > 1}):
        raise InputError(f"The column '{repeated[0]}' stands twice in {role}.")
    rows = {}
    for raw in reader:
        cells, line = [_unguarded(cell.strip()) for cell in raw], start + reader.line_num
        if any(cells[len(header) :]) or any("\n" in cell and separator in cell for cell in cells):
            raise InputError(
                f"Line {line} of {role} does not fit the header. Is a '{separator}' or a quote out of place?"
            )
        if any(cells):
            rows[line] = dict.fromkeys(columns, "") | {
                name: cell for name, cell in zip(header, cells, strict=False) if name
            }
    if not rows:
        raise InputError(f"There are no rows in {role}.")
    return Table(columns, rows)


def _column_name(text: str) -> str:
    return re.sub(r"\s+", "_", text.strip().lower())


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_START) else cell


def number(text: str) -> float | None:
    """A cell's number, with a decimal point or comma, or OAI's `2: 2`. None if it is missing."""
    code = text.partition(": ")[0].strip().replace("\N{MINUS SIGN}", "-")
    if code.lower() in MISSING:
        return None
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", code):
        raise InputError(f"{text!r} could have a decimal comma or a thousands separator; use a decimal point")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", code):
        raise InputError(f"{text!r} is not a number")
    return float(code.replace(",", "."))


def cell_text(cell: Cell) -> str:
    """Six significant digits; nothing for a missing value."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def write_table(rows: Sequence[Row], path: PathLike) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` drops."""

    def guarded(cell: Cell) -> str:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_START) else cell_text(cell)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [map(guarded, columns), *([guarded(row.get(name)) for name in columns] for row in rows)]
    )
    # Excel needs the byte order mark to read UTF-8; other programs are happier without.
    Path(path).write_text(buffer.getvalue(), "ascii" if buffer.getvalue().isascii() else "utf-8-sig", newline="")
