"""Registration from start to end: search, linear refinement, B-spline, and a figure for how well it went."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, load_scan
from arthroquant.imaging.labels import check_inside, load_labels
from arthroquant.imaging.volume import Array, Volume, apply_affine
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.bspline import fit_warp
from arthroquant.registration.information import information
from arthroquant.registration.linear import FEWEST_POINTS, refine_linear
from arthroquant.registration.metrics import METRICS, Metric
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.search import poses, search
from arthroquant.registration.transform import Transform

SEARCH_VOXELS = 4_000  # In the fixed region, at least, on the level that is searched.
SCENE_VOXELS = 150_000  # In the moving scan, at most, on that level.
AUTOMATIC_VOXELS = 500_000  # In the fixed region on the finest level, unless the resolution is given.
MOST_LEVEL_VOXELS = 64_000_000
STARTS, CLEAR_START = 4, 0.5
SAME_CONTRAST = 0.5  # Below this local correlation, mutual information is tried as well.
CLEARLY_BETTER = 1.15  # It is kept if the edges then agree this much better.
FAR_BETTER = 1.35  # Or if the scans then share this much more information.
LEAST_OVERLAP = 0.1


@dataclass(frozen=True)
class Registration:
    moving_from_fixed: Transform
    quality: float
    """Correlation of local detail after alignment: 1 for identical scans, near 0 for unrelated ones."""
    overlap: float
    """The share of the fixed region that lands in the moving scan."""
    metric: str

    @property
    def merit(self) -> float:
        """For choosing between alignments. A small overlap correlates well by chance."""
        return float(self.quality * self.overlap**0.5)


def register(
    fixed: ImageLike,
    moving: ImageLike,
    parameters: RegistrationParameters | None = None,
    *,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    mirror: bool = False,
) -> Registration:
    """Align two scans. Only voxels in the masks count; `mirror` says that the joints are of opposite sides."""
    parameters = parameters or RegistrationParameters()
    with serial_blas():
        inputs = [(fixed, fixed_mask, "fixed"), (moving, moving_mask, "moving")]
        loaded = map_threads(lambda entry: _load(*entry), inputs)
        finest_mm = _finest_mm(loaded[0][0], loaded[1][0], loaded[0][1], parameters.resolution_mm)
        fixed_levels, moving_levels = map_threads(lambda entry: Pyramid(entry[0], finest_mm, entry[1]), loaded)
        result = align(fixed_levels, moving_levels, parameters, mirrors=(mirror,))
    if result.overlap * fixed_levels.volume_mm3 < LEAST_OVERLAP * min(
        fixed_levels.volume_mm3, moving_levels.volume_mm3
    ):
        raise InputError("The fixed and the moving scan do not overlap in any position that was tried.")
    return result


def align(
    fixed: Pyramid,
    moving: Pyramid,
    parameters: RegistrationParameters,
    *,
    mirrors: Sequence[bool] = (False,),
    starts: Sequence[Array] | None = None,
) -> Registration:
    """`register` for prepared scans. Given `starts`, the best of these matrices is refined and nothing is searched."""
    if parameters.metric == "auto":
        linear = replace(parameters, transform=parameters.transform.replace("bspline", "affine"))
        result = align(fixed, moving, replace(linear, metric="local-correlation"), mirrors=mirrors, starts=starts)
        if result.quality < SAME_CONTRAST:
            other = align(fixed, moving, replace(linear, metric="mutual-information"), mirrors=mirrors, starts=starts)
            edges = judge(fixed, moving, result.moving_from_fixed, other.metric)
            theirs, ours = (information(fixed, moving, each.moving_from_fixed.linear) for each in (other, result))
            if theirs > FAR_BETTER * ours or (theirs > ours and other.merit > CLEARLY_BETTER * edges.merit):
                result = other
    else:
        matrix = _place(fixed, moving, parameters, mirrors, starts)
        result = judge(fixed, moving, Transform(matrix), parameters.metric)
    if parameters.transform == "bspline":
        return deform(fixed, moving, result.moving_from_fixed.linear, replace(parameters, metric=result.metric))
    return result


def deform(fixed: Pyramid, moving: Pyramid, linear: Array, parameters: RegistrationParameters) -> Registration:
    """Add a B-spline to a linear alignment."""
    warp = fit_warp(
        fixed,
        moving,
        linear,
        spacings_mm(fixed, moving),
        METRICS[parameters.metric],
        control_mm=parameters.control_spacing_mm,
        stiffness=parameters.stiffness,
        iterations=parameters.iterations,
    )
    return judge(fixed, moving, Transform(linear, warp), parameters.metric)


def judge(
    fixed: Pyramid, moving: Pyramid, transform: Transform, metric: str, spacing_mm: float | None = None
) -> Registration:
    """Measure an alignment; by default on the second finest level, where noise no longer hides the anatomy."""
    spacing_mm = spacing_mm or spacings_mm(fixed, moving)[-2:][0]
    feature = METRICS[metric].judges
    region, weights = fixed.region(spacing_mm, feature)[0], fixed.emphasis(spacing_mm, feature)
    level = moving.level(spacing_mm, feature)
    index = transform.indices(region.grid, level.grid)
    shared = weights * moving.counts(level.grid, index)
    if np.count_nonzero(shared) < FEWEST_POINTS:
        return Registration(transform, 0.0, 0.0, metric)
    samples = moving.interpolator(spacing_mm, feature).values(index).ravel()
    cost, _ = METRICS["correlation"].cost(region.array, shared, level.array)(samples)
    return Registration(transform, 1 - cost, float(shared.sum() / weights.sum()), metric)


def spacings_mm(fixed: Pyramid, moving: Pyramid) -> list[float]:
    """The voxel sizes of the levels, coarse to fine: doublings of the finest, and the level that is searched."""
    smaller_mm3 = min(fixed.volume_mm3, moving.volume_mm3)
    coarsest_mm = max(
        np.cbrt(smaller_mm3 / SEARCH_VOXELS), np.cbrt(max(fixed.volume_mm3, moving.volume_mm3) / SCENE_VOXELS)
    )
    # In thirds of an octave, so that regions of similar size share their levels.
    thirds = max(int(3 * np.log2(coarsest_mm / fixed.finest_mm)), 0)
    return [fixed.finest_mm * 2 ** (step / 3) for step in sorted({0, thirds, *range(0, thirds - 1, 3)}, reverse=True)]


def _place(
    fixed: Pyramid,
    moving: Pyramid,
    parameters: RegistrationParameters,
    mirrors: Sequence[bool],
    starts: Sequence[Array] | None,
) -> Array:
    """The linear part: refine each start a little, and the best one to the end."""
    metric = METRICS[parameters.metric]
    model = parameters.transform.replace("bspline", "affine")
    spacings = spacings_mm(fixed, moving)
    in_place, searched = False, starts is None
    if starts is None:
        tried = poses(fixed, spacings[0], metric.judges, parameters.search_degrees, mirrors)
        starts = search(fixed, moving, spacings[0], metric.judges, tried, max(STARTS, int(len(tried) ** 0.5) // 2))
        if in_place := False in mirrors and _overlaps_in_place(fixed, moving, spacings[0], metric.judges):
            starts = [*starts, np.eye(4)]

    rough = Metric(METRICS["correlation"].build, metric.judges, metric.judges)
    rough_model = "rigid" if model == "rigid" else "similarity"

    def settle(start: Array, spacing_mm: float) -> Registration:
        matrix = refine_linear(
            fixed, moving, spacing_mm, start, rough_model, rough, points=4000, iterations=10, tolerance=1e-3
        )
        return judge(fixed, moving, Transform(matrix), parameters.metric, spacing_mm)

    def finish(matrix: Array, spacings: Sequence[float]) -> Array:
        for spacing_mm in spacings:
            matrix = refine_linear(fixed, moving, spacing_mm, matrix, model, metric, iterations=parameters.iterations)
        return matrix

    settled, left = [settle(start, spacings[0]) for start in starts], spacings
    if searched and len(spacings) > 2 and max(each.merit for each in settled) < CLEAR_START:
        # The coarsest level shows little but the skin, which differs from one limb to the next.
        settled, left = [settle(each.moving_from_fixed.linear, spacings[1]) for each in settled], spacings[1:]
    matrix = finish(max(settled, key=lambda result: result.merit).moving_from_fixed.linear, left)
    if in_place and parameters.metric == "mutual-information":
        # Between contrasts, edges can lead away from scans that the scanner has aligned already.
        return max(matrix, finish(np.eye(4), spacings[-2:]), key=lambda each: information(fixed, moving, each))
    return matrix


def _overlaps_in_place(fixed: Pyramid, moving: Pyramid, spacing_mm: float, feature: Feature) -> bool:
    index = apply_affine(moving.grid.index_from_world, fixed.points(spacing_mm, feature, 300)[0])
    return bool(moving.grid.contains(index).mean() > LEAST_OVERLAP)


def _load(source: ImageLike, mask_source: ImageLike | None, name: str) -> tuple[Volume, Volume | None]:
    scan = load_scan(source, f"the {name} scan")
    if mask_source is None:
        return scan, None
    mask = load_labels(mask_source, f"the {name} mask")
    check_inside(mask, scan, f"the {name} mask")
    return scan, mask.trimmed()


def _finest_mm(fixed: Volume, moving: Volume, mask: Volume | None, asked_mm: float) -> float:
    largest_mm3 = max(fixed.grid.extent_mm.prod(), moving.grid.extent_mm.prod())
    least_mm = float(np.cbrt(largest_mm3 / MOST_LEVEL_VOXELS))
    if asked_mm and asked_mm < least_mm:
        raise InputError(
            f"resolution_mm must be at least {least_mm + 0.005:.2f} for scans of this size; found {asked_mm:g}."
        )
    region_mm3 = (mask or fixed).grid.extent_mm.prod()
    native_mm = max(fixed.grid.spacing_mm.min(), moving.grid.spacing_mm.min())
    return asked_mm or round(float(max(np.cbrt(region_mm3 / AUTOMATIC_VOXELS), native_mm, least_mm)), 3)
