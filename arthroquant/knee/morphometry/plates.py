"""The articular surfaces of the femur and the tibia, divided into regions."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Array, apply_affine
from arthroquant.knee.morphometry import charts, outline
from arthroquant.knee.morphometry.names import REGIONS, VALUES
from arthroquant.knee.morphometry.surface import CELL_MM, THICKEST_MM, Chart, Layers, Surface
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE
from arthroquant.parallel import map_threads

CENTRAL_SHARE = 0.2
NOTCH_RISE_MM = 2.0  # The groove of the trochlea has ended where the bone has risen this far from its lowest point.
NOTCH_BEHIND_MM = 1.0  # That place lies this far behind the end of healthy cartilage.
NOTCH_RANGE, TYPICAL_NOTCH = (-0.25, 0.0), -0.13  # Behind the condyles' axis, in widths of the femur.
BEYOND_MM = 12.0  # The outline of a condyle is followed this far behind its weight-bearing part.


@dataclass(frozen=True, eq=False)
class Articular:
    """One bone's side of the joint, cell by cell of its chart."""

    layers: Layers
    chart: Chart
    surface: Surface
    thickness_mm: Array
    regions: Array
    """Values of `REGIONS` on the subchondral bone, covered or bare; 0 elsewhere."""
    weight_bearing: Array
    """The cells whose cartilage belongs to the nearest region, even if they lie beyond its outline."""


def find_plates(knee: LabelMap, weight_bearing: float) -> list[Articular]:
    """The femur and the tibia of an `upright` knee."""
    femur, tibia = find_layers(knee)
    return map_threads(
        lambda layers: _femur(layers, weight_bearing) if layers is femur else _tibia(layers), (femur, tibia)
    )


def find_layers(knee: LabelMap) -> list[Layers]:
    """The femur's and the tibia's."""
    femur, tibia = map_threads(
        lambda values: Layers.of(knee, *values), ((FEMUR, FEMORAL_CARTILAGE), (TIBIA, TIBIAL_CARTILAGE))
    )
    if np.median(femur.points_mm[2]) <= np.median(tibia.points_mm[2]):
        raise InputError("The femur is not above the tibia. Are the scheme and the orientation of the labels right?")
    return [femur, tibia]


def region_voxels(knee: LabelMap, parts: list[Articular]) -> LabelMap:
    """Each voxel of cartilage takes the region of the nearest bone that it could cover."""
    result = np.zeros(knee.grid.shape, np.uint8)
    for part in parts:
        cells = ((part.regions > 0) | (part.thickness_mm > 0)) & (part.surface.area_mm2 > 0)
        closest = ndimage.distance_transform_edt(part.regions == 0, return_distances=False, return_indices=True)
        regions = part.regions[tuple(closest)] * part.weight_bearing
        points_mm = part.layers.cartilage_points_mm
        _, nearest = KDTree(part.surface.points_mm[:, cells].T, balanced_tree=False).query(
            points_mm.T, distance_upper_bound=THICKEST_MM
        )
        voxels = np.rint(apply_affine(knee.grid.index_from_world, points_mm)).astype(int)
        result[tuple(voxels)] = np.pad(regions[cells], (0, 1))[nearest]
    return LabelMap(result, knee.grid, REGIONS)


def _femur(layers: Layers, weight_bearing: float) -> Articular:
    chart = charts.femur_chart(layers.points_mm)
    surface, thickness_mm = layers.under(chart)
    covered, usable = thickness_mm > 0, surface.area_mm2 > 0
    x, y, z = apply_affine(chart.frame, surface.points_mm)
    middle = x.shape[1] // 2
    groove = np.s_[:, middle - 8 : middle + 8]
    depth_mm = np.nan_to_num(surface.depth_mm[groove]).mean(axis=1)
    if np.median(depth_mm[: len(z) // 4]) + 5 < np.median(depth_mm[len(z) // 2 : -len(z) // 4]):
        raise InputError("The intercondylar notch is at the front of the femur. Is the labels' orientation right?")
    notch_mm = _notch_mm(y[groove], z[groove], covered[groove], layers.bone is not None, chart.width_mm)
    back_mm = np.where((usable if layers.bone else covered) & (z < 10), y, -np.inf).max()
    band = (z < 0) & (y > notch_mm) & (y < notch_mm + weight_bearing * (back_mm - notch_mm))

    plate = outline.filled(covered)
    if layers.bone and (rows := np.flatnonzero((band & plate).any(axis=1))).size:
        along = slice(rows[0], rows[-1] + round(BEYOND_MM / CELL_MM))
        halves = (np.s_[along, middle - 1 :: -1], np.s_[along, middle:])
        found = outline.condyles([covered[half] for half in halves], [surface.depth_mm[half] for half in halves])
        for half, cells in zip(halves, found, strict=True):
            plate[half] |= cells

    regions = np.zeros(x.shape, np.uint8)
    for name, side, parts in (("cLF", x < 0, "eci"), ("cMF", x > 0, "ice")):
        # Rows are divided whole, even where the band cuts them, so that the strips run straight to its ends.
        area_mm2 = surface.area_mm2 * (plate & side)
        cells = band & (area_mm2 > 0)
        _require(cells, name)
        share = ((area_mm2.cumsum(axis=1) - area_mm2 / 2) / (area_mm2.sum(axis=1, keepdims=True) + 1e-9))[cells]
        cuts = np.quantile(share, [1 / 3, 2 / 3], weights=area_mm2[cells], method="inverted_cdf")
        regions[cells] = np.array([VALUES[part + name] for part in parts])[np.searchsorted(cuts, share)]
    return Articular(layers, chart, surface, thickness_mm, regions, band)


def _notch_mm(y: Array, z: Array, covered: Array, has_bone: bool, width_mm: float) -> float:
    """Where the groove of the trochlea ends. The bone says it best, as it does not wear away."""
    height = np.nan_to_num(z, nan=np.inf)
    risen = (np.arange(len(z))[:, None] > height.argmin(axis=0)) & (height > height.min(axis=0) + NOTCH_RISE_MM)
    ends_mm = np.take_along_axis(np.nan_to_num(y, nan=np.inf), risen.argmax(axis=0)[None] - 1, 0)
    of_cartilage = np.where(covered & (z < 0), y, -np.inf).max(axis=0).min()
    guesses = [ends_mm.min() - NOTCH_BEHIND_MM, of_cartilage] if has_bone else [of_cartilage]
    plausible = (float(guess) for guess in guesses if NOTCH_RANGE[0] < guess / width_mm < NOTCH_RANGE[1])
    return next(plausible, TYPICAL_NOTCH * width_mm)


def _tibia(layers: Layers) -> Articular:
    chart = charts.tibia_chart(layers.points_mm)
    surface, thickness_mm = layers.under(chart)
    places_mm = apply_affine(chart.frame, chart.origins_mm)[:2]
    halves = (places_mm[0] < CELL_MM, places_mm[0] > CELL_MM)
    covered = [(thickness_mm > 0) & half for half in halves]
    if layers.bone:
        plates = outline.tibial_plates(covered, surface.depth_mm, places_mm, chart.width_mm)
    else:
        plates = list(map(outline.filled, covered))
    for name, plate, half in zip(("LT", "MT"), plates, halves, strict=True):
        plate &= half & (surface.area_mm2 > 0)
        _require(plate, name)

    centres_mm = [np.average(places_mm[:, plate], axis=1, weights=surface.area_mm2[plate]) for plate in plates]
    across = (centres_mm[1] - centres_mm[0]) / np.linalg.norm(centres_mm[1] - centres_mm[0])
    regions = np.zeros(thickness_mm.shape, np.uint8)
    for name, plate, centre_mm, outwards in zip(("LT", "MT"), plates, centres_mm, (-across, across), strict=True):
        offsets_mm, area_mm2 = places_mm[:, plate] - centre_mm[:, None], surface.area_mm2[plate]
        out, back = outwards @ offsets_mm, np.array([-across[1], across[0]]) @ offsets_mm
        reach = (offsets_mm * (np.linalg.pinv(np.cov(offsets_mm, aweights=area_mm2)) @ offsets_mm)).sum(axis=0)
        central = reach <= np.quantile(reach, CENTRAL_SHARE, weights=area_mm2, method="inverted_cdf")
        choices = [central, out >= abs(back), -out >= abs(back), back < 0, back >= 0]
        regions[plate] = np.select(choices, [VALUES[part + name] for part in "ceiap"])
    return Articular(layers, chart, surface, thickness_mm, regions, np.ones(regions.shape, bool))


def _require(cells: Array, plate: str) -> None:
    if np.count_nonzero(cells) * CELL_MM**2 < outline.SPECK_MM2:
        raise InputError(f"Found no surface for the plate {plate}. Do the labels show the whole joint?")
