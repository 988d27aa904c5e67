"""When scans cannot give a trustworthy edema score."""

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, rescale
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine

CUT = "cut by the field of view"
UNSUPPRESSED = "fat suppression failed here"
CUT_SECTION = 0.65  # A bone is cut if the scan's last slice holds this share of its largest cross-section.
LEAST_SEEN = 0.9
COARSE_MM = 1.0
BRIGHT_MARROW = 1.0  # Normal marrow over the tissue around the bones: above this, fat is not suppressed.
FAT_REACH_MM = 5.0
UNSUPPRESSED_FAT = 1.25  # Fat beside a bone over the lean tissue around the bones.


def cut_bones(bones: LabelMap, post: Grid, post_from_t1: Array) -> dict[int, str]:
    """The bones that either scan does not show whole."""
    faults = {}
    for value, box in enumerate(ndimage.find_objects(bones.array), 1):
        if box is None:
            continue
        bone = bones.array[box] == value
        for axis, (part, size) in enumerate(zip(box, bones.grid.shape, strict=True)):
            sections = bone.sum(axis=tuple({0, 1, 2} - {axis}))
            if max(sections[0] * (part.start == 0), sections[-1] * (part.stop == size)) > CUT_SECTION * sections.max():
                faults[value] = CUT
        index_from_box = post.index_from_world @ post_from_t1 @ bones.grid.cropped(box).world_from_index
        if post.contains(apply_affine(index_from_box, np.array(np.nonzero(bone), np.float32))).mean() < LEAST_SEEN:
            faults[value] = CUT
    return faults


class Tissues:
    """Both scans around the bones, at a voxel size that hides the noise."""

    def __init__(self, t1: Array, post: Array, bones: LabelMap, seen: Array) -> None:
        grid = bones.grid.with_spacing(np.maximum(bones.grid.spacing_mm, COARSE_MM))
        self.t1, self.post, covered = (rescale(Volume(each, bones.grid), grid).array for each in (t1, post, seen))
        self.bones = bones.onto(grid)
        inside = blur(self.bones.array > 0, np.maximum(1.0 / grid.spacing_mm, 0.5))
        self.marrow = (inside > 0.85 * inside.max()) & (covered > 0.99)
        self.outside = (inside < 0.1) & (covered > 0.99)
        self.near = self.outside & (blur(self.bones.array > 0, 2.5 / grid.spacing_mm) > 0.03)
        if not (self.marrow.any() and self.near.any()):
            raise InputError("The fat-suppressed scan does not show the bones and the tissue around them.")

    def marrow_ratio(self, scan: Array) -> float:
        """The darker part of the marrow, which edema spares, over the tissue around the bones."""
        return float(np.percentile(scan[self.marrow], 25) / max(np.median(scan[self.near]), 1e-12))


def check_contrast(tissues: Tissues, role: str = "the fat-suppressed scan") -> None:
    """Refuse a scan in which no marrow is dark."""
    if tissues.marrow_ratio(tissues.post) <= BRIGHT_MARROW:
        return
    if tissues.marrow_ratio(tissues.t1) <= BRIGHT_MARROW:
        raise InputError(f"The marrow is dark in the T1 scan and bright in {role}. Are the two swapped?")
    raise InputError(f"No labelled marrow is dark in {role}: its fat is not suppressed, or none of it is normal.")


def unsuppressed_bones(tissues: Tissues) -> dict[int, str]:
    """The bones beside which fat is bright: their marrow then looks edematous."""
    t1, post = tissues.t1, tissues.post
    if tissues.marrow_ratio(t1) <= BRIGHT_MARROW:
        return {}  # The T1 is fat-suppressed itself, and does not show where fat is.
    marrow = float(np.percentile(t1[tissues.marrow], 75))
    fat = (t1 > 0.85 * marrow) & (tissues.outside | tissues.marrow)
    lean = tissues.near & (t1 < 0.6 * marrow)
    if not (fat.any() and lean.any()):
        return {}
    bright = fat & (post > UNSUPPRESSED_FAT * np.median(post[lean]))
    failed, total = blur(np.array([bright, fat]), FAT_REACH_MM / tissues.bones.grid.spacing_mm)
    share = failed / (total + 0.01)
    return {
        value: UNSUPPRESSED
        for value in tissues.bones.values()
        if np.percentile(share[tissues.bones.array == value], 90) > 0.3
    }
