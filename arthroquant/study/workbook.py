"""The cells of an xlsx workbook, as the text that Excel shows."""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from typing import Any

import openpyxl

from arthroquant.errors import InputError
from arthroquant.imaging.limits import MOST_CELLS, check_table_size


def read_sheets(content: bytes, role: str) -> dict[str, dict[int, list[str]]]:
    """For each visible sheet, its rows by number."""
    sheets: dict[str, dict[int, list[str]]] = {}
    count = 0
    try:
        unpacked_bytes = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_table_size(unpacked_bytes, f"{role}, unpacked,")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which we do not read.
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # Some programs state too few rows.
                rows = sheets[sheet.title] = {}
                for line, row in enumerate(sheet.iter_rows(), 1):
                    if (count := count + len(row) + 1) > MOST_CELLS:
                        raise InputError(f"Too large: {role} has over {MOST_CELLS:,} cells.")
                    if row:
                        rows[line] = list(map(_shown, row))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"Cannot read {role}: it is damaged, or no xlsx workbook. Save it as xlsx or CSV.") from error
    return sheets


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if re.fullmatch(r"[0#.,]+ ?%", cell.number_format):
        return f"{100 * value:.15g}%"
    padded = re.fullmatch(r"0+", cell.number_format) and value == int(value)  # An id shown as 007.
    return f"{value:.15g}".zfill(len(cell.number_format) if padded else 0)
