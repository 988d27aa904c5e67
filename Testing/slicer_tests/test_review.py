"""The Batch tab of both modules."""

import numpy as np
import pytest
import slicer

from arthroquant.imaging.labels import write_labels
from arthroquant.scene.segments import read_segments
from arthroquant.study.tables import write_table
from Testing.slicer_tests.core import erase_half, node_ids, press, shown_rows
from Testing.support import read_csv


def start(panel, cohort, study, *, blind=False):
    panel.batch.cohort.set(cohort)
    panel.batch.folder.set(study)
    panel.review.reviewer.set("Reader 1")
    panel.review.blind.set(blind)
    press(panel, panel.review.start)
    return panel.review


def decisions(study):
    return sorted((row["id"], row["action"], row["reviewer"], row["note"]) for row in read_csv(study / "decisions.csv"))


def test_wrists_are_run_then_excluded_corrected_and_reviewed_blind(open_panel, wrist_files, editor, tmp_path):
    panel, study, cohort = open_panel("WristBMEModule"), tmp_path / "study", tmp_path / "cohort.csv"
    files = {name: str(wrist_files / f"{name}.nrrd") for name in ("t1", "post")}
    files["labels"] = str(wrist_files / "bones.seg.nrrd")
    (tmp_path / "broken.nrrd").write_text("no image")
    write_table([{"id": "-secret1"} | files, {"id": "secret2"} | files | {"post": "broken.nrrd"}], cohort)
    panel.batch.cohort.set(cohort)
    panel.batch.folder.set(study)
    panel.controls["score.speck_mm3"].set(3.0)
    panel.controls["batch.workers"].set(1)
    empty = node_ids()
    assert press(panel, panel.batch.run) == "Cases: 1 done, 1 refused."
    assert node_ids() == empty
    assert panel.review.start.reason.text() == "Give the reviewer's name."

    review = start(panel, cohort, study)
    assert review.viewer.review.study.parameters["speck_mm3"] == 3
    assert review.cases.currentText() == "secret2 (to review)"
    assert "Cannot read" in review.view.note.text()
    press(panel, review.accept, fails=True)
    review.note.set("unreadable")
    press(panel, review.exclude)

    result, nodes = review.viewer.result, len(node_ids())
    assert review.cases.currentText() == "-secret1 (to review)"
    assert float(shown_rows(review.view)[1]["edema_percent"]) > 40
    press(panel, review.edit)
    assert editor == {"SegmentationNode": result["bones"], "SourceVolumeNode": result["t1"]}
    share = erase_half(result["bones"], "Capitate")
    for action in (review.accept, review.following):
        assert "not saved" in press(panel, action, fails=True)
    press(panel, review.correct)
    assert review.cases.currentText() == "-secret1 (corrected)"
    assert len(node_ids()) == nodes
    now, first = (float(read_csv(study / name)[6]["volume_mm3"]) for name in ("scores.csv", "automatic-scores.csv"))
    assert now == pytest.approx(share * first, rel=0.01)
    assert decisions(study) == [
        ("'-secret1", "corrected", "Reader 1", ""),
        ("secret2", "excluded", "Reader 1", "unreadable"),
    ]

    review.blind.set(True)
    assert not review.accept.button.isEnabled()
    press(panel, review.start)
    for _ in range(2):
        press(panel, review.following)
        assert review.viewer.result["edema"] is None
        assert shown_rows(review.view) == []
        names = [node.GetName() or "" for node in slicer.mrmlScene.GetNodes()]
        assert not any(
            word in " ".join([*names, review.cases.currentText(), review.view.note.text()])
            for word in ("secret", "broken")
        )


def test_cartilage_is_run_and_a_correction_is_reverted(open_panel, knees, tmp_path):
    panel, study, cohort = open_panel("KneeOAModule"), tmp_path / "study", tmp_path / "cohort.csv"
    write_labels(knees[0].tissues, tmp_path / "knee.seg.nrrd")
    write_table([{"id": "a", "side": "right", "labels": "knee.seg.nrrd"}], cohort)
    panel.batch.cohort.set(cohort)
    panel.batch.folder.set(study)
    assert panel.batch.run.reason.text() == "Choose a model in the Score tab."
    panel.analysis.set("knee measure")
    assert press(panel, panel.batch.run) == "Cases: 1 done."

    def shown():
        return read_segments(review.viewer.result["tissues"], "the tissues").onto(knees[0].tissues.grid).array

    review = start(panel, cohort, study)
    assert review.viewer.result["thickness"].GetDisplayNode().GetScalarVisibility()
    nodes = len(node_ids())
    erase_half(review.viewer.result["tissues"], "Menisci")
    press(panel, review.discard)
    assert len(node_ids()) == nodes
    np.testing.assert_array_equal(shown(), knees[0].tissues.array)
    erase_half(review.viewer.result["tissues"], "Menisci")
    edited = shown()
    press(panel, review.correct)
    np.testing.assert_array_equal(shown(), edited)
    press(panel, review.revert)
    np.testing.assert_array_equal(shown(), knees[0].tissues.array)
    assert press(panel, review.accept) == "Every case has a decision."
    assert [action for _, action, *_ in decisions(study)] == ["accepted", "corrected", "reverted"]


def test_graded_knees_are_shown_with_their_regions_until_the_scene_is_closed(
    open_panel, knee_cohort, knee_model_folder, scene, tmp_path
):
    panel, study, cohort = open_panel("KneeOAModule"), tmp_path / "study", tmp_path / "cohort.csv"
    write_table([{"id": "a", "side": "right", "dess": str(knee_cohort.with_name("k003.nrrd"))}], cohort)
    panel.score.model.set(knee_model_folder)
    panel.batch.cohort.set(cohort)
    panel.batch.folder.set(study)
    press(panel, panel.batch.run)
    review = start(panel, cohort, study)
    assert "p_kl2" in [row["name"] for row in shown_rows(review.view)]
    assert read_segments(review.viewer.result["regions"], "the regions").array.any()
    assert review.correct.button.isHidden()
    scene.Clear(0)
    assert not review.accept.button.isVisibleTo(panel.widget.widget(3))
