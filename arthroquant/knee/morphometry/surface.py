"""A bone's surface as a map: one ray per cell finds the bone, and a second, along its normal, crosses the cartilage."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, rescale
from arthroquant.imaging.volume import Array, Grid, Volume, affine, apply_affine
from arthroquant.knee.schemes import TISSUES

CELL_MM = 0.5
SMOOTHING_MM = 1.0  # Removes the steps of the voxels, which would add a third to an area.
STEEPEST = 0.25  # The cosine between a ray and the normal below which the ray only grazes the bone.
THICKEST_MM = 9.0
WIDEST_GAP_MM = 2.5  # Segmentations often leave the bone plate out. Cartilage further off covers nothing.
MOST_CARTILAGE_MM3 = 45_000.0  # Twice the femoral cartilage of a large man.
MOST_BONE_BOX_MM3 = 200.0 * 200 * 700
_STEP_MM = 0.125


@dataclass(frozen=True, eq=False)
class Chart:
    """Rays that leave a bone. Rows run from front to back, columns from lateral to medial."""

    origins_mm: Array
    """Shape (3, rows, columns), like `directions`."""
    directions: Array
    reach_mm: float
    frame: Array
    """Takes the knee into the bone's own frame."""
    width_mm: float
    """Of the bone."""

    def moved(self, new_from_old: Array) -> "Chart":
        return replace(
            self,
            origins_mm=apply_affine(new_from_old, self.origins_mm),
            directions=apply_affine(affine(new_from_old[:3, :3]), self.directions),
            frame=self.frame @ np.linalg.inv(new_from_old),
        )


@dataclass(frozen=True, eq=False)
class Surface:
    """The bone under the cartilage, in the cells of a chart."""

    depth_mm: Array
    """Along each ray; NaN where it meets no bone."""
    points_mm: Array
    normals: Array
    area_mm2: Array
    """0 where a ray misses or grazes the bone."""


@dataclass(frozen=True, eq=False)
class Layers:
    """A cartilage, and the `smoothed` bone under it if that is labelled."""

    name: str
    bone: Volume | None
    cartilage: Volume
    cartilage_points_mm: Array
    points_mm: Array
    """Of the bone, or else of the cartilage: they give the pose."""

    @classmethod
    def of(cls, tissues: LabelMap, bone_value: int, cartilage_value: int) -> "Layers":
        name, cartilage = TISSUES[cartilage_value].key, _mask(tissues, cartilage_value)
        if cartilage is None:
            raise InputError(f"There is no {name} in the labels. Is the scheme right?")
        if (volume_mm3 := np.count_nonzero(cartilage.array) * cartilage.grid.voxel_mm3) > MOST_CARTILAGE_MM3:
            raise InputError(
                f"The {name} fills {volume_mm3 / 1000:.0f} ml. Are the scheme and the voxel spacing right?"
            )
        cartilage_points_mm = _points_mm(cartilage.array, cartilage.grid)
        if (bone := _mask(tissues, bone_value)) is None:
            return cls(name, None, cartilage, cartilage_points_mm, cartilage_points_mm)
        if bone.grid.extent_mm.prod() > MOST_BONE_BOX_MM3:
            raise InputError(f"The {TISSUES[bone_value].key} is too large. Are the scheme and the voxel spacing right?")
        bone = smoothed(bone)
        pieces, count = ndimage.label(bone.array > 0.5)
        if not count:
            raise InputError(f"The {TISSUES[bone_value].key} is too thin for a bone. Is the scheme right?")
        sizes = np.bincount(pieces[pieces > 0])
        # Stray islands, which automatic segmentations often have, would tilt the frame.
        return cls(
            name, bone, cartilage, cartilage_points_mm, _points_mm((sizes > 0.1 * sizes.max())[pieces], bone.grid)
        )

    def under(self, chart: Chart) -> tuple[Surface, Array]:
        """The surface, and the thickness of the cartilage on it."""
        surface = _bone_surface(self.bone, chart) if self.bone else _cartilage_base(self.cartilage, chart)
        return surface, _thickness_mm(self.cartilage, surface)


def _mask(tissues: LabelMap, value: int) -> Volume | None:
    """One tissue with a rim of background, if it occurs."""
    part = Volume(tissues.array == value, tissues.grid).trimmed()
    if not part.array.size:
        return None
    rim = np.ceil(3 * SMOOTHING_MM / part.grid.spacing_mm).astype(int) + 1
    array = np.pad(part.array, np.column_stack([rim, rim]))
    return Volume(array, Grid(array.shape, part.grid.world_from_index @ affine(np.eye(3), -rim)))


def smoothed(mask: Volume) -> Volume:
    """A mask whose level 0.5 is a smooth surface."""
    coarse = rescale(mask, mask.grid.with_spacing(0.8))
    sigma_mm = np.maximum(SMOOTHING_MM, 0.6 * mask.grid.spacing_mm)
    return Volume(blur(coarse.array, sigma_mm / coarse.grid.spacing_mm), coarse.grid)


def _points_mm(mask: Array, grid: Grid) -> Array:
    return apply_affine(grid.world_from_index, np.array(np.nonzero(mask), np.float32))


def _bone_surface(bone: Volume, chart: Chart) -> Surface:
    """Where each ray last leaves a `smoothed` bone."""
    steps_mm = np.arange(0, chart.reach_mm, 1.0)
    values = _profiles(bone, chart.origins_mm, chart.directions, steps_mm)
    last = len(steps_mm) - 1 - (values[::-1] >= 0.5).argmax(axis=0)
    inner, outer = np.take_along_axis(values, np.minimum([last, last + 1], len(steps_mm) - 1), 0)
    return _surface(chart, steps_mm[last] + (inner - 0.5) / np.where(inner > outer, inner - outer, np.nan))


def _cartilage_base(cartilage: Volume, chart: Chart) -> Surface:
    """The deep face of the cartilage, carried on across its holes: a stand-in for a bone that is not labelled."""
    step_mm = 0.3
    steps_mm = np.arange(0, chart.reach_mm, step_mm, dtype=np.float32)
    values = _profiles(cartilage, chart.origins_mm, chart.directions, steps_mm)
    total = values.sum(axis=0)
    weights = (values.max(axis=0) >= 0.5).astype(float)
    depth_mm = weights * (np.tensordot(steps_mm, values, 1) / (total + 1e-6) - total * step_mm / 2)

    def mean_around(sigma_mm: float) -> tuple[Array, Array]:
        above, below = (ndimage.gaussian_filter(part, sigma_mm / CELL_MM) for part in (depth_mm, weights))
        return above, below

    (near, near_weight), (far, far_weight) = mean_around(SMOOTHING_MM), mean_around(4.0)
    return _surface(chart, (near + 0.01 * far) / np.where(far_weight > 1e-3, near_weight + 0.01 * far_weight, np.nan))


def _thickness_mm(cartilage: Volume, surface: Surface) -> Array:
    """The length of the first stretch of cartilage along each normal; 0 on bare bone."""
    steps_mm = np.arange(-WIDEST_GAP_MM, THICKEST_MM, _STEP_MM)
    usable = surface.area_mm2 > 0
    inside = _profiles(cartilage, surface.points_mm[:, usable], surface.normals[:, usable], steps_mm) >= 0.5
    entered = np.logical_or.accumulate(inside)
    left = np.logical_or.accumulate(entered & ~inside)
    result = np.zeros(usable.shape)
    result[usable] = _STEP_MM * (entered & ~left).sum(axis=0) * entered[np.searchsorted(steps_mm, WIDEST_GAP_MM)]
    return result


def _profiles(volume: Volume, origins_mm: Array, directions: Array, steps_mm: Array) -> Array:
    """A volume's values along rays; the steps are the first axis."""
    start = apply_affine(volume.grid.index_from_world, origins_mm.astype(np.float32))
    advance = apply_affine(affine(volume.grid.index_from_world[:3, :3]), directions.astype(np.float32))
    steps = steps_mm.astype(np.float32).reshape(-1, *[1] * (start.ndim - 1))
    return Interpolator(volume.array).values(start[:, None] + advance[:, None] * steps)


def _surface(chart: Chart, depth_mm: Array) -> Surface:
    points_mm = chart.origins_mm + depth_mm * chart.directions
    normals = np.cross(np.gradient(points_mm, axis=1), np.gradient(points_mm, axis=2), axis=0)
    area_mm2 = np.linalg.norm(normals, axis=0) + 1e-12
    facing = (normals * chart.directions).sum(axis=0) / area_mm2
    normals *= np.sign(facing) / area_mm2
    met = (abs(facing) > STEEPEST) & np.isfinite(depth_mm)  # A gradient reads a cell's neighbours, and not the cell.
    return Surface(depth_mm, points_mm, normals, np.where(met, area_mm2, 0))
