"""Plots, described as data and drawn into chart nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import slicer

from arthroquant.scene.nodes import Node, add_node
from arthroquant.scene.tables import write_rows

Colour = tuple[int, int, int]

GREY, RED = (150, 150, 150), (215, 48, 39)
PALETTE = ((0, 114, 178), (0, 158, 115), (230, 159, 0), (213, 94, 0), (204, 121, 167), (86, 180, 233), (0, 0, 0))
"""Okabe and Ito's, which readers with colour blindness can tell apart."""


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float | str]
    """For bars, their names."""
    y: Sequence[float]
    colour: Colour = PALETTE[0]
    kind: str = "points"
    """points, line or bars."""
    size: float = 7.0
    labels: Sequence[str] = ()
    """Shown when the pointer rests on a point."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: Sequence[Series]
    y_range: tuple[float, float] | None = None


def draw(chart: Chart, node: Node) -> None:
    """Replace a chart node's content. Each series has a hidden table."""
    node.SetTitle(chart.title)
    node.SetXAxisTitle(chart.x_title)
    node.SetYAxisTitle(chart.y_title)
    node.SetYAxisRangeAuto(chart.y_range is None)
    if chart.y_range:
        node.SetYAxisRange(*chart.y_range)
    node.SetLegendVisibility(len(chart.series) > 1)
    plots = [node.GetNthPlotSeriesNode(number) for number in range(node.GetNumberOfPlotSeriesNodes())]
    node.RemoveAllPlotSeriesNodeIDs()
    shown = [series for series in chart.series if len(series.x)]
    for unused in filter(None, plots[len(shown) :]):
        slicer.mrmlScene.RemoveNode(unused.GetTableNode())
        slicer.mrmlScene.RemoveNode(unused)
    for number, series in enumerate(shown):
        plot = plots[number] if number < len(plots) else _add_plot()
        _describe(plot, series)
        node.AddAndObservePlotSeriesNodeID(plot.GetID())


def _add_plot() -> Node:
    plot = add_node("vtkMRMLPlotSeriesNode", "Series", hidden=True)
    plot.SetAndObserveTableNodeID(add_node("vtkMRMLTableNode", "Plot data", hidden=True).GetID())
    return plot


def _describe(plot: Node, series: Series) -> None:
    labels: Sequence[float | str] = series.x if series.kind == "bars" else series.labels or [""] * len(series.x)
    points = zip(series.x, series.y, labels, strict=True)
    write_rows([{"x": x, "y": y, "label": label} for x, y, label in points], plot.GetTableNode())
    plot.SetName(series.name)
    plot.SetPlotType(plot.PlotTypeBar if series.kind == "bars" else plot.PlotTypeScatter)
    plot.SetXColumnName("" if series.kind == "bars" else "x")
    plot.SetYColumnName("y")
    plot.SetLabelColumnName("label" if any(labels) else "")
    plot.SetLineStyle(plot.LineStyleNone if series.kind == "points" else plot.LineStyleSolid)
    plot.SetMarkerStyle(plot.MarkerStyleCircle if series.kind == "points" else plot.MarkerStyleNone)
    plot.SetMarkerSize(series.size)
    plot.SetColor(*(channel / 255 for channel in series.colour))
