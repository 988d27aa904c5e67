"""Geometry between Slicer (RAS; i, j, k; parent transforms) and the analyses (LPS; k, j, i; the world)."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtkmodules.util import numpy_support
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkCommonTransforms import vtkGeneralTransform
from vtkmodules.vtkImagingCore import vtkImageReslice

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine
from arthroquant.scene.nodes import Node

RAS_FROM_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_REVERSED = np.eye(4)[[2, 1, 0, 3]]
RIGHT_ANGLE_TOLERANCE = 1e-4


def to_vtk_matrix(matrix: Array) -> Any:
    result = vtkMatrix4x4()
    result.DeepCopy(matrix.ravel().tolist())
    return result


def from_vtk_matrix(matrix: Any) -> Array:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def ras_from_ijk(grid: Grid) -> Any:
    return to_vtk_matrix(RAS_FROM_LPS @ grid.world_from_index @ _REVERSED)


def grid_of(image: Any, ras_from_image: Any) -> Grid:
    world_from_index = RAS_FROM_LPS @ from_vtk_matrix(ras_from_image) @ _REVERSED
    world_from_index[:3, 3] = apply_affine(world_from_index, np.array(image.GetExtent()[4::-2], float))
    return Grid(tuple(image.GetDimensions()[::-1]), world_from_index)


def from_vtk_image(image: Any, ras_from_image: Any) -> Volume:
    """A view of the voxels. Several components per voxel become a fourth axis, which the analyses refuse."""
    grid, values = grid_of(image, ras_from_image), numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return Volume(values.reshape(*grid.shape, *values.shape[1:]), grid)


def to_vtk_image(array: Array, image: Any) -> Any:
    """Copy the voxels into `image`, and return it."""
    image.SetDimensions(*array.shape[::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(np.ascontiguousarray(array).ravel(), deep=True))
    return image


def in_world[Image: Volume](volume: Image, node: Node) -> Image:
    """A node's voxels where the views show them, as if its parent transforms were hardened.

    They are resampled only if the transforms bend or shear the grid.
    """
    if (parent := node.GetParentTransformNode()) is None:
        return volume
    if parent.IsTransformToWorldLinear():
        matrix = vtkMatrix4x4()
        parent.GetMatrixTransformToWorld(matrix)
        moved = volume.moved(RAS_FROM_LPS @ from_vtk_matrix(matrix) @ RAS_FROM_LPS)
    if not parent.IsTransformToWorldLinear() or not _is_regular(moved.grid):
        moved = _resliced(volume, parent)
    mirrored = np.linalg.det(moved.grid.directions) * np.linalg.det(volume.grid.directions) < 0
    if mirrored and "side" in volume.tags:
        return replace(moved, tags={**volume.tags, "side": Side(volume.tags["side"]).other.value})
    return moved


def _is_regular(grid: Grid) -> bool:
    return bool(abs(grid.directions.T @ grid.directions - np.eye(3)).max() < RIGHT_ANGLE_TOLERANCE)


def _resliced[Image: Volume](volume: Image, parent: Node) -> Image:
    to_world, from_world = vtkGeneralTransform(), vtkGeneralTransform()
    parent.GetTransformToWorld(to_world)
    parent.GetTransformFromWorld(from_world)

    # The new grid follows the best affine fit to the transform, so that slices stay slices.
    index = np.array(list(itertools.product(*(np.linspace(0, size - 1, 7) for size in volume.grid.shape)))).T
    before = apply_affine(RAS_FROM_LPS @ volume.grid.world_from_index, index)
    after = apply_affine(RAS_FROM_LPS, np.array([to_world.TransformPoint(point) for point in before.T.tolist()]).T)
    steps = np.linalg.lstsq(np.vstack([index, np.ones(index.shape[1])]).T, after.T)[0].T[:, :3]
    spacing_mm = np.linalg.norm(steps, axis=0)
    left, _, right = np.linalg.svd(steps / spacing_mm)
    axes = left @ right
    low, high = (axes.T @ after).min(axis=1), (axes.T @ after).max(axis=1)
    grid = Grid.around(axes @ (low + high) / 2, np.rint((high - low) / spacing_mm) + 1, axes * spacing_mm)

    old_from_new = vtkGeneralTransform()
    old_from_new.PostMultiply()
    old_from_new.Concatenate(ras_from_ijk(grid))
    old_from_new.Concatenate(from_world)
    old_from_new.Concatenate(to_vtk_matrix(_REVERSED @ volume.grid.index_from_world @ RAS_FROM_LPS))
    reslice = vtkImageReslice()
    reslice.SetInputData(to_vtk_image(volume.array, slicer.vtkOrientedImageData()))
    reslice.SetResliceTransform(old_from_new)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent(*(end for size in grid.shape[::-1] for end in (0, size - 1)))
    reslice.SetInterpolationMode(0 if isinstance(volume, LabelMap) else 1)
    reslice.Update()
    return replace(volume, array=from_vtk_image(reslice.GetOutput(), ras_from_ijk(grid)).array.copy(), grid=grid)


def load_transform(path: Path, name: str) -> Node:
    """A node from an ITK file that maps fixed to moving points. A moving scan placed under it lies on the fixed one."""
    node = slicer.vtkSlicerTransformLogic().AddTransform(str(path), slicer.mrmlScene)
    if node is None:
        raise OSError(f"Cannot read {path}.")
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    slicer.mrmlScene.RemoveNode(node.GetStorageNode())  # The file is temporary.
    node.StorableModified()
    return node


def moving_from_fixed(node: Node) -> Array:
    """The matrix of a linear transform node, as the analyses have it."""
    matrix = vtkMatrix4x4()
    node.GetMatrixTransformFromParent(matrix)
    return np.asarray(RAS_FROM_LPS @ from_vtk_matrix(matrix) @ RAS_FROM_LPS)
