"""Finding the bones: with atlases, and with the built-in wrist."""

from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.volume import MIRROR, Grid, Volume, affine, rotation_matrix
from arthroquant.wrist.atlas import AtlasSet, add_to_atlas_set
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.example import example_wrist
from arthroquant.wrist.model.fit import fit_model
from arthroquant.wrist.otsu import trim_to_marrow
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.segment import segment
from Testing.support import ROOT, mean_dice, read_csv, run, texture


def test_atlases_segment_a_wrist_with_dark_lesions(wrist, wrist_result):
    assert mean_dice(wrist_result.bones, wrist.bones) > 0.93
    found = [score.edema_percent for score in wrist_result.scores]
    assert found == pytest.approx(list(wrist.edema_percent.values()), abs=8)
    assert wrist_result.checks["side"] is None


def test_a_left_wrist_upside_down_is_found_and_a_bad_atlas_is_dropped(wrist, atlas_set):
    first, second, third = atlas_set.atlases
    pose = affine(rotation_matrix(np.array([0, 2.8, 0]))) @ MIRROR
    spoiled = replace(third, scan=texture(third.scan.grid))
    found = segment(wrist.t1.moved(pose), AtlasSet([first, second, spoiled]), WristParameters())
    assert list(found.atlas_from_scan) == [first.name, second.name]
    assert mean_dice(found.bones, wrist.bones) > 0.91


def test_otsu_trims_dark_lesions_too(wrist):
    trimmed = trim_to_marrow(wrist.bones, wrist.t1, 2.0)
    kept = np.bincount(trimmed.array.ravel()) / np.bincount(wrist.bones.array.ravel())
    assert kept[2] < kept[7] - 0.2
    assert not (trimmed.array != wrist.bones.array)[trimmed.array > 0].any()


def test_an_atlas_set_grows_by_one_scan_but_not_by_the_same(tmp_path, healthy_wrists):
    for each in healthy_wrists[:2]:
        add_to_atlas_set(tmp_path / "set", each.t1, each.bones, "right")
    with pytest.raises(InputError, match="already"):
        add_to_atlas_set(tmp_path / "set", each.t1, each.bones, "right")
    assert len(AtlasSet.load(tmp_path / "set").atlases) == 2


def test_a_stored_atlas_set_of_the_first_format_opens():
    (atlas,) = AtlasSet.load(ROOT / "Testing/fixtures/atlas-1").atlases
    assert (atlas.side, atlas.bones.segments, atlas.bones.values()) == ("right", CARPALS, list(CARPALS))
    assert np.median(atlas.scan.array[atlas.bones.array > 0]) == 140


def test_leaving_one_out_compares_settings(tmp_path, wrist_files):
    options = ["--resolution-mm", 1.6, "--sweep", "otsu=true", "--out", tmp_path / "out"]
    assert run("wrist", "evaluate", wrist_files / "atlas", *options) == 0
    plain, trimmed = read_csv(tmp_path / "out/summary.csv")
    assert float(plain["dice"]) > 0.85
    assert float(plain["surface_distance_mm"]) < 0.5
    assert float(trimmed["recall"]) < float(plain["recall"])
    assert len(read_csv(tmp_path / "out/overlap.csv")) == 2 * 3 * 8


def test_the_built_in_wrist_fits_an_anatomy_that_it_lacks_in_either_hand():
    wrist = example_wrist(5, {"capitate": 0.3}, anatomy="myosim")
    scan = wrist.t1.moved(affine(rotation_matrix(np.array([0, 1.9, 0.4]))) @ MIRROR)
    assert mean_dice(fit_model(scan, ["bodyparts3d"]).carpals(scan.grid), wrist.bones) > 0.85


def test_the_built_in_wrist_fits_a_real_scan_with_dark_marrow(shared):
    scan = load_scan(shared / "data/wrist-lava/image.nii.gz")
    truth = load_labels(shared / "data/wrist-lava/labels.seg.nrrd").onto(scan.grid).renumbered({1: 1, 2: 2, 3: 7}, {})
    assert mean_dice(segment(scan, None, WristParameters()).bones, truth) > 0.85


@pytest.mark.parametrize("width_mm", [50, 200])
def test_a_scan_that_is_no_wrist_is_refused(width_mm):
    grid = Grid.around(np.zeros(3), (12, width_mm // 2, width_mm // 2), np.diag([2.5, 2, 2]))
    blobs = texture(grid, scale_mm=3).array
    with pytest.raises(InputError, match="no wrist"):
        segment(Volume(blobs, grid), None, WristParameters())
