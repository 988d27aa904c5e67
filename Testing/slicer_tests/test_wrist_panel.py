"""WristBMEModule's panel, in real Qt widgets over a real scene."""

import types
import unittest

import numpy as np
import pytest
import slicer

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.volume import affine, apply_affine, rotation_matrix
from arthroquant.scene.nodes import add_node
from arthroquant.scene.segments import add_segmentation, read_segments
from arthroquant.scene.space import RAS_FROM_LPS, to_vtk_matrix
from arthroquant.scene.volumes import add_volume, read_volume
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


def test_a_later_visit_is_compared_and_laid_on_the_first(panel, scored):
    first, page = scored.view.result, panel.change
    parent = add_node("vtkMRMLLinearTransformNode", "Repositioned")
    parent.SetMatrixTransformToParent(to_vtk_matrix(affine(rotation_matrix(np.array([0.2, 0.1, -0.3])), (30, -9, 4))))
    t1, post = (add_volume(read_volume(first.input(name)), name) for name in ("t1", "post"))
    bones = add_segmentation(read_segments(first["bones"], "the bones"), "Bones")
    for node in (t1, post, bones):
        node.SetAndObserveTransformNodeID(parent.GetID())
    later = panel.logic.score(t1, post, bones=bones)
    assert not set(later.outputs().values()) & set(first.outputs().values())
    page.before.set(first.node)
    page.after.set(later.node)
    press(panel, page.apply)
    result = page.view.result
    assert [row["edema_percent_change"] for row in result.rows()] == pytest.approx([0] * 8, abs=1)
    assert [row["edema_percent_after"] for row in result.rows()] == pytest.approx(
        [row["edema_percent"] for row in later.rows()], abs=0.05
    )
    before, after = (read_segments(result[f"edema-{name}"], name) for name in ("before", "after"))
    assert dice(before.array > 0, after.onto(before.grid).array > 0) > 0.9
    corners = [read_volume(result[f"post-{name}"]).grid.corners_mm for name in ("before", "after")]
    np.testing.assert_allclose(*corners, atol=0.5)

    for node in (first.input("t1"), first["bones"]):
        node.SetAndObserveTransformNodeID(parent.GetID())
    assert "the T1 scan has been moved" in press(panel, page.apply, fails=True)


def test_an_atlas_set_is_evaluated(panel, atlas_set, tmp_path):
    assert panel.atlas.apply.reason.text() == "Choose an atlas set in the Score tab."
    AtlasSet(atlas_set.atlases[:2]).save(tmp_path / "atlas")
    panel.score.atlas.set(tmp_path / "atlas")
    panel.controls["score.method"].set("thesis")
    panel.controls["score.resolution_mm"].set(1.6)
    press(panel, panel.atlas.apply)
    result = panel.atlas.view.result
    assert result.value("parameters")["resolution_mm"] == 1.6
    assert result.rows()[0]["dice"] > 0.8
    assert result["Overlap per bone"].GetNthPlotSeriesNode(0).GetTableNode().GetNumberOfRows() == 8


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
