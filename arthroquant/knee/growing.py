"""Cartilage grown from seeds on a mean image: the one rough segmentation of Donoghue 2013, section 4.2.3."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap, check_inside
from arthroquant.imaging.resample import blur, rescale
from arthroquant.imaging.volume import Array, Volume, apply_affine
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, TIBIAL_CARTILAGE, TISSUES

THICKEST_MM = 8.0  # Bright things that are thicker in every direction are muscle.
LEAST_CONTRAST = 0.55  # Of the seeds' contrast with their surroundings. The edge of a blurred sheet is at a half.
BRIGHTEST = 1.6  # Of the seeds' brightness. Fluid is brighter.
MARROW_SHARE, MARROW_RADIUS_MM = (
    0.2,
    5.0,
)  # Marrow is this dark, between the darkest tissue and cartilage, and this wide.
FROM_MARROW_MM = 5.0
REACH_MM = 45.0
TIBIAL_LAYER_MM = (-6.0, 1.2)  # About the sheet through the tibial seeds.
TIBIAL_REACH_MM = 22.0
MOST_SEEDS = 400


def grow_cartilage(mean: Volume, seeds: LabelMap) -> LabelMap:
    """Femoral and tibial cartilage on the grid of `mean`: the thin, bright tissue that is joined to the seeds.

    `seeds` has values of `TISSUES`: a few dots in the cartilage of each condyle and of each tibial plate.
    """
    check_inside(seeds, mean, "the seeds")
    femoral_mm, tibial_mm = (_seed_points_mm(seeds, value) for value in (FEMORAL_CARTILAGE, TIBIAL_CARTILAGE))
    seeds_mm = np.hstack([femoral_mm, tibial_mm])
    part = mean.cropped(mean.grid.box_around(seeds_mm, REACH_MM))
    smooth = blur(part.array, 0.4 / part.grid.spacing_mm)
    contrast = ndimage.white_tophat(smooth, np.ceil(THICKEST_MM / part.grid.spacing_mm).astype(int))
    index = apply_affine(part.grid.index_from_world, seeds_mm)
    at_seeds = tuple((index[:, part.grid.contains(index)] + 0.5).astype(int))
    if (typical := np.median(contrast[at_seeds])) <= np.quantile(contrast, 0.75):
        raise InputError("The seeds do not lie in thin, bright tissue. Put them in the cartilage of this image.")
    bright = np.median(smooth[at_seeds])
    candidates = (contrast > LEAST_CONTRAST * typical) & (smooth < BRIGHTEST * bright)
    pieces, _ = ndimage.label(candidates & _near_marrow(Volume(smooth, part.grid), seeds_mm, bright))
    voxels = np.nonzero(np.isin(pieces, pieces[at_seeds]) & (pieces > 0))

    # No edge shows where the two cartilages touch. The tibial one is nearly flat, so its seeds say where it ends.
    points_mm = apply_affine(part.grid.world_from_index, np.array(voxels, float))
    sheet = RBFInterpolator(tibial_mm[:2].T, tibial_mm[2], kernel="linear", smoothing=1.0)
    height_mm = points_mm[2] - sheet(points_mm[:2].T)
    near = KDTree(tibial_mm.T).query(points_mm.T)[0] < TIBIAL_REACH_MM
    labels = np.zeros(part.grid.shape, np.uint8)
    labels[voxels] = np.select(
        [height_mm > TIBIAL_LAYER_MM[1], near & (height_mm > TIBIAL_LAYER_MM[0])], [FEMORAL_CARTILAGE, TIBIAL_CARTILAGE]
    )
    segments = {value: TISSUES[value] for value in (FEMORAL_CARTILAGE, TIBIAL_CARTILAGE)}
    return LabelMap(labels, part.grid, segments).onto(mean.grid)


def _near_marrow(image: Volume, seeds_mm: Array, bright: float) -> Array:
    """Where cartilage can lie: on the wide, dark bodies beside the seeds. This keeps it out of skin and fascia."""
    coarse = rescale(image, image.grid.with_spacing(1.25))
    to_seeds_mm = KDTree(seeds_mm.T).query(coarse.grid.points().T, distance_upper_bound=2 * MARROW_RADIUS_MM)[0].T
    near = np.isfinite(to_seeds_mm)
    dark = np.quantile(coarse.array[near], 0.3)
    depth_mm = ndimage.distance_transform_edt(coarse.array < dark + MARROW_SHARE * (bright - dark), 1.25)
    cores, _ = ndimage.label(depth_mm > MARROW_RADIUS_MM)
    from_core_mm = ndimage.distance_transform_edt(~np.isin(cores, cores[near & (cores > 0)]), 1.25)
    return rescale(Volume(from_core_mm, coarse.grid), image.grid).array < MARROW_RADIUS_MM + FROM_MARROW_MM


def _seed_points_mm(seeds: LabelMap, value: int) -> Array:
    index = np.array(np.nonzero(seeds.array == value), float)
    if not index.size:
        raise InputError(f"There is no seed in the {TISSUES[value].key}.")
    return apply_affine(seeds.grid.world_from_index, index[:, :: -(-index.shape[1] // MOST_SEEDS)])
