"""KneeOAModule's panel, in real Qt widgets over a real scene."""

import importlib.metadata
import sys
import types
import unittest
from pathlib import Path

import numpy as np
import pytest
import slicer
from scipy import ndimage

from arthroquant.cli.main import parser
from arthroquant.cli.options import parameters_of
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.resample import resample
from arthroquant.knee import schemes
from arthroquant.knee.parameters import KneeParameters
from arthroquant.scene.segments import add_segmentation, read_segments
from arthroquant.scene.volumes import add_volume, read_volume
from arthroquant.study.tables import write_table
from Testing.slicer_tests.core import press, save_and_reload, shown_rows
from Testing.support import read_csv


@pytest.fixture
def panel(open_panel):
    return open_panel("KneeOAModule")


def series(chart):
    plots = map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))
    return {plot.GetName(): plot.GetTableNode().GetNumberOfRows() for plot in plots}


def correlation(fixed, moving):
    fixed, moving = read_volume(fixed), read_volume(moving)
    return np.corrcoef(fixed.array.ravel(), resample(moving, fixed.grid).array.ravel())[0, 1]


def test_the_self_test_trains_on_the_example_and_scores_its_patient(panel):
    from KneeOAModule import KneeOAModuleTest

    unittest.defaultTestLoader.loadTestsFromTestCase(KneeOAModuleTest).debug()
    assert "p_kl2" in [row["name"] for row in shown_rows(panel.score.view)]
    assert "No probability for KL 4" in panel.score.view.note.text()
    assert series(panel.score.view.result["Cohort"]) == {f"KL {kl}": 10 for kl in range(4)} | {"This knee": 1}
    others = (panel.measure.apply, panel.batch.run, panel.register.apply, panel.graph.build)
    assert all(each.button.isEnabled() for each in others)

    view = panel.train.view
    assert float(shown_rows(view)[1]["auc"]) > 0.8
    assert "KL 2+" in series(view.result["ROC"])
    assert "regions" in view.result.tables()
    assert panel.score.model.get() == panel.train.out.get()
    press(panel, view.report)
    assert slicer.app.opened[-1] == Path(panel.train.out.get()) / "report.html"


def test_the_train_tab_passes_its_options_on(panel, knees, knee_cohort, tmp_path):
    chosen = {"cohort": knee_cohort, "out": tmp_path / "model", "outcomes": ["a", "b c"], "covariates": ["age"]}
    chosen |= {"sequences": ["dess"], "measures": knee_cohort, "reference": "k004", "scheme": "uq", "folds": 4}
    for name, value in (chosen | {"seeds": add_segmentation(knees[0].tissues, "Seeds")}).items():
        panel.controls[f"train.{name}"].set(value)
    panel.train.apply.button.click()
    options = parser().parse_args(panel.job.process.args[3:])
    assert parameters_of(options, KneeParameters) == KneeParameters(folds=4)
    assert load_labels(options.seeds).segments == knees[0].tissues.segments
    assert {name: str(getattr(options, name)) for name in chosen if name != "folds"} == {
        name: str(value) for name, value in chosen.items() if name != "folds"
    }


def test_the_score_tab_says_what_it_lacks(panel, knee_model_folder, tmp_path):
    panel.score.model.set(tmp_path)
    assert panel.score.apply.reason.text() == "Choose the folder of a trained model."
    panel.score.model.set(f'"{knee_model_folder}"')
    assert panel.score.apply.reason.text() == "Choose the dess scan."


def test_knees_of_opposite_sides_are_registered(panel, knees):
    page, (right, left) = panel.register, (add_volume(knee.scan, "Knee") for knee in knees)
    page.fixed.set(right)
    page.moving.set(left)
    page.mirror.set(True)
    panel.controls["register.transform"].set("bspline")
    press(panel, page.apply)
    result = page.view.result
    assert not result["transform"].IsLinear()
    assert left.GetParentTransformNode() is None
    assert "Quality" in page.view.note.text()
    femur = add_segmentation(knees[1].tissues, "tissues")
    femur.SetAndObserveTransformNodeID(result["transform"].GetID())
    carried = read_segments(femur, "the tissues").onto(knees[0].tissues.grid)
    assert dice(carried.array == schemes.FEMUR, knees[0].tissues.array == schemes.FEMUR) > 0.9
    assert result["aligned"].GetParentTransformNode() is result["transform"]


def test_cartilage_is_measured_and_its_change_colours_the_surface(panel, knees, tmp_path):
    page, before = panel.measure, knees[0].tissues
    page.labels.set(add_segmentation(before, "Later"))
    assert page.apply.reason.text() == "Choose the side."
    page.side.set("right")
    page.baseline.set(add_segmentation(before, "Earlier"))
    press(panel, page.apply)
    save_and_reload(tmp_path / "scene.mrb")
    assert "ThCtAB_aMe_change" in shown_rows(page.view)[0]
    surface = page.view.result["thickness"]
    display = surface.GetDisplayNode()
    assert (display.GetActiveScalarName(), display.GetScalarRange()) == ("thickness_mm", (0, 4))
    assert display.GetColorNode().GetColorTransferFunction().GetRange() == (0, 4)
    points = slicer.util.arrayFromModelPoints(surface) * (-1, -1, 1)
    index = before.grid.index_from_world[:3] @ np.vstack([points.T, np.ones(len(points))])
    near = ndimage.binary_dilation(np.isin(before.array, [schemes.FEMUR, schemes.TIBIA]), iterations=2)
    assert ndimage.map_coordinates(near, index, order=0).mean() > 0.95
    press(panel, page.show_change)
    assert display.GetActiveScalarName() == "change_mm"


def test_a_graph_is_built_and_registers_two_of_its_knees(panel, knee_cohort, tmp_path):
    page, rows = panel.graph, read_csv(knee_cohort)[:5]
    table = [{"id": row["id"], "side": row["side"], "dess": str(knee_cohort.with_name(row["dess"]))} for row in rows]
    write_table(table, tmp_path / "five.csv")
    page.cohort.set(tmp_path / "five.csv")
    page.folder.set(tmp_path / "graph")
    assert page.register.reason.text().startswith("Build a graph")
    press(panel, page.build)
    assert [row["id"] for row in shown_rows(page.view)] == [row["id"] for row in rows]
    page.fixed.set("k000")
    page.moving.set("k002")
    press(panel, page.register)
    result = page.pair_view.result
    after = correlation(result["fixed"], result["aligned"])
    result["aligned"].SetAndObserveTransformNodeID(None)
    assert after > correlation(result["fixed"], result["aligned"]) + 0.1


@pytest.mark.parametrize("consents", [False, True])
def test_missing_packages_are_installed_only_with_consent(panel, consents, knee_cohort, tmp_path, monkeypatch):
    missing, asked, version = {"scikit-learn"}, [], importlib.metadata.version

    def pip_ensure(requirements, constraints, prompt_install, prompt_restart, requester):
        asked.append((requirements, prompt_install, Path(constraints).read_text().split()))
        if not consents:
            raise RuntimeError("User declined package installation")
        missing.clear()

    monkeypatch.setattr(importlib.metadata, "version", lambda name: version("absent" if name in missing else name))
    monkeypatch.setattr(slicer, "packaging", types.SimpleNamespace(pip_ensure=pip_ensure), raising=False)
    monkeypatch.setitem(sys.modules, "slicer.packaging", slicer.packaging)
    panel.train.cohort.set(knee_cohort)
    panel.train.out.set(tmp_path / "model")
    panel.train.apply.button.click()
    ((requirements, prompted, pinned),) = asked
    assert ([text.split(">")[0] for text in requirements], prompted) == (["scikit-learn"], True)
    assert f"numpy=={np.__version__}" in pinned
    assert (panel.job is not None) == consents
    assert consents or "scikit-learn" in panel.train.apply.message.text()
