"""The real analyses as studies, from the command line."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.labels import load_labels, write_labels
from arthroquant.knee.batch import review_knees
from arthroquant.knee.example import example_knee
from arthroquant.knee.schemes import TIBIAL_CARTILAGE
from arthroquant.wrist.batch import review_wrists
from Testing.support import read_csv, run


def by_bone(path, name):
    return {row["bone"]: row for row in read_csv(path) if row["id"] == name}


@pytest.mark.usefixtures("inline")
def test_a_study_of_wrists(tmp_path, capfd, wrist_files, wrist_result):
    shutil.copytree(wrist_files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "Doe.nrrd").write_text("no image")
    table, out = tmp_path / "cohort.csv", tmp_path / "out"
    table.write_text("id,visit,name,t1,post\n007,V1,Doe,t1.nrrd,post.nrrd\nbroken,V2,Doe,Doe.nrrd,post.nrrd\n")
    batch = ("wrist", "batch", table, "--atlas", tmp_path / "atlas", "--workers", 1, "--out", out)
    assert run(*batch) == 0
    assert "Scored 1 of 2" in capfd.readouterr().out
    scores = by_bone(out / "scores.csv", "007")
    assert list(scores["lunate"])[:3] == ["id", "visit", "bone"]
    for row in wrist_result.rows:
        assert float(scores[row["bone"]]["edema_percent"]) == pytest.approx(row["edema_percent"], abs=0.01)
    assert not any(b"Doe" in path.read_bytes() for path in out.rglob("*") if path.suffix in (".csv", ".json"))

    bones = load_labels(review_wrists(table, out, "R1").item("007").folder / "bones.seg.nrrd")
    fewer = bones.array.copy()
    fewer[(fewer == 2) & (np.cumsum(fewer == 2).reshape(fewer.shape) > (fewer == 2).sum() / 2)] = 0
    write_labels(replace(bones, array=fewer), tmp_path / "fixed.seg.nrrd")
    correction = ("--labels", tmp_path / "fixed.seg.nrrd", "--cohort", table, "--reviewer", "R1")
    assert run("review", "correct", out, "007", *correction) == 0
    assert run("review", "exclude", out, "broken", "--reviewer", "R1", "--note", "no scan") == 0
    before, after = (by_bone(out / f"{name}.csv", "007")["lunate"] for name in ("automatic-scores", "scores"))
    assert before["volume_mm3"] == scores["lunate"]["volume_mm3"]
    assert float(after["volume_mm3"]) == pytest.approx(float(before["volume_mm3"]) / 2, rel=0.05)
    assert by_bone(out / "scores.csv", "broken")[""]["reason"] == "excluded: no scan"

    assert run(*batch[:3], *batch[5:]) == 2
    assert "the atlas differs" in capfd.readouterr().err


@pytest.mark.usefixtures("inline")
def test_a_study_of_knee_segmentations(tmp_path):
    tissues = example_knee(0, 0).tissues
    write_labels(tissues, tmp_path / "first.seg.nrrd")
    write_labels(tissues, tmp_path / "later.seg.nrrd")
    table, out = tmp_path / "cohort.csv", tmp_path / "out"
    table.write_text("id,subject,visit,side,labels\nb,s,12,right,later.seg.nrrd\na,s,0,right,first.seg.nrrd\n")
    assert run("knee", "measure", table, "--out", out) == 0
    later, first = read_csv(out / "measures.csv")
    assert (later["baseline"], first["baseline"], first["MT_VC_change"]) == ("a", "", "")
    assert abs(float(later["MT_VC_change"])) < 0.01 * float(first["MT_VC"])

    worn = tissues.array.copy()
    worn[(worn == TIBIAL_CARTILAGE) & (abs(tissues.grid.points()[1]) < 4)] = 0
    review = review_knees(table, out, "R1")
    with pytest.raises(InputError, match="Later visits"):
        review.correct("a", replace(tissues, array=worn))
    review.correct("b", replace(tissues, array=worn))
    assert float(read_csv(out / "measures.csv")[0]["MT_VC_change"]) < -0.1 * float(first["MT_VC"])
