"""Scans to and from volume nodes."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from arthroquant.errors import InputError
from arthroquant.imaging.dicom import header_tags
from arthroquant.imaging.io import TAG_PREFIX, check_geometry
from arthroquant.imaging.volume import Volume, apply_affine
from arthroquant.scene.nodes import Node, add_node, present
from arthroquant.scene.space import from_vtk_image, in_world, ras_from_ijk, to_vtk_image

TAGS_ATTRIBUTE = "ArthroQuant.Tags"


def read_volume(node: Node | None, role: str = "the scan") -> Volume:
    """A copy of the scan, where the views show it."""
    node = present(node, role)
    volume = local_volume(node, role)
    check_geometry(volume, role)
    return in_world(replace(volume, array=volume.array.copy(), tags=remember_tags(node)), node)


def local_volume(node: Node, role: str) -> Volume:
    """A view of the voxels, before any parent transform."""
    image = node.GetImageData()
    if image is None or image.GetPointData().GetScalars() is None:
        raise InputError(f"There is no picture in {role}.")
    matrix = vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return from_vtk_image(image, matrix)


def add_volume(volume: Volume, name: str) -> Node:
    node = add_node("vtkMRMLScalarVolumeNode", name, attributes={TAGS_ATTRIBUTE: json.dumps(dict(volume.tags))})
    if np.linalg.det(volume.grid.directions) > 0:  # Slicer wants i, j, k right-handed, and so k, j, i left-handed.
        volume = volume.cropped((slice(None, None, -1), slice(None), slice(None)))
    node.SetIJKToRASMatrix(ras_from_ijk(volume.grid))
    node.SetAndObserveImageData(to_vtk_image(volume.array, vtkImageData()))
    node.CreateDefaultDisplayNodes()
    return node


def remember_tags(node: Node) -> dict[str, str]:
    """The side and sequence in the header that the scan came from. Slicer drops them, so the node keeps a copy."""
    if stored := node.GetAttribute(TAGS_ATTRIBUTE):
        return dict(json.loads(stored))
    tags, path = {}, _source(node)
    if path.is_file() and pydicom.misc.is_dicom(path):
        tags = header_tags(pydicom.dcmread(str(path), stop_before_pixels=True))
    elif path.is_file() and path.suffix in (".nrrd", ".nhdr", ".mha", ".mhd"):
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        keys = [key for key in reader.GetMetaDataKeys() if key.startswith(TAG_PREFIX)]
        tags = {key.removeprefix(TAG_PREFIX): reader.GetMetaData(key) for key in keys}
    if tags:
        node.SetAttribute(TAGS_ATTRIBUTE, json.dumps(tags))
    return tags


def _source(node: Node) -> Path:
    instances, database = node.GetAttribute("DICOM.instanceUIDs"), getattr(slicer, "dicomDatabase", None)
    if instances and database and (path := database.fileForInstance(instances.split()[0])):
        return Path(path)
    return Path((node.GetStorageNode() and node.GetStorageNode().GetFileName()) or "")


def signature(volume: Volume) -> list[float]:
    """Numbers that change if a scan is moved or altered, but not if it is saved and its slices are reordered."""
    volume = volume.standard()
    profiles = [volume.array.mean(axis=axes, dtype=float) for axes in ((1, 2), (0, 2), (0, 1))]
    centre = np.array([np.average(np.arange(len(line)), weights=abs(line) + 1e-12) for line in profiles])
    centre_mm = apply_affine(volume.grid.world_from_index, centre)
    return [*volume.grid.corners_mm.ravel().tolist(), *centre_mm.tolist(), float(profiles[0].mean())]
