"""The subchondral bone of each plate: where cartilage is, and where the shape of the bone says that it has been."""

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Array
from arthroquant.knee.morphometry.edges import Edge, restored
from arthroquant.knee.morphometry.surface import CELL_MM

RAYS = 90
PLATEAU_EDGE_MM = 7.0  # A plateau ends where the bone has fallen this far below it.
CONDYLE_SLOPE = 1.0  # A condyle ends where it falls away more steeply.
FLARES_MM = (2.0, 1.0)  # A condyle's external and internal edge stray no further from their usual places.
RIM_MM = 1.25  # Between a tibial plate and the edge of the bone, as a rule.
SPECK_MM2 = 10.0
SPUR_MM = 10.0  # Narrower tongues of a label, which often run up the spines, are no part of a plate.

# Towards the spines no edge of the bone bounds a tibial plate. A small healthy plate fills at least this ellipse:
# its centre and half-axes, medial and posterior, in widths of the tibia.
LEAST_LATERAL, LEAST_MEDIAL = ((-0.305, 0.075), (0.22, 0.28)), ((0.36, 0.02), (0.22, 0.35))
SKEW = 0.17  # Both lean: their backs lie further medial than their fronts.


def filled(covered: Array) -> Array:
    """The covered cells, with their holes and narrow bays."""
    return np.asarray(ndimage.binary_fill_holes(ndimage.binary_closing(covered, iterations=2) | covered))


def tibial_plates(covered: list[Array], depth_mm: Array, places_mm: Array, width_mm: float) -> list[Array]:
    """The cells of the lateral and the medial plate, from those that are `covered`."""
    angles = np.arange(RAYS) * 2 * np.pi / RAYS
    directions, radii = np.array([np.sin(angles), np.cos(angles)]), np.arange(0, 0.5 * width_mm / CELL_MM, 0.5)
    solids, edges, offsets = [_without_spurs(filled(cells), SPUR_MM / 2) for cells in covered], [], []
    for solid, (middle, half_axes) in zip(solids, (LEAST_LATERAL, LEAST_MEDIAL), strict=True):
        x, y = (places_mm.T / width_mm - middle).T
        x, y = (x - SKEW * y) / half_axes[0], y / half_axes[1]
        floor_mm = np.median(np.nan_to_num(depth_mm[np.hypot(x, y) < 0.6]))
        plateau = ndimage.binary_fill_holes(depth_mm > floor_mm - PLATEAU_EDGE_MM)
        to_edge_mm = ndimage.distance_transform_edt(plateau, CELL_MM)
        expected = (np.hypot(x, y) < 1) & (to_edge_mm > RIM_MM)
        if not expected.any():
            raise InputError("The tibia does not have two plateaus. Do the labels show the whole joint?")
        centre = np.array(ndimage.center_of_mass(expected))
        rays = centre[:, None, None] + directions[:, :, None] * radii
        found_mm, expected_mm = (
            CELL_MM * ((ndimage.map_coordinates(mask.astype(float), rays, order=1) >= 0.5) * radii).max(axis=1)
            for mask in (solid, expected)
        )
        ends = centre[:, None] + directions * expected_mm / CELL_MM
        follows_bone = ndimage.map_coordinates(to_edge_mm, ends, order=1) < 2 * RIM_MM
        edges.append(Edge(found_mm, expected_mm, follows_bone, CELL_MM * ends, closed=True))
        offsets.append(CELL_MM * (np.indices(solid.shape) - centre[:, None, None]))
    outlines = [
        np.hypot(*offset) < np.interp(np.arctan2(*offset), angles, reach_mm, period=2 * np.pi) - CELL_MM / 2
        for offset, reach_mm in zip(offsets, restored(edges), strict=True)
    ]
    return [_without_spurs(np.any(masks, axis=0), SPUR_MM) for masks in zip(covered, solids, outlines, strict=True)]


def condyles(covered: list[Array], depths_mm: list[Array]) -> list[Array]:
    """The cells of both condyles. The rows of each start at the notch, and its columns at the midline."""
    rows, columns = covered[0].shape
    outwards_mm = CELL_MM * np.arange(1, columns + 1)
    reaches_mm = (outwards_mm, outwards_mm[::-1])  # Of the external edge, and of the internal one.
    solids, edges = list(map(filled, covered)), []
    for solid, depth_mm in zip(solids, depths_mm, strict=True):
        steep = ~(abs(np.gradient(depth_mm, CELL_MM, axis=1)) < CONDYLE_SLOPE)
        stretch = steep.cumsum(axis=1)
        crest = np.take_along_axis(stretch, np.nan_to_num(depth_mm).argmax(axis=1)[:, None], 1)
        bone, main = (stretch == crest) & ~steep, _without_specks(solid)
        for reach_mm, flare_mm in zip(reaches_mm, FLARES_MM, strict=True):
            found_mm, expected_mm = ((mask * reach_mm).max(axis=1) for mask in (main, bone))
            expected_mm = ndimage.gaussian_filter1d(
                ndimage.median_filter(expected_mm, 11, mode="nearest"), 2, mode="nearest"
            )
            # At the notch the flat bone runs on into the groove and the side of the trochlea.
            expected_mm = np.minimum(expected_mm, np.median(expected_mm) + flare_mm)
            edges.append(
                Edge(found_mm, expected_mm, np.ones(rows, bool), CELL_MM * np.arange(rows)[None], closed=False)
            )
    limits_mm = np.reshape(restored(edges), (2, 2, rows, 1)) + CELL_MM / 2
    return [
        solid | ((reaches_mm[0] <= external) & (reaches_mm[1] <= internal))
        for solid, (external, internal) in zip(solids, limits_mm, strict=True)
    ]


def _without_spurs(mask: Array, width_mm: float) -> Array:
    """An opening by a disc. It keeps a cell more, so that an edge that is only ragged stays whole."""
    core = ndimage.distance_transform_edt(mask, CELL_MM) > width_mm / 2
    return np.asarray(mask & core.any() & (ndimage.distance_transform_edt(~core, CELL_MM) <= width_mm / 2 + CELL_MM))


def _without_specks(mask: Array) -> Array:
    pieces, _ = ndimage.label(mask)
    return np.asarray(mask & (np.bincount(pieces.ravel()) * CELL_MM**2 > SPECK_MM2)[pieces])
