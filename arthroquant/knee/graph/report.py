"""The tables and the page that show which scans and edges of a graph are bad."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from arthroquant.imaging.resample import resample
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Grid
from arthroquant.registration.graph.checks import Checks
from arthroquant.registration.graph.graph import Graph
from arthroquant.registration.graph.miniature import Miniature
from arthroquant.study.report import Report
from arthroquant.study.tables import Row

WORST_SHOWN, BEST_SHOWN, COLUMNS, TILE = 12, 4, 4, 160
_MM = 0.85
# In the common frame, which is a right knee's: through the lateral condyle, and through both.
_VIEWS = (
    Grid.around((-20, 0, 0), (1, TILE, TILE), _MM * np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])),
    Grid.around((0, 10, 0), (1, TILE, TILE), _MM * np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])),
)


def side_of(miniature: Miniature) -> Side:
    """Left knees enter the graph mirrored."""
    return Side.LEFT if np.linalg.det(miniature.centred_from_world) < 0 else Side.RIGHT


def scan_rows(graph: Graph, checks: Checks, ids: Sequence[str]) -> list[Row]:
    pairs, bad = graph.edges.pairs, np.array(checks.edges) != ""
    return _rows(
        id=ids,
        side=[side_of(miniature).value for miniature in graph.miniatures],
        reason=checks.scans,
        fit=graph.fits,
        mirrored_fit=graph.mirrored_fits,
        edges=np.bincount(pairs.ravel(), minlength=len(ids)),
        bad_edges=np.bincount(pairs[bad].ravel(), minlength=len(ids)),
        edges_reason=checks.edges_by_scan,
        cycle_error_mm=graph.edges.medians(graph.cycle_errors_mm),
        miss_mm=graph.edges.medians(checks.misses_mm),
    )


def edge_rows(graph: Graph, checks: Checks, ids: Sequence[str]) -> list[Row]:
    first, second = np.array(ids, object)[graph.edges.pairs.T]
    return _rows(
        first=first,
        second=second,
        reason=checks.edges,
        cycle_error_mm=graph.cycle_errors_mm,
        miss_mm=checks.misses_mm,
        similarity_before=graph.before,
        similarity_after=graph.after,
    )


def graph_report(graph: Graph, checks: Checks, scans: Sequence[Row]) -> Report:
    report = Report("Registration graph")
    report.paragraph(
        f"{len(scans)} knees, k = {graph.k}, {len(checks.edges)} edges. {sum(map(bool, checks.scans))} knees are "
        f"doubtful and {sum(map(bool, checks.edges))} edges are bad; "
        f"{np.isnan(graph.cycle_errors_mm).sum()} edges lie in no triangle, so no cycle tests them."
    )
    if flagged := [row for row in scans if row["reason"] or row["edges_reason"]]:
        report.heading("Knees to check")
        report.table(flagged)
    order = np.lexsort((graph.fits, np.array(checks.scans) == "")).tolist()
    for title, shown in (("fit worst", order[:WORST_SHOWN]), ("fit best", order[WORST_SHOWN:][-BEST_SHOWN:])):
        if shown:
            report.heading(f"The knees that {title}")
            names = ", ".join(f"{place}: {scans[scan]['id']}" for place, scan in enumerate(shown, 1))
            report.picture(_sheet(graph, shown), f"Aligned, the joint lies alike in every tile. {names}.")
    return report


def _sheet(graph: Graph, shown: Sequence[int]) -> Image.Image:
    sheet = Image.new("RGB", (2 * TILE * COLUMNS, TILE * -(-len(shown) // COLUMNS)))
    for place, scan in enumerate(shown):
        image, scan_from_common = graph.miniatures[scan].image, np.linalg.inv(graph.consensus[scan])
        tile = np.hstack([resample(image, view, scan_from_common).array[0] for view in _VIEWS])
        left, top = place % COLUMNS * 2 * TILE, place // COLUMNS * TILE
        sheet.paste(Image.fromarray(tile.astype(np.uint8)), (left, top))
        ImageDraw.Draw(sheet).text(
            (left + 4, top + 2), f"{place + 1}: fit {graph.fits[scan]:.2f}", "yellow", font_size=13
        )
    return sheet


def _rows(**columns: Sequence[str] | Array) -> list[Row]:
    cells = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
