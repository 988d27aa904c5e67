"""The knee analyses, from nodes to nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike, load_scan
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.volume import Volume
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.parameters import KneeParameters
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.scene import packages
from arthroquant.scene.job import Command, Job, absolute, blocking
from arthroquant.scene.logic import Logic, batch_job, tables_job
from arthroquant.scene.nodes import Node, present
from arthroquant.scene.results import Result
from arthroquant.scene.segments import add_segmentation, read_segments
from arthroquant.scene.space import load_transform
from arthroquant.scene.tables import read_rows
from arthroquant.scene.volumes import add_volume, read_volume
from arthroquant.study.cohort import read_cohort
from arthroquant.study.folder import read_json
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.tables import Row
from KneeOALib.charts import THRESHOLDS, cohort_plot, grade_bars, regression_plot, roc_curves, validation_rows
from KneeOALib.review import KneeViewer
from KneeOALib.thickness import put_thickness

SCORE, TRAIN, MEASURE, REGISTER, GRAPH = "knee score", "knee train", "knee measure", "register", "graph"


@dataclass(frozen=True)
class Example:
    patient: Node
    healthy: Node
    tissues: Node
    """The patient's bones and cartilage."""
    cohort: Path


class KneeOAModuleLogic(Logic):
    module = "KneeOAModule"

    def start_example(self, folder: PathLike) -> Job[Example]:
        """Two simulated right knees in the scene; a cohort to train on in `folder`."""
        command = Command("example", "knee")
        kept = command.out(folder)
        return Job(
            command,
            lambda: Example(
                add_volume(load_scan(kept / "patient.nrrd"), "Example knee KL 3"),
                add_volume(load_scan(kept / "healthy.nrrd"), "Example knee KL 0"),
                add_segmentation(load_labels(kept / "patient.seg.nrrd"), "Example knee KL 3 tissues"),
                kept / "cohort" / "cohort.csv",
            ),
        )

    def start_score(
        self, scans: Node | Mapping[str, Node], model: PathLike, *, side: str | None = None, out: PathLike | None = None
    ) -> Job[Result]:
        """Score one knee. A model of several sequences needs a scan for each, by name."""
        packages.require()
        model = absolute(model)
        sequences = self.sequences(model)
        nodes = dict(scans) if isinstance(scans, Mapping) else {sequences[0]: scans}
        command = Command("knee", "score")
        for number, (sequence, node) in enumerate(nodes.items()):
            staged = command.stage(f"scan{number}", read_volume(node, f"the {sequence} scan"))
            command.option("scan", f"{sequence}={staged}")
        command.option("model", model)
        command.option("side", side)
        first = nodes.get(sequences[0])
        folder, title = command.out(out), f"{present(first, f'the {sequences[0]} scan').GetName()} OA"

        def load() -> Result:
            result = Result.create(SCORE, title, scan=first)
            result.load_folder(folder)
            result.put_chart(cohort_plot(read_rows(model / "training.csv"), result.rows()[0]))
            result.put_chart(grade_bars(result.rows()[0]))
            result.set_value("note", "\n".join(_cautions(result.rows()[0], _metrics(model))))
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
        seeds: Node | None = None,
        sequences: Sequence[str] = (),
        outcomes: Sequence[str] = (),
        covariates: Sequence[str] = (),
        measures: PathLike | None = None,
    ) -> Job[Result]:
        """Train a model into the folder `out`, and show how it did on knees that it had not seen."""
        packages.require()
        command = Command("knee", "train")
        command.add(absolute(cohort))
        command.option("reference", reference)
        command.option("scheme", scheme)
        command.option("measures", measures and absolute(measures))
        if seeds is not None:
            command.option("seeds", command.stage("seeds", read_segments(seeds, "the seeds")))
        for name, columns in (("sequences", sequences), ("outcomes", outcomes), ("covariates", covariates)):
            for column in columns:
                command.option(name, column)
        command.parameters(parameters)

        def add_validation(result: Result) -> None:
            metrics, training = _metrics(out), result.rows("training")
            result.put_rows("validation", validation_rows(metrics))
            result.set_value("note", "\n".join(f"Left out {name}: {why}" for name, why in metrics["left_out"].items()))
            for chart in (roc_curves(training), cohort_plot(training)):
                result.put_chart(chart)
            for name in metrics.get("outcomes", {}):
                result.put_chart(regression_plot(training, name))

        return tables_job(command, out, TRAIN, f"Training of {absolute(out).name}", "validation", then=add_validation)

    def start_measure(
        self,
        labels: Node,
        side: str,
        parameters: MeasureParameters | None = None,
        *,
        scheme: str | None = None,
        baseline: Node | None = None,
        out: PathLike | None = None,
    ) -> Job[Result]:
        """Measure the cartilage of a segmentation or a label map. `result["thickness"]` is the coloured surface."""
        command = Command("knee", "measure")
        command.add(command.stage("labels", read_segments(labels, "the segmentation")))
        if baseline is not None:
            command.option("baseline", command.stage("baseline", read_segments(baseline, "the baseline")))
        command.option("side", side)
        command.option("scheme", scheme)
        command.parameters(parameters)
        folder, title = command.out(out), f"{labels.GetName()} cartilage"

        def load() -> Result:
            result = Result.create(MEASURE, title, labels=labels, baseline=baseline)
            result.load_folder(folder, first="regions")
            put_thickness(result, folder)
            result.set_value("has baseline", baseline is not None)
            return result

        return Job(command, load)

    def start_register(
        self, fixed: Node, moving: Node, parameters: RegistrationParameters | None = None, *, mirror: bool = False
    ) -> Job[Result]:
        """Align two scans; `mirror` is for opposite sides.

        `result["aligned"]` is a copy of the moving scan, as the views showed it, under `result["transform"]`.
        """
        scan, command = read_volume(moving, "the moving scan"), Command("register")
        command.add(command.stage("fixed", read_volume(fixed, "the fixed scan")), command.stage("moving", scan))
        command.add(*["--mirror"] * mirror)
        command.parameters(parameters)
        path, title = command.out(None, "transform.tfm"), f"{moving.GetName()} to {fixed.GetName()}"

        def load() -> Result:
            result = Result.create(REGISTER, title, moving=moving, fixed=fixed)
            result.set_value("parameters", (parameters or RegistrationParameters()).to_dict())
            result.set_value("note", f"{job.step}: 1 for identical scans, near 0 for unrelated ones.")
            _put_transform(result, path, scan)
            return result

        job = Job(command, load)
        return job

    def start_build_graph(
        self, cohort: PathLike, out: PathLike, parameters: GraphParameters | None = None, *, sequence: str | None = None
    ) -> Job[Result]:
        """Build a cohort's graph in the folder `out`. The table gives a reason for each knee that does not belong."""
        packages.require()
        command = Command("graph", "build")
        command.add(absolute(cohort))
        command.option("sequence", sequence)
        command.parameters(parameters)
        return tables_job(command, out, GRAPH, f"Graph of {absolute(cohort).stem}", "scans", skip=["edges"])

    def start_graph_register(
        self,
        graph: PathLike,
        fixed: str,
        moving: str,
        parameters: QueryParameters | None = None,
        *,
        cohort: PathLike | None = None,
        force: bool = False,
    ) -> Job[Result]:
        """The transform between two knees of a graph, by their ids. With `cohort`, their scans are loaded too."""
        if cohort:
            packages.require()
        command = Command("graph", "register")
        command.parameters(parameters)
        path = command.out(None, "transform.tfm")
        command.add(*["--force"] * force, "--", absolute(graph), fixed, moving)

        def load() -> Result:
            result, scans = Result.create(f"{GRAPH} pair", f"{moving} to {fixed}"), {}
            if cohort:
                sequence = read_json(absolute(graph) / "graph.json", "the graph")["sequence"]
                paths = {case.id: case.images[sequence] for case in read_cohort(absolute(cohort), [sequence])}
                if absent := {fixed, moving} - set(paths):
                    raise InputError(f"The cohort table has no knee with the id {absent.pop()!r}.")
                scans = {name: load_scan(paths[name]) for name in (fixed, moving)}
                result.put("fixed", add_volume(scans[fixed], fixed))
            _put_transform(result, path, scans.get(moving))
            return result

        return Job(command, load)

    def start_score_batch(
        self, cohort: PathLike, out: PathLike, model: PathLike, *, options: BatchOptions | None = None
    ) -> Job[list[Row]]:
        """Score a table of knees into the study folder `out`, or resume. Returns each case's status."""
        command = Command("knee", "score")
        command.option("model", absolute(model))
        return batch_job(command, cohort, out, options)

    def start_measure_batch(
        self,
        cohort: PathLike,
        out: PathLike,
        parameters: MeasureParameters | None = None,
        *,
        scheme: str | None = None,
        options: BatchOptions | None = None,
    ) -> Job[list[Row]]:
        """Measure a table of segmentations into the study folder `out`, or resume. Returns each case's status."""
        command = Command("knee", "measure")
        command.option("scheme", scheme)
        command.parameters(parameters)
        return batch_job(command, cohort, out, options)

    load_example = blocking(start_example)
    score = blocking(start_score)
    train = blocking(start_train)
    measure = blocking(start_measure)
    register = blocking(start_register)
    build_graph = blocking(start_build_graph)
    graph_register = blocking(start_graph_register)
    score_batch = blocking(start_score_batch)
    measure_batch = blocking(start_measure_batch)

    @staticmethod
    def review(cohort: PathLike, study: PathLike, reviewer: str, *, blind: bool = False) -> KneeViewer:
        """Step through the cases of either kind of batch."""
        packages.require()
        from arthroquant.knee.batch import review_knees

        return KneeViewer(review_knees(absolute(cohort), absolute(study), reviewer, blind=blind), cohort)

    @staticmethod
    def sequences(model: PathLike) -> list[str]:
        """The sequences that a model needs, its reference sequence first."""
        manifest = read_json(absolute(model) / "model.json", "the knee model")
        if not (names := manifest.get("sequences")):
            raise InputError(f"There is no knee model in {model}.")
        return list(names)


def _metrics(model: PathLike) -> dict[str, Any]:
    return read_json(absolute(model) / "metrics.json", "the model's metrics")


def _cautions(row: Row, metrics: Mapping[str, Any]) -> list[str]:
    reasons = {least: metrics[f"kl{least}"].get("reason") for least in THRESHOLDS}
    notes = [f"No probability for KL {least}: training had {why}." for least, why in reasons.items() if why]
    return notes + ["This knee was in the training cohort, so its scores are optimistic."] * bool(row["in_training"])


def _put_transform(result: Result, path: Path, moving: Volume | None) -> None:
    result.put("transform", transform := load_transform(path, result.title("transform")))
    if moving is not None:
        result.put("aligned", aligned := add_volume(moving, result.title("aligned")))
        aligned.SetAndObserveTransformNodeID(transform.GetID())
