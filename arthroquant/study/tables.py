"""Tables as people save them, and tidy CSV for R and Excel."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, readable
from arthroquant.imaging.limits import check_table_size

Cell = str | int | float | None
Row = Mapping[str, Cell]
Lines = dict[int, list[str]]

LAST_HEADER_LINE = 100
ZIP_SIGNATURE, XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
SEPARATORS = ",;\t|"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-"}
DOUBTFUL_COMMA = r"-?[1-9]\d{0,2},\d{3}"
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """Text cells by line number. Column names are in lower case, with `_` for spaces."""

    columns: list[str]
    rows: dict[int, dict[str, str]]


def read_table(path: PathLike, role: str, key: str | Sequence[str] = "id") -> Table:
    """Read a CSV or xlsx file. The header is the first row with the column `key`, or with any of several."""
    path, role = Path(path), f"{role} ({path})"
    keys = [key] if isinstance(key, str) else list(key)
    if not path.is_file():
        raise InputError(f"Cannot read {role}: there is no such file.")
    check_table_size(path.stat().st_size, role)
    with readable(role):
        content = path.read_bytes()
    if content.startswith(ZIP_SIGNATURE):
        from arthroquant.study.workbook import read_sheets

        sheets = read_sheets(content, role)
    else:
        sheets = {"": _read_csv(content, keys, role)}
    starts = {name: start for name, lines in sheets.items() if (start := _header_line(lines, keys))}
    if not starts:
        raise InputError(f"Found no header with the column {' or '.join(map(repr, keys[:3]))} in {role}.")
    if len(starts) > 1:
        raise InputError(
            f"Several sheets of {role} hold a table: {', '.join(starts)}. Hide the others, or save one as CSV."
        )
    ((name, start),) = starts.items()
    return _table(sheets[name], start, keys, role)


def _read_csv(content: bytes, keys: list[str], role: str) -> Lines:
    """The cells, parted by the separator that makes a header. Nothing if none does."""
    from charset_normalizer import from_bytes

    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if text is None or content.startswith(XLS_SIGNATURE):
        raise InputError(f"Cannot read {role}: it is not text. Save it as CSV (UTF-8), or as xlsx without a password.")

    def cells(separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(str(text), newline=""), delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader)

    def header_width(separator: str) -> int:
        top = dict(itertools.islice(cells(separator), LAST_HEADER_LINE))
        return len(top.get(_header_line(top, keys), []))

    try:
        separator = max(SEPARATORS, key=header_width)
        lines = dict(cells(separator))
    except csv.Error as error:
        raise InputError(f"Cannot read {role}: {error}.") from error
    if not (start := _header_line(lines, keys)):
        return {}
    for line, row in lines.items():
        # An open quote swallows whole rows; a note of several lines has fewer separators than a row.
        swallowed = any(re.search(r"[\r\n]", cell) and cell.count(separator) >= len(lines[start]) - 1 for cell in row)
        if line > start and (swallowed or any(map(str.strip, row[len(lines[start]) :]))):
            raise InputError(
                f"Line {line} of {role} does not fit the header. Is a '{separator}' or a quote out of place?"
            )
    return lines


def _header_line(lines: Lines, keys: list[str]) -> int:
    """0 if there is none. A key that stands alone may be a title, so a row with further cells comes first."""
    top = itertools.islice(lines.items(), LAST_HEADER_LINE)
    found = {line: sum(map(bool, row)) for line, row in top if any(_column_name(cell) in keys for cell in row)}
    return min(found, key=lambda line: found[line] < 2, default=0)


def _table(lines: Lines, start: int, keys: list[str], role: str) -> Table:
    header, start = _header(lines, start, keys)
    columns = list(filter(None, header))
    if repeated := _repeated(header):
        raise InputError(f"The column '{repeated[0]}' stands twice in {role}.")
    rows = {}
    for line, raw in lines.items():
        row = {
            name: _unguarded(cell.replace("\0", "").strip()) for name, cell in zip(header, raw, strict=False) if name
        }
        # Files that were joined end to end repeat their header.
        if line > start and any(row.values()) and raw != lines[start]:
            rows[line] = dict.fromkeys(columns, "") | row
    if not rows:
        raise InputError(f"There are no rows in {role}.")
    for name in columns:
        _settle_commas(name, list(rows.values()))
    return Table(columns, rows)


def _settle_commas(column: str, rows: list[dict[str, str]]) -> None:
    """`3,125` could be three thousand, unless its column also holds a number such as `0,5`."""
    with_comma = [row for row in rows if "," in row[column] and re.fullmatch(r"-?\d+,\d+", row[column])]
    doubtful = [row for row in with_comma if re.fullmatch(DOUBTFUL_COMMA, row[column])]
    if len(doubtful) < len(with_comma):
        for row in doubtful:
            row[column] = row[column].replace(",", ".")


def _header(lines: Lines, start: int, keys: list[str]) -> tuple[list[str], int]:
    """The column names and their last line. A heading that spans columns, as `Edema` over bones, joins their names."""
    above, header, below = (list(map(_column_name, lines.get(start + step, []))) for step in (-1, 0, 1))
    at = next(at for at, name in enumerate(header) if name in keys)
    pairs = list(itertools.zip_longest(header, below))
    if _repeated(header) and any(above[at + 1 :]):
        upper, lower = above, header
    elif not any(below[at : at + 1]) and any(name and not top for top, name in pairs[at:]):
        upper, lower, start = header, below, start + 1
    else:
        return header, start
    names, span = [], ""
    for column, (top, name) in enumerate(itertools.zip_longest(upper, lower, fillvalue="")):
        span = "" if column <= at else top or span
        names.append(f"{span}_{name}" if span and name else name or top)
    return names, start


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if name and count > 1]


def _column_name(text: str) -> str:
    return re.sub(r"\s+", "_", text.strip().lower())


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_START) else cell


def number(text: str) -> float | None:
    """A cell's number, with a decimal point or comma, or OAI's `2: 2`. None if it is missing."""
    code = text.partition(": ")[0].strip().replace("\N{MINUS SIGN}", "-")
    if code.lower() in MISSING:
        return None
    if re.fullmatch(DOUBTFUL_COMMA, code):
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
