from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.itk import to_itk
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.phantom import smooth_noise
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import MIRROR, Grid, Volume, affine, apply_affine, rotation_matrix
from arthroquant.registration.bspline import SplineFit, unfolded
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import register
from arthroquant.registration.linear import UNKNOWNS, linear_objective
from arthroquant.registration.metrics import METRICS
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.registration.search import rotations
from arthroquant.registration.transform import Transform, Warp
from Testing.support import mean_dice, oblique_grid, reorderings, texture

WORLD = texture(Grid.around(np.zeros(3), (100, 100, 100), 1.2 * np.eye(3)), scale_mm=3.0)
PROBES = np.random.default_rng(0).uniform(-12, 12, (3, 200))
FIXED = resample(WORLD, oblique_grid(0))
TURN = rotation_matrix(np.radians([14.0, -9, 20]))
TRUTHS = {
    "rigid": affine(TURN, (5, -3, 4)),
    "affine9": affine(TURN * (1.08, 0.94, 1.02), (5, -3, 4)),
    "affine": affine(TURN @ [[1.06, 0.05, 0], [0, 0.95, -0.04], [0, 0, 1.02]], (5, -3, 4)),
}


def moved(truth, seed=1):
    return resample(WORLD, oblique_grid(seed), np.linalg.inv(truth))


def error_mm(result, truth):
    return np.linalg.norm(result.moving_from_fixed(PROBES) - apply_affine(truth, PROBES), axis=0).max()


def random_warp(size_mm, seed=0):
    control = oblique_grid(seed, (14, 15, 16), 8.0)
    inner = np.random.default_rng(seed).normal(0, size_mm, (3, 8, 9, 10)).astype(np.float32)
    return Warp(np.pad(inner, [(0, 0)] + [(3, 3)] * 3), control)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("transform", TRUTHS)
def test_a_known_linear_transform_is_recovered(transform, metric):
    result = register(FIXED, moved(TRUTHS[transform]), RegistrationParameters(transform=transform, metric=metric))
    assert error_mm(result, TRUTHS[transform]) < 0.25
    assert result.quality > 0.8
    stretch = result.moving_from_fixed.linear[:3, :3].T @ result.moving_from_fixed.linear[:3, :3]
    expected = {"rigid": np.eye(3), "affine9": np.diag(stretch.diagonal()), "affine": stretch}[transform]
    assert np.allclose(stretch, expected, atol=1e-9)


def test_another_contrast_is_noticed():
    scan = moved(TRUTHS["rigid"])
    result = register(FIXED, replace(scan, array=500 - 2 * scan.array), RegistrationParameters(transform="rigid"))
    assert result.metric == "mutual-information"
    assert error_mm(result, TRUTHS["rigid"]) < 0.25


def test_any_pose_mirror_and_table_position_is_found():
    truth = affine(rotation_matrix(np.radians([100.0, 60, -80]))) @ MIRROR
    far = affine(np.eye(3), (400, -90, 1200))
    result = register(FIXED, moved(truth).moved(far), RegistrationParameters(search_degrees=180), mirror=True)
    assert error_mm(result, far @ truth) < 0.3


def test_masks_choose_between_two_motions():
    first, second = affine(np.eye(3), (4, 0, 0)), affine(np.eye(3), (0, -4, 2))
    grid = oblique_grid(1)
    scan = Volume(np.where(grid.points()[2] > 0, moved(first).array, moved(second).array), grid)
    rigid = RegistrationParameters(transform="rigid")
    upper = Volume(FIXED.grid.points()[2] > 4, FIXED.grid)
    assert error_mm(register(FIXED, scan, rigid, fixed_mask=upper), first) < 0.3
    assert error_mm(register(FIXED, scan, rigid, moving_mask=Volume(grid.points()[2] < -3, grid)), second) < 0.3


@pytest.mark.parametrize("metric", METRICS)
def test_a_known_warp_is_recovered(metric):
    truth = Transform(TRUTHS["rigid"], random_warp(2.5))
    parameters = RegistrationParameters(transform="bspline", metric=metric)
    result = register(truth.resample(WORLD, FIXED.grid), resample(WORLD, oblique_grid(1, (44, 64, 56))), parameters)
    assert (
        np.linalg.norm(result.moving_from_fixed(PROBES) - truth(PROBES), axis=0).mean()
        < FIXED.grid.spacing_mm.min() / 2
    )
    assert result.moving_from_fixed.warp.jacobians(4).min() > 0


def test_unrelated_scans_have_low_quality():
    assert register(FIXED, texture(oblique_grid(1), seed=5, scale_mm=1.5)).quality < 0.4


def test_results_do_not_depend_on_the_run_the_threads_or_the_axis_order(monkeypatch):
    scan, parameters = moved(TRUTHS["affine"]), RegistrationParameters(transform="bspline")
    first = register(FIXED, scan, parameters).moving_from_fixed(PROBES)
    monkeypatch.setenv("ARTHROQUANT_THREADS", "1")
    assert np.array_equal(register(FIXED, scan, parameters).moving_from_fixed(PROBES), first)
    other = FIXED.reordered(list(reorderings(FIXED.grid))[29])
    assert np.allclose(register(other, scan, parameters).moving_from_fixed(PROBES), first, atol=0.02)


def assert_gradient(objective, position, step):
    gradient = objective(position)[1]
    direction = (gradient / np.linalg.norm(gradient)).astype(position.dtype)
    slope = (objective(position + step * direction)[0] - objective(position - step * direction)[0]) / (2 * step)
    assert slope == pytest.approx(gradient @ direction, rel=0.05)
    return gradient


@pytest.mark.parametrize("metric", METRICS)
def test_gradients_match_finite_differences(metric):
    fixed, moving = Pyramid(FIXED, 1.5), Pyramid(moved(TRUTHS["rigid"]), 1.5)
    rng = np.random.default_rng(0)
    for model, count in UNKNOWNS.items():
        objective, _ = linear_objective(fixed, moving, 1.5, TRUTHS["rigid"], model, METRICS[metric], 8000, 0.5)
        position = rng.normal(0, 0.3, count)
        slopes = [
            (objective(position + step)[0] - objective(position - step)[0]) / 0.04 for step in 0.02 * np.eye(count)
        ]
        assert np.allclose(slopes, objective(position)[1], atol=0.04 * np.abs(slopes).max())
    objective, modes, _ = SplineFit(fixed, moving, TRUTHS["affine9"], METRICS[metric], 8.0, 1.0).objective(1.5)
    assert_gradient(objective, rng.normal(0, 0.002, modes.size).astype(np.float32), 0.005)


@pytest.mark.parametrize("ending", [".tfm", ".h5"])
@pytest.mark.parametrize("seed", [0, 1])
def test_itk_reproduces_our_points_and_our_resampling(tmp_path, ending, seed):
    transform = Transform(TRUTHS["affine"] @ (MIRROR if seed else np.eye(4)), random_warp(2.0, seed))
    transform.write(tmp_path / f"t{ending}")
    theirs = sitk.ReadTransform(tmp_path / f"t{ending}")
    points = 8 * PROBES  # Also beyond the control grid.
    assert np.allclose(
        np.transpose([theirs.TransformPoint(point) for point in points.T.tolist()]), transform(points), atol=1e-4
    )
    parallel = list(reorderings(transform.warp.control.with_spacing(3.0)))[13]
    for grid in (parallel, oblique_grid(7)):
        expected = sitk.GetArrayFromImage(sitk.Resample(to_itk(WORLD), to_itk(texture(grid)), theirs))
        assert np.mean(abs(transform.resample(WORLD, grid).array - expected) > 0.01) < 1e-3


def test_the_inverse_leads_back():
    transform = Transform(TRUTHS["affine"] @ MIRROR, unfolded(random_warp(3.0)))
    assert np.linalg.norm(transform.inverse()(transform(2 * PROBES)) - 2 * PROBES, axis=0).mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_removed(seed):
    folded = random_warp(9.0, seed)
    assert folded.jacobians().min() < 0
    image = sitk.TransformToDisplacementField(
        Transform(np.eye(4), unfolded(folded)).to_itk(), sitk.sitkVectorFloat64, (60,) * 3, (-30,) * 3, (1,) * 3
    )
    assert sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image)).min() > 0


def test_the_rotations_cover_every_pose():
    tried = rotations(180, 20)
    for vector in np.random.default_rng(0).normal(0, 1.5, (200, 3)):
        nearest = np.einsum("nij,ij->n", tried, rotation_matrix(vector)).max()
        assert np.degrees(np.arccos((nearest - 1) / 2)) < 22


def test_masks_that_miss_and_impossible_settings_are_refused():
    with pytest.raises(InputError, match="lies inside the scan"):
        register(FIXED, FIXED, fixed_mask=Volume(FIXED.array > 0, FIXED.grid).moved(affine(np.eye(3), 500)))
    with pytest.raises(InputError, match="resolution_mm must be at least"):
        register(FIXED, FIXED, RegistrationParameters(resolution_mm=0.01))
    with pytest.raises(InputError, match="transform must be one of"):
        RegistrationParameters(transform="elastic")


def test_carried_labels_are_the_resampled_labels():
    grid = oblique_grid(2, (50, 50, 50), 1.0)
    values = np.digitize(smooth_noise(np.random.default_rng(0), grid, 6.0), [-0.3, 0.6]) * (
        np.linalg.norm(grid.points(), axis=0) < 20
    )
    labels, transform = load_labels(Volume(values, grid)), Transform(TRUTHS["affine"], random_warp(3.0))
    carried = vote([carry(shares_of(labels), transform, FIXED.grid)], FIXED.grid, dict.fromkeys(labels.values()))
    assert mean_dice(carried, load_labels(transform.resample(labels, FIXED.grid, nearest=True))) > 0.96


def test_real_hippocampi_are_segmented(shared):
    images = sorted((shared / "data/hippocampus/images").iterdir())[:6]
    (scan, truth), *atlases = [
        (load_scan(path), load_labels(path.parents[1] / "labels" / path.name)) for path in images
    ]
    carried = [
        carry(
            shares_of(labels),
            register(scan, image, RegistrationParameters(transform="bspline")).moving_from_fixed,
            scan.grid,
        )
        for image, labels in atlases
    ]
    assert mean_dice(vote(carried, scan.grid, dict.fromkeys((1, 2))), truth) > 0.78


def test_real_dess_and_t1rho_of_one_visit_lie_close(shared):
    folder = shared / "data/knee-dess-dicom"
    dess = load_scan(folder / "dess")
    shift = affine(TURN, (10, -8, 5))
    result = register(dess, load_scan(folder / "t1rho").moved(shift), RegistrationParameters(transform="rigid"))
    centre = dess.grid.centre_mm[:, None]
    assert np.linalg.norm(result.moving_from_fixed(centre) - apply_affine(shift, centre)) < 3
