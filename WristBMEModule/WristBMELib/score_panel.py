"""The Score tab: one exam, and its correction."""

import qt

from arthroquant.scene.nodes import Node
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.desktop import on
from arthroquant.scene.panel.form import Form
from arthroquant.scene.panel.results import ResultView
from arthroquant.scene.results import Result
from arthroquant.wrist.parameters import WristParameters
from WristBMELib.bones import lesion_segment
from WristBMELib.logic import SCORE, WristBMEModuleLogic

SLIDER_STEPS = 190
SETTLE_MS = 40


class ScorePage:
    def __init__(self, page: Form, logic: WristBMEModuleLogic) -> None:
        self._logic = logic
        self.t1 = page.add("t1", "T1", controls.node(controls.SCAN), "T1-weighted, without fat suppression.")
        self.post = page.add("post", "Fat-suppressed", controls.node(controls.SCAN), "T1 after gadolinium, T2 or STIR.")
        tip = "Optional: a second fat-suppressed scan, in another plane."
        self.axial = page.add("axial", "Axial", controls.node(controls.SCAN), tip)
        self.side = page.add("side", "Side", controls.side("Not stated"), "It is kept with the result.")
        self.atlas = page.add(
            "atlas",
            "Atlas set",
            controls.path(folder=True),
            "A folder of your own labelled wrists. Leave it empty for the built-in model of the wrist.",
        )
        self.bones = page.add(
            "bones",
            "Bones",
            controls.node(controls.LABELS, "Segment automatically"),
            "Score these segments, of any joint, in place of an automatic segmentation.",
        )
        self.parameters = page.parameters(WristParameters, basic=["method", "sequence"])
        self.view = ResultView(kind=SCORE, scans=_scans, before_export=self._bring_up_to_date)
        self.apply = page.action(
            "Apply",
            "Each run makes new nodes, and leaves earlier ones as they are.",
            lambda: logic.start_score(
                self.t1.get(),
                self.post.get(),
                self.parameters(),
                atlas=None if self.bones.get() else self.atlas.get(),
                bones=self.bones.get(),
                side=self.side.get(),
                axial=self.axial.get(),
            ),
            lambda: {
                "Choose the T1 scan.": self.t1.get(),
                "Choose the fat-suppressed scan.": self.post.get(),
                "Choose two different scans.": self.t1.get() is not self.post.get(),
                "The axial scan must be a third scan.": self.axial.get() not in (self.t1.get(), self.post.get()),
            },
            self.view.select,
        )
        self.view.add_to(page)
        self._add_corrections(self.view.form)

    def _add_corrections(self, form: Form) -> None:
        self.slider, self.threshold = qt.QSlider(qt.Qt.Horizontal), qt.QDoubleSpinBox()
        self.slider.setRange(0, SLIDER_STEPS)
        self.threshold.setKeyboardTracking(False)
        tip = "The overlay and the scores of this run follow at once. Use one threshold for a whole study."
        form.row("threshold", "Edema threshold", controls.beside(self.slider, self.threshold), tip)
        self._settle = qt.QTimer()
        self._settle.setSingleShot(True)
        self._settle.setInterval(SETTLE_MS)
        self._limits = (0.0, 1.0)
        on(self.slider.valueChanged, self._slid)
        on(self.threshold.valueChanged, self._settle.start)
        on(self._settle.timeout, self._apply_threshold)

        def has_bones() -> dict[str, object]:
            return {"The bones of this run have been deleted.": not self.view.result or self.view.chosen["bones"]}

        self.edit = form.action(
            "Correct bones", "Opens Segment Editor. Come back afterwards, and press Re-score.", self._edit, has_bones
        )
        self.mark = self.edit.beside(
            "Mark erosion or cyst",
            "Opens Segment Editor on a segment whose voxels are left out of their bone.",
            lambda: self._edit(lesion_segment(self.view.chosen["bones"])),
        )
        self.rescore = self.edit.beside("Re-score", "Measure the bones as they are now.", self._rescore)
        self.add_to_atlas = form.action(
            "Add to atlas set",
            "Add this T1 scan and its bones to the atlas set above. An empty folder starts a new set.",
            self._add_to_atlas_set,
            lambda: {"Choose a folder as the atlas set, above.": self.atlas.get()},
        )
        self.view.on_change.append(self._show_threshold)
        form.panel.on_refresh.append(self._warn_if_outdated)

    def _edit(self, segment_id: str = "") -> None:
        desktop.open_segment_editor(self.view.chosen["bones"], self.view.chosen.input("t1"), segment_id)

    def _show_threshold(self) -> None:
        self._settle.stop()
        if self.view.result is None:
            return
        parameters = self.view.chosen.value("parameters")
        name = self._logic.threshold_name(parameters["method"])
        declaration = WristParameters.declarations()[name]
        self._limits = low, high = declaration.limits or self._limits
        with controls.silenced(self.threshold, self.slider):
            controls.set_limits(self.threshold, declaration)
            self.threshold.setValue(parameters[name])
            if not self.slider.isSliderDown():
                self.slider.setValue(round(SLIDER_STEPS * (parameters[name] - low) / (high - low)))

    def _slid(self) -> None:
        low, high = self._limits
        self.threshold.setValue(low + (high - low) * self.slider.property("value") / SLIDER_STEPS)

    def _apply_threshold(self) -> None:
        with self.rescore.reporting():
            self._logic.set_threshold(self.view.chosen, self.threshold.property("value"))
            controls.say(self.rescore.message, "")
        self.view.refresh()

    def _warn_if_outdated(self) -> None:
        with self.rescore.reporting():
            is_outdated = self.view.result and self._logic.is_outdated(self.view.chosen)
            controls.say(self.rescore.message, "The bones have been edited. Press Re-score." if is_outdated else "")

    def _bring_up_to_date(self, result: Result) -> None:
        if self._logic.is_outdated(result):
            self._rescore()
            controls.say(self.rescore.message, "")

    def _rescore(self) -> None:
        self._logic.rescore(self.view.chosen)
        self.view.refresh()

    def _add_to_atlas_set(self) -> str:
        count = self._logic.add_to_atlas_set(
            self.view.chosen, self.atlas.get(), self.view.chosen.value("side") or self.side.get()
        )
        return f"Added. The set now holds {count} {'wrist' if count == 1 else 'wrists'}."


def _scans(result: Result) -> tuple[Node | None, Node | None]:
    return result["aligned post"], result.input("t1")
