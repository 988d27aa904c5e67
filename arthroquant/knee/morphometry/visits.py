"""A later visit, measured in the regions of the first."""

from dataclasses import replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.resample import grown
from arthroquant.imaging.volume import Array, Volume, apply_affine
from arthroquant.knee.morphometry.plates import Articular
from arthroquant.knee.morphometry.surface import Layers, smoothed
from arthroquant.registration.engine import align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

RESOLUTION_MM = 1.0
NEAR_MM = 18.0  # Bone this near to the cartilage is aligned. Further off, each scan cuts the shaft elsewhere.
MOST_MISFIT_MM = 0.6


def follow(baseline: Articular, layers: Layers) -> tuple[Articular, float]:
    """The baseline's chart and regions on a later scan of the same bone, and how far the two surfaces lie apart."""
    if (layers.bone is None) != (baseline.layers.bone is None):
        raise InputError(f"The bone under the {layers.name} is labelled at one visit only.")
    chart = baseline.chart.moved(_later_from_baseline(baseline.layers, layers))
    surface, thickness_mm = layers.under(chart)
    apart_mm = abs(surface.depth_mm - baseline.surface.depth_mm)[baseline.thickness_mm > 0]
    misfit_mm = float(np.median(np.nan_to_num(apart_mm, nan=np.inf)))
    return replace(baseline, layers=layers, chart=chart, surface=surface, thickness_mm=thickness_mm), misfit_mm


def check_same_knee(misfits_mm: list[float]) -> None:
    if (misfit_mm := float(np.mean(misfits_mm))) > MOST_MISFIT_MM:
        raise InputError(
            f"The joint surfaces lie {misfit_mm:.1f} mm from the baseline's after alignment. "
            "Is it the same knee, segmented in the same way?"
        )


def _later_from_baseline(baseline: Layers, later: Layers) -> Array:
    """Each bone moves on its own, as the knee is bent differently at each visit."""
    fixed, moving = (layers.bone or smoothed(layers.cartilage) for layers in (baseline, later))
    grid = fixed.grid.with_spacing(3.0)
    seeds = np.zeros(grid.shape, bool)
    index = np.rint(apply_affine(grid.index_from_world, baseline.cartilage_points_mm)).astype(int)
    seeds[tuple(index[:, grid.contains(index)])] = True
    settings = RegistrationParameters(transform="rigid", metric="correlation", search_degrees=20)
    levels = Pyramid(fixed, RESOLUTION_MM, grown(Volume(seeds, grid), NEAR_MM)), Pyramid(moving, RESOLUTION_MM)
    return align(*levels, settings).moving_from_fixed.linear
