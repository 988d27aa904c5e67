import numpy as np
import pytest

from arthroquant.imaging.io import load_scan
from arthroquant.imaging.volume import Volume
from arthroquant.study.cohort import read_cohort
from arthroquant.study.privacy import Patient
from Testing.dicom_files import write_series
from Testing.support import oblique_grid, read_csv, run

GRID = oblique_grid(0, (3, 5, 6))


def write_scan(folder, mark, description, **fields):
    """A series whose darkest voxel is `mark`."""
    scan = Volume(mark + np.arange(90).reshape(GRID.shape), GRID)
    fields = {"SeriesNumber": mark, "SeriesDescription": description} | fields
    return write_series(folder, scan, prefix=f"{mark}-", **fields)


def marks(table):
    return {
        case.id: {name: load_scan(path).array.min() for name, path in case.images.items()}
        for case in read_cohort(table)
    }


def test_a_drafted_table_finds_its_scans_and_holds_no_name(tmp_path):
    tree, table = tmp_path / "scans", tmp_path / "cohort.csv"
    jane = {"PatientName": "Müller^Jane", "PatientID": "muller01", "PatientBirthDate": "19610304", "Laterality": "L"}
    for first, date, folder in ((1, "20200101", "MULLER_J/04.03.1961"), (3, "20190101", "Müller Jane")):
        write_scan(tree / folder, first, "T1 COR", StudyDate=date, **jane)
        write_scan(tree / folder, first + 1, "STIR COR", StudyDate=date, **jane)
    coded = {"PatientName": "RA007", "PatientID": "RA007", "Laterality": "R"}
    write_scan(tree / "Smith/T1", 5, "T1 COR", **coded)
    write_scan(tree / "Smith/2", 6, "STIR COR", **coded)
    write_scan(tree / "Smith/3", 7, "STIR SAG", **coded)
    (tree / "loop").symlink_to(tree)
    assert run("cohort", "draft", tree, "--column", "t1=t1", "--column", "post=stir*cor", "--out", table) == 0
    found = {name.split("_", 1)[1] if name[0] == "p" else name: scans for name, scans in marks(table).items()}
    assert found == {
        "RA007_visit1_right": {"t1": 5, "post": 6},
        "visit1_left": {"t1": 3, "post": 4},
        "visit2_left": {"t1": 1, "post": 2},
    }
    assert not any(word in table.read_text("utf-8").lower() for word in ("ller", "jane", "1961", "smith"))
    assert run("cohort", "draft", tree, "--out", table) == 2  # It may have been edited.


def test_a_choice_is_left_to_the_user(tmp_path, capsys):
    for mark in (1, 2):
        write_scan(tmp_path / "7", mark, "DESS", PatientID="7")
    write_scan(tmp_path / "8", 3, "DESS", PatientID="8")
    assert run("cohort", "draft", tmp_path, "--out", tmp_path / "cohort.csv") == 0
    first, second = read_csv(tmp_path / "cohort.csv")
    assert (first["dess"], first["side"], second["dess"]) == ("", "", "./8")
    assert first["note"] == "dess could be ./7/#1 or ./7/#2; choose one; the headers give no side"
    assert run("cohort", "check", tmp_path / "cohort.csv") == 2
    assert "line 2: dess is empty" in capsys.readouterr().err


def test_anonymous_studies_are_not_one_person():
    first, second = (Patient("ANON", "Anonymous", "", "20200101", study, "") for study in ("1.2", "1.3"))
    assert first.code != second.code


GRADES = """ID|SIDE|READPRJ|VERSION|V00XRKL
9000099|1: Right|37|0.8|3: 3
9000099|1: Right|15|0.8|2: 2
9000099|2: Left|15|0.8|.: Missing Form
9000099|2: Left|37|0.8|1: 1
9000296|1: Right|37|0.8|0: 0
9000296|1: Right|42|0.8|1: 1
"""


def test_oais_layout_and_grades(tmp_path):
    knees = [
        ("0.E.1/9000099/20050712/10424405", "LEFT"),
        ("0.E.1/9000099/20050712/10424411", "RIGHT"),
        ("1.E.1/9000099/20060713/11319505", "RIGHT"),
        ("0.C.2/9000296/20040909/10693717", "RIGHT"),
    ]
    for mark, (folder, side) in enumerate(knees, 1):
        write_scan(tmp_path / "results" / folder, mark, f"SAG_3D_DESS_{side}", PatientName="OAI" + folder[6:13])
    table, graded = tmp_path / "cohort.csv", tmp_path / "graded.csv"
    assert run("cohort", "draft", tmp_path / "results", "--out", table) == 0
    assert read_csv(table)[0]["sag_3d_dess"] == "results/" + knees[0][0]
    (tmp_path / "00.txt").write_text(GRADES)
    (tmp_path / "01.txt").write_text("id,side,readprj,V01XRKL\n9000099,1,15,4\n9000099,2,15,0\n")
    assert run("cohort", "grades", table, tmp_path / "00.txt", tmp_path / "01.txt", "--out", graded) == 0
    assert [(case.id, case.kl, load_scan(*case.images.values()).array.min()) for case in read_cohort(graded)] == [
        ("9000099_V00_left", 1, 1),
        ("9000099_V00_right", 2, 2),
        ("9000099_V01_right", 4, 3),
        ("9000296_V00_right", None, 4),
    ]
    assert read_csv(graded)[3]["kl_note"] == "readings conflict: 0 and 1"


@pytest.mark.parametrize(
    ("row", "message"),
    [("9000099,R,1,", "visit must be"), ("9000099,1,V00,", "left or right"), ("9000099,R,baseline,4", "table says 2")],
)
def test_grades_are_not_joined_on_a_guess(tmp_path, capsys, row, message):
    (tmp_path / "cohort.csv").write_text(f"id,side,visit,kl\n{row}\n")
    (tmp_path / "oai.txt").write_text(GRADES)
    assert run("cohort", "grades", tmp_path / "cohort.csv", tmp_path / "oai.txt", "--out", tmp_path / "out.csv") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()
