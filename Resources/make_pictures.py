"""Make the tutorials' pictures and the icons, by working the panels as the tests do.

    uv run --group test python -m Resources.make_pictures [wrist] [knee] [icons]

The panels are real Qt widgets. The views are drawn from the scene's nodes, by Pillow, VTK and Matplotlib.
"""

import sys
import tempfile
from pathlib import Path

import slicer
import vtk
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from arthroquant.imaging.io import write_volume
from arthroquant.imaging.pictures import overlay
from arthroquant.knee.example import example_knee
from arthroquant.scene.segments import read_segments
from arthroquant.scene.volumes import read_volume
from arthroquant.study.tables import write_table
from arthroquant.wrist.example import example_wrist
from Testing.slicer_tests import core, desktop

PICTURES = core.ROOT / "docs" / "pictures"


def save(picture, path):
    picture.convert("RGB").quantize(255, dither=Image.Dither.NONE).save(path, optimize=True)


def grab_panel(panel, title, name):
    panel.widget.setCurrentIndex([panel.widget.tabText(at) for at in range(panel.widget.count())].index(title))
    window = panel.widget.window()
    window.resize(520, 2000)
    for _ in range(5):
        slicer.app.processEvents()
    content = panel.widget.currentWidget().layout().itemAt(0).widget()
    bottom = content.mapTo(window, content.rect().bottomLeft()).y()
    window.grab().copy(0, 0, window.width(), bottom + 8).save(str(PICTURES / f"{name}.png"))


def draw_slices(scan, segmentations, name, slices):
    labels = [read_segments(node, name) for node in segmentations]
    save(overlay(read_volume(scan), labels, slices=slices), PICTURES / f"{name}.png")


def draw_charts(result, name):
    charts = list(result.outputs("vtkMRMLPlotChartNode").values())
    figure = Figure((4.6 * len(charts), 3.8), dpi=100, layout="constrained")
    for chart, axes in zip(charts, figure.subplots(1, len(charts), squeeze=False)[0], strict=True):
        for plot in map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes())):
            table = plot.GetTableNode().GetTable()
            x, y = ([table.GetColumn(at).GetValue(row) for row in range(table.GetNumberOfRows())] for at in (0, 1))
            style = {"color": plot.GetColor(), "label": plot.GetName()}
            if plot.GetPlotType() == plot.PlotTypeBar:
                axes.bar(x, y, **style)
                axes.tick_params("x", rotation=60 * (len(x) > 4))
            else:
                line = "." if plot.GetLineStyle() == plot.LineStyleNone else "-"
                axes.plot(x, y, line, markersize=plot.GetMarkerSize(), **style)
        axes.set(title=chart.GetTitle(), xlabel=chart.GetXAxisTitle(), ylabel=chart.GetYAxisTitle())
        if not chart.GetYAxisRangeAuto():
            axes.set_ylim(chart.GetYAxisRange())
        if chart.GetLegendVisibility():
            axes.legend(fontsize="small")
    figure.savefig(PICTURES / f"{name}.png")


def draw_surface(model, name):
    display, mapper, actor = model.GetDisplayNode(), vtk.vtkPolyDataMapper(), vtk.vtkActor()
    mapper.SetInputConnection(display.GetOutputMeshConnection())
    mapper.SetLookupTable(display.GetColorNode().GetScalarsToColors())
    mapper.SetScalarRange(display.GetScalarRange())
    actor.SetMapper(mapper)
    legend, renderer, window = vtk.vtkScalarBarActor(), vtk.vtkRenderer(), vtk.vtkRenderWindow()
    legend.SetLookupTable(mapper.GetLookupTable())
    legend.SetTitle("mm")
    legend.SetWidth(0.1)
    for prop in (actor, legend):
        renderer.AddViewProp(prop)
    renderer.SetBackground(0.45, 0.47, 0.65)
    renderer.GetActiveCamera().SetPosition(0, 1, 0.7)
    renderer.GetActiveCamera().SetViewUp(0, 0, 1)
    renderer.ResetCamera()
    renderer.GetActiveCamera().Zoom(1.2)
    window.SetOffScreenRendering(True)
    window.SetSize(640, 400)
    window.AddRenderer(renderer)
    window.Render()
    pixels = vtk.vtkUnsignedCharArray()
    window.GetPixelData(0, 0, 639, 399, 1, pixels, 0)
    save(Image.frombytes("RGB", (640, 400), bytes(memoryview(pixels)), "raw", "RGB", 0, -1), PICTURES / f"{name}.png")


def shorten_paths(panel):
    """Temporary paths would only distract."""
    for control in panel.controls.values():
        if isinstance(control.get(), str) and Path(control.get()).is_absolute():
            control.widget.blockSignals(True)
            control.set(Path("/study") / Path(control.get()).name)


def review(panel, exam):
    folder = Path(slicer.app.temporaryPath)
    for name in ("t1", "post"):
        write_volume(read_volume(exam.input(name)), folder / f"{name}.nrrd")
    write_table([{"id": name, "t1": "t1.nrrd", "post": "post.nrrd"} for name in ("w01", "w02")], folder / "cohort.csv")
    panel.batch.cohort.set(folder / "cohort.csv")
    panel.batch.folder.set(folder / "scores")
    panel.review.reviewer.set("Reader 1")
    for action in (panel.batch.run, panel.review.start):
        core.press(panel, action)
    shorten_paths(panel)
    grab_panel(panel, "Batch", "wrist-batch-panel")


def wrist():
    panel = desktop.open_module("WristBMEModule").panel
    for action in (panel.example, panel.score.apply):
        core.press(panel, action)
    result = panel.score.view.result
    grab_panel(panel, "Score", "wrist-panel")
    draw_slices(result["aligned post"], [result["bones"], result["edema"]], "wrist-slices", 3)
    draw_charts(result, "wrist-plots")
    review(panel, result)


def knee():
    panel = desktop.open_module("KneeOAModule").panel
    for action in (panel.example, panel.score.apply, panel.measure.apply):
        core.press(panel, action)
    shorten_paths(panel)
    for title in ("Score", "Train", "Measure"):
        grab_panel(panel, title, f"knee-{title.lower()}-panel")
    scored = panel.score.view.result
    draw_slices(scored.input("scan"), [scored["regions"]], "knee-slices", 2)
    draw_charts(scored, "knee-score-plots")
    draw_charts(panel.train.view.result, "knee-train-plots")
    draw_surface(panel.measure.view.result["thickness"], "knee-thickness")


def icons():
    exam, joint = example_wrist(0), example_knee(998, 0)
    for path, sheet in (
        ("WristBMEModule/Resources/Icons/WristBMEModule.png", carpus := overlay(exam.t1, [exam.bones], slices=1)),
        ("KneeOAModule/Resources/Icons/KneeOAModule.png", overlay(joint.scan, [joint.tissues], slices=2, columns=1)),
        ("Resources/ArthroQuant.png", carpus),
    ):
        save(ImageOps.fit(sheet, (128, 128), Image.Resampling.LANCZOS, centering=(0.5, 0.12)), core.ROOT / path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        core.add_module_paths()
        desktop.start_desktop(core.start_scene(temporary))
        for joint in sys.argv[1:] or ["wrist", "knee", "icons"]:
            slicer.mrmlScene.Clear(0)
            {"wrist": wrist, "knee": knee, "icons": icons}[joint]()
