"""From evidence per voxel to scores per bone. The evidence is kept, so that a new threshold needs no new analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Array
from arthroquant.study.tables import Cell
from arthroquant.wrist.bones import EDEMA_SEGMENT
from arthroquant.wrist.clustering import without_flat_patches
from arthroquant.wrist.evidence import Findings
from arthroquant.wrist.parameters import WristParameters

NOT_SEGMENTED = "not segmented"


@dataclass(frozen=True)
class BoneScore:
    bone: str
    volume_mm3: float | None = None
    edema_percent: float | None = None
    edema_mm3: float | None = None
    relative_intensity: float | None = None
    """The mean signal of the bone's marrow over that of normal marrow."""
    grade: int | None = None
    """0 below the floor; then 1, 2 and 3 by thirds of the bone, as RAMRIS has it."""
    reason: str = ""
    """Why the values are missing."""


def find_edema(findings: Findings, bones: LabelMap, parameters: WristParameters) -> tuple[LabelMap, list[BoneScore]]:
    """The edema on the bones' grid, and one score per bone."""
    evidence, grid = findings.evidence, bones.grid
    box = grid.box_around(evidence.grid.corners_mm)
    labels, edema = bones.array[box], np.zeros(grid.shape, np.uint8)
    parts = dict(enumerate(ndimage.find_objects(labels), 1))
    scores = []
    for value, segment in bones.segments.items():
        if (part := parts.get(value)) is None or value in findings.faults:
            scores.append(BoneScore(segment.key, reason=findings.faults.get(value, NOT_SEGMENTED)))
            continue
        bone = labels[part] == value
        if parameters.method == "thesis":
            found = bone & (evidence.array[part] > parameters.membership_threshold)
            found = without_flat_patches(found, grid.spacing_mm, parameters.flatness_limit)
        else:
            found = bone & (evidence.array[part] > parameters.edema_threshold)
        found = without_specks(found, parameters.speck_mm3 / grid.voxel_mm3)
        edema[box][part] |= found
        size, amount = int(bone.sum()), int(found.sum())
        percent = 100 * amount / size
        grade = 0 if percent < parameters.grade_floor_percent else -(-3 * amount // size)
        relative = findings.relative_intensity.get(value)
        scores.append(BoneScore(segment.key, size * grid.voxel_mm3, percent, amount * grid.voxel_mm3, relative, grade))
    return LabelMap(edema, grid, {1: EDEMA_SEGMENT}), scores


def total_of(scores: Sequence[BoneScore]) -> dict[str, Cell]:
    """All bones together; missing if any of them is. The sum of grades is not a RAMRIS score."""
    names = ("volume_mm3", "edema_percent", "edema_mm3", "grade_sum")
    if missing := [score.bone for score in scores if score.reason]:
        return {"bones": len(scores), **dict.fromkeys(names), "reason": f"no score for {', '.join(missing)}"}
    volume, edema, grades = (
        sum(getattr(score, name) for score in scores) for name in ("volume_mm3", "edema_mm3", "grade")
    )
    figures = dict(zip(names, (volume, 100 * edema / volume, edema, grades), strict=True))
    return {"bones": len(scores), **figures, "reason": ""}


def without_specks(mask: Array, voxels: float) -> Array:
    patches = ndimage.label(mask)[0]
    return np.asarray(mask & (np.bincount(patches.ravel()) > voxels)[patches])
