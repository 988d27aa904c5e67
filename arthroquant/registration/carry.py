"""Carrying labels through a transform, as the share of each voxel that each label covers."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap, Segment
from arthroquant.imaging.volume import Box, Grid, Volume, apply_affine
from arthroquant.registration.transform import Transform

Shares = Mapping[int, Volume]
"""For each label, numbers from 0 to 1 on a crop of one grid."""


def shares_of(labels: LabelMap) -> dict[int, Volume]:
    """Each label as a mask with a rim of background."""
    shares = {}
    for value, box in enumerate(ndimage.find_objects(labels.array), 1):
        if box is not None:
            part = labels.cropped(tuple(slice(max(edge.start - 2, 0), edge.stop + 2) for edge in box))
            shares[value] = Volume((part.array == value).astype(np.float32), part.grid)
    return shares


def carry(shares: Shares, shares_from_grid: Transform, grid: Grid) -> dict[int, Volume]:
    """Interpolate each label on the part of `grid` where it lands. Labels that miss the grid are left out."""
    carried = {}
    for value, share in shares.items():
        part = grid.cropped(_landing(share.grid, shares_from_grid, grid))
        if all(part.shape):
            moved = shares_from_grid.resample(share, part)
            if moved.array.any():
                carried[value] = moved.trimmed()
    return carried


def _landing(source: Grid, source_from_grid: Transform, grid: Grid) -> Box:
    """The box of `grid` that maps into `source`."""
    corners_mm = apply_affine(np.linalg.inv(source_from_grid.linear), source.corners_mm)
    if source_from_grid.warp is None:
        return grid.box_around(corners_mm)
    # No point moves further than a control point does, and none is missed between points one cell apart.
    step_mm = float(source.extent_mm.min()) / 6
    reach = grid.cropped(grid.box_around(corners_mm, float(abs(source_from_grid.warp.coefficients_mm).max()) * 3**0.5))
    if not all(reach.shape):
        return grid.box_around(corners_mm)
    coarse = reach.with_spacing(step_mm)
    hits = source.contains(source_from_grid.indices(coarse, source))
    return grid.box_around(coarse.points()[:, hits] if hits.any() else corners_mm, step_mm)


def mean_shares(carried: Sequence[Shares], grid: Grid, margin_mm: float = 0.0) -> dict[int, Volume]:
    """Each label's mean share over the atlases, with a margin of background."""
    means = {}
    for value in sorted({value for shares in carried for value in shares}):
        parts = [shares[value] for shares in carried if value in shares]
        around = grid.cropped(grid.box_around(np.hstack([part.grid.corners_mm for part in parts]), margin_mm))
        total = np.zeros(around.shape, np.float32)
        for part in parts:
            total[around.box_around(part.grid.corners_mm)] += part.array
        means[value] = Volume(total / len(carried), around)
    return means


def vote(carried: Sequence[Shares], grid: Grid, segments: Mapping[int, Segment]) -> LabelMap:
    """Each voxel takes the label, or background, with the largest mean share."""
    winner = np.zeros(grid.shape, np.min_scalar_type(max(segments)))
    best, labelled = np.zeros((2, *grid.shape), np.float32)
    for value, share in mean_shares(carried, grid).items():
        box = grid.box_around(share.grid.corners_mm)
        winner[box][share.array > best[box]] = value
        np.maximum(best[box], share.array, out=best[box])
        labelled[box] += share.array
    winner[best <= 1 - labelled] = 0
    return LabelMap(winner, grid, segments)
