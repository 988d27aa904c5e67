"""The wrist analyses, from nodes to nodes."""

from dataclasses import replace
from typing import Any

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.scene.job import Command, Job, absolute, blocking
from arthroquant.scene.logic import Logic
from arthroquant.scene.nodes import Node, present
from arthroquant.scene.results import Result
from arthroquant.scene.segments import read_segments
from arthroquant.scene.space import moving_from_fixed
from arthroquant.scene.volumes import add_volume, read_volume, signature
from arthroquant.wrist.atlas import add_to_atlas_set
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.score import WristResult, score_wrist
from WristBMELib.charts import edema_bars, joint_histogram

SCORE = "wrist score"
SCANS = {"t1": "the T1 scan", "post": "the fat-suppressed scan"}


class WristBMEModuleLogic(Logic):
    module = "WristBMEModule"

    def __init__(self) -> None:
        self._latest: tuple[Node, str, WristResult] | None = None
        """A result's node, the fingerprint of its bones, and the evidence that a new threshold is applied to."""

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
        out: PathLike | None = None,
    ) -> Job[Result]:
        """Segment a wrist, or take `bones`, and measure its edema. `out` keeps the result folder, with its report."""
        nodes = {"t1": t1, "post": post}
        scans = {name: read_volume(node, SCANS[name]) for name, node in nodes.items()}
        command = Command("wrist", "score")
        for name, scan in scans.items():
            command.option(name, command.stage(name, scan))
        if bones is not None:
            command.option("bones", command.stage("bones", _read_bones(bones)))
        command.option("atlas", atlas and absolute(atlas))
        command.option("side", side)
        command.parameters(parameters)
        folder, title = command.out(out), f"{t1.GetName()} BME"

        def load() -> Result:
            result = Result.create(SCORE, title, **nodes)
            result.load_folder(folder)
            result.set_value("side", side)
            result.set_value("signatures", {name: signature(scan) for name, scan in scans.items()})
            result.set_value("post_from_t1", moving_from_fixed(result["post_from_t1"]).tolist())
            aligned = scans["post"].moved(np.linalg.inv(result.value("post_from_t1")))
            result.put("aligned post", add_volume(aligned, result.title("aligned post")))
            found = _read_bones(result["bones"])
            result.set_value("scored bones", _digests(found))
            result.set_value("first bones", _digests(found))
            result.set_value("first rows", result.rows())
            _style(result)
            _plot(result, scans, found, read_segments(result["edema"], "the edema"))
            return result

        return Job(command, load)

    load_example = blocking(start_example)
    score = blocking(start_score)

    def rescore(self, result: Result) -> None:
        """Measure the result's bones as they are now. Nothing is registered again."""
        self._latest = None
        self._update(result, self.parameters_of(result))

    def set_threshold(self, result: Result, threshold: float) -> None:
        """Apply another edema threshold to the result's bones as they are now."""
        parameters = self.parameters_of(result)
        change: dict[str, Any] = {self.threshold_name(parameters.method): threshold}
        self._update(result, replace(parameters, **change))

    def is_outdated(self, result: Result) -> bool:
        """Whether the bones have been edited since they were scored."""
        return result["bones"] is not None and _digests(_read_bones(result["bones"])) != result.value("scored bones")

    def add_to_atlas_set(self, result: Result, folder: PathLike, side: str | None = None) -> int:
        """Add the result's bones as they are now to an atlas set, or start one. Returns its number of atlases."""
        t1 = self._scans(result)["t1"]
        return len(
            add_to_atlas_set(absolute(folder), t1, _read_bones(result["bones"]), side or result.value("side")).atlases
        )

    @staticmethod
    def parameters_of(result: Result) -> WristParameters:
        return WristParameters.from_dict(result.value("parameters"))

    @staticmethod
    def threshold_name(method: str) -> str:
        return "membership_threshold" if method == "thesis" else "edema_threshold"

    def _update(self, result: Result, parameters: WristParameters) -> None:
        bones = _read_bones(result["bones"])
        digests = _digests(bones)
        if self._latest and self._latest[:2] == (result.node, repr(digests)):
            scored = self._latest[2].thresholded(parameters)
        else:
            scans = self._scans(result)
            scored = score_wrist(
                scans["t1"],
                scans["post"],
                parameters,
                bones=bones,
                side=result.value("side"),
                post_from_t1=np.array(result.value("post_from_t1")),
            )
        self._latest = result.node, repr(digests), scored
        result.put_rows("scores", scored.rows)
        result.put_labels("edema", scored.edema)
        result.set_value("parameters", parameters.to_dict())
        result.set_value("scored bones", digests)
        _style(result)
        _plot(result, {"t1": scored.t1, "post": scored.post}, scored.bones, scored.edema)

    @staticmethod
    def _scans(result: Result) -> dict[str, Volume]:
        scans = {}
        for name, then in result.value("signatures").items():
            scans[name] = read_volume(present(result.input(name), SCANS[name]), SCANS[name])
            if not np.allclose(signature(scans[name]), then, rtol=1e-5, atol=2e-3):
                raise InputError(f"Since this result was made, {SCANS[name]} has been moved or changed. Score it anew.")
        return scans


def _read_bones(node: Node | None) -> LabelMap:
    return read_segments(node, "the bones", on_top=lambda segment: "erosion" in segment.key or "cyst" in segment.key)


def _digests(bones: LabelMap) -> dict[str, list[float]]:
    """For each segment, numbers that an edit changes, and that saving the scene does not."""
    part = bones.trimmed()
    points_mm = part.grid.points()
    digests = {}
    for value in part.values():
        inside = points_mm[:, part.array == value]
        name = bones.segments[value].key if bones.segments else str(value)
        digests[name] = [inside.shape[1], *inside.mean(axis=1, dtype=float).round(2).tolist()]
    return digests


def _style(result: Result) -> None:
    """Bones as outlines and as glass, so that the edema in them shows."""
    if not result.value("styled") and (bones := result["bones"]):
        bones.GetDisplayNode().SetOpacity2DFill(0.05)
        bones.GetDisplayNode().SetOpacity3D(0.35)
        result.set_value("styled", True)


def _plot(result: Result, scans: dict[str, Volume], bones: LabelMap, edema: LabelMap) -> None:
    result.put_chart(edema_bars(result.rows()))
    result.put_chart(joint_histogram(scans["t1"], scans["post"], np.array(result.value("post_from_t1")), bones, edema))
