"""When scans cannot give a trustworthy edema score."""

import functools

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
FAT_REACH_MM, FAT_BESIDE_MM = 6.0, 4.0
UNEVEN_FAT = 1.8  # Over the scan's well suppressed fat.
STILL_FAT = 0.85  # Of fatty marrow's signal on the T1. Edema mostly has 0.45 to 0.7.
# Signal over that of the lean tissue around the bones. Suppressed fat lies below 1, and unsuppressed fat near 3.
BRIGHT_FAT = 1.7
DARK_MARROW, BRIGHT_MARROW = 0.85, 1.5
MARROW_OVER_FAT = 2.0  # On the fat-suppressed scan. Even red marrow stays below this.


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
        self.near = (
            (inside < 0.3)
            & (covered > 0.99)
            & (blur(self.bones.array > 0, np.maximum(1.6 / grid.spacing_mm, 0.5)) > 0.04)
        )
        if not (self.marrow.any() and self.near.any()):
            raise InputError("The fat-suppressed scan does not show the bones and the tissue around them.")

    def marrow_ratio(self, scan: Array) -> float:
        """The darker part of the marrow, which edema spares, over the tissue around the bones."""
        return float(np.percentile(scan[self.marrow], 25) / max(np.median(scan[self.near]), 1e-12))

    def bright_share(self, scan: Array) -> float:
        """Bright fat is widespread; bright fluid is not."""
        return float((scan[self.outside] > np.percentile(scan[self.outside], 99) / 2).mean())

    @functools.cached_property
    def fat(self) -> Array:
        """The fat outside the bones. There is none to see if the T1 is fat-suppressed itself."""
        t1 = self.t1
        if self.marrow_ratio(t1) <= DARK_MARROW:
            return np.zeros(t1.shape, bool)
        return np.asarray(
            self.outside & (t1 >= max(0.85 * np.percentile(t1[self.marrow], 75), np.percentile(t1[self.outside], 80)))
        )

    @property
    def fat_on_t1(self) -> float:
        return float(np.median(self.t1[self.fat])) if self.fat.any() else np.inf

    @property
    def lean_on_post(self) -> float:
        return float(np.percentile(self.post[self.near & (self.t1 <= np.median(self.t1[self.near]))], 75))


def check_contrast(tissues: Tissues, role: str = "the fat-suppressed scan") -> None:
    """Refuse a scan that shows no dark, normal marrow."""
    t1, post = tissues.t1, tissues.post
    if (ratio := tissues.marrow_ratio(post)) <= DARK_MARROW:
        return
    fat = tissues.fat
    if (ratio > BRIGHT_MARROW and not fat.any()) or tissues.bright_share(post) > 2.5 * tissues.bright_share(t1):
        raise InputError(f"Fat is dark in the T1 scan and bright in {role}. Are the two swapped?")
    if fat.any() and np.median(post[fat]) > BRIGHT_FAT * tissues.lean_on_post:
        raise InputError(f"Fat is bright in {role}: it is not fat-suppressed, or the suppression failed.")
    darker_marrow = np.percentile(post[tissues.marrow], 25)
    if ratio > BRIGHT_MARROW or (fat.any() and ratio > 1 and darker_marrow > MARROW_OVER_FAT * np.median(post[fat])):
        raise InputError(f"All labelled marrow is bright in {role}. Label a bone with normal marrow too, to compare.")


def unsuppressed_bones(tissues: Tissues, bright_marrow: Volume) -> dict[int, str]:
    """The bones in which badly suppressed fat hides edema, or passes for it.

    Uneven suppression is usual and does no harm, unless marrow that looks edematous is still fat on the T1.
    """
    if not (fat := tissues.fat).any():
        return {}
    grid, usual = tissues.bones.grid, np.percentile(tissues.post[fat], 25)
    bright = fat & (tissues.post > max(2 * usual, BRIGHT_FAT * tissues.lean_on_post))
    around, bright = blur(np.array([fat, bright]), FAT_REACH_MM / grid.spacing_mm)
    failed = bright > 0.35 * around + 0.002

    beside, signal = blur(np.array([fat, fat * tissues.post], np.float32), FAT_BESIDE_MM / grid.spacing_mm)
    lesions = rescale(bright_marrow, grid).array > 0.5
    fatty = tissues.t1 > STILL_FAT * np.percentile(tissues.t1[tissues.marrow], 75)
    feigned = lesions & fatty & (signal > UNEVEN_FAT * usual * beside)

    def is_spoilt(bone: Array) -> bool:
        return bool(failed[bone].mean() > 0.15 or feigned[bone].mean() > max(0.02, lesions[bone].mean() / 3))

    return {value: UNSUPPRESSED for value in tissues.bones.values() if is_spoilt(tissues.bones.array == value)}
