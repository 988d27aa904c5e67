import json
from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, Volume
from arthroquant.knee.embedding import eigenmap
from arthroquant.knee.example import example_knee
from arthroquant.knee.grading import cross_validate
from arthroquant.knee.model import KneeModel
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.reference import Reference
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, TIBIAL_CARTILAGE, load_tissues
from arthroquant.knee.score import score_knee
from arthroquant.knee.train import train_knee_model
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.statistics import auc
from Testing.support import read_csv, run, texture


def score(model, scan, side=Side.RIGHT):
    return score_knee(model, Case("new", {"dess": scan}, side))


def test_unseen_knees_are_graded(knee_model):
    assert knee_model.metrics["kl2"]["auc"] > 0.85
    assert "fewer than 10" in knee_model.metrics["kl4"]["reason"]
    healthy, worn = (score(knee_model, example_knee(500 + kl, kl).scan).row for kl in (0, 3))
    assert healthy["p_kl2"] < 0.5 < worn["p_kl2"]
    assert worn["p_kl1"] >= worn["p_kl2"] >= worn["p_kl3"]
    assert np.isnan(worn["p_kl4"])


def test_a_mirrored_knee_scores_alike_and_its_region_covers_the_cartilage(knee_model):
    knee = example_knee(600, 1)
    right, left = score(knee_model, knee.scan), score(knee_model, knee.scan.moved(MIRROR), Side.LEFT)
    assert left.row["embedding_1"] == pytest.approx(right.row["embedding_1"], abs=0.15)
    cartilage = knee.tissues.mask([FEMORAL_CARTILAGE, TIBIAL_CARTILAGE]).array
    assert (left.regions().array[cartilage] > 0).mean() > 0.97


def test_a_stored_model_scores_as_before(knee_model, knee_model_folder):
    scan = example_knee(601, 2).scan
    assert score(KneeModel.load(knee_model_folder), scan).row["p_kl2"] == pytest.approx(
        score(knee_model, scan).row["p_kl2"], abs=0.01
    )


def test_what_is_no_knee_gets_a_reason(knee_model):
    row = score(knee_model, texture(example_knee(0, 0).scan.grid)).row
    assert row["reason"]
    assert np.isnan(row["p_kl2"])


def test_the_side_is_never_assumed(knee_model):
    with pytest.raises(InputError, match="Give the side"):
        score(knee_model, example_knee(0, 0).scan, None)


def test_command_line_scores_a_scan_and_a_table(tmp_path, knee_model_folder, knee_cohort):
    write_volume(example_knee(602, 3).scan, tmp_path / "knee.nrrd")
    model = ("knee", "score", "--model", knee_model_folder)
    assert run(*model, "--scan", f"DESS={tmp_path / 'knee.nrrd'}", "--side", "R", "--out", tmp_path / "one") == 0
    assert float(read_csv(tmp_path / "one/scores.csv")[0]["p_kl2"]) > 0.5
    assert load_labels(tmp_path / "one/regions.seg.nrrd").grid.matches(load_scan(tmp_path / "knee.nrrd").grid)
    assert str(tmp_path) not in json.dumps(json.loads((tmp_path / "one/run.json").read_text()))
    (tmp_path / "table.csv").write_text(
        f"id,side,dess\nnew,right,knee.nrrd\nold,right,{knee_cohort.parent / 'k001.nrrd'}\n"
    )
    assert run(*model, tmp_path / "table.csv", "--out", tmp_path / "two") == 0
    assert [(row["id"], row["in_training"]) for row in read_csv(tmp_path / "two/scores.csv")] == [
        ("new", "0"),
        ("old", "1"),
    ]


def test_cohorts_that_cannot_train_are_refused_before_any_work(knee_cohort):
    cases = read_cohort(knee_cohort)
    with pytest.raises(InputError, match="at least 10 knees"):
        train_knee_model(cases[:12])
    with pytest.raises(InputError, match="no knee with labels"):
        train_knee_model(cases, reference="k001")
    with pytest.raises(InputError, match="subject"):
        train_knee_model([replace(case, subject="") for case in cases])


def test_bare_label_values_need_a_scheme():
    tissues = example_knee(0, 0).tissues
    bare = Volume(tissues.array, tissues.grid)
    with pytest.raises(InputError, match="Give their scheme"):
        load_tissues(bare, None)
    with pytest.raises(InputError, match="has no value 5"):
        load_tissues(bare, "oai-zib")


def similarity_of(points):
    return np.exp(-((points[:, None] - points) ** 2).sum(axis=-1))


def test_the_eigenmap_unrolls_a_curve_and_extends_to_new_points():
    angles = np.random.default_rng(0).uniform(0, 4.5, 300)
    similarity = similarity_of(np.column_stack([np.cos(angles), np.sin(angles)]))
    embedding = eigenmap(similarity[:250, :250], neighbours=15, dimensions=3)
    first = np.concatenate([embedding.coordinates, embedding.extend(similarity[250:, :250])])[:, 0]
    assert abs(np.corrcoef(first, angles)[0, 1]) > 0.97


def test_a_split_graph_is_joined():
    points = np.random.default_rng(0).normal(0, 0.1, (40, 2)) + np.repeat([[0, 0], [1, 1]], 20, axis=0)
    assert eigenmap(similarity_of(points), neighbours=3).neighbours >= 20


def test_folds_keep_a_person_together():
    """Grades are random, but a person's knees are identical: only a leak could predict them."""
    rng = np.random.default_rng(0)
    points, grades = (
        np.repeat(rng.normal(0, 0.4, (40, 6)), 4, axis=0),
        np.repeat(rng.integers(0, 2, 40), 4).astype(float),
    )
    parameters = KneeParameters(neighbours=8, dimensions=30)
    honest, leaky = (
        auc(cross_validate(similarity_of(points), grades, people, parameters)[:, 0], grades > 0)
        for people in (np.repeat(np.arange(40), 4), np.arange(160))
    )
    assert honest < 0.7 < 0.85 < leaky


def test_the_region_of_a_real_reference_lands_on_a_real_knee(shared):
    tissues = load_tissues(shared / "data/knee-pd/labels.nii.gz", "uq")
    reference = Reference.from_labels(
        load_scan(shared / "data/knee-pd/image.nii.gz"), tissues, Side.LEFT, KneeParameters()
    )
    scan = load_scan(shared / "data/knee-dess-dicom/dess")
    registration = reference.align(scan, Side.RIGHT)
    region = reference.region_on(scan.grid, registration)
    assert registration.quality > 0.4
    assert (
        scan.array[region.array > 0].mean()
        > 1.3 * scan.array[scan.grid.box_around(region.trimmed().grid.corners_mm)].mean()
    )
