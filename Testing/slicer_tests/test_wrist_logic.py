import numpy as np
import pytest
import slicer
from WristBMELib.logic import SCORE, WristBMEModuleLogic

from arthroquant.errors import InputError
from arthroquant.scene.nodes import hierarchy
from arthroquant.scene.segments import add_segmentation, read_segments
from arthroquant.scene.volumes import add_volume
from arthroquant.wrist.atlas import AtlasSet
from Testing.slicer_tests.core import ROOT, erase_half, node_ids, save_and_reload
from Testing.support import mean_dice


@pytest.fixture
def logic():
    return WristBMEModuleLogic()


@pytest.fixture
def result(wrist_scene, scene, logic):
    assert scene.ReadFromMRB(str(wrist_scene))
    return logic.results(SCORE)[0]


def column(rows, name):
    return {row["bone"]: row[name] for row in rows}


def test_the_nodes_hold_what_the_analysis_found(result, wrist, wrist_result):
    for name in ("edema_percent", "volume_mm3"):
        assert column(result.rows(), name) == pytest.approx(column(wrist_result.rows, name), rel=0.01, abs=0.3)
    bones = read_segments(result["bones"], "the bones")
    assert bones.segments == wrist_result.bones.segments
    assert mean_dice(bones.onto(wrist.t1.grid), wrist_result.bones) > 0.99
    assert read_segments(result["edema"], "the edema").array.any()
    assert result["post_from_t1"].IsLinear()
    assert result["scores table"].GetCellText(0, 0) == "scaphoid"
    assert result["Edema per bone"].GetNthPlotSeriesNode(0).GetTableNode().GetCellText(0, 0) == "scaphoid"


def test_the_joint_histogram_counts_every_voxel_of_the_bones(result):
    chart = result["Joint histogram"]
    tables = [chart.GetNthPlotSeriesNode(n).GetTableNode() for n in range(chart.GetNumberOfPlotSeriesNodes())]
    counts = [int(table.GetCellText(row, 2).split()[0]) for table in tables for row in range(table.GetNumberOfRows())]
    assert sum(counts) == np.count_nonzero(read_segments(result["bones"], "the bones").array)


def test_outputs_are_filed_under_the_study(result):
    tree = hierarchy()
    studies = {tree.GetItemAncestorAtLevel(tree.GetItemByDataNode(node), "Study") for node in result.outputs().values()}
    assert [tree.GetItemName(study) for study in studies] == ["Study"]


def test_scoring_untouched_bones_again_changes_nothing(result, logic):
    rows, before = result.rows(), node_ids()
    assert not logic.is_outdated(result)
    logic.rescore(result)
    for again, row in zip(result.rows(), rows, strict=True):
        assert again == {
            name: pytest.approx(cell, 1e-3, 0.05) if isinstance(cell, float) else cell for name, cell in row.items()
        }
    assert node_ids() == before


def test_a_corrected_bone_is_scored_again_and_joins_an_atlas_set(result, logic, tmp_path):
    before = column(result.rows(), "volume_mm3")
    share = erase_half(result["bones"], "Capitate")
    assert logic.is_outdated(result)
    logic.rescore(result)
    after = column(result.rows(), "volume_mm3")
    assert after["capitate"] == pytest.approx(share * before["capitate"], rel=1e-3)
    assert after["lunate"] == pytest.approx(before["lunate"], rel=1e-3)
    assert not logic.is_outdated(result)

    assert logic.add_to_atlas_set(result, tmp_path / "atlas") == 1
    stored = AtlasSet.load(tmp_path / "atlas").atlases[0].bones
    assert (stored.array == 7).sum() * stored.grid.voxel_mm3 == pytest.approx(after["capitate"], rel=1e-3)


def test_a_lower_threshold_widens_the_overlay_and_survives_saving(result, logic, tmp_path):
    parameters = logic.parameters_of(result)
    name = logic.threshold_name(parameters.method)
    sizes = []
    for factor in (1.0, 0.25):
        logic.set_threshold(result, factor * getattr(parameters, name))
        edema = read_segments(result["edema"], "the edema")
        sizes.append(edema.array.sum() * edema.grid.voxel_mm3)
    assert 0 < sizes[0] < sizes[1]
    rows = result.rows()
    save_and_reload(tmp_path / "scene.mrb")
    (again,) = logic.results(SCORE)
    assert again.rows() == rows
    assert getattr(logic.parameters_of(again), name) == 0.25 * getattr(parameters, name)


def test_edited_outputs_are_never_overwritten(result, logic):
    edema, table = result["edema"], result["scores table"]
    erase_half(edema, "Edema")
    table.SetCellText(0, 0, "my note")
    edited = read_segments(edema, "the edema").array
    logic.rescore(result)
    assert result["edema"] is not edema
    assert result["scores table"] is not table
    assert table.GetCellText(0, 0) == "my note"
    np.testing.assert_array_equal(read_segments(edema, "the edema").array, edited)


def test_an_axial_scan_counts_when_scoring_again(logic, wrist, wrist_nodes, tmp_path):
    axial, bones = add_volume(wrist.post, "Axial"), add_segmentation(wrist.bones, "Bones")
    logic.score(*wrist_nodes, bones=bones, axial=axial)
    save_and_reload(tmp_path / "scene.mrb")
    (result,) = logic.results(SCORE)
    assert result["axial_from_t1"].IsLinear()
    before = column(result.rows(), "relative_intensity")
    logic.rescore(result)
    assert column(result.rows(), "relative_intensity") == pytest.approx(before, abs=0.01)
    slicer.mrmlScene.RemoveNode(result.input("axial"))
    with pytest.raises(InputError, match="Cannot find the axial scan"):
        logic.rescore(result)


def test_a_scene_of_the_first_release_is_opened_and_scored_again(logic, scene):
    assert scene.ReadFromMRB(str(ROOT / "Testing/fixtures/scene-1.mrb"))
    (result,) = logic.results(SCORE)
    stored = column(result.rows(), "edema_percent")
    assert stored["lunate"] > 40
    assert not logic.is_outdated(result)
    logic.rescore(result)
    assert column(result.rows(), "edema_percent") == pytest.approx(stored, abs=10)
    result.set_value("format", 2)
    with pytest.raises(InputError, match="later release"):
        result.rows()


def test_bad_input_raises_its_message_and_leaves_the_scene_as_it_was(logic, wrist_nodes, tmp_path):
    before = node_ids()
    with pytest.raises(InputError, match=r"^Cannot read the atlas set"):
        logic.score(*wrist_nodes, atlas=tmp_path)
    assert node_ids() == before
