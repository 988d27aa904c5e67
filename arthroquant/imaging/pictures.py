"""Slices with outlines, for checking a result by eye."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Grid, Volume

# For the axial, coronal and sagittal plane of a standard grid: the axes of the picture, and their signs.
_VIEWS = (((0, 1, 2), (1, 1, 1)), ((1, 0, 2), (1, -1, 1)), ((2, 0, 1), (1, -1, 1)))
_TILE_PIXELS = 320


def overlay(scan: Volume, labels: Sequence[LabelMap] = (), *, slices: int = 8, columns: int = 4) -> Image.Image:
    """A sheet of slices, in the plane of acquisition, through the first label map. Each segment is outlined."""
    scan = scan.standard()
    if labels and labels[0].array.any():
        tight = scan.grid.box_around(labels[0].trimmed().grid.corners_mm)
        wide = scan.grid.box_around(labels[0].trimmed().grid.corners_mm, 8.0)
    else:
        tight = wide = tuple(slice(0, size) for size in scan.grid.shape)
    across = int(np.argmax(scan.grid.spacing_mm.round(3) + np.array([0, 2e-4, 1e-4])))  # Coronal, if isotropic.
    axes, signs = _VIEWS[across]
    white = float(np.percentile(scan.array[wide], 99.5))
    black = float(scan.array[wide].min())

    tiles = []
    for at in np.unique(np.linspace(tight[across].start, tight[across].stop, slices + 2)[1:-1].astype(int)):
        slab = scan.grid.cropped(tuple(slice(at, at + 1) if axis == across else wide[axis] for axis in range(3)))
        extent_mm = slab.extent_mm[list(axes[1:])]
        pixel_mm = extent_mm.max() / _TILE_PIXELS
        shape = [1, *np.maximum(extent_mm / pixel_mm, 1).round()]
        plane = Grid.around(slab.centre_mm, shape, slab.directions[:, axes] * signs * pixel_mm)
        grey = np.clip((resample(scan, plane).array[0] - black) / max(white - black, 1e-12), 0, 1)
        tile = np.repeat((255 * grey).astype(np.uint8)[..., None], 3, axis=2)
        for layer in labels:
            values = resample(layer, plane, nearest=True).array[0]
            edges = values * (ndimage.minimum_filter(values, 3) != ndimage.maximum_filter(values, 3))
            for value, segment in layer.segments.items():
                tile[edges == value] = segment.colour
        tiles.append(Image.fromarray(tile))

    width, height = tiles[0].size
    sheet = Image.new("RGB", (width * min(columns, len(tiles)), height * -(-len(tiles) // columns)))
    for number, picture in enumerate(tiles):
        sheet.paste(picture, (number % columns * width, number // columns * height))
    return sheet
