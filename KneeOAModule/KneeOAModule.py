"""Biomarkers of knee osteoarthritis, in 3D Slicer."""

import sys
from pathlib import Path
from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# Installed, the package lies beside this file. In a checkout it lies one folder up.
if ((_checkout := Path(__file__).resolve().parents[1]) / "arthroquant").is_dir() and str(_checkout) not in sys.path:
    sys.path.append(str(_checkout))

from arthroquant.scene.panel.module import ModuleTest, ModuleWidget, describe

HELP = """
<p>Score gives the probability of each Kellgren-Lawrence grade, from a model that Train makes of your cohort.
Measure gives cartilage volume, area and thickness from a segmentation. Register aligns two knees, and Graph any two
of a cohort.</p><p>Load the example to try each of them.</p>
"""


class KneeOAModule(ScriptedLoadableModule):  # type: ignore[misc]
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        describe(self, "Knee OA", HELP, "Donoghue (2013)", "Simulated knees")


class KneeOAModuleWidget(ModuleWidget):
    def make_panel(self) -> Any:
        from KneeOALib.panel import KneePanel

        return KneePanel()


def __getattr__(name: str) -> Any:
    """`KneeOAModuleLogic`, imported on first use so that Slicer starts no slower."""
    if name != "KneeOAModuleLogic":
        raise AttributeError(name)
    from KneeOALib.logic import KneeOAModuleLogic

    return KneeOAModuleLogic


class KneeOAModuleTest(ModuleTest):
    def test_the_example_knee_is_found_to_be_worn(self) -> None:
        self.press(self.panel.example)
        self.press(self.panel.score.apply)
        self.assertGreater(self.panel.score.view.result.rows()[0]["p_kl2"], 0.5)
