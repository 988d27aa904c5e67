import json

import pytest

from arthroquant.errors import InputError
from arthroquant.study.folder import Run, read_manifest, result_folder
from arthroquant.study.report import Report

RUN = Run("test", inputs={"scan": "abc"})


def write(out, text, run=RUN):
    with result_folder(out, run) as folder:
        (folder / "result.txt").write_text(text)


def test_a_failure_leaves_the_earlier_result_and_nothing_else(tmp_path):
    write(tmp_path / "out", "first")
    with pytest.raises(ZeroDivisionError), result_folder(tmp_path / "out", RUN) as folder:
        (folder / "result.txt").write_text(str(1 / 0))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (tmp_path / "out/result.txt").read_text() == "first"


def test_only_an_untouched_result_of_the_same_inputs_is_replaced(tmp_path):
    out = tmp_path / "out"
    write(out, "first")
    write(out, "second")
    assert (out / "result.txt").read_text() == "second"
    with pytest.raises(InputError, match="other inputs"):
        write(out, "third", Run("test", inputs={"scan": "xyz"}))
    (out / "result.txt").write_text("corrected")
    with pytest.raises(InputError, match="edited"):
        write(out, "third")
    with pytest.raises(InputError, match="holds other files"):
        write(tmp_path, "third")
    assert (out / "result.txt").read_text() == "corrected"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Update ArthroQuant"):
        read_manifest(tmp_path / "model.json", "the model", 1)


def test_markup_in_a_report_stays_text(tmp_path):
    report = Report("<script>")
    report.table([{"<script>": "</td><script>"}])
    report.write(tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
