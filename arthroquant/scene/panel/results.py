"""The results of an analysis: a choice among the runs, and the tables and plots of the chosen one."""

from collections.abc import Callable
from pathlib import Path

import qt
import slicer

from arthroquant.scene.nodes import RECORD_CLASS, Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.desktop import Widget, on
from arthroquant.scene.panel.form import Form
from arthroquant.scene.results import KIND_ATTRIBUTE, Result
from arthroquant.scene.segments import segment_centre_ras
from arthroquant.scene.tables import columns_of
from arthroquant.study.tables import Cell

MOST_ROWS = 300
TALLEST_TABLE = 17
ROW_PIXELS = 22


class ResultView:
    """Tables are shown with whatever columns they have. A click on a row jumps to the segment that it names."""

    def __init__(
        self,
        kind: str,
        scans: Callable[[Result], tuple[Node | None, Node | None]] = lambda result: (None, None),
        before_export: Callable[[Result], None] = lambda result: None,
    ) -> None:
        """`scans` gives the background and the foreground of the slice views."""
        self._kind, self._scans, self._before_export = kind, scans, before_export
        self.on_change: list[Callable[[], None]] = []

    def add_to(self, page: Form, *, one_run: bool = False) -> None:
        """With `one_run`, the user has no choice among runs, and no export."""
        self._section, self._one_run = page if one_run else page.section("Results"), one_run
        chooser = controls.node([RECORD_CLASS], "None yet", (KIND_ATTRIBUTE, self._kind))
        self.chooser = self._section.add("result", "Run", chooser, "Every run is kept. Choose one to see it.")
        for widget in (self.chooser.widget, self._section.labels["result"]):
            widget.setVisible(not one_run)
        self.form = self._section.group()
        """For more controls that act on the chosen result."""
        self.note, self.table = controls.label(), qt.QTableWidget()
        self.table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        self.table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        self.table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        self.table.verticalHeader().setVisible(False)
        self.table.verticalHeader().setDefaultSectionSize(ROW_PIXELS)
        self.table.horizontalHeader().setStretchLastSection(True)
        self.tables, self.charts = qt.QComboBox(), qt.QComboBox()
        self.form.row("tables", "Table", self.tables, "The table to show and to export.")
        self.form.wide(self.note, self.table)
        self.form.row("charts", "Plot", self.charts, "The plot to show in the plot view.")
        self.export = self.form.action("Export table as CSV...", "Save the table that is shown.", self._export)
        self.report = self.export.beside("Open report", "Open this run's page in your browser.", self._open_report)
        on(self.chooser.changed, self._chosen)
        on(self.tables.activated, self._fill)
        on(self.charts.activated, self._plot)
        on(self.table.itemSelectionChanged, self._jump)
        on(self.table.cellClicked, self._jump)
        page.panel.on_refresh.append(self.refresh)

    @property
    def result(self) -> Result | None:
        return Result(node) if (node := self.chooser.get()) else None

    @property
    def chosen(self) -> Result:
        """For the controls in `form`, which is hidden while there is no result."""
        return Result(self.chooser.get())

    def select(self, result: Result) -> None:
        if self.chooser.get() is result.node:  # A selector may take a new node before its outputs exist.
            self._chosen()
        else:
            self.chooser.set(result.node)

    def refresh(self) -> None:
        result = self.result
        self.form.widget.setVisible(result is not None)
        tables = result.tables() if result else []
        self._offer("tables", self.tables, tables)
        self._offer("charts", self.charts, list(result.outputs("vtkMRMLPlotChartNode")) if result else [])
        self.table.setVisible(bool(tables))
        self.export.button.setVisible(bool(tables) and not self._one_run)
        self.report.button.setVisible(bool(result and result.report))
        self._fill()
        for callback in self.on_change:
            callback()

    def _chosen(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        self.refresh()
        if (result := self.result) and not self._section.panel.is_refreshing:
            self._show(result)

    def _show(self, result: Result) -> None:
        """Put this result in the views, in place of the others."""
        background, foreground = self._scans(result)
        if background:
            desktop.show_scans(background, foreground)
        if result.outputs("vtkMRMLDisplayableNode").keys() - result.outputs("vtkMRMLTransformNode").keys():
            for other in Result.all():
                for kind in ("vtkMRMLSegmentationNode", "vtkMRMLModelNode"):
                    for node in other.outputs(kind).values():
                        node.SetDisplayVisibility(other.node is result.node)
            if not result.outputs("vtkMRMLModelNode"):
                for node in result.outputs("vtkMRMLSegmentationNode").values():
                    node.CreateClosedSurfaceRepresentation()
            desktop.centre_3d_views()
        self._plot()

    def _offer(self, key: str, box: Widget, names: list[str]) -> None:
        chosen = box.property("currentText")
        box.clear()
        box.addItems(names)
        box.setCurrentIndex(names.index(chosen) if chosen in names else 0)
        for widget in (box, self.form.labels[key]):
            widget.setVisible(len(names) > 1)

    def _fill(self) -> None:
        result = self.result
        rows = []
        with self.export.reporting():
            controls.say(self.export.message, "")
            rows = result.rows(self.tables.property("currentText")) if result else []
        columns = [name for name in columns_of(rows) if name != "reason" or any(row.get(name) for row in rows)]
        lines: list[list[Cell]] = [[row.get(name) for name in columns] for row in rows[:MOST_ROWS]]
        if len(rows) == 1:
            lines, columns = [[name, rows[0][name]] for name in columns], ["name", "value"]
        self.table.setRowCount(0)
        self.table.setColumnCount(len(columns))
        self.table.setHorizontalHeaderLabels([name.replace("_", "\n", 1) for name in columns])
        self.table.setRowCount(len(lines))
        for row, line in enumerate(lines):
            for column, cell in enumerate(line):
                self.table.setItem(row, column, qt.QTableWidgetItem(_shown(cell)))
        self.table.resizeColumnsToContents()
        self.table.setFixedHeight(ROW_PIXELS * (min(len(lines), TALLEST_TABLE) + 3))
        # The reason for a missing value may be scrolled out of sight.
        reasons = [f"{next(iter(row.values()))}: {row['reason']}" for row in rows if row.get("reason")]
        reasons *= not self._one_run  # A review's note has them.
        notes = [result.value("note", "") if result else "", *reasons[:8]]
        notes += [f"and {len(reasons) - 8} more"] * (len(reasons) > 8)
        notes += [f"The first {MOST_ROWS} of {len(rows)} rows. The export has all."] * (len(rows) > MOST_ROWS)
        controls.say(self.note, "\n".join(filter(None, notes)))

    def _plot(self) -> None:
        if (result := self.result) and (chart := result[self.charts.property("currentText")]):
            desktop.show_chart(chart)

    def _jump(self) -> None:
        result, row = self.result, self.table.currentRow()
        if result is None or row < 0 or (item := self.table.item(row, 0)) is None:
            return
        for node in result.outputs("vtkMRMLSegmentationNode").values():
            if (centre := segment_centre_ras(node, item.text())) is not None:
                slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *centre)
                return

    def _open_report(self) -> None:
        if page := self.chosen.report:
            desktop.open_page(page)

    def _export(self) -> str | None:
        table = self.tables.property("currentText")
        if (result := self.result) is None or not (path := desktop.ask_where_to_save(f"{table}.csv")):
            return None
        self._before_export(result)
        result.export_csv(path, table)
        return f"Saved {Path(path).name}."


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 100 else f"{round(cell, 4):.3g}"
    return "" if cell is None else str(cell)
