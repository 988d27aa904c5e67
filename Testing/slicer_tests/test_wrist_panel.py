"""WristBMEModule's panel, in real Qt widgets over a real scene."""

import types
import unittest

import numpy as np
import pytest
import slicer

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import apply_affine
from arthroquant.scene.nodes import add_node
from arthroquant.scene.segments import add_segmentation, read_segments
from arthroquant.scene.space import RAS_FROM_LPS
from arthroquant.study.tables import write_table
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.parameters import WristParameters
from Testing.slicer_tests.core import ROOT, erase_half, node_ids, press, save_and_reload, shown_rows, wait_until
from Testing.support import read_csv


@pytest.fixture
def panel(open_panel):
    return open_panel("WristBMEModule")


@pytest.fixture
def ready(panel, wrist_nodes, wrist_files):
    panel.score.t1.set(wrist_nodes[0])
    panel.score.post.set(wrist_nodes[1])
    panel.score.atlas.set(wrist_files / "atlas")
    return panel.score


@pytest.fixture
def scored(panel, wrist_scene, scene):
    assert scene.ReadFromMRB(str(wrist_scene))
    panel.score.view.select(panel.logic.results("wrist score")[0])
    return panel.score


def cell(page, bone, column):
    return float(next(row[column] for row in shown_rows(page.view) if row["bone"] == bone))


def test_the_self_test_passes_and_leaves_the_result_in_the_views(panel, application):
    from WristBMEModule import WristBMEModuleTest

    unittest.defaultTestLoader.loadTestsFromTestCase(WristBMEModuleTest).debug()
    result, selection = panel.score.view.result, application.GetSelectionNode()
    assert selection.GetActiveVolumeID() == result["aligned post"].GetID()
    assert selection.GetActivePlotChartID() == result["Edema per bone"].GetID()
    for role in ("bones", "edema"):
        assert result[role].GetSegmentation().ContainsRepresentation("Closed surface")
    assert cell(panel.score, "lunate", "edema_percent") > 40


def test_apply_says_why_it_is_disabled(panel, wrist_nodes):
    page = panel.score
    for control, node, reason in (
        (page.t1, wrist_nodes[0], "Choose the T1 scan."),
        (page.post, wrist_nodes[0], "Choose the fat-suppressed scan."),
        (page.post, wrist_nodes[1], "Choose two different scans."),
    ):
        assert (page.apply.button.isEnabled(), page.apply.reason.text()) == (False, reason)
        control.set(node)
    assert page.apply.button.isEnabled()
    assert page.apply.reason.isHidden()


def test_every_parameter_has_a_control_with_its_default_unit_and_help(panel):
    for name, declared in WristParameters.declarations().items():
        control = panel.controls[f"score.{name}"]
        assert control.get() == declared.default
        assert declared.help.split()[-1].strip(".'") in control.widget.toolTip()
        assert not declared.unit or control.widget.suffix() == f" {declared.unit}"


def test_settings_survive_saving_and_go_when_the_scene_is_closed(panel, ready, scene, tmp_path):
    panel.controls["score.speck_mm3"].set(7.5)
    ready.side.set("left")
    save_and_reload(tmp_path / "scene.mrb")
    assert (ready.t1.get().GetName(), ready.post.get().GetName()) == ("T1", "Post")
    assert (panel.controls["score.speck_mm3"].get(), ready.side.get()) == (7.5, "left")
    assert ready.apply.button.isEnabled()
    scene.Clear(0)
    assert (panel.controls["score.speck_mm3"].get(), ready.side.get()) == (WristParameters().speck_mm3, None)
    assert not ready.apply.button.isEnabled()


@pytest.mark.parametrize("how", ["cancel", "crash", "close"])
def test_a_run_that_is_stopped_leaves_the_scene_as_it_was(panel, ready, scene, how):
    before = node_ids()
    ready.apply.button.click()
    process = panel.job.process
    assert ready.apply.progress.isVisible()
    assert "Wait for" in panel.example.reason.text()
    {"cancel": ready.apply.cancel.click, "crash": process.kill, "close": lambda: scene.Clear(0)}[how]()
    wait_until(lambda: panel.job is None)
    assert process.poll() is not None
    assert ("stopped with status" if how == "crash" else "Cancelled") in ready.apply.message.text()
    assert ready.apply.progress.isHidden()
    assert node_ids() <= before if how == "close" else node_ids() == before
    assert ready.apply.button.isEnabled() == (how != "close")


def test_bad_input_is_shown_below_the_button(panel, ready, tmp_path):
    ready.atlas.set(tmp_path)
    assert press(panel, ready.apply, fails=True).startswith("Cannot read the atlas set")


def test_a_click_on_a_row_jumps_to_the_bone(scored):
    from PySide6.QtCore import Qt
    from PySide6.QtTest import QTest

    view, table = add_node("vtkMRMLSliceNode", "Red"), scored.view.table
    view.SetJumpModeToCentered()
    QTest.mouseClick(table.viewport(), Qt.LeftButton, pos=table.visualItemRect(table.item(1, 0)).center())
    bones = read_segments(scored.view.result["bones"], "the bones")
    centre = np.array([view.GetSliceToRAS().GetElement(axis, 3) for axis in range(3)])
    index = np.rint(apply_affine(bones.grid.index_from_world @ RAS_FROM_LPS, centre)).astype(int)
    assert bones.segments[bones.array[tuple(index)]].key == table.item(1, 0).text() == "lunate"


def test_a_bone_is_corrected_scored_again_exported_and_added_to_an_atlas_set(panel, scored, app, editor, tmp_path):
    result, before = scored.view.result, cell(scored, "capitate", "volume_mm3")
    press(panel, scored.edit)
    assert app.selected[-1] == "SegmentEditor"
    assert editor == {"SegmentationNode": result["bones"], "SourceVolumeNode": result.input("t1")}

    share = erase_half(result["bones"], "Capitate")
    app.widgets["WristBMEModule"].enter()
    assert "edited" in scored.rescore.message.text()
    press(panel, scored.rescore)
    assert cell(scored, "capitate", "volume_mm3") == pytest.approx(share * before, abs=2)

    share *= erase_half(result["bones"], "Capitate")  # An export is never older than the bones.
    app.save_as = str(tmp_path / "scores.csv")
    press(panel, scored.view.export)
    volumes = {row["bone"]: row["volume_mm3"] for row in read_csv(app.save_as)}
    assert float(volumes["capitate"]) == pytest.approx(share * before, abs=2)

    assert not scored.add_to_atlas.button.isEnabled()
    scored.atlas.set(tmp_path / "atlas")
    assert "1 wrist" in press(panel, scored.add_to_atlas)
    assert len(AtlasSet.load(tmp_path / "atlas").atlases) == 1
    assert "already" in press(panel, scored.add_to_atlas, fails=True)


def test_what_is_marked_as_an_erosion_is_no_edema(panel, scored, editor):
    result, before = scored.view.result, cell(scored, "lunate", "edema_mm3")
    press(panel, scored.mark)
    bones, edema = (read_segments(result[role], role) for role in ("bones", "edema"))
    marked = edema.onto(bones.grid).array * (bones.array == 2)
    marked[:, :, : int(np.median(np.nonzero(marked)[2]))] = 0
    painted = add_segmentation(LabelMap(marked, bones.grid, edema.segments), "Paint")
    slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(
        painted.GetBinaryLabelmapInternalRepresentation("Segment_1"), result["bones"], editor["CurrentSegmentID"]
    )
    press(panel, scored.rescore)
    assert cell(scored, "lunate", "edema_mm3") == pytest.approx(before - marked.sum() * bones.grid.voxel_mm3, rel=0.2)
    assert not (read_segments(result["edema"], "the edema").onto(bones.grid).array * marked).any()
    assert result.rows("total")[0]["edema_mm3"] == pytest.approx(sum(row["edema_mm3"] for row in result.rows()), 0.01)


def test_scores_are_compared_with_readers(panel, tmp_path):
    rng, page = np.random.default_rng(0), panel.readers
    grades = [{"id": f"0{n}", "bone": bone, "ramris": n % 4} for n in range(12) for bone in ("lunate", "hamate")]
    scores = [{"id": g["id"], "bone": g["bone"], "edema_percent": 25 * g["ramris"] + rng.random()} for g in grades]
    for control, rows in ((page.scores, scores), (page.ramris, grades)):
        assert not page.apply.button.isEnabled()
        write_table(rows, path := tmp_path / f"{list(rows[0])[-1]}.csv")
        control.set(path)
    press(panel, page.apply)
    assert float(shown_rows(page.view)[0]["pearson"]) > 0.99
    points = [
        page.view.result[name].GetNthPlotSeriesNode(0).GetTableNode() for name in ("Mean per patient", "Per bone")
    ]
    assert [table.GetNumberOfRows() for table in points] == [12, 24]
    assert page.view.report.button.isHidden()


def test_the_slider_updates_the_overlay_and_the_table(scored):
    node, rows = scored.view.result["edema"], shown_rows(scored.view)
    before = read_segments(node, "the edema").array.sum()
    scored.slider.setValue(0)
    wait_until(lambda: shown_rows(scored.view) != rows, 60)
    assert scored.view.result["edema"] is node
    assert read_segments(node, "the edema").array.sum() > before
    assert node.GetSegmentation().ContainsRepresentation("Closed surface")


@pytest.mark.parametrize("name", ["WristBMEModule", "KneeOAModule"])
def test_a_module_describes_itself_and_offers_its_example_in_sample_data(name, app, open_panel):
    parent = types.SimpleNamespace(path=str(ROOT / name / f"{name}.py"))
    getattr(__import__(name), name)(parent)
    assert all((parent.title, parent.categories, parent.helpText, parent.acknowledgementText))
    app.startupCompleted.emit()
    sample, panel = app.samples[-1], open_panel(name)
    assert (ROOT / sample["thumbnailFileName"]).is_file()
    sample["customDownloader"](sample)
    assert app.selected[-1] == name
    assert "example" in panel.job.process.args
    assert slicer.util.getModuleWidget(name).logic is panel.logic
