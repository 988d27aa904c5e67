"""The steps after alignment, on arrays with a known answer."""

import numpy as np
import pydicom
import pytest
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_curve as reference_roc_curve

from arthroquant.errors import InputError
from arthroquant.knee import embedding
from arthroquant.knee.design import Design, design_of
from arthroquant.knee.embedding import eigenmap
from arthroquant.knee.grading import calibration, discriminants, probabilities
from arthroquant.knee.learning import learn
from arthroquant.knee.manifold import Appearance
from arthroquant.knee.parameters import COMBINATIONS, KneeParameters
from arthroquant.knee.predictor import Predictor
from arthroquant.knee.regression import predict, regress
from arthroquant.knee.screening import Checks, Limits
from arthroquant.knee.similarity import SIMILARITIES, ncc, nmi
from arthroquant.study.cohort import Case
from arthroquant.study.statistics import roc_curve

COLUMNS = {"M": np.arange(100), "L": np.arange(100, 200), "All": np.arange(200)}


def similarity_of(points):
    return np.exp(-((points[:, None] - points) ** 2).sum(axis=-1))


def cohort(severity, seed=0):
    """Severity shows in the region M, and at a few points of the second map."""
    rng = np.random.default_rng(seed)
    voxels = rng.normal(0, 0.3, (len(severity), 1, 200)) + 2 + np.sin(np.arange(200))
    voxels[:, 0, :100] += 0.2 * np.outer(severity, np.cos(3 * np.arange(100)))
    maps = rng.normal(0, 1, (len(severity), 2, 1000))
    maps[:, 1, :12] += 0.8 * severity[:, None]
    return Appearance(voxels.astype(np.float16), ["dess"], COLUMNS, "ncc"), maps.astype(np.float16)


def test_the_eigenmap_unrolls_a_curve_and_extends_to_new_points():
    angles = np.random.default_rng(0).uniform(0, 4.5, 300)
    similarity = similarity_of(np.column_stack([np.cos(angles), np.sin(angles)]))
    found = eigenmap(similarity[:250, :250], neighbours=15, dimensions=3)
    first = np.concatenate([found.coordinates, found.extend(similarity[250:, :250])])[:, 0]
    assert abs(np.corrcoef(first, angles)[0, 1]) > 0.97


def test_both_eigensolvers_agree(monkeypatch):
    similarity = similarity_of(np.random.default_rng(0).uniform(0, (3, 1.7), (200, 2)))
    dense = eigenmap(similarity, neighbours=20, dimensions=4)
    monkeypatch.setattr(embedding, "MOST_DENSE", 0)
    assert eigenmap(similarity, neighbours=20, dimensions=4).coordinates == pytest.approx(dense.coordinates, abs=0.02)


def test_a_split_graph_is_joined():
    points = np.random.default_rng(0).normal(0, 0.1, (40, 2)) + np.repeat([[0, 0], [1, 1]], 20, axis=0)
    assert eigenmap(similarity_of(points), neighbours=3, dimensions=2).neighbours >= 20


@pytest.mark.parametrize("measure", SIMILARITIES.values())
def test_similarity_is_symmetric_and_falls_with_noise(measure):
    rng = np.random.default_rng(0)
    rows = rng.normal(1, 0.5, 3000) + np.array([[0], [0.1], [0.4], [1.5]]) * rng.normal(0, 1, (4, 3000))
    found = measure(rows, rows)
    assert found == pytest.approx(found.T, abs=1e-5)
    assert found[0, 0] == pytest.approx(1, abs=1e-4)
    assert (np.diff(found[0]) < 0).all()


def test_correlation_in_chunks_is_numpys():
    rows = np.random.default_rng(0).normal(1, 0.5, (5, 12_000)).astype(np.float16)
    rows[1] += rows[0]
    assert ncc(rows[:2], rows) == pytest.approx(np.corrcoef(rows)[:2], abs=1e-4)


def test_mutual_information_sees_an_inverted_contrast():
    row = np.random.default_rng(0).normal(0, 1, (1, 3000))
    assert nmi(row, -row) > 0.95


def test_discriminants_and_roc_curves_are_scikit_learns():
    rng = np.random.default_rng(0)
    grades = rng.integers(0, 3, 400).astype(float)
    points = rng.normal(0, 1, (400, 5)) + 0.4 * grades[:, None]
    ours = probabilities(discriminants(points, grades, [2]), points)[:, 1]
    assert ours == pytest.approx(
        LinearDiscriminantAnalysis().fit(points, grades >= 2).predict_proba(points)[:, 1], abs=0.005
    )
    expected = reference_roc_curve(grades >= 2, ours.round(2), drop_intermediate=False)[:2]
    assert np.array(roc_curve(ours.round(2), grades >= 2)) == pytest.approx(np.array(expected))


def test_calibration_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    scores = rng.normal(1, 1, 5000)
    grades = np.digitize(2 * scores + rng.logistic(size=5000), [1, 3, 5]).astype(float)
    found = probabilities(calibration(scores, grades, [1, 2, 3]), scores[:, None])
    assert found[:, :3] == pytest.approx(special.expit(2 * scores[:, None] - [1, 3, 5]), abs=0.03)


@pytest.mark.parametrize("method", ["pattern", "thesis"])
def test_nothing_leaks_into_validation(method):
    """Grades are random, but a person's knees are identical: only a leak could predict them."""
    grades = np.repeat(np.random.default_rng(1).integers(0, 2, 60), 3).astype(float)
    appearance, maps = cohort(np.zeros(60))
    appearance = Appearance(np.repeat(appearance.voxels, 3, axis=0), ["dess"], COLUMNS, "ncc")
    parameters = KneeParameters(method=method, folds=5, neighbours=5, dimensions=50)
    honest, leaky = (
        learn(appearance, np.repeat(maps, 3, axis=0), Design(people, grades), parameters)[1].metrics["kl1"]["auc"]
        for people in (np.repeat(np.arange(60), 3), np.arange(180))
    )
    assert honest < 0.65 < 0.8 < leaky


@pytest.mark.parametrize("combination", COMBINATIONS)
def test_each_combination_grades_new_knees_after_storing(combination):
    severity = np.arange(90) % 3
    grades = np.where(np.arange(90) < 75, severity, np.nan)
    appearance, maps = cohort(severity)
    parameters = KneeParameters(method="thesis", combination=combination, folds=4)
    predictor, validation = learn(appearance, maps, Design(np.arange(90), grades), parameters)
    assert validation.tables["regions"][-1]["region"] == "L"
    assert not np.isnan(validation.columns["p_kl2"]).any()
    new, new_maps = cohort(np.array([0, 2]), seed=1)
    stored = Predictor.restored(appearance, predictor.arrays(), predictor.names())
    assert stored.predict(new.voxels, new_maps).probabilities[:, 1].round().tolist() == [0, 1]


def test_the_pattern_finds_a_sparse_signal_and_is_compared_with_covariates():
    rng = np.random.default_rng(0)
    severity = rng.uniform(-0.5, 3.5, 100)
    covariates = np.column_stack([severity + rng.normal(0, 3, 100), np.where(rng.random(100) < 0.1, np.nan, 1)])
    design = Design(np.arange(100), severity.round(), np.arange(100) % 3, covariates, {"m_thickness": 2 - severity / 2})
    predictor, validation = learn(*cohort(severity), design, KneeParameters())
    assert validation.metrics["folds"] == 3
    assert validation.metrics["kl2"]["auc"] > 0.9
    assert validation.metrics["kl2"]["covariates"]["gain_interval"][0] > 0
    assert validation.metrics["outcomes"]["m_thickness"]["r2"] > 0.7
    assert validation.tables["regression"][0]["region"] == "M"
    new, maps = cohort(np.array([0.0, 3.0]), seed=1)
    assert predictor.predict(new.voxels, maps).outcomes["m_thickness"] == pytest.approx([2, 0.5], abs=0.5)


def test_knees_of_the_search_count_in_no_figure():
    grades = np.arange(150) % 2 * 2.0
    parameters = KneeParameters(method="thesis", search=True, folds=3)
    validation = learn(*cohort(grades / 4), Design(np.arange(150), grades), parameters)[1]
    best, tested = max(validation.tables["search"], key=lambda row: row["auc"]), validation.columns["set_aside"] == 0
    assert (validation.metrics["neighbours"], validation.metrics["dimensions"]) == (
        best["neighbours"],
        best["dimensions"],
    )
    assert tested.sum() == 120
    called = validation.columns["p_kl2"][tested] >= 0.5
    assert validation.metrics["kl2"]["accuracy"] == (called == (grades[tested] > 0)).mean()


def test_the_regressions_f_test_is_that_of_a_straight_line():
    rng = np.random.default_rng(0)
    position = rng.uniform(0, 3, 80)
    values = position + rng.normal(0, 2, 80)
    found = regress(similarity_of(position[:, None]), values, np.arange(80) % 5, neighbours=15, dimensions=1)
    line = stats.linregress(found.embedding.coordinates[:, 0].astype(float), values)
    assert (found.summary["r2_in_sample"], found.summary["p"]) == pytest.approx((line.rvalue**2, line.pvalue), rel=1e-4)
    assert predict(found.weights, np.ones((1, 1))) == pytest.approx(line.intercept + line.slope, rel=1e-4)


def cases_with(**columns):
    rows = [{name: cells[at % len(cells)] for name, cells in columns.items()} for at in range(40)]
    return [Case(f"k{at}", {"dess": "none"}, None, f"s{at // 2}", at % 4, cells=row) for at, row in enumerate(rows)]


def test_covariates_may_be_words_and_have_gaps():
    design = design_of(
        cases_with(sex=["F", "m", "f", "NA"], bmi=["24,5", ""]), KneeParameters(), covariates=["Sex", "BMI"]
    )
    assert design.covariates[:4] == pytest.approx(
        np.array([[0, 24.5], [1, np.nan], [0, 24.5], [np.nan] * 2]), nan_ok=True
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"site": ["a", "b"]}, {}, "two sites"),
        ({"site": ["a", "a", "", ""]}, {}, "has no site"),
        ({"site": ["a"]}, {}, "at least two sites"),
        ({"site": list("aabb"), "age": ["61", "old"]}, {"covariates": ["age"]}, "not a number"),
        ({"site": list("aabb")}, {"outcomes": ["pain"]}, "no column 'pain'"),
        ({"site": list("aabb"), "pain": ["3"]}, {"outcomes": ["pain"]}, "varying values"),
    ],
)
def test_faults_of_design_are_named(columns, options, message):
    with pytest.raises(InputError, match=message):
        design_of(cases_with(**columns), KneeParameters(folds_by="site"), **options)


def test_subjects_come_from_dicom_without_its_patient_id(tmp_path):
    cases = []
    for at in range(24):
        header = pydicom.Dataset()
        header.PatientID, header.SOPClassUID, header.SOPInstanceUID = (
            f"secret{at // 2}",
            pydicom.uid.MRImageStorage,
            "1.2",
        )
        (folder := tmp_path / str(at)).mkdir()
        header.save_as(folder / "1.dcm", implicit_vr=True, little_endian=True, enforce_file_format=True)
        cases.append(Case(f"k{at}", {"dess": folder}, kl=at % 2))
    assert design_of(cases, KneeParameters()).subjects[:4].tolist() == ["k0", "k0", "k2", "k2"]


def test_another_echo_time_is_refused_only_if_both_are_known():
    def checks(echo_ms):
        return Checks(np.array([0.8]), np.ones(1), 0.1, np.zeros((1, 6)), np.array([[echo_ms, np.nan]]))

    limits = Limits.of([checks(4.7), checks(np.nan), checks(4.7)])
    assert "echo" in limits.reason(checks(30), ["dess"])
    assert not limits.reason(checks(np.nan), ["dess"])
    assert not Limits.of([checks(np.nan)]).reason(checks(30), ["dess"])
