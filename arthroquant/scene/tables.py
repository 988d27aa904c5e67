"""Rows of a result, from its CSV file and into a table node."""

import csv
import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonCore import vtkDoubleArray, vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkTable

from arthroquant.scene.nodes import Node
from arthroquant.study.cohort import DESCRIPTIVE
from arthroquant.study.tables import FORMULA_START, Cell, Row, cell_text

_NAMES = set(DESCRIPTIVE) - {"kl"}
_SAVEABLE = str.maketrans('"\t\n\r', "'   ")  # Slicer's table files lose text around these.
_NUMBER = re.compile(r"-?((0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?|inf)")


def read_rows(path: Path) -> list[Row]:
    """A table that `write_table` wrote. Columns keep their case, and an id such as 9000099 stays text."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    numeric = {
        name
        for name in columns_of(rows)
        if name not in _NAMES and all(_NUMBER.fullmatch(row[name] or "0") for row in rows)
    }

    def cell(name: str, text: str) -> Cell:
        if not text:
            return None
        if name in numeric:
            return int(text) if text.isdigit() else float(text)
        return text.removeprefix("'") if text[1:].startswith(FORMULA_START) else text

    return [{name: cell(name, text) for name, text in row.items()} for row in rows]


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def write_rows(rows: Sequence[Row], node: Node) -> None:
    """Replace a table node's content. A missing number is NaN, never 0."""
    table = vtkTable()
    for name in columns_of(rows):
        cells = [row.get(name) for row in rows]
        is_text = any(isinstance(cell, str) for cell in cells) or all(cell is None for cell in cells)
        column: Any = vtkStringArray() if is_text else vtkDoubleArray()
        column.SetName(name)
        for cell in cells:
            column.InsertNextValue(
                cell_text(cell).translate(_SAVEABLE) if is_text else math.nan if cell is None else cell
            )
        table.AddColumn(column)
        node.SetColumnNullValue(name, "" if is_text else "nan")
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)


def table_digest(node: Node) -> str:
    """Changes with an edit, but not when the scene is saved, which keeps six digits."""
    columns = map(node.GetTable().GetColumn, range(node.GetNumberOfColumns()))
    cells = [[cell_text(column.GetValue(row)) for row in range(node.GetNumberOfRows())] for column in columns]
    return hashlib.sha256(repr(cells).encode()).hexdigest()
