"""The articular surfaces of the femur and the tibia, divided into regions."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Array, Volume, apply_affine
from arthroquant.knee import schemes
from arthroquant.knee.morphometry import charts, outline, surface
from arthroquant.knee.morphometry.names import REGIONS, VALUES
from arthroquant.knee.morphometry.surface import CELL_MM, Surface
from arthroquant.parallel import map_threads

CENTRAL_SHARE = 0.2
NOTCH_RISE_MM = 2.0  # The groove of the trochlea has ended where the bone has risen this far from its lowest point.
NOTCH_BEHIND_MM = 1.0  # That place lies this far behind the end of healthy cartilage.


@dataclass(frozen=True, eq=False)
class Articular:
    """One bone's side of the joint, cell by cell of its chart."""

    cartilage: int
    """The tissue that covers it."""
    has_bone: bool
    surface: Surface
    thickness_mm: Array
    regions: Array
    """Values of `REGIONS` on the subchondral bone, covered or bare; 0 elsewhere."""
    frame: Array
    width_mm: float


def find_plates(knee: LabelMap, weight_bearing: float) -> list[Articular]:
    """The femur and the tibia of an `upright` knee."""
    return map_threads(lambda is_femur: _femur(knee, weight_bearing) if is_femur else _tibia(knee), (True, False))


def region_voxels(knee: LabelMap, parts: list[Articular]) -> LabelMap:
    """Each voxel of cartilage takes the region of the nearest bone that it could cover."""
    result = np.zeros(knee.grid.shape, np.uint8)
    for part in parts:
        cells = (part.regions > 0) | (part.thickness_mm > 0)
        voxels = np.nonzero(knee.array == part.cartilage)
        _, nearest = KDTree(part.surface.points_mm[:, cells].T, balanced_tree=False).query(
            apply_affine(knee.grid.world_from_index, np.array(voxels, float)).T,
            distance_upper_bound=surface.THICKEST_MM,
        )
        result[voxels] = np.append(part.regions[cells], 0)[nearest]
    return LabelMap(result, knee.grid, REGIONS)


def _tissues(knee: LabelMap, bone_value: int, cartilage_value: int) -> tuple[Volume | None, Volume, Array]:
    """The smoothed bone, the cartilage, and points of whichever is the better guide to the pose."""
    bone, cartilage = (surface.tissue_mask(knee, value) for value in (bone_value, cartilage_value))
    if cartilage is None:
        raise InputError(f"There is no {schemes.TISSUES[cartilage_value].key} in the labels. Is the scheme right?")
    bone = bone and surface.smoothed(bone)
    return bone, cartilage, surface.voxel_points(bone or cartilage)


def _femur(knee: LabelMap, weight_bearing: float) -> Articular:
    bone, cartilage, points_mm = _tissues(knee, schemes.FEMUR, schemes.FEMORAL_CARTILAGE)
    frame, width_mm = charts.femur_frame(points_mm)
    chart = charts.femur_chart(frame, width_mm)
    base = surface.bone_surface(bone, chart) if bone else surface.cartilage_base(cartilage, chart)
    thickness_mm = surface.thickness_mm(cartilage, base)
    covered = thickness_mm > 0
    x, y, z = apply_affine(frame, base.points_mm)
    plate = outline.filled(covered) & (base.area_mm2 > 0)

    middle = slice(x.shape[1] // 2 - 8, x.shape[1] // 2 + 8)
    if bone:
        height = np.nan_to_num(z[:, middle], nan=np.inf)
        rows = np.arange(len(z))[:, None]
        risen = (rows > height.argmin(axis=0)) & (height > height.min(axis=0) + NOTCH_RISE_MM)
        notch_mm = np.nanmin(np.take_along_axis(y[:, middle], risen.argmax(axis=0)[None] - 1, 0)) - NOTCH_BEHIND_MM
    else:
        notch_mm = np.where(covered & (z < 0), y, -np.inf)[:, middle].max(axis=0).min()
    back_mm = np.where((base.area_mm2 > 0 if bone else covered) & (z < 10), y, -np.inf).max()
    band = plate & (z < 0) & (y > notch_mm) & (y < notch_mm + weight_bearing * (back_mm - notch_mm))

    regions = np.zeros(x.shape, np.uint8)
    for name, half, parts in (("cLF", x < 0, "eci"), ("cMF", x > 0, "ice")):
        # Rows are divided whole, even where the band cuts them, so that the strips run straight to its ends.
        area_mm2, cells = base.area_mm2 * (plate & half), band & half
        if not cells.any():
            raise InputError(f"Found no weight-bearing surface for {name}. Are the scheme and the orientation right?")
        share = (area_mm2.cumsum(axis=1) - area_mm2 / 2) / (area_mm2.sum(axis=1, keepdims=True) + 1e-9)
        cuts = np.quantile(share[cells], [1 / 3, 2 / 3], weights=area_mm2[cells], method="inverted_cdf")
        regions[cells] = np.array([VALUES[part + name] for part in parts])[np.searchsorted(cuts, share[cells])]
    return Articular(schemes.FEMORAL_CARTILAGE, bone is not None, base, thickness_mm, regions, frame, width_mm)


def _tibia(knee: LabelMap) -> Articular:
    bone, cartilage, points_mm = _tissues(knee, schemes.TIBIA, schemes.TIBIAL_CARTILAGE)
    frame, width_mm = charts.tibia_frame(points_mm)
    chart = charts.tibia_chart(frame, width_mm)
    base = surface.bone_surface(bone, chart) if bone else surface.cartilage_base(cartilage, chart)
    thickness_mm = surface.thickness_mm(cartilage, base)
    places_mm = apply_affine(frame, chart.origins_mm)[:2]
    medial = places_mm[0] > CELL_MM
    plates = [outline.filled((thickness_mm > 0) & half) & (base.area_mm2 > 0) for half in (~medial, medial)]
    if not all(plate.any() for plate in plates):
        raise InputError("The tibia does not have a medial and a lateral plate. Is the scheme right?")

    centres_mm = [np.average(places_mm[:, plate], axis=1, weights=base.area_mm2[plate]) for plate in plates]
    across = (centres_mm[1] - centres_mm[0]) / np.linalg.norm(centres_mm[1] - centres_mm[0])
    regions = np.zeros(medial.shape, np.uint8)
    for name, plate, centre_mm, outwards in zip(("LT", "MT"), plates, centres_mm, (-across, across), strict=True):
        offsets_mm, area_mm2 = places_mm[:, plate] - centre_mm[:, None], base.area_mm2[plate]
        out, back = outwards @ offsets_mm, np.array([-across[1], across[0]]) @ offsets_mm
        reach = (offsets_mm * np.linalg.solve(np.cov(offsets_mm, aweights=area_mm2), offsets_mm)).sum(axis=0)
        central = reach <= np.quantile(reach, CENTRAL_SHARE, weights=area_mm2, method="inverted_cdf")
        choices = [central, out >= abs(back), -out >= abs(back), back < 0, back >= 0]
        regions[plate] = np.select(choices, [VALUES[part + name] for part in "ceiap"])
    return Articular(schemes.TIBIAL_CARTILAGE, bone is not None, base, thickness_mm, regions, frame, width_mm)
