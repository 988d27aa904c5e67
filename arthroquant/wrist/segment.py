"""Bones on a T1 scan: from the user's atlases where they fit, and otherwise from the built-in wrist."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.registration.transform import Transform
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.fit import fit_model
from arthroquant.wrist.multiatlas import fuse, register_atlases, well_fitted
from arthroquant.wrist.otsu import trim_to_marrow
from arthroquant.wrist.parameters import WristParameters


@dataclass(frozen=True)
class Segmentation:
    bones: LabelMap
    """A bone that could not be found is an empty segment."""
    atlas_from_scan: dict[str, Transform]
    checks: Mapping[str, Any]


def segment(scan: Volume, atlas_set: AtlasSet | None, parameters: WristParameters) -> Segmentation:
    checks: dict[str, Any] = {}
    transforms, bones = {}, None
    if atlas_set:
        fitted = register_atlases(scan, atlas_set.atlases, parameters)
        checks = {f"{each.atlas.name} quality": each.registration.quality for each in fitted}
        if good := well_fitted(fitted):
            transforms = {each.atlas.name: each.registration.moving_from_fixed for each in good}
            bones, checks["segmented by"] = fuse(scan, good, parameters), ", ".join(transforms)
        elif parameters.method == "thesis" or atlas_set.segments != CARPALS:
            raise InputError("No atlas fits the T1 scan. Is it a wrist, and of the atlases' sequence?")
    if bones is None:
        fit = fit_model(scan)
        bones = fit.carpals(scan.grid)
        checks |= {"segmented by": "the built-in wrist", "model fit": fit.score}
    if parameters.otsu:
        bones = trim_to_marrow(bones, scan, parameters.otsu_window_mm)
    return Segmentation(bones, transforms, checks)
