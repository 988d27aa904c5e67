"""Bone marrow edema of the wrist, in 3D Slicer."""

import sys
from pathlib import Path
from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Installed, the package lies beside this file. In a checkout it lies one folder up.
if ((_checkout := Path(__file__).resolve().parents[1]) / "arthroquant").is_dir() and str(_checkout) not in sys.path:
    sys.path.append(str(_checkout))

from arthroquant.scene.panel.module import ModuleTest, ModuleWidget, describe

HELP = """
<p>Finds the carpal bones on a T1 scan, and measures their marrow edema on a fat-suppressed scan.</p>
<p>Choose the two scans, or load the example, and press Apply. Check the outlines: correct a bone in Segment Editor,
then press Re-score. Segments with "erosion" or "cyst" in their name are left out of their bone.</p>
"""


class WristBMEModule(ScriptedLoadableModule):  # type: ignore[misc]
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        describe(self, "Wrist BME", HELP, "Roex (2015)", "Simulated wrist")


class WristBMEModuleWidget(ModuleWidget):
    def make_panel(self) -> Any:
        from WristBMELib.panel import WristPanel

        return WristPanel()


def __getattr__(name: str) -> Any:
    """`WristBMEModuleLogic`, imported on first use so that Slicer starts no slower."""
    if name != "WristBMEModuleLogic":
        raise AttributeError(name)
    from WristBMELib.logic import WristBMEModuleLogic

    return WristBMEModuleLogic


class WristBMEModuleTest(ModuleTest):
    def test_the_example_has_edema_where_it_was_drawn(self) -> None:
        self.press(self.panel.example)
        self.press(self.panel.score.apply)
        self.press(self.panel.score.rescore)
        edema = {row["bone"]: row["edema_percent"] for row in self.panel.score.view.result.rows()}
        self.assertGreater(edema["lunate"], 40)
        self.assertLess(edema["capitate"], 10)
