"""The knee analyses, from nodes to nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, load_scan
from arthroquant.imaging.labels import load_labels
from arthroquant.knee.parameters import KneeParameters
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.scene import packages
from arthroquant.scene.job import Command, Job, absolute, blocking
from arthroquant.scene.logic import Logic
from arthroquant.scene.nodes import Node
from arthroquant.scene.results import Result
from arthroquant.scene.segments import add_segmentation
from arthroquant.scene.space import load_transform
from arthroquant.scene.tables import read_rows
from arthroquant.scene.volumes import add_volume, read_volume
from arthroquant.study.folder import read_json
from KneeOALib.charts import cohort_plot, grade_bars, roc_curves

SCORE, TRAIN, REGISTER = "knee score", "knee train", "knee register"


@dataclass(frozen=True)
class Example:
    patient: Node
    healthy: Node
    tissues: Node
    """The patient's bones and cartilage."""
    cohort: Path
    model: Path


class KneeOAModuleLogic(Logic):
    module = "KneeOAModule"

    def start_example(self, folder: PathLike) -> Job[Example]:
        """Two simulated right knees in the scene; a cohort and a model trained on it in `folder`."""
        packages.require(packages.LEARNING)
        command = Command("example", "knee")
        kept = command.out(folder)
        return Job(
            command,
            lambda: Example(
                add_volume(load_scan(kept / "patient.nrrd"), "Example knee KL 3"),
                add_volume(load_scan(kept / "healthy.nrrd"), "Example knee KL 0"),
                add_segmentation(load_labels(kept / "patient.seg.nrrd"), "Example knee KL 3 tissues"),
                kept / "cohort" / "cohort.csv",
                kept / "model",
            ),
        )

    def start_score(
        self, scans: Node | Mapping[str, Node], model: PathLike, *, side: str | None = None, out: PathLike | None = None
    ) -> Job[Result]:
        """Score one knee. A model of several sequences needs a scan for each, by name."""
        packages.require(packages.LEARNING)
        nodes = dict(scans) if isinstance(scans, Mapping) else {self.sequences(model)[0]: scans}
        command = Command("knee", "score")
        for number, (sequence, node) in enumerate(nodes.items()):
            staged = command.stage(f"scan{number}", read_volume(node, f"the {sequence} scan"))
            command.option("scan", f"{sequence}={staged}")
        command.option("model", absolute(model))
        command.option("side", side)
        folder, title = command.out(out), f"{next(iter(nodes.values())).GetName()} OA"

        def load() -> Result:
            result = Result.create(SCORE, title, **nodes)
            result.load_folder(folder)
            result.put_chart(cohort_plot(read_rows(Path(model) / "training.csv"), result.rows()[0]))
            result.put_chart(grade_bars(result.rows()[0]))
            return result

        return Job(command, load)

    def start_train(
        self,
        cohort: PathLike,
        out: PathLike,
        parameters: KneeParameters | None = None,
        *,
        reference: str | None = None,
        scheme: str | None = None,
    ) -> Job[Result]:
        """Train a model into the folder `out`, and show how it did on knees that it had not seen."""
        packages.require(packages.LEARNING)
        command = Command("knee", "train")
        command.add(Path(cohort).absolute())
        command.option("reference", reference)
        command.option("scheme", scheme)
        command.parameters(parameters)
        folder = command.out(out)

        def load() -> Result:
            result = Result.create(TRAIN, f"{folder.name} model")
            metrics = read_json(folder / "metrics.json", "the model's metrics")
            rows = [
                {"kl_at_least": least}
                | {name: cell for name, cell in metrics[f"kl{least}"].items() if not isinstance(cell, list | dict)}
                for least in range(1, 5)
            ]
            result.put_rows("validation", rows)
            result.load_folder(folder, only_tables=True)
            result.put_chart(roc_curves(result.rows("training")))
            result.put_chart(cohort_plot(result.rows("training")))
            return result

        return Job(command, load)

    def start_register(
        self, fixed: Node, moving: Node, parameters: RegistrationParameters | None = None, *, mirror: bool = False
    ) -> Job[Result]:
        """Under `result["transform"]`, the moving scan lies on the fixed one. `mirror` is for opposite sides."""
        command = Command("register")
        command.add(command.stage("fixed", read_volume(fixed, "the fixed scan")))
        command.add(command.stage("moving", read_volume(moving, "the moving scan")), *["--mirror"] * mirror)
        command.parameters(parameters)
        path, title = command.out(None, "transform.tfm"), f"{moving.GetName()} to {fixed.GetName()}"

        def load() -> Result:
            result = Result.create(REGISTER, title, moving=moving, fixed=fixed)
            result.put("transform", load_transform(path, result.name))
            result.set_value("parameters", (parameters or RegistrationParameters()).to_dict())
            result.set_value("note", job.step)
            return result

        job = Job(command, load)
        return job

    load_example = blocking(start_example)
    score = blocking(start_score)
    train = blocking(start_train)
    register = blocking(start_register)

    @staticmethod
    def sequences(model: PathLike) -> list[str]:
        """The sequences that a model needs, its reference sequence first."""
        manifest = read_json(Path(model) / "model.json", "the knee model")
        if not (names := manifest.get("sequences") or [manifest.get("sequence")])[0]:
            raise InputError(f"There is no knee model in {model}.")
        return list(names)
