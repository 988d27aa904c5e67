"""Everything that the panels take from the desktop application, beyond plain Qt. slicer-core has none of it.

The setters of Slicer's and CTK's widgets are not slots, so PythonQt reaches them only as properties.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

type Widget = Any


def node_selector(kinds: Sequence[str], none: str, attribute: tuple[str, str] | None = None) -> Widget:
    """With `attribute`, it lists the nodes that have this name and value, hidden or not."""
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = list(kinds)
    selector.showChildNodeTypes = False
    selector.addEnabled = False
    selector.removeEnabled = False
    selector.noneEnabled = True
    selector.noneDisplay = none
    if attribute:
        selector.showHidden = True
        selector.addAttribute(kinds[0], *attribute)
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


def path_edit(*, folder: bool) -> Widget:
    edit = ctk.ctkPathLineEdit()
    edit.filters = ctk.ctkPathLineEdit.Dirs if folder else ctk.ctkPathLineEdit.Files
    edit.showHistoryButton = False
    edit.sizeAdjustPolicy = ctk.ctkPathLineEdit.AdjustToMinimumContentsLength
    return edit


def section(title: str, *, collapsed: bool) -> Widget:
    button = ctk.ctkCollapsibleButton()
    button.text = title
    button.collapsed = collapsed
    return button


def ask_where_to_save(name: str) -> str:
    """Empty if the user cancels."""
    return str(qt.QFileDialog.getSaveFileName(None, "Export table", name, "CSV (*.csv)"))


def open_page(path: Path) -> None:
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


def scratch_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="ArthroQuant-", dir=slicer.app.temporaryPath))


def show_scans(background: Any, foreground: Any = None) -> None:
    logic = slicer.app.applicationLogic()
    logic.GetSelectionNode().SetActiveVolumeID(background.GetID())
    logic.GetSelectionNode().SetSecondaryVolumeID(foreground.GetID() if foreground else None)
    logic.PropagateVolumeSelection(1)


def centre_3d_views() -> None:
    if slicer.app.layoutManager():
        slicer.util.resetThreeDViews()


def show_chart(chart: Any) -> None:
    """Slicer's own choice of a layout with a plot would hide the 3D view."""
    plots, layout = slicer.modules.plots.logic(), slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout and plots.GetLayoutWithPlot(layout.GetViewArrangement()) != layout.GetViewArrangement():
        layout.SetViewArrangement(layout.SlicerLayoutConventionalPlotView)
    plots.ShowChartInLayout(chart)


def open_segment_editor(segmentation: Any, scan: Any, segment_id: str = "") -> None:
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(scan)
    if segment_id:
        editor.setCurrentSegmentID(segment_id)


def panel_of(module: str) -> Any:
    return slicer.util.getModuleWidget(module).panel


def process_events() -> None:
    slicer.app.processEvents()


def offer_sample(module: str, title: str, thumbnail: Path) -> None:
    """List the module's example in Sample Data. It is simulated on demand, so nothing is downloaded."""

    def load(*_: object) -> None:
        slicer.util.selectModule(module)
        panel_of(module).example.button.click()

    def register() -> None:
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="ArthroQuant",
            sampleName=title,
            uris="",
            fileNames=module,
            nodeNames=title,
            thumbnailFileName=str(thumbnail),
            customDownloader=load,
        )

    on(slicer.app.startupCompleted, register)


def on(signal: Any, slot: Callable[[], object]) -> None:
    """The bindings differ in which of a signal's arguments they pass, so none is passed."""
    signal.connect(lambda *_: slot())
