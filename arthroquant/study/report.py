"""Self-contained HTML pages. They are built as a tree, so a user's text can only ever be text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, tostring

from PIL import Image

from arthroquant import __version__
from arthroquant.study.tables import Cell, cell_text

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1300px; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse } th, td { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: left }
td.number { text-align: right; font-variant-numeric: tabular-nums } img { max-width: 100% } footer { margin-top: 2em }
th button { all: unset; cursor: pointer } th button:focus-visible { outline: auto } th { white-space: nowrap }
th[aria-sort=ascending]::after { content: " \\25B2" } th[aria-sort=descending]::after { content: " \\25BC" }
.sheet { display: flex; flex-wrap: wrap; gap: 8px } .sheet figure { margin: 0; width: 200px; overflow-wrap: anywhere }
.sheet img { display: block; width: 200px; height: 150px; object-fit: contain; background: #000 }
.doubtful { outline: 3px solid #d55e00 }
"""
# Numbers sort by value, text in natural order (k2 before k10), and empty cells stay last.
SORTING = """
for (const button of document.querySelectorAll("th button")) button.addEventListener("click", () => {
  const heading = button.parentNode, body = heading.closest("table").tBodies[0], at = heading.cellIndex;
  const sign = heading.ariaSort == "ascending" ? -1 : 1, text = new Intl.Collator("en", {numeric: true});
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (a, b) => !a - !b || sign * (isNaN(a - b) ? text.compare(a, b) : a - b);
  const rows = [...body.rows].sort((a, b) => order(a.cells[at].textContent, b.cells[at].textContent));
  for (const row of rows) body.append(row);
});
"""


@dataclass(frozen=True)
class Link:
    text: str
    path: str
    """Relative to the page."""

    def add_to(self, parent: Element) -> None:
        SubElement(parent, "a", href=quote(self.path)).text = self.text


@dataclass(frozen=True)
class Tile:
    link: Link
    jpeg: bytes
    note: str
    is_doubtful: bool


def _add_image(parent: Element, jpeg: bytes, description: str) -> None:
    SubElement(parent, "img", alt=description, src="data:image/jpeg;base64," + base64.b64encode(jpeg).decode())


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

    def table(self, rows: Sequence[Mapping[str, Cell | Link]], *, sortable: bool = False) -> None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = SubElement(self._body, "table")
        header, body = SubElement(SubElement(table, "thead"), "tr"), SubElement(table, "tbody")
        for name in columns:
            heading = SubElement(header, "th")
            (SubElement(heading, "button") if sortable else heading).text = name
        for row in rows:
            line = SubElement(body, "tr")
            for cell in map(row.get, columns):
                element = SubElement(line, "td", {"class": "number"} if isinstance(cell, int | float) else {})
                if isinstance(cell, Link):
                    cell.add_to(element)
                else:
                    element.text = cell_text(round(cell, 3) if isinstance(cell, float) else cell)

    def values(self, title: str, values: Mapping[str, Any]) -> None:
        """A heading, and a table of names and values."""
        self.heading(title)
        self.table([{"name": name, "value": value} for name, value in values.items()])

    def picture(self, picture: Image.Image, caption: str) -> None:
        buffer = io.BytesIO()
        picture.convert("RGB").save(buffer, "JPEG", quality=90, subsampling=0)
        figure = SubElement(self._body, "figure")
        _add_image(figure, buffer.getvalue(), caption)
        SubElement(figure, "figcaption").text = caption

    def contact_sheet(self, tiles: Sequence[Tile]) -> None:
        sheet = SubElement(self._body, "div", {"class": "sheet"})
        for tile in tiles:
            figure = SubElement(sheet, "figure", {"class": "doubtful"} if tile.is_doubtful else {})
            _add_image(figure, tile.jpeg, tile.link.text)
            tile.link.add_to(caption := SubElement(figure, "figcaption"))
            caption[0].tail = f" {tile.note}"

    def write(self, path: Path) -> None:
        if self._body.find(".//button") is not None:
            SubElement(self._body, "script").text = SORTING
        SubElement(self._body, "footer").text = f"ArthroQuant {__version__}. For research; not for diagnosis."
        path.write_text("<!doctype html>\n" + tostring(self._page, encoding="unicode", method="html"), "utf-8")
