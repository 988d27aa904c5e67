"""The thesis's optional last step of segmentation: keep only what is as bright as marrow."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume, bounding_box


def trim_to_marrow(bones: LabelMap, t1: Volume, window_mm: float) -> LabelMap:
    """Remove from each bone what Otsu's threshold calls dark on the smoothed T1, then close the holes this leaves."""
    spacing_mm = t1.grid.spacing_mm
    box = bounding_box(bones.array, 5 / spacing_mm)
    smooth = ndimage.uniform_filter(
        t1.array[box].astype(np.float32), np.maximum(np.rint(window_mm / spacing_mm), 1).astype(int)
    )
    bright = sitk.GetArrayFromImage(sitk.OtsuThreshold(sitk.GetImageFromArray(smooth), 0, 1)) > 0
    in_plane = ndimage.generate_binary_structure(3, 1)
    in_plane[tuple(slice(None, None, 2) if axis == spacing_mm.argmax() else 1 for axis in range(3))] = False
    trimmed = np.zeros_like(bones.array)
    for value, part in enumerate(ndimage.find_objects(bones.array[box]), 1):
        if part is not None:
            bone = bones.array[box][part] == value
            trimmed[box][part][ndimage.binary_fill_holes(bone & bright[part], in_plane) & bone] = value
    return replace(bones, array=trimmed)
