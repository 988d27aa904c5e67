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
from arthroquant.wrist.bones import load_bones, near_joint
from arthroquant.wrist.edema import BoneScore, find_edema, total_of
from arthroquant.wrist.evidence import Findings, examine
from arthroquant.wrist.motion import align_to_t1, check_same_exam
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.segment import segment
from arthroquant.wrist.sequence import sequence_of

ROLES = {"t1": "the T1 scan", "post": "the fat-suppressed scan", "axial": "the axial scan"}


@dataclass(frozen=True)
class WristResult:
    t1: Volume
    post: Volume
    bones: LabelMap
    edema: LabelMap
    scores: list[BoneScore]
    findings: Findings
    post_from_t1: Array
    axial_from_t1: Array | None
    atlas_from_t1: dict[str, Transform]
    parameters: WristParameters
    checks: dict[str, Any]
    inputs: dict[str, str]

    @property
    def evidence(self) -> Volume:
        """What the edema threshold is applied to, in the box around the bones."""
        return self.findings.evidence

    @property
    def rows(self) -> list[Row]:
        return [asdict(score) for score in self.scores]

    @property
    def total(self) -> Row:
        return {"sequence": self.checks["sequence"], **total_of(self.scores)}

    def thresholded(self, parameters: WristParameters) -> "WristResult":
        """The result under other thresholds and filters, from the same evidence."""
        if parameters.method != self.parameters.method:
            raise InputError("Another method needs a new analysis.")
        edema, scores = find_edema(self.findings, self.bones, parameters)
        return replace(self, edema=edema, scores=scores, parameters=parameters)


def score_wrist(
    t1: ImageLike,
    post: ImageLike,
    parameters: WristParameters | None = None,
    *,
    atlas: AtlasSet | PathLike | None = None,
    bones: ImageLike | None = None,
    side: str | None = None,
    axial: ImageLike | None = None,
    post_from_t1: Array | None = None,
    axial_from_t1: Array | None = None,
    progress: Progress = silent,
) -> WristResult:
    """Measure the edema of each bone on `post`, which is any fat-suppressed, fluid-bright scan.

    The bones are found on the T1 scan by the built-in wrist or an `atlas` set, or are given as `bones`. `axial` is a
    second fat-suppressed scan. With a 4 x 4 matrix from an earlier result, a scan is not aligned to the T1 again.
    """
    parameters = parameters or WristParameters()
    if atlas is not None and bones is not None:
        raise InputError("Give an atlas set or bone labels, not both.")
    if axial is not None and parameters.method == "thesis":
        raise InputError("The thesis method cannot use an axial scan.")
    progress(0.0, "Reading the scans")
    sources = {"t1": t1, "post": post} | ({} if axial is None else {"axial": axial})
    scans = dict(zip(sources, map_threads(lambda name: load_scan(sources[name], ROLES[name]), sources), strict=True))
    inputs = {name: scan.fingerprint() for name, scan in scans.items()}
    for name, scan in scans.items():
        side = stated_side(side, scan, ROLES[name])
        check_same_exam(scans["t1"], scan, ROLES[name])
    t1 = scans.pop("t1")
    checks: dict[str, Any] = {"side": side, "sequence": sequence_of(scans["post"], parameters)}
    atlas_from_t1 = {}

    with serial_blas():
        if bones is not None:
            labels = load_bones(bones, t1)
            inputs["bones"] = labels.fingerprint()
        else:
            progress(0.1, "Finding the bones")
            atlas_set = AtlasSet.load(atlas) if not isinstance(atlas, AtlasSet | None) else atlas
            inputs |= atlas_set.fingerprints() if atlas_set else {}
            found = segment(t1, atlas_set, parameters)
            labels, atlas_from_t1 = found.bones, found.atlas_from_scan
            checks |= found.checks
        labels = near_joint(labels, parameters.long_bone_mm)
        progress(0.7, "Aligning the scans")
        views = {}
        for (name, scan), matrix in zip(scans.items(), (post_from_t1, axial_from_t1), strict=False):
            if matrix is None:
                matrix, checks[f"{name} alignment"] = align_to_t1(t1, scan, labels, ROLES[name])
            views[name] = scan, matrix
        progress(0.85, "Measuring edema")
        findings = examine(t1, list(views.values()), labels, parameters)
        edema, scores = find_edema(findings, labels, parameters)
    post, post_from_t1 = views["post"]
    axial_from_t1 = views["axial"][1] if "axial" in views else None
    return WristResult(
        t1,
        post,
        labels,
        edema,
        scores,
        findings,
        post_from_t1,
        axial_from_t1,
        atlas_from_t1,
        parameters,
        checks,
        inputs,
    )
