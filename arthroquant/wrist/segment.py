"""Bones on a T1 scan: from the user's atlases where they fit, and otherwise from the built-in wrist."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.volume import Volume
from arthroquant.registration.transform import Transform
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.bones import CARPALS, without
from arthroquant.wrist.model.fit import fit_model
from arthroquant.wrist.multiatlas import fuse, register_atlases, well_fitted
from arthroquant.wrist.otsu import trim_to_marrow
from arthroquant.wrist.parameters import WristParameters

TRUSTED_QUALITY = 0.8  # Below this, an atlas may have put a bone partly on its neighbour.
SAME_BONE_DICE = 0.85


@dataclass(frozen=True)
class Segmentation:
    bones: LabelMap
    """A bone that could not be found is an empty segment."""
    atlas_from_scan: dict[str, Transform]
    checks: Mapping[str, Any]


def segment(scan: Volume, atlas_set: AtlasSet | None, parameters: WristParameters) -> Segmentation:
    found = _by_atlases(scan, atlas_set, parameters) if atlas_set else _by_model(scan)
    if parameters.otsu:
        return replace(found, bones=trim_to_marrow(found.bones, scan, parameters.otsu_window_mm))
    return found


def _by_model(scan: Volume) -> Segmentation:
    fit = fit_model(scan)
    return Segmentation(fit.carpals(scan.grid), {}, {"segmented by": "the built-in wrist", "model fit": fit.score})


def _by_atlases(scan: Volume, atlas_set: AtlasSet, parameters: WristParameters) -> Segmentation:
    fitted = register_atlases(scan, atlas_set.atlases, parameters)
    qualities = {f"{each.atlas.name} quality": each.registration.quality for each in fitted}
    model_helps = parameters.method != "thesis" and CARPALS.keys() <= atlas_set.segments.keys()
    if not (good := well_fitted(fitted)):
        if not model_helps:
            raise InputError("No atlas fits the T1 scan. Is it a wrist, and of the atlases' sequence?")
        model = _by_model(scan)  # Bones that it does not know stay empty.
        return Segmentation(replace(model.bones, segments=atlas_set.segments), {}, {**qualities, **model.checks})
    transforms = {each.atlas.name: each.registration.moving_from_fixed for each in good}
    bones, checks = fuse(scan, good, parameters), {**qualities, "segmented by": ", ".join(transforms)}
    if model_helps and max(qualities.values()) < TRUSTED_QUALITY:
        model = _by_model(scan)
        bones, replaced = _reconciled(bones, model.bones)
        checks |= {"model fit": model.checks["model fit"], "from the built-in wrist": ", ".join(replaced)}
    return Segmentation(bones, transforms, checks)


def _reconciled(atlases: LabelMap, model: LabelMap) -> tuple[LabelMap, list[str]]:
    """The atlases' bones, but the model's where the two differ; and the names of those.

    A smooth warp cannot slide one bone past the next, as a wrist in another posture needs. The model can.
    """
    differing = [value for value in CARPALS if dice(atlases.array == value, model.array == value) < SAME_BONE_DICE]
    array = np.where(model.mask(differing).array, model.array, without(atlases, differing).array)
    return replace(atlases, array=array), [CARPALS[value].key for value in differing]
