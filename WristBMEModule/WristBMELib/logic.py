"""The wrist analyses, from nodes to nodes."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arthroquant import __version__
from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.scene import packages
from arthroquant.scene.job import Command, Job, absolute, blocking
from arthroquant.scene.logic import Logic, batch_job, tables_job
from arthroquant.scene.nodes import Node, all_or_nothing, present
from arthroquant.scene.results import Result
from arthroquant.scene.segments import paint, read_segments
from arthroquant.scene.space import moving_from_fixed
from arthroquant.scene.volumes import add_volume, read_volume, signature
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.tables import Row
from arthroquant.wrist.atlas import add_to_atlas_set
from arthroquant.wrist.change import wrist_change
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.score import ROLES, WristResult, score_wrist
from WristBMELib.bones import bone_digests, read_bones, style_bones
from WristBMELib.charts import change_bars, dice_bars, edema_bars, joint_histogram, reader_scatter
from WristBMELib.review import WristViewer

SCORE, CHANGE, EVALUATE, VALIDATE = "wrist score", "wrist change", "wrist evaluate", "wrist validate"
VISIT_COLOURS = {"before": (0, 114, 178), "after": (230, 159, 0)}


class WristBMEModuleLogic(Logic):
    module = "WristBMEModule"

    def __init__(self) -> None:
        self._latest: tuple[object, WristResult] | None = None
        """Which bones were last scored, and the evidence that a new threshold is applied to."""

    def start_example(self) -> Job[tuple[Node, Node]]:
        """A simulated exam: its T1 and its fat-suppressed scan."""
        command = Command("example", "wrist")
        folder = command.out(None)
        return Job(
            command,
            lambda: (
                add_volume(load_scan(folder / "t1.nrrd"), "Example wrist T1"),
                add_volume(load_scan(folder / "post.nrrd"), "Example wrist post-contrast"),
            ),
        )

    def start_score(
        self,
        t1: Node,
        post: Node,
        parameters: WristParameters | None = None,
        *,
        atlas: PathLike | None = None,
        bones: Node | None = None,
        side: str | None = None,
        axial: Node | None = None,
        out: PathLike | None = None,
    ) -> Job[Result]:
        """Segment a wrist, or take `bones`, and measure its edema. `out` keeps the result folder, with its report."""
        nodes = {"t1": t1, "post": post} | ({} if axial is None else {"axial": axial})
        scans = {name: read_volume(node, ROLES[name]) for name, node in nodes.items()}
        command = Command("wrist", "score")
        for name, scan in scans.items():
            command.option(name, command.stage(name, scan))
        if bones is not None:
            command.option("bones", command.stage("bones", read_bones(bones)))
        command.option("atlas", atlas and absolute(atlas))
        command.option("side", side)
        command.parameters(parameters)
        folder, title = command.out(out), f"{t1.GetName()} BME"

        def load() -> Result:
            result = Result.create(SCORE, title, **nodes)
            result.load_folder(folder)
            result.set_value("side", side)
            result.set_value("signatures", {name: signature(scan) for name, scan in scans.items()})
            for role in _alignments(result):
                result.set_value(role, moving_from_fixed(result[role]).tolist())
            aligned = scans["post"].moved(np.linalg.inv(result.value("post_from_t1")))
            result.put("aligned post", add_volume(aligned, result.title("aligned post")))
            found = read_bones(result["bones"])
            result.set_value("scored bones", bone_digests(found))
            if source := result.value("checks").get("segmented by"):
                result.set_value("note", f"Segmented by {source}.")
            style_bones(result["bones"])
            _plot(result, scans, found, read_segments(result["edema"], "the edema"))
            return result

        return Job(command, load)

    def start_batch(
        self,
        cohort: PathLike,
        out: PathLike,
        parameters: WristParameters | None = None,
        *,
        atlas: PathLike | None = None,
        options: BatchOptions | None = None,
    ) -> Job[list[Row]]:
        """Score a table of wrists into the study folder `out`, or resume. Returns each case's status."""
        command = Command("wrist", "batch")
        command.option("atlas", atlas and absolute(atlas))
        command.parameters(parameters)
        return batch_job(command, cohort, out, options)

    def start_validate(
        self,
        scores: PathLike,
        ramris: PathLike,
        *,
        cohort: PathLike | None = None,
        bones: Sequence[str] = (),
        out: PathLike | None = None,
    ) -> Job[Result]:
        """Compare a study's scores with readers' RAMRIS grades."""
        packages.require()
        command = Command("wrist", "validate")
        command.add(absolute(scores), absolute(ramris))
        command.option("cohort", cohort and absolute(cohort))
        for bone in bones:
            command.option("bone", bone)

        def plot(result: Result) -> None:
            result.set_value("note", "\n".join(result.value("checks")["notes"]))
            for per_patient in (True, False):
                if (chart := reader_scatter(result.rows("pairs"), per_patient=per_patient)).series:
                    result.put_chart(chart)

        return tables_job(command, out, VALIDATE, "Agreement with readers", "agreement", then=plot)

    def start_evaluate(
        self,
        atlas: PathLike,
        parameters: WristParameters | None = None,
        *,
        sweep: bool = False,
        out: PathLike | None = None,
    ) -> Job[Result]:
        """Segment each wrist of an atlas set from the others. `sweep` tries other parameters too, as the thesis did."""
        command = Command("wrist", "evaluate")
        command.add(absolute(atlas), *["--sweep"] * sweep)
        command.parameters(parameters)
        title = f"{absolute(atlas).name} evaluation"
        return tables_job(
            command,
            out,
            EVALUATE,
            title,
            "summary",
            then=lambda result: result.put_chart(dice_bars(result.rows("overlap"))),
        )

    load_example = blocking(start_example)
    score = blocking(start_score)
    batch = blocking(start_batch)
    evaluate = blocking(start_evaluate)
    validate = blocking(start_validate)

    @staticmethod
    def review(cohort: PathLike, study: PathLike, reviewer: str, *, blind: bool = False) -> WristViewer:
        """Step through the cases of a batch."""
        packages.require()
        from arthroquant.wrist.batch import review_wrists

        return WristViewer(review_wrists(absolute(cohort), absolute(study), reviewer, blind=blind), cohort)

    def rescore(self, result: Result) -> None:
        """Measure the result's bones as they are now. Nothing is registered again."""
        self._latest = None
        self._update(result, self.parameters_of(result))

    def set_threshold(self, result: Result, threshold: float) -> None:
        """Apply another edema threshold to the result's bones as they are now."""
        parameters = self.parameters_of(result)
        change: dict[str, Any] = {self.threshold_name(parameters.method): threshold}
        self._update(result, replace(parameters, **change))

    def change(self, before: Result, after: Result, *, out: PathLike | None = None) -> Result:
        """Compare two runs of one wrist, with their bones as they are now. Both are shown where the first lies."""
        change = wrist_change(*(self._scored(visit, self.parameters_of(visit)) for visit in (before, after)))
        with tempfile.TemporaryDirectory() as scratch, all_or_nothing():
            change.save(folder := absolute(out or scratch))
            result = Result.create(CHANGE, f"{before.name} to {after.name}", t1=before.input("t1"))
            result.load_folder(folder, first="change")
            result.set_value("folder", out and str(folder))
            result.put_labels("bones", change.before.bones)
            style_bones(result["bones"])
            for (name, colour), visit, visit_from_first in zip(
                VISIT_COLOURS.items(), (change.before, change.after), (np.eye(4), change.after_from_before), strict=True
            ):
                post = visit.post.moved(np.linalg.inv(visit.post_from_t1 @ visit_from_first))
                result.put(f"post-{name}", add_volume(post, result.title(f"post-{name}")))
                paint(result[f"edema-{name}"], colour)
            result.put_chart(change_bars(result.rows()))
        return result

    def is_outdated(self, result: Result) -> bool:
        """Whether the bones have been edited since they were scored."""
        return result["bones"] is not None and bone_digests(read_bones(result["bones"])) != result.value("scored bones")

    def add_to_atlas_set(self, result: Result, folder: PathLike, side: str | None = None) -> int:
        """Add the result's bones as they are now to an atlas set, or start one. Returns its number of atlases."""
        t1 = self._scans(result)["t1"]
        return len(
            add_to_atlas_set(absolute(folder), t1, read_bones(result["bones"]), side or result.value("side")).atlases
        )

    @staticmethod
    def parameters_of(result: Result) -> WristParameters:
        return WristParameters.from_dict(result.value("parameters"))

    @staticmethod
    def threshold_name(method: str) -> str:
        return "membership_threshold" if method == "thesis" else "edema_threshold"

    def _scored(self, result: Result, parameters: WristParameters) -> WristResult:
        """The analysis of a result's bones as they are now."""
        bones = read_bones(result["bones"])
        key = result.node, bones.trimmed().fingerprint(), repr(bones.segments)
        if self._latest and self._latest[0] == key:
            return self._latest[1].thresholded(parameters)
        scans = self._scans(result)
        alignments: dict[str, Any] = {role: np.array(result.value(role)) for role in _alignments(result)}
        given: dict[str, Any] = {"bones": bones, "side": result.value("side"), "axial": scans.get("axial")}
        self._latest = key, score_wrist(scans["t1"], scans["post"], parameters, **given, **alignments)
        return self._latest[1]

    def _update(self, result: Result, parameters: WristParameters) -> None:
        scored = self._scored(result, parameters)
        result.put_rows("scores", scored.rows)
        result.put_rows("total", [scored.total])
        result.put_labels("edema", scored.edema)
        result.set_value("version", __version__)
        result.set_value("parameters", parameters.to_dict())
        result.set_value("scored bones", bone_digests(read_bones(result["bones"])))
        _plot(result, {"t1": scored.t1, "post": scored.post}, scored.bones, scored.edema)

    @staticmethod
    def _scans(result: Result) -> dict[str, Volume]:
        scans = {}
        for name, then in result.value("signatures").items():
            scans[name] = read_volume(present(result.input(name), ROLES[name]), ROLES[name])
            if not np.allclose(signature(scans[name]), then, rtol=1e-5, atol=2e-3):
                raise InputError(f"Since this result was made, {ROLES[name]} has been moved or changed. Score it anew.")
        return scans


def _alignments(result: Result) -> list[str]:
    return [f"{name}_from_t1" for name in result.value("signatures") if name != "t1"]


def _plot(result: Result, scans: dict[str, Volume], bones: LabelMap, edema: LabelMap) -> None:
    result.put_chart(edema_bars(result.rows()))
    result.put_chart(joint_histogram(scans["t1"], scans["post"], np.array(result.value("post_from_t1")), bones, edema))
