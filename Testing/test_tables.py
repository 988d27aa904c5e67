import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.study.cohort import read_cohort
from arthroquant.study.statistics import auc, interval
from arthroquant.study.tables import number, read_table, write_table

CLEAN = "id,side,kl,dess\n007,left,2,a.nrrd\nZoë,right,,sub/b.nrrd\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.nrrd", "sub/b.nrrd"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        'My study,,,\n\nID, Side ,KL,DESS,\n"007",2: Left,"2,0",a.nrrd,\n,,,,\nZoë,R,NA,sub\\b.nrrd,\n'.encode(),
    ],
)
def test_a_cohort_reads_the_same_however_it_was_saved(folder, content):
    (folder / "cohort.csv").write_bytes(content)
    assert [(case.id, case.side, case.kl, case.images) for case in read_cohort(folder / "cohort.csv")] == [
        ("007", "left", 2, {"dess": folder / "a.nrrd"}),
        ("Zoë", "right", None, {"dess": folder / "sub/b.nrrd"}),
    ]


def test_every_faulty_row_is_reported_at_once(folder):
    (folder / "cohort.csv").write_text("id,side,kl,dess\na,up,1,a.nrrd\nb,left,7,a.nrrd\na,left,1,gone.nrrd\n")
    with pytest.raises(
        InputError, match=r"(?s)line 2: side.*line 3: kl.*line 4: dess.*line 4: the id 'a' is also on line 2"
    ):
        read_cohort(folder / "cohort.csv")


def test_ambiguous_numbers_are_refused():
    assert [number(text) for text in ("1,5", "0,125", "2: 2", ".: Missing Form", "1e-3")] == [
        1.5,
        0.125,
        2,
        None,
        0.001,
    ]
    with pytest.raises(InputError, match="decimal comma or a thousands separator"):
        number("1,234")


def test_text_stays_text_and_comes_back(tmp_path):
    ids = ["=1+1", "-5", "@x", 'say "a,b"', "Zoë"]
    write_table([{"id": name, "value": -1.5} for name in ids], tmp_path / "table.csv")
    assert "\n'=1+1,-1.5" in (tmp_path / "table.csv").read_text("utf-8")
    assert [row["id"] for row in read_table(tmp_path / "table.csv", "it").rows.values()] == ids


def test_auc_is_scikit_learns_and_intervals_resample_people():
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    positive = rng.random(60) < 0.4
    scores = (positive + rng.normal(0, 1, 60)).round(1)
    assert auc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
    repeated = [np.repeat(column, 8) for column in (scores, positive, np.arange(60))]
    assert interval(auc, repeated[:2], repeated[2]) == pytest.approx(interval(auc, (scores, positive), np.arange(60)))
