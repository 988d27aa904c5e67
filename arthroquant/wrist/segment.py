"""Bones from atlases: each is registered to the scan, and they vote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import map_threads
from arthroquant.registration.carry import carry, vote
from arthroquant.registration.engine import Registration, align, deform
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.wrist.atlas import Atlas, AtlasSet
from arthroquant.wrist.parameters import WristParameters

SURE_PLACEMENT = 0.45  # Affine quality below which every pose is searched.
LEAST_QUALITY = 0.7  # After the B-spline. An atlas in the wrong place stays below this.


@dataclass(frozen=True)
class Segmentation:
    bones: LabelMap
    registrations: Mapping[str, Registration]
    """By atlas name. Each maps the scan's points to the atlas's."""


def segment(scan: Volume, atlas_set: AtlasSet, parameters: WristParameters) -> Segmentation:
    levels = Pyramid(scan, parameters.resolution_mm)
    settings = RegistrationParameters(
        metric="local-correlation",
        control_spacing_mm=parameters.control_spacing_mm,
        stiffness=parameters.stiffness,
        iterations=parameters.iterations,
    )

    def fit(entry: tuple[Atlas, Array]) -> Registration:
        atlas, scan_from_atlas = entry
        prepared = atlas.prepared(parameters.resolution_mm)[0]
        assert prepared.mask is not None
        region = levels.within(prepared.mask.moved(scan_from_atlas))
        return deform(region, prepared.within(None), np.linalg.inv(scan_from_atlas), settings)

    fitted = map_threads(fit, zip(atlas_set.atlases, _placements(levels, atlas_set.atlases, settings), strict=True))
    good = [
        (atlas, result)
        for atlas, result in zip(atlas_set.atlases, fitted, strict=True)
        if result.quality >= LEAST_QUALITY
    ]
    if not good:
        raise InputError("No atlas fits the T1 scan. Is it a wrist, and of the atlases' sequence?")
    carried = map_threads(
        lambda entry: carry(entry[0].prepared(parameters.resolution_mm)[1], entry[1].moving_from_fixed, scan.grid), good
    )
    registrations = {atlas.name: result for atlas, result in zip(atlas_set.atlases, fitted, strict=True)}
    return Segmentation(vote(carried, scan.grid, atlas_set.segments), registrations)


def _placements(scan: Pyramid, atlases: Sequence[Atlas], settings: RegistrationParameters) -> list[Array]:
    def place(atlas: Atlas) -> Array:
        prepared = atlas.prepared(scan.finest_mm)[0]
        result = align(prepared, scan, settings, mirrors=(False, True))
        if result.quality < SURE_PLACEMENT:
            wide = align(prepared, scan, replace(settings, search_degrees=180), mirrors=(False, True))
            result = max(result, wide, key=lambda each: each.merit)
        return result.moving_from_fixed.linear

    return map_threads(place, atlases)
