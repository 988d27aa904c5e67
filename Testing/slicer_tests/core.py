"""A real MRML scene from slicer-core, set up as the desktop application sets up its own."""

import sys
import time
import types
from pathlib import Path

import numpy as np
import slicer

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("WristBMEModule", "KneeOAModule")


def start_scene(temporary):
    """Publish `slicer.mrmlScene` and `slicer.modules`, and return the application logic."""
    scene, application = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(Path(temporary) / "cache"))
    files.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(files)
    application.SetMRMLScene(scene)
    application.SetTemporaryPath(str(temporary))
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    slicer.mrmlScene, slicer.modules = scene, types.SimpleNamespace(application=application)
    for name, kind in {
        "Colors": slicer.vtkSlicerColorLogic,
        "Plots": slicer.vtkSlicerPlotsLogic,
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
        "Volumes": slicer.vtkSlicerVolumesLogic,
    }.items():
        logic = kind()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
    slicer.modules.colors.logic().AddDefaultColorNodes()
    return application


def add_module_paths():
    """As "Additional module paths" does."""
    sys.path += [str(ROOT / name) for name in MODULES]


def save_and_reload(path):
    assert slicer.mrmlScene.WriteToMRB(str(path))
    slicer.mrmlScene.Clear(0)
    assert slicer.mrmlScene.ReadFromMRB(str(path))


def node_ids():
    return {node.GetID() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()}


def erase_half(node, name):
    """Edit a segment in place, as Segment Editor does. Returns the share that is left."""
    key = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    array = slicer.util.arrayFromSegmentInternalBinaryLabelmap(node, key)
    voxels = np.argwhere(array == node.GetSegmentation().GetSegment(key).GetLabelValue())
    erased = voxels[:, 2] > np.median(voxels[:, 2])
    array[tuple(voxels[erased].T)] = 0
    node.GetBinaryLabelmapInternalRepresentation(key).Modified()
    return 1 - erased.mean()


def wait_until(is_done, limit_s=600):
    """Run the event loop."""
    deadline = time.monotonic() + limit_s
    while not is_done():
        assert time.monotonic() < deadline
        slicer.app.processEvents()
        time.sleep(0.005)


def press(panel, action, *, fails=False):
    """Click an action's button, wait for its job, and return the message below it."""
    assert action.button.isEnabled(), action.reason.text()
    action.button.click()
    wait_until(lambda: panel.job is None)
    assert action.failed == fails, action.message.text()
    return action.message.text()


def shown_rows(view):
    table = view.table
    names = [table.horizontalHeaderItem(column).text().replace("\n", "_") for column in range(table.columnCount())]
    return [{name: table.item(row, at).text() for at, name in enumerate(names)} for row in range(table.rowCount())]
