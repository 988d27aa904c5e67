"""What Slicer loads as it starts. The analyses are imported only when a module is first opened."""

import time
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest, ScriptedLoadableModuleWidget

from arthroquant.scene.panel import desktop

SELF_TEST_LIMIT_S = 900


def describe(module: Any, title: str, help_text: str, thesis: str, sample: str) -> None:
    module.parent.title = title
    module.parent.categories = ["Quantification"]
    module.parent.dependencies = ["Plots", "SampleData", "SegmentEditor"]
    module.parent.contributors = ["The ArthroQuant developers"]
    module.parent.helpText = f"{help_text}<p>For research; not for diagnosis.</p>"
    module.parent.acknowledgementText = f"Part of ArthroQuant. It builds on the methods of {thesis}."
    desktop.offer_sample(module.moduleName, sample, Path(module.resourcePath(f"Icons/{module.moduleName}.png")))


class ModuleWidget(ScriptedLoadableModuleWidget):  # type: ignore[misc]
    panel: Any = None

    def make_panel(self) -> Any:
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        self.panel = self.make_panel()
        self.logic = self.panel.logic
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.refresh()

    def cleanup(self) -> None:
        if self.panel:
            self.panel.cleanup()


class ModuleTest(ScriptedLoadableModuleTest):  # type: ignore[misc]
    """A self-test works the module's own panel, as a user would. It closes the scene first."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear(0)
        self.panel = desktop.panel_of(type(self).__name__.removesuffix("Test"))

    def press(self, action: Any) -> None:
        self.assertTrue(action.button.isEnabled(), action.reason.property("text"))
        action.button.click()
        deadline = time.monotonic() + SELF_TEST_LIMIT_S
        while self.panel.job and time.monotonic() < deadline:
            desktop.process_events()
            time.sleep(0.01)
        self.assertIsNone(self.panel.job)
        self.assertFalse(action.failed, action.message.property("text"))
