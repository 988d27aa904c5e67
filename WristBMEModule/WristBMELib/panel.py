"""The panel of WristBMEModule."""

from arthroquant.scene.nodes import RECORD_CLASS, Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.batch import BatchPage, ReviewSection
from arthroquant.scene.panel.form import Form, Panel
from arthroquant.scene.panel.results import ResultView
from arthroquant.scene.results import KIND_ATTRIBUTE, Result
from WristBMELib.logic import CHANGE, EVALUATE, SCORE, VALIDATE, WristBMEModuleLogic
from WristBMELib.review import WristViewer
from WristBMELib.score_panel import ScorePage


class WristPanel(Panel[WristBMEModuleLogic]):
    def __init__(self) -> None:
        super().__init__(logic := WristBMEModuleLogic())
        page = self.page("Score")
        tip = "A simulated wrist with edema in the scaphoid, the lunate and the hamate."
        self.example = page.action("Load example", tip, logic.start_example, done=self._use_example)
        self.score = score = ScorePage(page, logic)
        self.change = ChangePage(self.page("Change"), logic)

        page = self.page("Batch")
        page.note("A batch takes its atlas set and its parameters from the Score tab.")
        self.batch = BatchPage(
            page,
            "id, t1 and post, and optionally side, subject, visit, axial and labels",
            lambda cohort, out, options: logic.start_batch(
                cohort, out, score.parameters(), atlas=score.atlas.get(), options=options
            ),
        )
        self.review = ReviewSection(page, self.batch, WristViewer.kind, logic.review)
        self.readers = ReadersPage(self.page("Readers"), logic)
        self.atlas = AtlasPage(self.page("Atlas"), logic, score)
        self.refresh()

    def _use_example(self, scans: tuple[Node, Node]) -> None:
        self.score.t1.set(scans[0])
        self.score.post.set(scans[1])
        self.score.axial.set(None)
        self.score.bones.set(None)
        self.score.side.set("right")
        desktop.show_scans(*scans)


class ChangePage:
    def __init__(self, page: Form, logic: WristBMEModuleLogic) -> None:
        page.note("Score both visits in the Score tab first, with the same parameters.")
        self.before, self.after = (
            page.add(name, name.title(), controls.node([RECORD_CLASS], "None", (KIND_ATTRIBUTE, SCORE)), tip)
            for name, tip in (("before", "The run of the earlier visit."), ("after", "The run of the later visit."))
        )
        out = page.report_folder()
        self.view = ResultView(CHANGE, lambda result: (result["post-before"], result["post-after"]))

        def compare() -> str:
            self.view.select(logic.change(Result(self.before.get()), Result(self.after.get()), out=out.get()))
            return "The earlier edema is blue, and the later orange. The later scan is the foreground."

        self.apply = page.action(
            "Compare visits",
            "The later score minus the earlier, with both overlays aligned.",
            compare,
            lambda: {
                "Choose the runs of two visits.": self.before.get() and self.after.get(),
                "Choose two different runs.": self.before.get() is not self.after.get(),
            },
        )
        self.view.add_to(page)


class AtlasPage:
    def __init__(self, page: Form, logic: WristBMEModuleLogic, score: ScorePage) -> None:
        page.note("How well the atlas set of the Score tab segments, with the parameters set there.")
        tip = "Also try other values of the registration's parameters, one at a time. It takes about ten times as long."
        sweep = page.add("sweep", "Try other parameters", controls.check(), tip)
        out = page.report_folder()
        self.view = ResultView(EVALUATE)
        self.apply = page.action(
            "Evaluate",
            "Segment each wrist of the set from the others, and compare with its own labels.",
            lambda: logic.start_evaluate(score.atlas.get(), score.parameters(), sweep=sweep.get(), out=out.get()),
            lambda: {"Choose an atlas set in the Score tab.": score.atlas.get()},
            self.view.select,
        )
        self.view.add_to(page)


class ReadersPage:
    def __init__(self, page: Form, logic: WristBMEModuleLogic) -> None:
        self.scores = page.add("scores", "Scores", controls.path(folder=False), "The scores.csv of a batch.")
        tip = "The readers' grades, with a row or a column per bone."
        self.ramris = page.add("ramris", "RAMRIS table", controls.path(folder=False), tip)
        tip = "Optional. It gives each id its subject, visit, side and cohort."
        cohort = page.add("cohort", "Cohort table", controls.path(folder=False), tip)
        bones = page.add("bones", "Bones", controls.words("All in both tables"), "Names, with commas between them.")
        self.out = page.report_folder()
        self.view = ResultView(VALIDATE)
        self.apply = page.action(
            "Compare",
            "Correlation and AUC, per patient and per bone.",
            lambda: logic.start_validate(
                self.scores.get(), self.ramris.get(), cohort=cohort.get(), bones=bones.get(), out=self.out.get()
            ),
            lambda: {
                "Choose a table of scores.": controls.is_file(self.scores),
                "Choose a RAMRIS table.": controls.is_file(self.ramris),
            },
            self.view.select,
        )
        self.view.add_to(page)
