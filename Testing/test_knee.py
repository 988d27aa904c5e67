"""Training and scoring, from scans to result folders."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.resample import rescale
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, Volume, affine, rotation_matrix
from arthroquant.knee.example import example_knee
from arthroquant.knee.joint import fit_joint
from arthroquant.knee.locate import make_reference
from arthroquant.knee.model import KneeModel
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.regions import find_regions
from arthroquant.knee.schemes import load_tissues
from arthroquant.knee.score import score_knee
from arthroquant.knee.template import Template
from arthroquant.knee.train import align_cohort, train_knee_model
from arthroquant.study.cohort import Case, read_cohort
from Testing.support import ROOT, read_csv, run, texture


def score(model, scan, side=Side.RIGHT):
    return score_knee(model, Case("new", {"dess": scan}, side))


def test_unseen_knees_are_graded(knee_model):
    assert knee_model.metrics["kl2"]["auc"] > 0.9
    assert not knee_model.metrics["left_out"]
    assert "fewer than 10" in knee_model.metrics["kl4"]["reason"]
    healthy, worn = (score(knee_model, example_knee(500 + kl, kl).scan) for kl in (0, 3))
    assert healthy.row["p_kl2"] < 0.5 < worn.row["p_kl2"]
    assert worn.row["p_kl1"] >= worn.row["p_kl2"] >= worn.row["p_kl3"]
    assert np.isnan(worn.row["p_kl4"])
    assert len(worn.regional) == 25
    assert np.mean([row["kl"] for row in worn.similar]) > np.mean([row["kl"] for row in healthy.similar])


def test_the_worn_compartment_ranks_first(knee_model):
    auc = {row["region"]: row["auc_kl2"] for row in knee_model.tables["regions"]}
    assert auc["M"] > auc["L"]


def test_a_mirrored_and_turned_knee_scores_alike_and_its_regions_cover_the_cartilage(knee_model):
    knee = example_knee(600, 2)
    moved = knee.scan.moved(affine(rotation_matrix(np.radians([0, 0, 30])), (20, -30, 50)) @ MIRROR)
    right, left = score(knee_model, knee.scan), score(knee_model, moved, Side.LEFT)
    assert left.row["p_kl2"] == pytest.approx(right.row["p_kl2"], abs=0.1)
    truth = find_regions(knee.tissues, Side.RIGHT).array
    assert (left.regions.array[truth > 0] > 0).mean() > 0.9


def test_a_stored_model_scores_as_before(knee_model, knee_model_folder):
    scan = example_knee(601, 2).scan
    stored, fresh = (score(model, scan).row for model in (KneeModel.load(knee_model_folder), knee_model))
    assert stored == pytest.approx(fresh, abs=0.01, nan_ok=True)


def test_a_model_in_the_first_format_still_scores_as_it_did():
    """The fixture was trained on `write_example_cohort` at 3 mm. Never write it anew."""
    model = KneeModel.load(ROOT / "Testing/fixtures/knee-model")
    for kl, expected in ((0, [0.065, 0.005, 0.0, -0.915]), (3, [0.988, 0.866, 0.348, 1.172])):
        row = score(model, example_knee(700 + kl, kl).scan).row
        assert [row[name] for name in ("p_kl1", "p_kl2", "p_kl3", "embedding_1")] == pytest.approx(expected, abs=0.1)


def test_a_damaged_model_is_refused(tmp_path, knee_model_folder):
    folder = shutil.copytree(knee_model_folder, tmp_path / "model")
    (folder / "arrays.npz").write_bytes((folder / "arrays.npz").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        KneeModel.load(folder)


@pytest.mark.parametrize(
    ("spoil", "side", "reason"),
    [
        (lambda scan: texture(scan.grid), Side.RIGHT, "does not align"),
        (lambda scan: scan, Side.LEFT, "other side"),
        (lambda scan: replace(scan, array=np.sqrt(scan.array.astype(float))), Side.RIGHT, "another sequence"),
        (lambda scan: scan.cropped((slice(16, None), slice(None), slice(None))), Side.RIGHT, "covers only|whole"),
        (
            lambda scan: replace(scan, array=scan.array * (np.arange(56) >= 16)[:, None, None]),
            Side.RIGHT,
            "covers only",
        ),
    ],
)
def test_a_knee_unlike_the_cohort_gets_a_reason(knee_model, spoil, side, reason):
    result = score(knee_model, spoil(example_knee(603, 1).scan), side)
    assert any(words in result.row["reason"] for words in reason.split("|"))
    assert np.isnan(result.row["p_kl2"])
    assert not result.regional


def test_the_side_is_never_assumed(knee_model):
    with pytest.raises(InputError, match="Give the side"):
        score(knee_model, example_knee(0, 0).scan, None)


def test_command_line_scores_a_scan_and_a_table(tmp_path, knee_model_folder, knee_cohort):
    write_volume(example_knee(602, 3).scan, tmp_path / "knee.nrrd")
    model = ("knee", "score", "--model", knee_model_folder)
    assert run(*model, "--scan", f"DESS={tmp_path / 'knee.nrrd'}", "--side", "R", "--out", tmp_path / "one") == 0
    assert float(read_csv(tmp_path / "one/scores.csv")[0]["p_kl2"]) > 0.5
    assert load_labels(tmp_path / "one/regions.seg.nrrd").grid.matches(load_scan(tmp_path / "knee.nrrd").grid)

    old = load_scan(knee_cohort.parent / "k001.nrrd")
    write_volume(rescale(old, old.grid.with_spacing(1.1)), tmp_path / "resampled.nii.gz")
    (tmp_path / "Doe.nrrd").write_text("no image")
    (tmp_path / "table.csv").write_text(
        "id,subject,side,dess\nnew,k002,right,knee.nrrd\nbroken,b,left,Doe.nrrd\nold,c,right,resampled.nii.gz\n"
    )
    assert run(*model, tmp_path / "table.csv", "--workers", 1, "--out", tmp_path / "two") == 0
    rows = read_csv(tmp_path / "two/scores.csv")
    assert [(row["in_training"], row["subject_in_training"]) for row in rows] == [("0", "1"), ("", ""), ("1", "0")]
    assert "Cannot read" in rows[1]["reason"]
    assert "Doe" not in json.dumps(rows) + (tmp_path / "two/run.json").read_text()


def test_a_lost_alignment_is_repaired_and_a_wrong_side_left_out(knee_model, knee_cohort, monkeypatch):
    cases, place, searches = read_cohort(knee_cohort)[:8], Template.place, iter(range(100))

    def misplace_one(self, knee, side, start=None):
        found = place(self, knee, side, start)
        if start is None and next(searches) == 0:
            return place(self, knee, side, found.moving_from_fixed.linear @ affine(np.eye(3), (0, 0, 35)))
        return found

    monkeypatch.setattr(Template, "place", misplace_one)
    cases[7] = replace(cases[7], side=cases[7].side.other)
    aligned = align_cohort(knee_model.reference, cases)
    assert len(aligned.repaired) == 1
    assert list(aligned.left_out) == [cases[7].id]


def test_the_thesis_with_two_sequences_and_a_measure_but_no_labels(tmp_path, knee_cohort):
    """The second sequence has another contrast, and the leg has moved by 4 mm and 3 degrees."""
    lines, motion = ["id,side,kl,dess,flash"], affine(rotation_matrix(np.radians([3, 0, 0])), (0, 2, 3.5))
    cases = read_cohort(knee_cohort)[:20]
    for case in cases:
        scan = load_scan(case.images["dess"])
        write_volume(
            Volume(np.log1p(scan.array / scan.array.mean()), scan.grid.moved(motion)), tmp_path / f"{case.id}.nrrd"
        )
        lines.append(f"{case.id},{case.side},{case.kl},{case.images['dess']},{case.id}.nrrd")
    (tmp_path / "cohort.csv").write_text("\n".join(lines))
    (tmp_path / "measures.csv").write_text("id,cMF_ThCtAB_aMe\n" + "".join(f"{c.id},{2.4 - c.kl / 2}\n" for c in cases))
    options = ("--method", "thesis", "--folds", 5, "--one-knee-per-subject", "--measures", tmp_path / "measures.csv")
    assert run("knee", "train", tmp_path / "cohort.csv", *options, "--out", tmp_path / "model") == 0
    assert len(read_csv(tmp_path / "model/regions.csv")) == 50
    assert [float(row["r2"]) > 0.4 for row in read_csv(tmp_path / "model/regression.csv")] == [True, True]
    model = KneeModel.load(tmp_path / "model")
    assert np.corrcoef(model.predictor.appearance.voxels[3])[0, 1] > 0.9
    row = score_knee(model, read_cohort(tmp_path / "cohort.csv")[3]).row
    assert row["predicted_cmf_thctab_ame"] < 1.6
    assert row["in_training"]


def test_the_template_has_the_cohorts_size_and_pose_not_the_first_knees(knee_model, knee_cohort):
    cases = read_cohort(knee_cohort)[:8]
    odd = affine(1.12 * rotation_matrix(np.radians([0, 12, 0])))
    first = replace(
        cases[0],
        images={"dess": load_scan(cases[0].images["dess"]).moved(odd)},
        labels=load_labels(cases[0].labels).moved(odd),
    )
    references = make_reference(first, cases, KneeParameters()), knee_model.reference
    turned, usual = (each.cartilage.trimmed().grid.extent_mm for each in references)
    assert turned == pytest.approx(usual, rel=0.05)


def test_seeds_stand_in_for_a_segmentation(knee_cohort):
    """One voxel in the middle of each region."""
    cases = read_cohort(knee_cohort)[:4]
    tissues = load_tissues(cases[0].labels, None)
    regions, dots = find_regions(tissues, cases[0].side), np.zeros_like(tissues.array)
    for value in regions.values():
        voxels = np.argwhere(regions.array == value)
        middle = tuple(voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()])
        dots[middle] = tissues.array[middle]
    first = replace(cases[0], labels=None)
    reference = make_reference(first, cases, KneeParameters(method="thesis"), seeds=replace(tissues, array=dots))
    found = reference.regions.onto(regions.grid).array
    assert (found[regions.array > 0] > 0).mean() > 0.9
    assert (found == regions.array)[regions.array > 0].mean() > 0.5


def test_regions_pass_from_a_real_labelled_knee_to_the_real_dess(shared):
    """The built-in knee, fitted to the DESS by itself, says where the cartilage is."""
    pd, dess = shared / "data/knee-pd", load_scan(shared / "data/knee-dess-dicom/dess")
    first = Case("pd", {"scan": pd / "image.nii.gz"}, Side.LEFT, labels=pd / "labels.nii.gz")
    reference = make_reference(first, [first], KneeParameters(method="thesis"), scheme="uq")
    regions = reference.regions_on(dess.grid, reference.read([dess], Side.RIGHT)[1]).array
    cartilage = find_regions(fit_joint(dess, Side.RIGHT), Side.RIGHT).array > 0
    assert (regions[cartilage] > 0).mean() > 0.7


def test_cohorts_that_cannot_train_are_refused_before_any_work(knee_cohort):
    cases = read_cohort(knee_cohort)
    with pytest.raises(InputError, match="at least 10 knees"):
        train_knee_model(cases[:12])
    with pytest.raises(InputError, match="no knee with the id"):
        train_knee_model(cases, reference="nobody")
    with pytest.raises(InputError, match="one-knee-per-subject"):
        train_knee_model([replace(case, subject="") for case in cases])


def test_bare_label_values_need_a_scheme():
    tissues = example_knee(0, 0).tissues
    bare = Volume(tissues.array, tissues.grid)
    with pytest.raises(InputError, match="Give their scheme"):
        load_tissues(bare, None)
    with pytest.raises(InputError, match="has no value 5"):
        load_tissues(bare, "oai-zib")
