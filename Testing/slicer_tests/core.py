"""A real MRML scene from slicer-core, set up as the desktop application sets up its own."""

import sys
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
