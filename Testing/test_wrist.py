"""Edema scores, their checks, and change between visits, with the bones given."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.itk import to_itk
from arthroquant.imaging.labels import LabelMap, Segment, load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.resample import blur, rescale
from arthroquant.imaging.volume import MIRROR, Grid, affine, rotation_matrix
from arthroquant.wrist.bones import CARPALS, WRIST_BONES, centres_mm, load_bones, near_joint
from arthroquant.wrist.change import wrist_change
from arthroquant.wrist.checks import CUT, UNSUPPRESSED
from arthroquant.wrist.clustering import fuzzy_c_means, without_flat_patches
from arthroquant.wrist.example import example_wrist
from arthroquant.wrist.files import save_result
from arthroquant.wrist.model.shapes import anatomies, draw
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.score import score_wrist
from Testing.support import read_csv, reorderings

STIR = {"repetition_ms": "4000", "inversion_ms": "150"}


@pytest.fixture(scope="module")
def scored(wrist):
    return score_wrist(wrist.t1, wrist.post, bones=wrist.bones)


@pytest.fixture
def rescore(wrist, scored):
    def run(parameters=None, **changes):
        given = {"t1": wrist.t1, "post": wrist.post, "bones": wrist.bones, "post_from_t1": scored.post_from_t1}
        return score_wrist(parameters=parameters, **given | changes)

    return run


def percents(result):
    return np.array([score.edema_percent for score in result.scores], float)


def test_edema_is_what_was_drawn(wrist, scored):
    truth = np.array(list(wrist.edema_percent.values()))
    assert abs(percents(scored) - truth).max() < 7
    assert percents(scored)[truth == 0].max() < 0.5
    assert [score.grade > 0 for score in scored.scores] == list(truth > 0)
    assert [score.relative_intensity > 1.2 for score in scored.scores] == list(truth > 0)
    assert scored.total["edema_mm3"] == pytest.approx(scored.edema.array.sum() * wrist.t1.grid.voxel_mm3)


def test_a_higher_threshold_never_finds_more(scored):
    found = [percents(scored.thresholded(WristParameters(edema_threshold=each))) for each in (1, 2, 4, 10)]
    assert (np.diff(found, axis=0) <= 0).all()
    assert found[-1].sum() < 0.8 * found[0].sum()


@pytest.mark.parametrize("seed", range(2))
def test_gain_and_coil_shading_change_little(wrist, scored, rescore, seed):
    rng = np.random.default_rng(seed)
    offsets = wrist.post.grid.points(affine(np.eye(3), -wrist.post.grid.centre_mm))
    shading = np.exp(np.tensordot(rotation_matrix(rng.normal(0, 1, 3))[0] / 120, offsets, 1)) * 10 ** rng.uniform(-3, 3)
    assert (
        abs(percents(rescore(post=replace(wrist.post, array=wrist.post.array * shading))) - percents(scored)).max() < 3
    )


def test_a_mirrored_and_reordered_exam_scores_the_same(wrist, scored):
    def changed(volume):
        return volume.reordered(list(reorderings(volume.grid))[29]).moved(MIRROR)

    result = score_wrist(changed(wrist.t1), changed(wrist.post), bones=changed(wrist.bones))
    assert abs(percents(result) - percents(scored)).max() < 1


def test_a_bone_that_is_edematous_throughout_is_judged_by_the_others():
    wrist = example_wrist(4, {"lunate": 1.0})
    result = score_wrist(wrist.t1, wrist.post, bones=wrist.bones)
    assert result.scores[1].edema_percent == pytest.approx(wrist.edema_percent["lunate"], abs=10)
    assert result.scores[1].grade == 3
    with pytest.raises(InputError, match="normal marrow"):
        alone = wrist.bones.renumbered({2: 2}, {2: CARPALS[2]})
        score_wrist(wrist.t1, wrist.post, bones=alone, post_from_t1=result.post_from_t1)


def test_erosions_and_cysts_are_left_out(tmp_path, wrist, scored, rescore):
    lesion = (blur(scored.edema.array, (0.5, 3, 3)) > 0.05) & (wrist.bones.array == 1)
    image = sitk.Compose(
        [to_itk(replace(wrist.bones, array=each.astype(np.uint8))) for each in (lesion, wrist.bones.array)]
    )
    layers = [("Cyst 1", 0, 1), *((segment.name, 1, value) for value, segment in CARPALS.items())]
    for number, layer in enumerate(layers):
        for field, text in zip(("Name", "Layer", "LabelValue"), layer, strict=True):
            image.SetMetaData(f"Segment{number}_{field}", str(text))
    sitk.WriteImage(image, tmp_path / "bones.seg.nrrd")
    result = rescore(bones=tmp_path / "bones.seg.nrrd")
    assert [score.bone for score in result.scores] == list(wrist.edema_percent)
    assert result.scores[0].edema_percent < 2 < scored.scores[0].edema_percent
    assert result.scores[0].volume_mm3 == pytest.approx(
        scored.scores[0].volume_mm3 - lesion.sum() * wrist.t1.grid.voxel_mm3
    )


@pytest.mark.parametrize("scan", ["t1", "post"])
def test_a_cut_bone_and_the_total_are_missing(wrist, rescore, scan):
    whole = getattr(wrist, scan)
    column = whole.grid.box_around(centres_mm(wrist.bones, [4]))[2].start
    side = slice(column, None) if column < whole.grid.shape[2] / 2 else slice(column)
    result = rescore(**{scan: whole.cropped((slice(None), slice(None), side))})
    assert (result.scores[3].edema_percent, result.scores[3].reason) == (None, CUT)
    assert result.scores[0].edema_percent > 20
    assert result.total["edema_percent"] is None
    assert "pisiform" in result.total["reason"]


def test_fat_suppression_that_failed_in_one_place_gives_no_number_there(wrist, rescore):
    distance_mm = np.linalg.norm(wrist.t1.grid.points().T - centres_mm(wrist.bones, [5])[:, 0], axis=-1).T
    failed = np.maximum(wrist.post.array, wrist.t1.array * np.clip((22 - distance_mm) / 6, 0, 1))
    result = rescore(post=replace(wrist.post, array=failed))
    assert (result.scores[4].edema_percent, result.scores[4].reason) == (None, UNSUPPRESSED)
    assert result.scores[2].edema_percent < 1


@pytest.mark.parametrize(
    ("bone", "width_mm", "strength", "expected"),
    [(5, 9, 0.4, (None, UNSUPPRESSED)), (3, 9, 0.5, (0, "")), (5, 40, 0.5, (0, ""))],
)
def test_partly_suppressed_fat_never_passes_for_edema(wrist, rescore, bone, width_mm, strength, expected):
    distance_mm = np.linalg.norm(wrist.t1.grid.points().T - centres_mm(wrist.bones, [bone])[:, 0], axis=-1).T
    fat = wrist.t1.array * (wrist.t1.array > 0.7 * np.median(wrist.t1.array[wrist.bones.array == 3]))
    uneven = wrist.post.array + strength * fat * np.exp(-((distance_mm / width_mm) ** 2) / 2)
    healthy = rescore(post=replace(wrist.post, array=uneven.astype(np.float32))).scores[bone - 1]
    assert (healthy.edema_percent, healthy.reason) == expected


@pytest.mark.parametrize(("t1", "post", "message"), [("post", "t1", "swapped"), ("t1", "t1", "not fat-suppressed")])
def test_scans_in_the_wrong_role_are_refused(wrist, t1, post, message):
    with pytest.raises(InputError, match=message):
        score_wrist(getattr(wrist, t1), getattr(wrist, post), bones=wrist.bones)


def test_a_scan_of_something_else_is_refused(wrist):
    noise = blur(np.random.default_rng(0).random(wrist.post.grid.shape), 2)
    with pytest.raises(InputError, match="Cannot align"):
        score_wrist(wrist.t1, replace(wrist.post, array=noise), bones=wrist.bones)


def test_an_axial_scan_adds_its_evidence(wrist, scored, rescore):
    axial = rescale(wrist.post, wrist.post.grid.with_spacing((1.0, 0.8, 2.4)))
    result = rescore(axial=axial)
    assert abs(percents(result) - percents(scored)).max() < 8
    assert not np.array_equal(result.edema.array, scored.edema.array)
    assert np.allclose(result.axial_from_t1, scored.post_from_t1, atol=0.5)


def test_the_thesis_method_ranks_the_bones_and_refuses_stir(wrist, rescore):
    thesis = WristParameters(method="thesis")
    assert set(np.argsort(percents(rescore(thesis)))[-2:]) == {0, 1}
    assert rescore(post=replace(wrist.post, tags=STIR)).total["sequence"] == "stir"
    with pytest.raises(InputError, match="STIR"):
        rescore(thesis, post=replace(wrist.post, tags=STIR))


def test_fuzzy_c_means_finds_three_clouds():
    centres = np.array([[0.0, 0], [1, 3], [4, 1]])
    samples = np.repeat(centres, 300, axis=0).T + np.random.default_rng(0).normal(0, 0.2, (2, 900))
    found, memberships = fuzzy_c_means(samples, 3, 30)
    assert np.allclose(found, centres, atol=0.05)
    assert np.allclose(memberships.sum(axis=0), 1)


def test_the_flatness_filter_keeps_round_patches_only():
    mask = np.zeros((2, 30, 30), bool)
    mask[0, 2:8, 2:9] = mask[0, 20:22, 2:20] = True
    assert without_flat_patches(mask, np.array([2, 0.4, 0.4]), 2.0).sum() == 42


def test_long_bones_count_to_a_centimetre_from_the_joint():
    bones = draw(anatomies()["bodyparts3d"], Grid.around((3, 0, 0), (100, 50, 90), np.eye(3)[::-1]))
    near = near_joint(bones, 10.0)
    assert near.values() == list(WRIST_BONES)
    assert np.array_equal(near.mask(CARPALS).array, bones.mask(CARPALS).array)
    assert 9 <= near.mask([13]).trimmed().grid.shape[0] <= 15 < bones.mask([13]).trimmed().grid.shape[0]
    assert np.array_equal(near_joint(near, 10.0).array, near.array)


def test_bones_are_known_by_name_not_by_value(wrist):
    names = {1: Segment("Os LUNATE"), 2: Segment("talus")}
    bones = load_bones(LabelMap(wrist.bones.array * (wrist.bones.array < 3), wrist.bones.grid, names), wrist.t1)
    assert [segment.key for segment in bones.segments.values()] == ["lunate", "talus"]
    assert np.array_equal(bones.array == 2, wrist.bones.array == 1)


def test_a_result_folder_holds_the_result(tmp_path, scored):
    save_result(scored, tmp_path / "out")
    rows = read_csv(tmp_path / "out/scores.csv")
    assert [float(row["edema_percent"]) for row in rows] == pytest.approx(percents(scored), abs=1e-3)
    assert np.array_equal(load_labels(tmp_path / "out/bones.seg.nrrd").array, scored.bones.array)
    assert read_csv(tmp_path / "out/total.csv")[0]["bones"] == "8"


def test_swapping_the_visits_negates_the_change(tmp_path, scored, healthy_wrists, rescore, wrist):
    healed = score_wrist(healthy_wrists[0].t1, healthy_wrists[0].post, bones=healthy_wrists[0].bones)
    forward, back = wrist_change(scored, healed), wrist_change(healed, scored)
    assert forward.rows[1]["edema_percent_change"] < -40
    for ours, theirs in zip([*forward.rows, forward.total], [*back.rows, back.total], strict=True):
        assert all(ours[name] == -theirs[name] for name in ours if name.endswith("_change"))
    assert dice(healed.bones.onto(scored.bones.grid, forward.after_from_before).array > 0, scored.bones.array > 0) > 0.8
    forward.save(tmp_path / "out")
    assert len(read_csv(tmp_path / "out/change.csv")) == 8
    with pytest.raises(InputError, match="same sequence"):
        wrist_change(healed, rescore(post=replace(wrist.post, tags=STIR)))
    with pytest.raises(InputError, match="left wrist"):
        wrist_change(scored, replace(healed, bones=healed.bones.moved(MIRROR)))


def test_real_edema_matches_the_readers(shared):
    folder = shared / "data/edema-sacroiliac/1013"
    result = score_wrist(folder / "t1.nii.gz", folder / "stir.nii.gz", bones=folder / "region.nii.gz")
    votes = sum(load_scan(folder / f"{name}.nii.gz").array > 0 for name in ("r11", "r12", "r21", "r22"))
    assert dice(result.edema.array > 0, (votes >= 2) & (result.bones.array > 0)) > 0.75
