"""The extension as it is installed."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from arthroquant.scene import packages
from arthroquant.study.tables import write_table
from Testing.slicer_tests.core import ROOT
from Testing.support import read_csv

MODULES = "lib/Slicer-5.12/qt-scripted-modules"
HERE = Path(__file__).parent

WITHOUT_PACKAGES = """
import sys
if sys.argv[1] == "wrist":
    sys.modules.update(dict.fromkeys("sklearn charset_normalizer matplotlib openpyxl filelock loky psutil".split()))
"""
BOTH_LOGIC_CLASSES = """
import runpy, sys
modules, core, wrist, knee, model, temporary = sys.argv[1:]
sys.path.insert(0, modules)
runpy.run_path(core)["start_scene"](temporary)
lacking = "qt ctk sklearn charset_normalizer matplotlib openpyxl filelock loky psutil"  # Slicer may lack them.
sys.modules.update(dict.fromkeys(lacking.split()))
import arthroquant, slicer
from KneeOALib.logic import KneeOAModuleLogic
from WristBMELib.logic import WristBMEModuleLogic

assert arthroquant.__file__.startswith(modules)
t1, post, scan = (
    slicer.modules.volumes.logic().AddArchetypeVolume(path, "scan", 0)
    for path in (wrist + "/t1.nrrd", wrist + "/post.nrrd", knee)
)
bones = slicer.modules.segmentations.logic().LoadSegmentationFromFile(wrist + "/bones.seg.nrrd")
logic = WristBMEModuleLogic()
logic.rescore(result := logic.score(t1, post, bones=bones))
assert result.rows()[1]["edema_percent"] > 40
job = KneeOAModuleLogic().start_score(scan, model, side="right")
assert job.result().rows()[0]["p_kl2"] > 0.5
"""


def build(out, *options):
    subprocess.run([sys.executable, ROOT / "Resources/package_extension.py", "--out", out, *options], check=True)
    return zipfile.ZipFile(out)


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def unpacked(tmp_path):
    with build(tmp_path / "extension.zip") as archive:
        archive.extractall(tmp_path / "Program Files")
    return tmp_path / "Program Files" / "ArthroQuant"


def test_both_logic_classes_run_from_the_archive_alone(unpacked, wrist_files, knee_cohort, knee_model_folder, tmp_path):
    # A marker shows that the child processes run the unpacked package too.
    with (unpacked / MODULES / "arthroquant/__main__.py").open("r+") as main:
        content = main.read()
        main.seek(0)
        main.write(f"open({str(tmp_path / 'ran')!r}, 'a').write('x')\n{WITHOUT_PACKAGES}{content}")
    inputs = [wrist_files, knee_cohort.with_name("k003.nrrd"), knee_model_folder, tmp_path]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [sys.executable, "-c", BOTH_LOGIC_CLASSES, unpacked / MODULES, HERE / "core.py", *inputs]
    subprocess.run(words, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "ran").read_text() == "xx"


def test_the_archive_is_laid_out_as_the_extensions_manager_expects(unpacked, tmp_path):
    assert sorted(path.name for path in (unpacked / MODULES).glob("*.py")) == ["KneeOAModule.py", "WristBMEModule.py"]
    lines = (unpacked / "share/Slicer-5.12/ArthroQuant.s4ext").read_text().splitlines()
    assert {"category", "description", "homepage", "iconurl", "scm", "scmurl"} <= {line.split()[0] for line in lines}
    with build(tmp_path / "mac.zip", "--macos-revision", "34621") as archive:
        top = "ArthroQuant/Slicer.app/Contents/Extensions-34621/ArthroQuant/"
        assert {name.removeprefix(top) for name in archive.namelist()} == set(files(unpacked))


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_installs_the_same_files_and_registers_the_self_tests(unpacked, tmp_path):
    def cmake(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    cmake("cmake", "-S", ROOT, "-B", "build", f"-DSlicer_DIR={HERE / 'SlicerStandIn'}")
    cmake("cmake", "--install", "build", "--prefix", tmp_path / "installed")
    assert files(tmp_path / "installed" / MODULES) == files(unpacked / MODULES)
    assert re.findall(r"py_(\w+)", cmake("ctest", "--test-dir", "build", "-N")) == ["KneeOAModule", "WristBMEModule"]


def test_the_index_entry_and_its_pictures_agree_with_cmake():
    entry, cmake = json.loads((ROOT / "ArthroQuant.json").read_text()), (ROOT / "CMakeLists.txt").read_text()
    assert {"$schema", "category", "scm_url"} <= set(entry)
    assert "project(ArthroQuant)" in cmake
    assert f'HOMEPAGE "{entry["scm_url"].removesuffix(".git")}"' in cmake
    assert [(ROOT / path).is_file() for path in re.findall(r'/main/([^"]+)"', cmake)] == [True, True]


def test_slicer_bundles_or_installs_every_dependency():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {text for text in needed if text.split(">")[0] not in packages.BUNDLED} == set(packages.EVERYTHING)


def test_a_module_file_starts_without_the_analyses(app):
    code = f"""
import runpy, sys, unittest.mock as mock
sys.modules.update({{name: mock.Mock() for name in ("qt", "ctk", "slicer")}})
sys.modules["slicer.ScriptedLoadableModule"] = mock.Mock(
    **{{"ScriptedLoadableModule" + kind: object for kind in ("", "Widget", "Test")}}
)
for name in ("KneeOAModule", "WristBMEModule"):
    runpy.run_path({str(ROOT)!r} + f"/{{name}}/{{name}}.py")
"""
    subprocess.run([sys.executable, "-S", "-I", "-B", "-c", code], check=True)  # No installed package is in reach.


def test_the_batch_script_scores_a_table_and_gives_a_reason_for_a_bad_exam(app, wrist_files, tmp_path, monkeypatch):
    t1, post = str(wrist_files / "t1.nrrd"), str(wrist_files / "post.nrrd")
    (tmp_path / "broken.nrrd").write_text("no image")
    rows = [{"id": "a/1", "t1": t1, "post": post}, {"id": "b", "t1": t1, "post": "broken.nrrd"}]
    write_table(rows, tmp_path / "cohort.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["score_wrists.py", "cohort.csv", "out", str(wrist_files / "atlas")])
    for status in (0, 1):  # The second run finds the folder taken.
        with pytest.raises(SystemExit) as end:
            runpy.run_path(str(ROOT / "Resources/Scripts/score_wrists.py"), run_name="__main__")
        assert end.value.code == status
    scores = read_csv(tmp_path / "out/scores.csv")
    assert float(scores[1]["edema_percent"]) > 40
    assert (scores[-1]["id"], scores[-1]["reason"][:11]) == ("b", "Cannot read")
    assert [path.name[:4] for path in (tmp_path / "out").glob("*.mrb")] == ["a_1~"]
