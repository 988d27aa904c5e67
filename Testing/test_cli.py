import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.labels import write_labels
from arthroquant.imaging.volume import affine
from Testing.support import ROOT, read_csv, run

FAR = affine(np.eye(3), 300)


def filled(scan, value, where=...):
    array = scan.array.astype(np.float32)
    array[where] = value
    return replace(scan, array=array)


BAD = {
    "no such file": ("--t1", lambda wrist, path: None),
    "Cannot read": ("--post", lambda wrist, path: path.write_text("not an image")),
    "Cannot read the T1": ("--t1", lambda wrist, path: path.touch()),
    "found 2D": ("--t1", lambda wrist, path: sitk.WriteImage(sitk.GetImageFromArray(wrist.t1.array[9]), path)),
    "2D or empty": (
        "--t1",
        lambda wrist, path: write_volume(wrist.t1.cropped((slice(9, 10), slice(None), slice(None))), path),
    ),
    "every voxel is 0": ("--post", lambda wrist, path: write_volume(filled(wrist.post, 0), path)),
    "every voxel is 7": ("--t1", lambda wrist, path: write_volume(filled(wrist.t1, 7), path)),
    "NaN": ("--post", lambda wrist, path: write_volume(filled(wrist.post, np.nan, (3, 4, 5)), path)),
    "do not overlap": ("--post", lambda wrist, path: write_volume(wrist.post.moved(FAR), path)),
    "lies inside the scan": ("--bones", lambda wrist, path: write_labels(wrist.bones.moved(FAR), path)),
    "Nothing is labelled": ("--bones", lambda wrist, path: write_volume(filled(wrist.t1, 0), path)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, capfd, wrist, wrist_files, message):
    option, spoil = BAD[message]
    spoil(wrist, tmp_path / "bad.nrrd")
    inputs = {
        "--t1": wrist_files / "t1.nrrd",
        "--post": wrist_files / "post.nrrd",
        "--bones": wrist_files / "bones.seg.nrrd",
    }
    arguments = [part for pair in (inputs | {option: tmp_path / "bad.nrrd"}).items() for part in pair]
    assert run("wrist", "score", *arguments, "--out", tmp_path / "out") == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in tmp_path.iterdir()} <= {"bad.nrrd"}


def test_register_writes_what_simpleitk_reproduces(tmp_path, wrist_files, capsys):
    fixed, moving = wrist_files / "t1.nrrd", wrist_files / "post.nrrd"
    (tmp_path / "params.json").write_text(json.dumps({"transform": "bspline", "control_spacing_mm": 20}))
    outputs = ["--out", tmp_path / "t.tfm", "--resampled", tmp_path / "moved.nrrd"]
    assert run("register", fixed, moving, "--params", tmp_path / "params.json", "--progress", "json", *outputs) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["fraction"] == 1
    theirs = sitk.Resample(
        sitk.ReadImage(moving, sitk.sitkFloat32), sitk.ReadImage(fixed), sitk.ReadTransform(tmp_path / "t.tfm")
    )
    assert np.mean(abs(load_scan(tmp_path / "moved.nrrd").array - sitk.GetArrayFromImage(theirs)) > 0.1) < 1e-4


def test_help_loads_no_heavy_package():
    code = "import sys; from arthroquant.cli.main import parser; parser().format_help(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"


def test_the_demo_finds_what_it_drew(tmp_path):
    subprocess.run([sys.executable, "-m", "arthroquant", "demo", "--out", tmp_path], cwd=ROOT, check=True)
    scores = sorted(read_csv(tmp_path / "wrist/scores.csv"), key=lambda row: -float(row["edema_percent"]))
    assert [row["bone"] for row in scores[:3]] == ["lunate", "scaphoid", "hamate"]
    assert float(read_csv(tmp_path / "knee/scores.csv")[0]["p_kl2"]) > 0.5
