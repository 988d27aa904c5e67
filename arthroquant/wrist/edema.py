"""Edema in labelled bones. The evidence per voxel is kept, so that a new threshold needs no new analysis."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, Volume
from arthroquant.wrist.bones import EDEMA_SEGMENT
from arthroquant.wrist.clustering import edema_membership, without_flat_patches
from arthroquant.wrist.parameters import WristParameters


@dataclass(frozen=True)
class BoneScore:
    bone: str
    volume_mm3: float | None
    edema_percent: float | None
    edema_mm3: float | None
    reason: str = ""
    """Why a value is missing."""


def edema_evidence(
    t1: Volume, post: Volume, bones: LabelMap, post_from_t1: Array, parameters: WristParameters
) -> Volume:
    """For each voxel in the box around the bones, a number that is high in edema."""
    bones = bones.trimmed()
    inside = bones.array > 0
    evidence = np.zeros(bones.grid.shape, np.float32)
    evidence[inside] = edema_membership(
        resample(t1, bones.grid, nearest=True).array[inside],
        resample(post, bones.grid, post_from_t1).array[inside],
        parameters.clusters,
        parameters.cluster_iterations,
    )
    return Volume(evidence, bones.grid)


def find_edema(evidence: Volume, bones: LabelMap, parameters: WristParameters) -> tuple[LabelMap, list[BoneScore]]:
    """The edema on the bones' grid, and one score per bone."""
    box, grid = bones.grid.box_around(evidence.grid.corners_mm), bones.grid
    labels, edema = bones.array[box], np.zeros(grid.shape, np.uint8)
    parts = dict(enumerate(ndimage.find_objects(labels), 1))
    scores = []
    for value, segment in bones.segments.items():
        if (part := parts.get(value)) is None:
            scores.append(BoneScore(segment.key, None, None, None, "not found"))
            continue
        bone = labels[part] == value
        found = bone & (evidence.array[part] > parameters.membership_threshold)
        found = without_flat_patches(found, grid.spacing_mm, parameters.flatness_limit)
        found = without_specks(found, parameters.speck_mm3 / grid.voxel_mm3)
        edema[box][part] |= found
        size, amount = int(bone.sum()), int(found.sum())
        scores.append(BoneScore(segment.key, size * grid.voxel_mm3, 100 * amount / size, amount * grid.voxel_mm3))
    return LabelMap(edema, grid, {1: EDEMA_SEGMENT}), scores


def without_specks(mask: Array, voxels: float) -> Array:
    patches = ndimage.label(mask)[0]
    return np.asarray(mask & (np.bincount(patches.ravel()) > voxels)[patches])
