"""What the scans say about each voxel of the labelled bones, and which bones they cannot speak for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Array, Volume
from arthroquant.wrist.checks import Tissues, check_contrast, cut_bones, unsuppressed_bones
from arthroquant.wrist.clustering import edema_membership
from arthroquant.wrist.marrow import SURROUNDINGS_MM, judge_marrow
from arthroquant.wrist.parameters import WristParameters


@dataclass(frozen=True)
class Findings:
    evidence: Volume
    """In the box around the bones, a number that is high in edema."""
    relative_intensity: Mapping[int, float]
    faults: Mapping[int, str]
    """Why a bone gets no score."""


def examine(
    t1: Volume, views: Sequence[tuple[Volume, Array]], bones: LabelMap, parameters: WristParameters
) -> Findings:
    """`views` holds the fat-suppressed scans, each with its matrix from the T1. The first must show the whole bone."""
    post, post_from_t1 = views[0]
    around = bones.trimmed(2 * SURROUNDINGS_MM)
    faults = cut_bones(bones, post.grid, post_from_t1)
    on_t1 = resample(t1, around.grid, nearest=True).array
    on_post, seen = _aligned(post, around, post_from_t1)
    tissues = Tissues(on_t1, on_post, around, seen)
    check_contrast(tissues)

    def findings(evidence: Array, relative: Mapping[int, float], threshold: float) -> Findings:
        """The checks take the default threshold, so that moving the user's needs no new analysis."""
        spoilt = unsuppressed_bones(tissues, Volume(evidence > threshold, around.grid))
        return Findings(Volume(evidence, around.grid), relative, spoilt | faults)

    if parameters.method == "thesis":
        inside = (around.array > 0) & seen
        evidence = np.zeros(around.grid.shape, np.float32)
        evidence[inside] = edema_membership(
            on_t1[inside], on_post[inside], parameters.clusters, parameters.cluster_iterations
        )
        return findings(evidence, {}, WristParameters.membership_threshold)

    evidence, relative = judge_marrow(on_post, on_t1 / np.float32(tissues.fat_on_t1), around, seen)
    votes = seen.astype(np.float32)
    for scan, scan_from_t1 in views[1:]:
        # Judged on its own grid, since its slices are thick in another direction.
        grid = scan.grid.cropped(scan.grid.box_around(around.grid.moved(scan_from_t1).corners_mm))
        there = around.onto(grid, np.linalg.inv(scan_from_t1))
        pixels, everywhere = resample(scan, grid, nearest=True).array.astype(np.float32), np.ones(grid.shape, bool)
        on_t1 = resample(t1, grid, np.linalg.inv(scan_from_t1)).array
        check_contrast(Tissues(on_t1, pixels, there, everywhere), "the axial scan")
        theirs = judge_marrow(pixels, on_t1 / np.float32(tissues.fat_on_t1), there, everywhere)[0]
        evidence += resample(Volume(theirs, grid), around.grid, scan_from_t1).array * (around.array > 0)
        votes += resample(Volume(there.array > 0, grid), around.grid, scan_from_t1).array
    return findings(evidence / np.maximum(votes, 1), relative, WristParameters.edema_threshold)


def _aligned(scan: Volume, bones: LabelMap, scan_from_t1: Array) -> tuple[Array, Array]:
    """The scan on the bones' grid, and which voxels it covers."""
    seen = scan.grid.contains(bones.grid.points(scan.grid.index_from_world @ scan_from_t1))
    return resample(scan, bones.grid, scan_from_t1).array, seen
