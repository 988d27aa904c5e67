"""Self-contained HTML pages. They are built as a tree, so a user's text can only ever be text."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from PIL import Image

from arthroquant import __version__
from arthroquant.study.tables import Row, cell_text

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1300px; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse } th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: left }
td.number { text-align: right; font-variant-numeric: tabular-nums } img { max-width: 100% } footer { margin-top: 2em }
"""


class Report:
    def __init__(self, title: str) -> None:
        self._page = Element("html", lang="en")
        head = SubElement(self._page, "head")
        SubElement(head, "meta", charset="utf-8")
        SubElement(head, "title").text = title
        SubElement(head, "style").text = STYLE
        self._body = SubElement(self._page, "body")
        SubElement(self._body, "h1").text = title

    def heading(self, text: str) -> None:
        SubElement(self._body, "h2").text = text

    def paragraph(self, text: str) -> None:
        SubElement(self._body, "p").text = text

    def table(self, rows: Sequence[Row]) -> None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = SubElement(self._body, "table")
        header = SubElement(table, "tr")
        for name in columns:
            SubElement(header, "th").text = name
        for row in rows:
            line = SubElement(table, "tr")
            for cell in map(row.get, columns):
                style = {"class": "number"} if isinstance(cell, int | float) else {}
                SubElement(line, "td", style).text = cell_text(round(cell, 3) if isinstance(cell, float) else cell)

    def values(self, title: str, values: Mapping[str, Any]) -> None:
        """A heading, and a table of names and values."""
        self.heading(title)
        self.table([{"name": name, "value": value} for name, value in values.items()])

    def picture(self, picture: Image.Image, caption: str) -> None:
        buffer = io.BytesIO()
        picture.convert("RGB").save(buffer, "JPEG", quality=90, subsampling=0)
        figure = SubElement(self._body, "figure")
        SubElement(
            figure, "img", alt=caption, src="data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
        )
        SubElement(figure, "figcaption").text = caption

    def write(self, path: Path) -> None:
        SubElement(self._body, "footer").text = f"ArthroQuant {__version__}. For research; not for diagnosis."
        path.write_text("<!doctype html>\n" + tostring(self._page, encoding="unicode", method="html"), "utf-8")
