import datetime
import zipfile

import numpy as np
import openpyxl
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
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        CLEAN.replace(",", "|").encode(),
        CLEAN.replace("Zoë", "id,side,kl,dess\nZoë").replace("a.nrrd", '"""a.nrrd"""').encode(),
        'id,side,kl,dess,note\n007,left,2,a.nrrd,"two,\nlines"\nZoë,right,,sub/b.nrrd,n/a\n'.encode(),
        'My study,,,\n\nID, Side ,KL,DESS,\n"007",2: Left,"2,0",a.nrrd,\n,,,,\nZoë,R,NA,sub\\b.nrrd,\n'.encode(),
    ],
)
def test_a_cohort_reads_the_same_however_it_was_saved(folder, content):
    (folder / "cohort.csv").write_bytes(content)
    assert [(case.id, case.side, case.kl, case.images) for case in read_cohort(folder / "cohort.csv")] == [
        ("007", "left", 2, {"dess": folder / "a.nrrd"}),
        ("Zoë", "right", None, {"dess": folder / "sub/b.nrrd"}),
    ]


def test_a_workbook_reads_as_excel_shows_it(folder):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Knees")
    for row in (
        ["My study"],
        [],
        ["ID", "Side", "KL", "DESS", "Visit"],
        [7, "L", 2.0, "a.nrrd", datetime.date(2020, 3, 4)],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(folder / "cohort.xlsx")
    (case,) = read_cohort(folder / "cohort.xlsx")
    assert (case.id, case.side, case.kl, case.cells["visit"]) == ("007", "left", 2, "2020-03-04")
    book.copy_worksheet(sheet)
    book.save(folder / "cohort.xlsx")
    with pytest.raises(InputError, match=r"Several sheets.*Knees, Knees Copy"):
        read_cohort(folder / "cohort.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xd0\xcf\x11\xe0" + bytes(600), "Save it as CSV"),
        (b"PK\x03\x04 and no more", "no xlsx workbook"),
        (b"", "no header"),
        (b'id,kl,dess\n"a,1,a.nrrd\nb,1,a.nrrd\n', "a quote out of place"),
        (b"id,kl,dess\na,1,5,a.nrrd\n", "Line 2 .* does not fit"),
        (b"id,kl,KL,dess\na,1,2,a.nrrd\n", "'kl' stands twice"),
        (b"id,kl,dess\n,(0-4),(0-4)\na,1,a.nrrd\n", "line 2: id is empty"),
        (b"id,dess,t2\na,a.nrrd,D:\\scans\\t2\n", "line 2: t2: there is no"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(folder, content, message):
    (folder / "cohort.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_cohort(folder / "cohort.csv")


def test_a_workbook_that_unpacks_beyond_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(51_000_000))
    with pytest.raises(InputError, match="Too large"):
        read_table(tmp_path / "big.xlsx", "it")


def test_a_column_settles_what_its_commas_mean(tmp_path):
    (tmp_path / "table.csv").write_text("id;percent;volume\na;3,125;1,234\nb;0,5;987\n")
    row = read_table(tmp_path / "table.csv", "it").rows[2]
    assert (number(row["percent"]), row["volume"]) == (3.125, "1,234")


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
