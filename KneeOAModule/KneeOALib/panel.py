"""The panel of KneeOAModule."""

from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.schemes import SCHEMES
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.scene.job import Job
from arthroquant.scene.nodes import Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.batch import BatchPage, ReviewSection
from arthroquant.scene.panel.controls import Control
from arthroquant.scene.panel.desktop import on
from arthroquant.scene.panel.form import Form, Panel
from arthroquant.scene.panel.results import ResultView
from arthroquant.scene.results import Result
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.tables import Row
from KneeOALib.logic import GRAPH, MEASURE, REGISTER, SCORE, TRAIN, Example, KneeOAModuleLogic
from KneeOALib.review import KneeViewer
from KneeOALib.thickness import colour_surface


class KneePanel(Panel[KneeOAModuleLogic]):
    def __init__(self) -> None:
        super().__init__(logic := KneeOAModuleLogic())
        page = self.page("Score")
        self.example = page.action(
            "Load example",
            "Simulates a cohort and two patients, trains a model, and fills in every tab.",
            lambda: logic.start_example(desktop.scratch_folder()),
            done=self._use_example,
        )
        self.score = ScorePage(page, logic)
        self.train = TrainPage(self.page("Train"), logic, self.score.model)
        self.measure = MeasurePage(self.page("Measure"), logic)
        self._add_batch(self.page("Batch"))
        self.register = RegisterPage(self.page("Register"), logic)
        self.graph = GraphPage(self.page("Graph"), logic)
        self.refresh()

    def _add_batch(self, page: Form) -> None:
        choices = {"Grades, with the model of the Score tab": SCORE, "Cartilage, as set in the Measure tab": MEASURE}
        self.analysis = page.add("analysis", "Analysis", controls.choice(choices, SCORE), "A study holds one of them.")

        def start(cohort: str, out: str, options: BatchOptions) -> Job[list[Row]]:
            if self.analysis.get() == SCORE:
                return self.logic.start_score_batch(cohort, out, self.score.model.get(), options=options)
            parameters, scheme = self.measure.parameters(), self.measure.scheme.get()
            return self.logic.start_measure_batch(cohort, out, parameters, scheme=scheme, options=options)

        self.batch = BatchPage(
            page,
            "id, side, and a scan for each of the model's sequences, or labels for cartilage",
            start,
            lambda: {"Choose a model in the Score tab.": self.analysis.get() != SCORE or self.score.model.get()},
        )
        self.review = ReviewSection(page, self.batch, KneeViewer.kind, self.logic.review)

    def _use_example(self, example: Example) -> str:
        folder = example.cohort.parents[1]
        self.score.model.set("")
        for control, value in (
            (self.score.scans[0], example.patient),
            (self.score.side, "right"),
            (self.train.cohort, example.cohort),
            (self.train.out, folder / "model"),
            (self.measure.labels, example.tissues),
            (self.measure.side, "right"),
            (self.batch.cohort, example.cohort),
            (self.batch.folder, folder / "study"),
            (self.register.fixed, example.healthy),
            (self.register.moving, example.patient),
            (self.graph.cohort, example.cohort),
            (self.graph.folder, folder / "graph"),
        ):
            control.set(value)
        desktop.show_scans(example.patient)
        self.widget.setCurrentIndex(1)
        self.train.apply.start()
        return "The example's model knows simulated knees only."


def _cohort(page: Form) -> Control:
    tip = "A CSV table with the columns id, side, subject, kl, and the path of a scan for each sequence."
    return page.add("cohort", "Cohort table", controls.path(folder=False), tip)


def _scheme(page: Form) -> Control:
    choices = {"By segment name": None} | {name: name for name in SCHEMES}
    return page.add("scheme", "Label scheme", controls.choice(choices), "What the values of unnamed labels mean.")


class ScorePage:
    def __init__(self, page: Form, logic: KneeOAModuleLogic) -> None:
        self._logic = logic
        self.model = page.add("model", "Model", controls.path(folder=True), "A folder made in the Train tab.")
        self.side = page.add("side", "Side", controls.side("From the scan's header"), "Left knees are mirrored.")
        self.scans: list[Control] = []
        self._sequences: list[str] = []
        self._rows = page.group()
        self.view = ResultView(kind=SCORE, scans=lambda result: (result.input("scan"), None))
        self.apply = page.action(
            "Apply",
            "Align the knee with the model, and grade it.",
            lambda: logic.start_score(self._chosen(), self.model.get(), side=self.side.get()),
            lambda: (
                {"Choose the folder of a trained model.": self._sequences}
                | {f"Choose the {name} scan.": node for name, node in self._chosen().items()}
            ),
            self.view.select,
        )
        self.view.add_to(page)
        on(self.model.changed, self.offer_scans)
        page.panel.on_refresh.append(self.offer_scans)

    def _chosen(self) -> dict[str, Node]:
        return {name: control.get() for name, control in zip(self._sequences, self.scans, strict=False)}

    def offer_scans(self) -> None:
        """One selector for each of the model's sequences."""
        try:
            self._sequences = self._logic.sequences(self.model.get()) if self.model.get() else []
        except InputError:
            self._sequences = []
        titles = [f"Scan ({name})" for name in self._sequences] or ["Scan"]
        for number in range(len(self.scans), len(titles)):
            tip = "The same sequence as the model was trained on."
            self.scans.append(self._rows.add(f"scan{number}", "", controls.node(controls.SCAN), tip))
        for number, control in enumerate(self.scans):
            control.widget.setVisible(number < len(titles))
            controls.say(self._rows.labels[f"scan{number}"], titles[number] if number < len(titles) else "")
        self._rows.panel.update()


class TrainPage:
    def __init__(self, page: Form, logic: KneeOAModuleLogic, model: Control) -> None:
        self.cohort = _cohort(page)
        self.out = page.add("out", "Model folder", controls.path(folder=True), "A new or empty folder for the model.")
        tip = "Numeric columns to predict from the images, such as cMF_ThCtAB_aMe, with commas between them."
        outcomes = page.add("outcomes", "Outcomes", controls.words("None"), tip)
        tip = "Columns such as age, sex and BMI, for a baseline without images."
        covariates = page.add("covariates", "Covariates", controls.words("None"), tip)
        parameters = page.parameters(KneeParameters, basic=["method", "one_knee_per_subject"])
        more = page.section("More inputs", collapsed=True)
        tip = "The table's columns of scans, the reference sequence first."
        sequences = more.add("sequences", "Sequences", controls.words("All"), tip)
        tip = "A table with more columns, joined by id; as from a batch of cartilage measures."
        measures = more.add("measures", "Measures", controls.path(folder=False), tip)
        reference = more.add("reference", "Reference knee", controls.text("Automatic"), "The id of a knee.")
        scheme = _scheme(more)
        tip = "Dots on the reference knee's scan, in segments named Femoral cartilage and Tibial cartilage."
        seeds = more.add("seeds", "Seeds", controls.node(controls.LABELS), tip)
        self.view = ResultView(kind=TRAIN)

        def done(result: Result) -> str:
            self.view.select(result)
            model.set("")  # So that a model trained anew in the same folder is read anew.
            model.set(result.value("folder"))
            return "The Score tab now uses this model."

        self.apply = page.action(
            "Train",
            "Learn the grades, and validate on knees that are left out.",
            lambda: logic.start_train(
                self.cohort.get(),
                self.out.get(),
                parameters(),
                reference=reference.get(),
                scheme=scheme.get(),
                seeds=seeds.get(),
                sequences=sequences.get(),
                outcomes=outcomes.get(),
                covariates=covariates.get(),
                measures=measures.get(),
            ),
            lambda: {
                "Choose a cohort table.": controls.is_file(self.cohort),
                "Choose a folder for the model.": self.out.get(),
            },
            done,
        )
        self.view.add_to(page)


class MeasurePage:
    def __init__(self, page: Form, logic: KneeOAModuleLogic) -> None:
        tip = "Segments named Femur, Femoral cartilage, Tibia and Tibial cartilage, or labels of a known scheme."
        self.labels = page.add("labels", "Segmentation", controls.node(controls.LABELS), tip)
        self.side = page.add("side", "Side", controls.side("Choose"), "It tells medial from lateral.")
        self.scheme = _scheme(page)
        tip = "The same knee at an earlier visit. Its regions are used, and the change is added."
        self.baseline = page.add("baseline", "Baseline", controls.node(controls.LABELS), tip)
        self.parameters = page.parameters(MeasureParameters)
        self.view = ResultView(kind=MEASURE)
        self.apply = page.action(
            "Measure",
            "Volume, area and thickness of the cartilage, by plate and region.",
            lambda: logic.start_measure(
                self.labels.get(),
                self.side.get(),
                self.parameters(),
                scheme=self.scheme.get(),
                baseline=self.baseline.get(),
            ),
            lambda: {
                "Choose a segmentation.": self.labels.get(),
                "Choose the side.": self.side.get(),
                "The baseline must be another segmentation.": self.baseline.get() is not self.labels.get(),
            },
            self.view.select,
        )
        self.view.add_to(page)
        tip = "Colour the surface in the 3D view."
        self.show_thickness = self.view.form.action(
            "Show thickness", tip, lambda: colour_surface(self.view.chosen), self._has_surface
        )
        self.show_change = self.show_thickness.beside(
            "Show change", tip, lambda: colour_surface(self.view.chosen, change=True)
        )
        self.view.on_change.append(self._offer_change)

    def _has_surface(self) -> dict[str, object]:
        return {"The surface of this run has been deleted.": not self.view.result or self.view.chosen["thickness"]}

    def _offer_change(self) -> None:
        for action in (self.show_thickness, self.show_change):
            action.button.setVisible(bool(self.view.result and self.view.chosen.value("has baseline")))


class RegisterPage:
    def __init__(self, page: Form, logic: KneeOAModuleLogic) -> None:
        self.fixed = page.add("fixed", "Fixed", controls.node(controls.SCAN), "The scan that stays where it is.")
        self.moving = page.add("moving", "Moving", controls.node(controls.SCAN), "The scan that is aligned with it.")
        self.mirror = page.add("mirror", "Opposite sides", controls.check(), "One knee is left and the other right.")
        parameters = page.parameters(RegistrationParameters, basic=["transform"])
        self.view = ResultView(kind=REGISTER, scans=lambda result: (result.input("fixed"), result["aligned"]))
        self.apply = page.action(
            "Register",
            "Makes a transform node, and a copy of the moving scan under it.",
            lambda: logic.start_register(self.fixed.get(), self.moving.get(), parameters(), mirror=self.mirror.get()),
            lambda: {
                "Choose the fixed scan.": self.fixed.get(),
                "Choose the moving scan.": self.moving.get(),
                "Choose two different scans.": self.fixed.get() is not self.moving.get(),
            },
            self.view.select,
        )
        self.view.add_to(page)


class GraphPage:
    def __init__(self, page: Form, logic: KneeOAModuleLogic) -> None:
        self.cohort = _cohort(page)
        self.folder = page.add("folder", "Graph folder", controls.path(folder=True), "A graph, or an empty folder.")

        build = page.section("Build")
        sequence = build.add("sequence", "Sequence", controls.text("The first"), "The table's column of scans.")
        parameters = build.parameters(GraphParameters)
        self.view = ResultView(kind=GRAPH)
        self.build = build.action(
            "Build graph",
            "Register each knee to its neighbours, and list those that do not belong. A cancelled build resumes.",
            lambda: logic.start_build_graph(
                self.cohort.get(), self.folder.get(), parameters(), sequence=sequence.get()
            ),
            lambda: {
                "Choose a cohort table.": controls.is_file(self.cohort),
                "Choose a graph folder.": self.folder.get(),
            },
            self.view.select,
        )
        self.view.add_to(build)

        pair = page.section("Register two knees", prefix="pair")
        self.fixed = pair.add("fixed", "Fixed id", controls.text(), "The knee that stays where it is.")
        self.moving = pair.add("moving", "Moving id", controls.text(), "The knee that is aligned with it.")
        force = pair.add("force", "Allow doubtful knees", controls.check(), "Answer for a knee that the checks doubt.")
        query = pair.parameters(QueryParameters)
        self.pair_view = ResultView(kind=GRAPH + " pair", scans=lambda result: (result["fixed"], result["aligned"]))
        self.register = pair.action(
            "Register",
            "Makes a transform node. With the cohort table, the two scans are loaded and shown aligned.",
            lambda: logic.start_graph_register(
                self.folder.get(),
                self.fixed.get(),
                self.moving.get(),
                query(),
                cohort=self.cohort.get(),
                force=force.get(),
            ),
            lambda: {
                "Build a graph, or choose its folder.": (Path(self.folder.get()).expanduser() / "graph.json").is_file(),
                "Give the ids of two knees.": self.fixed.get() and self.moving.get(),
            },
            self.pair_view.select,
        )
        self.pair_view.add_to(pair)
