"""Bones from atlases: each is registered to the scan, and their labels are fused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.parallel import map_threads
from arthroquant.registration.carry import carry, mean_shares, vote
from arthroquant.registration.engine import Registration, align, deform
from arthroquant.registration.fusion import weighted_jointly
from arthroquant.registration.landmarks import fit_similarity
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.wrist.atlas import Atlas
from arthroquant.wrist.bones import centres_mm
from arthroquant.wrist.boundary import refine_boundaries
from arthroquant.wrist.parameters import WristParameters

SURE_PLACEMENT = 0.35  # Affine quality below which every pose is searched.
SCOUTS, FEWEST_LANDMARKS = 2, 4
QUALITY_RANGE = 0.12  # How far an atlas may fall behind the best.
LEAST_QUALITY = 0.6  # After the B-spline. An atlas in the wrong place stays below this.


@dataclass(frozen=True)
class FittedAtlas:
    atlas: Atlas
    registration: Registration
    """It maps the scan's points to the atlas's."""
    scan: Pyramid


def register_atlases(scan: Volume, atlases: Sequence[Atlas], parameters: WristParameters) -> list[FittedAtlas]:
    levels = Pyramid(scan, parameters.resolution_mm)
    settings = RegistrationParameters(
        metric="local-correlation",
        control_spacing_mm=parameters.control_spacing_mm,
        stiffness=parameters.stiffness,
        iterations=parameters.iterations,
    )

    def place(atlas: Atlas, degrees: float) -> Registration:
        prepared = atlas.prepared(parameters.resolution_mm)[0]
        return align(prepared, levels, replace(settings, search_degrees=degrees), mirrors=(False, True))

    # Two atlases look for the wrist. Every other starts where its bones cover those of the one that found it.
    for degrees in (settings.search_degrees, 180):
        scouts = zip(map_threads(partial(place, degrees=degrees), atlases[:SCOUTS]), atlases, strict=False)
        best, scout = max(scouts, key=lambda entry: entry[0].merit)
        if best.quality >= SURE_PLACEMENT:
            break

    def fit(atlas: Atlas) -> FittedAtlas:
        prepared = atlas.prepared(parameters.resolution_mm)[0]
        assert prepared.mask is not None
        scan_from_atlas = best.moving_from_fixed.linear
        if atlas is not scout:
            starts = [
                scan_from_atlas @ fit_similarity(centres_mm(atlas.bones), centres_mm(scout.bones), mirror=each)
                for each in (False, True)
            ]
            few = len(atlas.bones.segments) < FEWEST_LANDMARKS
            placed = align(prepared, levels, settings, mirrors=(False, True), starts=None if few else starts)
            scan_from_atlas = placed.moving_from_fixed.linear
        region = levels.within(prepared.mask.moved(scan_from_atlas))
        warped = deform(
            region, prepared.within(None), np.linalg.inv(scan_from_atlas), replace(settings, metric=parameters.metric)
        )
        return FittedAtlas(atlas, warped, levels)

    return map_threads(fit, atlases)


def well_fitted(fitted: Sequence[FittedAtlas]) -> list[FittedAtlas]:
    """Without the atlases that failed to register."""
    least = max(LEAST_QUALITY, max(each.registration.quality for each in fitted) - QUALITY_RANGE)
    return [each for each in fitted if each.registration.quality >= least]


def fuse(scan: Volume, fitted: Sequence[FittedAtlas], parameters: WristParameters) -> LabelMap:
    prepared = [each.atlas.prepared(parameters.resolution_mm) for each in fitted]
    transforms = [each.registration.moving_from_fixed for each in fitted]
    carried = map_threads(lambda at: carry(prepared[at][1], transforms[at], scan.grid), range(len(fitted)))
    if parameters.fusion == "joint" or (parameters.fusion == "auto" and parameters.method != "thesis"):
        carried = weighted_jointly(fitted[0].scan, [levels for levels, _ in prepared], transforms, carried)
    if parameters.method != "thesis":
        carried = [refine_boundaries(mean_shares(carried, scan.grid, 1.0), scan)]
    return vote(carried, scan.grid, fitted[0].atlas.bones.segments)
