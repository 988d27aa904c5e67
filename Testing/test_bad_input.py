"""Every command refuses a bad image with one line, and leaves nothing. `wrist score` is in test_cli.py."""

import os
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.volume import Volume, affine
from Testing.support import oblique_grid, run, texture

SCAN = texture(oblique_grid(0))
LABELS = Volume(np.digitize(SCAN.array, [100, 110, 120, 130]).astype(np.uint8), SCAN.grid)
FAR = affine(np.eye(3), 300)


def cut_short(path):
    write_volume(SCAN, path)
    path.write_bytes(path.read_bytes()[:20_000])


SPOILED = {
    "no such file": lambda path: None,
    "Cannot read": lambda path: path.write_text("not an image"),
    "cut short": cut_short,
    "2D": lambda path: sitk.WriteImage(sitk.GetImageFromArray(SCAN.array[0]), path),
    "is 0|Nothing is labelled": lambda path: write_volume(replace(SCAN, array=0 * SCAN.array), path),
    "NaN": lambda path: write_volume(replace(SCAN, array=np.where(SCAN.array > 130, np.nan, 1)), path),
}
COMMANDS = {
    "register": "register scan.nrrd bad.nii.gz --out out.tfm",
    "wrist atlas, scan": "wrist atlas --pair bad.nii.gz labels.nrrd --side left --out out",
    "wrist atlas, labels": "wrist atlas --pair scan.nrrd bad.nii.gz --side left --out out",
    "knee measure": "knee measure bad.nii.gz --scheme oai-zib --side left --out out",
}


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd):
    """Runs a command in a folder with scan.nrrd and labels.nrrd, and gives its one line."""
    monkeypatch.chdir(tmp_path)
    write_volume(SCAN, "scan.nrrd", compress=False)
    write_volume(LABELS, "labels.nrrd")

    def line_of(*arguments):
        before = set(tmp_path.iterdir())
        assert run(*arguments) == 2
        assert set(tmp_path.iterdir()) == before
        (line,) = capfd.readouterr().err.splitlines()
        return line

    return line_of


def names(line, message):
    return any(part in line for part in message.split("|"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("message", SPOILED)
def test_a_bad_file(tmp_path, refusal, command, message):
    SPOILED[message](tmp_path / "bad.nii.gz")
    line = refusal(*COMMANDS[command].split())
    assert names(line, message)
    assert "bad.nii.gz" in line


@pytest.mark.parametrize("message", SPOILED)
def test_a_bad_knee_scan(tmp_path, refusal, knee_model_folder, message):
    SPOILED[message](tmp_path / "bad.nii.gz")
    arguments = ["--scan", "dess=bad.nii.gz", "--side", "left", "--out", "out"]
    assert names(refusal("knee", "score", "--model", knee_model_folder, *arguments), message)


def test_a_knees_side_is_neither_assumed_nor_overruled(refusal, knee_model_folder):
    command = ["knee", "score", "--model", knee_model_folder, "--out", "out"]
    assert "Give the side" in refusal(*command, "--scan", "dess=scan.nrrd")
    write_volume(replace(SCAN, tags={"side": "right"}), "right.nrrd")
    assert "says right" in refusal(*command, "--scan", "dess=right.nrrd", "--side", "left")


def test_labels_that_miss_their_scan(refusal):
    write_volume(LABELS.moved(FAR), "bad.nii.gz")
    assert "lies inside the scan" in refusal(*COMMANDS["wrist atlas, labels"].split())


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="root may read any file")
def test_a_file_that_may_not_be_read(tmp_path):
    write_volume(SCAN, tmp_path / "scan.nrrd")
    (tmp_path / "scan.nrrd").chmod(0)
    with pytest.raises(InputError, match="Permission denied"):
        load_scan(tmp_path / "scan.nrrd")
