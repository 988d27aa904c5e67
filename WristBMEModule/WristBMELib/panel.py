"""The panel of WristBMEModule."""

from arthroquant.scene.nodes import Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.batch import BatchPage, ReviewSection
from arthroquant.scene.panel.form import Form, Panel
from arthroquant.scene.panel.results import ResultView
from WristBMELib.logic import VALIDATE, WristBMEModuleLogic
from WristBMELib.review import WristViewer
from WristBMELib.score_panel import ScorePage


class WristPanel(Panel[WristBMEModuleLogic]):
    def __init__(self) -> None:
        super().__init__(logic := WristBMEModuleLogic())
        page = self.page("Score")
        tip = "A simulated wrist with edema in the scaphoid, the lunate and the hamate."
        self.example = page.action("Load example", tip, logic.start_example, done=self._use_example)
        self.score = score = ScorePage(page, logic)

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
        self.refresh()

    def _use_example(self, scans: tuple[Node, Node]) -> None:
        self.score.t1.set(scans[0])
        self.score.post.set(scans[1])
        self.score.axial.set(None)
        self.score.bones.set(None)
        self.score.side.set("right")
        desktop.show_scans(*scans)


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
