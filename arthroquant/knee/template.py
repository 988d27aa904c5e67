"""The mean knee of a cohort: its mean pose, size, shape and picture, whichever knee it was started from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from arthroquant.imaging.resample import grown, resample, rescale
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, Array, Grid, Volume, affine
from arthroquant.knee.parameters import KneeParameters
from arthroquant.parallel import map_threads
from arthroquant.registration.engine import Registration, align, deform, judge, spacings_mm
from arthroquant.registration.linear import refine_linear
from arthroquant.registration.metrics import METRICS
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.search import poses, search
from arthroquant.registration.transform import Transform, Warp

JOINT_MM = 12.0  # Tissue this near to the cartilage takes part in registration; skin and muscle would mislead it.
BORDER_MM = 10.0  # The image reaches this much further, so that the joint may move in it.
FIT_TO_AVERAGE = 0.7  # A knee below this share of the median merit is left out of a mean.
USUAL_DEGREES, SURELY_PLACED = 15.0, 0.55  # The coil holds a knee straight; the wide search is for a lower merit.
SIZES, MOST_SQUASHED = (0.87, 1.0, 1.15), 1.35
LINEAR = RegistrationParameters(transform="affine", metric="local-correlation")


def levels_of(scan: Volume, resolution_mm: float, mask: Volume | None = None) -> Pyramid:
    """Levels of the square root of a scan: next to bright cartilage, the faint edge of bone would hardly count."""
    scan = scan.trimmed()  # Padding with zeros is no part of the field of view.
    small = rescale(scan, scan.grid.standard().with_spacing(resolution_mm))
    floor = min(float(np.percentile(small.array[::3, ::3, ::3], 1)), 0)
    return Pyramid(Volume(np.sqrt(np.maximum(small.array - floor, 0)), small.grid), resolution_mm, mask)


def upright_grid(mask: Volume, margin_mm: float, spacing_mm: float) -> Grid:
    """A grid with the world's axes around a mask."""
    corners = mask.trimmed().grid.corners_mm
    shape = np.ceil((np.ptp(corners, axis=1)[::-1] + 2 * margin_mm) / spacing_mm - 1e-3)
    return Grid.around(corners.mean(axis=1), shape, np.eye(3)[::-1] * spacing_mm)


def near(mask: Volume, margin_mm: float, grid: Grid) -> Volume:
    """The voxels of a grid within a margin of a mask, which may be thinner than they are."""
    fine = upright_grid(mask, margin_mm + 1, 1.0)
    return resample(grown(resample(mask, fine, nearest=True), margin_mm), grid, nearest=True)


@dataclass(frozen=True, eq=False)
class Template:
    """An image that knees are aligned to: one knee at first, and then their mean."""

    image: Volume
    joint: Volume
    side: Side
    parameters: KneeParameters

    @classmethod
    def around(cls, image: Volume, cartilage: Volume, side: Side, parameters: KneeParameters) -> "Template":
        """The part of an image that holds the joint."""
        grid = upright_grid(cartilage, JOINT_MM + BORDER_MM, parameters.resolution_mm)
        smooth = rescale(image, image.grid.with_spacing(parameters.resolution_mm / 1.5))
        return cls(resample(smooth, grid), near(cartilage, JOINT_MM, grid), side, parameters)

    @functools.cached_property
    def levels(self) -> Pyramid:
        return levels_of(self.image, self.parameters.resolution_mm, self.joint)

    def place(self, knee: Pyramid, side: Side, start: Array | None = None) -> Registration:
        """The affine map from the template's points to a knee's, mirroring a knee of the other side."""
        if start is not None:
            return align(self.levels, knee, LINEAR, starts=[start])
        mirrors = (side is not self.side,)
        found = align(self.levels, knee, replace(LINEAR, search_degrees=USUAL_DEGREES), mirrors=mirrors)
        if found.merit >= SURELY_PLACED:
            return found
        tried = [found, align(self.levels, knee, LINEAR, mirrors=mirrors), *self._closely_sought(knee, mirrors)]
        return max(tried, key=lambda each: (_is_knee_shaped(each.moving_from_fixed.linear), each.merit))

    def _closely_sought(self, knee: Pyramid, mirrors: Sequence[bool]) -> list[Registration]:
        """A search on a finer level, where thin or faint cartilage still shows, and at several sizes."""
        spacing_mm, metric = spacings_mm(self.levels, knee)[-2:][0], METRICS[LINEAR.metric]
        turns = poses(self.levels, spacing_mm, Feature.LOCAL, USUAL_DEGREES, mirrors)
        starts = search(self.levels, knee, spacing_mm, Feature.LOCAL, np.concatenate([turns * s for s in SIZES]), 4)
        found = [refine_linear(self.levels, knee, spacing_mm, at, "similarity", metric, points=4000) for at in starts]
        return [judge(self.levels, knee, Transform(matrix), LINEAR.metric) for matrix in found]

    def bend(self, knee: Pyramid, placed: Registration) -> Registration:
        metric = "mutual-information" if self.parameters.method == "thesis" else LINEAR.metric
        settings = replace(LINEAR, metric=metric, control_spacing_mm=self.parameters.control_spacing_mm)
        bent = deform(self.levels, knee, placed.moving_from_fixed.linear, settings)
        return bent if metric == LINEAR.metric else judge(self.levels, knee, bent.moving_from_fixed, LINEAR.metric)

    def as_other_side(self, knee: Pyramid, placed: Registration) -> Registration:
        """The same knee, placed as if its side had been stated wrongly."""
        centre = self.joint.trimmed().grid.centre_mm
        flip = affine(MIRROR[:3, :3], centre - MIRROR[:3, :3] @ centre)
        return self.place(knee, self.side, placed.moving_from_fixed.linear @ flip)

    def averaged(self, knees: Sequence[Pyramid], found: Sequence[Registration]) -> "Template":
        """The mean of aligned knees, moved to where their warps, or else their matrices, average to none."""
        kept = well_aligned(found)
        transforms, grid, joint = [found[at].moving_from_fixed for at in kept], self.image.grid, self.joint
        if warps := [each.warp for each in transforms if each.warp]:
            mean = np.mean([warp.coefficients_mm for warp in warps], axis=0)
            transforms = [
                Transform(each.linear, Warp(warp.coefficients_mm - mean, warp.control))
                for each, warp in zip(transforms, warps, strict=True)
            ]
        else:
            old_from_new = np.linalg.inv(_mean_matrix([each.linear for each in transforms], grid.centre_mm))
            transforms = [Transform(each.linear @ old_from_new) for each in transforms]
            joint = resample(joint, grid, old_from_new, nearest=True)
        roots = [knees[at].level(knees[at].finest_mm, Feature.INTENSITY) for at in kept]
        carried = map_threads(lambda pair: pair[0].resample(pair[1], grid).array, zip(transforms, roots, strict=True))
        return replace(self, image=Volume(mean_of(carried) ** 2, grid), joint=joint)


def _is_knee_shaped(linear: Array) -> bool:
    """A template that is squashed flat fits any straight edge."""
    longest, _, shortest = np.linalg.svd(linear[:3, :3], compute_uv=False)
    return bool(longest < MOST_SQUASHED * shortest and shortest > 0.5 and longest < 2)


def well_aligned(found: Sequence[Registration]) -> list[int]:
    least = FIT_TO_AVERAGE * max(np.median([each.merit for each in found]), 0)
    return [at for at, each in enumerate(found) if each.merit >= least] or [0]


def mean_of(images: Sequence[Array]) -> Array:
    """The mean of images, each scaled to a mean of 1. Where an image is 0 it has no field of view."""
    total = sum(image * np.float32(np.count_nonzero(image) / (abs(image).sum() or 1)) for image in images)
    return np.asarray(total / np.maximum(sum(image != 0 for image in images), 1), np.float32)


def _mean_matrix(matrices: Sequence[Array], centre_mm: Array) -> Array:
    """The mean turn and stretch about a centre, without mirroring. The logarithm keeps turns from shrinking it."""
    unmirrored = [(MIRROR @ matrix if np.linalg.det(matrix) < 0 else matrix)[:3, :3] for matrix in matrices]
    mean = linalg.expm(np.mean([linalg.logm(matrix).real for matrix in unmirrored], axis=0))
    return affine(mean, centre_mm - mean @ centre_mm)
