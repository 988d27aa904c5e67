"""The manual's examples. Those in fences run, page by page, in a folder that has the files they name."""

import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest

from arthroquant.cli.main import parser
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.labels import write_labels
from arthroquant.knee.example import example_knee
from arthroquant.study.cohort import read_cohort
from arthroquant.study.tables import write_table
from Testing.support import ROOT, run, write_markups

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NEEDS_MORE = ("import SLURMCluster", "slicer.util")  # The second runs with the tests of the modules.


def examples(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)
    return [(language, code) for language, code in blocks if not any(each in code for each in NEEDS_MORE)]


def wrist_inputs(fixture):
    shutil.copytree(fixture("wrist_files"), ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("atlas"))
    for name in ("t1", "post"):
        shutil.copy(f"{name}.nrrd", f"{name}-later.nrrd")
    for number, healthy in enumerate(fixture("healthy_wrists")[:2], 1):
        write_volume(healthy.t1, f"healthy{number}.nrrd", compress=False)
        write_labels(healthy.bones, f"healthy{number}.seg.nrrd")
    write_table([{"id": "w017", "t1": "t1.nrrd", "post": "post.nrrd", "labels": "bones.seg.nrrd"}], "cohort.csv")


def knee_inputs(_):
    knee = example_knee(999, 2)
    for name in ("patient", "dess"):
        write_volume(knee.scan, f"{name}.nrrd", compress=False)
    for name in ("first", "later"):
        write_labels(knee.tissues, f"{name}.seg.nrrd")


def knee_rows(fixture):
    cases = read_cohort(fixture("knee_cohort"))
    return [
        {"id": f"k{at:03}", "subject": at, "side": case.side, "kl": case.kl, "dess": str(case.images["dess"])}
        for at, case in enumerate(cases)
    ]


def training_inputs(fixture):
    knee_inputs(fixture)
    write_table([row for row in knee_rows(fixture) if row["kl"] in (0, 3)], "cohort.csv")


def graph_inputs(fixture):
    rows = knee_rows(fixture)
    for row in rows[:4]:
        write_markups(Path(f"{row['id']}.mrk.json"), load_scan(row["dess"]).grid.centre_mm[:, None], "a")
    write_table([{"id": row["id"], "landmarks": f"{row['id']}.mrk.json"} for row in rows[:4]], "landmarks.csv")
    write_table(rows[:4], "cohort.csv")
    write_table(rows[4:5], "new.csv")


def agreement_inputs(_):
    Path("study").mkdir()
    write_table([{"id": at, "bone": "lunate", "edema_percent": 9 * at} for at in range(4)], "study/scores.csv")
    book = openpyxl.Workbook()
    for row in [("id", "lunate"), *((at, at) for at in range(4))]:
        book.active.append(row)
    book.save("ramris.xlsx")


INPUTS = {
    "wrist": wrist_inputs,
    "registration": wrist_inputs,
    "studies": wrist_inputs,
    "agreement": agreement_inputs,
    "knee": training_inputs,
    "regions": knee_inputs,
    "morphometry": knee_inputs,
    "graph": graph_inputs,
}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch, request, capsys):
    monkeypatch.chdir(tmp_path)
    INPUTS[page](request.getfixturevalue)
    before = set(tmp_path.iterdir())
    for language, code in examples(page):
        if language == "python":
            exec(code, {})
        else:
            assert all(run(*shlex.split(line)[1:]) == 0 for line in code.splitlines())
    assert capsys.readouterr().out or set(tmp_path.iterdir()) > before


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    text = PAGES[page].read_text("utf-8")
    for line in re.findall(r"^    (?:uv run )?arthroquant (.*?)(?:  # .*)?$", text, re.MULTILINE):
        assert parser().parse_args(shlex.split(re.sub(r"[][]", "", line))).run
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
