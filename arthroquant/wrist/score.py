"""One wrist exam, from scans to scores. The command line, Slicer and batches all call `score_wrist`."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike, load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import stated_side
from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.transform import Transform
from arthroquant.study.tables import Row
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.bones import load_bones
from arthroquant.wrist.edema import BoneScore, edema_evidence, find_edema
from arthroquant.wrist.motion import align_post, check_same_exam
from arthroquant.wrist.otsu import trim_to_marrow
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.segment import segment


@dataclass(frozen=True)
class WristResult:
    t1: Volume
    post: Volume
    bones: LabelMap
    edema: LabelMap
    scores: list[BoneScore]
    evidence: Volume
    """What the edema threshold is applied to, in the box around the bones."""
    post_from_t1: Array
    atlas_from_t1: dict[str, Transform]
    parameters: WristParameters
    checks: dict[str, Any]
    inputs: dict[str, str]

    @property
    def rows(self) -> list[Row]:
        return [asdict(score) for score in self.scores]

    def thresholded(self, parameters: WristParameters) -> "WristResult":
        """The result under other thresholds and filters, from the same evidence."""
        edema, scores = find_edema(self.evidence, self.bones, parameters)
        return replace(self, edema=edema, scores=scores, parameters=parameters)


def score_wrist(
    t1: ImageLike,
    post: ImageLike,
    parameters: WristParameters | None = None,
    *,
    atlas: AtlasSet | PathLike | None = None,
    bones: ImageLike | None = None,
    side: str | None = None,
    post_from_t1: Array | None = None,
    progress: Progress = silent,
) -> WristResult:
    """Segment the bones of a T1 scan, or take them from `bones`, and measure their edema on `post`.

    `post` is any fat-suppressed, fluid-bright scan. With `post_from_t1`, a 4 x 4 matrix from an earlier result,
    the two scans are not aligned again.
    """
    parameters = parameters or WristParameters()
    if atlas is not None and bones is not None:
        raise InputError("Give an atlas set or bone labels, not both.")
    progress(0.0, "Reading the scans")
    t1, post = map_threads(lambda entry: load_scan(*entry), [(t1, "the T1 scan"), (post, "the fat-suppressed scan")])
    check_same_exam(t1, post)
    known_side = stated_side(side, t1, "the T1 scan")
    inputs = {"t1": t1.fingerprint(), "post": post.fingerprint()}
    checks: dict[str, Any] = {"side": known_side}
    atlas_from_t1 = {}

    with serial_blas():
        if bones is not None:
            labels = load_bones(bones, t1)
            inputs["bones"] = labels.fingerprint()
        elif atlas is None:
            raise InputError("Give an atlas set or bone labels.")
        else:
            progress(0.1, "Registering the atlases")
            atlas_set = atlas if isinstance(atlas, AtlasSet) else AtlasSet.load(atlas)
            inputs |= atlas_set.fingerprints()
            found = segment(t1, atlas_set, parameters)
            labels = trim_to_marrow(found.bones, t1, parameters.otsu_window_mm) if parameters.otsu else found.bones
            for name, registration in found.registrations.items():
                atlas_from_t1[name], checks[f"{name} quality"] = registration.moving_from_fixed, registration.quality
        if post_from_t1 is None:
            progress(0.7, "Aligning the two scans")
            motion = align_post(t1, post, labels)
            post_from_t1, checks["alignment quality"] = motion.moving_from_fixed.linear, motion.quality
        progress(0.85, "Measuring edema")
        evidence = edema_evidence(t1, post, labels, post_from_t1, parameters)
        edema, scores = find_edema(evidence, labels, parameters)
    return WristResult(
        t1, post, labels, edema, scores, evidence, post_from_t1, atlas_from_t1, parameters, checks, inputs
    )
