import csv

import numpy as np
import openpyxl
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from arthroquant.errors import InputError
from arthroquant.study import statistics
from arthroquant.wrist.agreement.headings import parse_heading
from arthroquant.wrist.agreement.validate import validate_scores
from Testing.support import read_csv, run

BONES = ["scaphoid", "lunate", "metacarpal 2"]
IDS = [f"{number:03}" for number in range(1, 13)]
GRADES = np.random.default_rng(0).choice(4, (12, 3), p=[0.55, 0.2, 0.15, 0.1])
PERCENT = (12 * GRADES + np.random.default_rng(1).uniform(0, 20, GRADES.shape)).round(1)
CELLS = [(IDS[i], BONES[j], PERCENT[i, j], GRADES[i, j]) for i, j in np.ndindex(GRADES.shape)]
WIDE = list(zip(IDS, GRADES.tolist(), strict=True))
CLEAN = [["id", *BONES], *([name, *grades] for name, grades in WIDE)]


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 40)


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture
def scores(tmp_path):
    rows = [[name, bone, percent, grade, ""] for name, bone, percent, grade in CELLS]
    return write(tmp_path / "scores.csv", [["id", "bone", "edema_percent", "grade", "reason"], *rows])


def validate(scores, rows, **options):
    return validate_scores(scores, write(scores.with_name("ramris.csv"), rows), **options)


def levels(result):
    return {row["level"]: row for row in result.tables["agreement"]}


def paired(result):
    return [(pair.id, pair.bone, pair.edema_percent, pair.ramris) for pair in result.bones]


FORMS = {
    "long": [["id", "bone", "ramris"], *([name, bone, grade] for name, bone, _, grade in CELLS[::-1])],
    "long, named once": [
        ["Patient ID", "Site", "Erosion score", "Osteitis (0-3)"],
        *([name * (bone == BONES[0]), bone.title(), 7, grade] for name, bone, _, grade in CELLS),
    ],
    "long, by feature": [
        ["id", "bone", "feature", "score"],
        *([name, bone, *each] for name, bone, _, grade in CELLS for each in (("Erosion", 1), ("BME", grade))),
    ],
    "long, a column per reader": [
        ["id", "bone", "Reader 1", "Reader 2"],
        *([name, bone, grade, grade] for name, bone, _, grade in CELLS),
    ],
    "wide": CLEAN,
    "wide, zeros lost, with a footer": [
        ["Subject", "Site", "1 Sca", "2 Lun", "MC2 base", "MCP2 head"],
        *([int(name), "Leiden", *grades, 3] for name, grades in WIDE),
        ["Total", "", *GRADES.sum(axis=0)],
    ],
    "wide, beside erosions": [
        ["id", "ero_scaphoid", "ero_lunate", "bme_scaphoid", "bme_lunate", "bme_2nd_metacarpal", "total"],
        *([name, 1, 9, *grades, 30] for name, grades in WIDE),
    ],
    "wide, headings above": [
        ["", "Erosion", "", "", "Oedema", "", ""],
        ["id", *BONES, *BONES],
        *([name, 1, 2, 3, *grades] for name, grades in WIDE),
    ],
    "wide, bones below": [
        ["id", "Osteitis", "", "", "Erosion", "", ""],
        ["", *BONES, *BONES],
        *([name, *grades, 1, 2, 3] for name, grades in WIDE),
    ],
    "wide, a row per reader": [
        ["id", "reader", *BONES],
        *([name, reader, *grades] for reader in "AB" for name, grades in WIDE),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_pairs(scores, form):
    result = validate(scores, FORMS[form])
    assert paired(result) == CELLS
    assert "patient, stated totals" not in levels(result)


def test_a_workbook_with_percent_cells(scores, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", *BONES])
    for name, values in zip(IDS, PERCENT / 100, strict=True):
        book.active.append([name, *values])
        for cell in book.active[book.active.max_row][1:]:
            cell.number_format = "0%"
    book.save(tmp_path / "scores.xlsx")
    assert paired(validate(tmp_path / "scores.xlsx", CLEAN)) == CELLS


def test_trapezium_and_trapezoid_are_never_guessed():
    assert [parse_heading(text).bone for text in ("5 Tpm", "Os trapezoideum", "trap")] == ["trapezium", "trapezoid", ""]


@pytest.mark.parametrize("seed", range(5))
def test_figures_are_scipys(seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(4, size=50)
    second = np.clip(first + rng.integers(-1, 2, 50), 0, 3)
    assert statistics.spearman(first, second) == pytest.approx(stats.spearmanr(first, second).statistic)
    assert statistics.pearson(first, second) == pytest.approx(stats.pearsonr(first, second).statistic)
    kappa = cohen_kappa_score(first, second, weights="quadratic")
    assert statistics.weighted_kappa(first, second) == pytest.approx(kappa)


def test_repeat_visits_do_not_narrow_the_intervals(scores, tmp_path):
    once = levels(validate(scores, CLEAN))
    rows = [[f"{name}-{visit}", bone, percent] for visit in "ab" for name, bone, percent, _ in CELLS]
    write(scores, [["id", "bone", "edema_percent"], *rows])
    visits = [[f"{name}-{visit}", name, visit] for visit in "ab" for name in IDS]
    cohort = write(tmp_path / "cohort.csv", [["id", "subject", "visit"], *visits])
    graded = [["subject", "visit", *BONES], *([name, visit, *grades] for visit in "ab" for name, grades in WIDE)]
    twice = levels(validate(scores, graded, cohort=cohort))
    assert (twice["bone"]["n"], twice["bone"]["patients"], twice["patient"]["spearman_p"]) == (72, 12, None)
    for level in ("patient", "bone"):
        assert twice[level]["spearman_low"] == pytest.approx(once[level]["spearman_low"])
    with pytest.raises(InputError, match="001 could be several exams"):
        validate(scores, CLEAN, cohort=cohort)


def test_readers_are_averaged_and_compared(scores):
    rows = [[name, bone, grade, min(grade, 1)] for name, bone, _, grade in CELLS]
    result = validate(scores, [["id", "bone", "bme_r1", "bme_r2"], *rows])
    assert [pair.ramris for pair in result.bones] == [(one + other) / 2 for *_, one, other in rows]
    same = {(row["first"], row["second"]): row["same_grade_percent"] for row in result.tables["raters"]}
    assert same["automatic", "reader 1"] == 100
    assert same["reader 1", "reader 2"] == pytest.approx(100 * np.mean(GRADES < 2))


def test_what_is_missing_is_left_out_and_listed(scores):
    scores.write_text(scores.read_text().replace(f"001,lunate,{PERCENT[0, 1]},{GRADES[0, 1]},", "001,lunate,,,cut off"))
    result = validate(scores, [*CLEAN[:-1], ["other", 0, 0, 0]])
    assert [tuple(row.values()) for row in result.tables["left_out"]] == [
        ("012", "", "not graded"),
        ("other", "", "not scored"),
        ("001", "lunate", "not scored: cut off"),
    ]
    assert (levels(result)["patient"]["n"], levels(result)["bone"]["n"]) == (10, 32)
    assert levels(validate(scores, CLEAN, bones=["Scaphoid", "MC2"]))["patient"]["n"] == 12


def test_a_failed_case_is_listed_with_its_reason(scores):
    scores.write_text(scores.read_text() + "013,,,,no wrist\n")
    result = validate(scores, [["id", "lunate"], *([name, 0] for name in (*IDS, "013"))])
    assert result.tables["left_out"] == [{"id": "013", "bone": "lunate", "reason": "not scored: no wrist"}]


def test_the_other_wrist_is_not_paired(scores):
    write(scores, [["id", "side", "bone", "edema_percent"], ["a", "left", "lunate", 5]])
    assert validate(scores, [["id", "lunate_r", "lunate_l"], ["a", 0, 2]]).bones[0].ramris == 2
    with pytest.raises(InputError, match="graded a right, but the scores are of a left"):
        validate(scores, [["id", "side", "lunate"], ["a", "R", 0]])


BAD = {
    r"(?s)line 2: lunate must lie between 0 and 3.*line 3: lunate: '\?'": [["id", "lunate"], ["001", 9], ["002", "?"]],
    "001 has two values for lunate": [["id", "lunate"], ["001", 0], ["001", 1]],
    "No exam is in both tables": [["id", "lunate"], ["x", 0]],
    "Nothing has both": [["id", "hamate"], ["001", 0]],
    "a column per bone": [["id", "age"], ["001", 50]],
    "a column of grades": [["id", "bone", "erosion"], ["001", "lunate", 1]],
    "Write 0 for no edema": [["id", "lunate"], ["001", ""], ["002", 1]],
}


@pytest.mark.parametrize("message", BAD)
def test_faulty_tables_are_refused(scores, message):
    with pytest.raises(InputError, match=message):
        validate(scores, BAD[message])


def test_the_command_writes_tables_and_a_page_even_without_edema(scores, tmp_path):
    rows = [[name, "<script>$^$" if name < "005" else "=1+1", 0] for name in IDS]
    ramris = write(tmp_path / "ramris.csv", [["id", "cohort", "lunate"], *rows])
    assert run("wrist", "validate", scores, ramris, "--out", tmp_path / "out") == 0
    assert {row["spearman"] + row["auc"] for row in read_csv(tmp_path / "out/agreement.csv")} == {""}
    assert [row["cohort"] for row in read_csv(tmp_path / "out/by_cohort.csv")] == ["<script>$^$", "'=1+1"]
    assert "&lt;script&gt;$^$" in (tmp_path / "out/report.html").read_text("utf-8")


def test_the_figures_of_the_thesis(shared, tmp_path):
    thesis = (shared / "papers/roex-2015-wrist.txt").read_text("utf-8")
    for name in ("B.6", "B.7"):
        (tmp_path / name).write_text(thesis.rpartition(f"Table {name}:")[2].split("\n\n")[1], "utf-8")
    result = validate_scores(tmp_path / "B.7", tmp_path / "B.6")
    found = levels(result)
    assert round(found["patient, stated totals"]["spearman"], 3) == 0.639
    assert round(found["patient"]["spearman"], 3) == 0.613
    assert round(found["bone"]["auc"], 3) == 0.838
    assert round(result.tables["by_grade"][0]["edema_percent_mean"], 1) == 3.8
    cohorts = [
        (row["n"], round(row["ramris_mean"], 3), round(row["ramris_sd"], 3)) for row in result.tables["by_cohort"]
    ]
    assert cohorts == [(6, 0.083, 0.102), (7, 0.018, 0.047), (16, 0.32, 0.612)]  # Table 4.2


def test_one_patient_with_edema_among_six_proves_nothing():
    """Chance puts the one high score on the one high grade once in six times."""
    assert statistics.spearman_p(np.array([0, 0, 0, 0, 0, 40.0]), np.array([0, 0, 0, 0, 0, 2])) == pytest.approx(2 / 6)
