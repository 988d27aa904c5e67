import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.itk import to_itk
from arthroquant.imaging.overlap import agreement
from arthroquant.imaging.resample import blur, grown, resample, rescale
from arthroquant.imaging.volume import Grid, Volume, apply_affine
from Testing.support import oblique_grid, reorderings, texture


@pytest.mark.parametrize("seed", range(4))
def test_a_grid_agrees_with_itk(seed):
    volume = texture(oblique_grid(seed))
    assert np.allclose(
        to_itk(volume).TransformIndexToPhysicalPoint((5, 7, 3)), volume.grid.points()[:, 3, 7, 5], atol=1e-4
    )


def test_all_48_axis_orders_have_one_standard_form():
    volume = texture(oblique_grid(1, (5, 6, 7)))
    for grid in reorderings(volume.grid):
        other = volume.reordered(grid)
        assert np.array_equal(other.array, resample(volume, grid, nearest=True).array)
        assert other.standard().grid.matches(volume.standard().grid)
        assert np.array_equal(other.standard().array, volume.standard().array)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("nearest", [False, True])
def test_resampling_agrees_with_itk(seed, nearest):
    volume, target = texture(oblique_grid(seed)), texture(oblique_grid(seed + 11))
    kind = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    expected = sitk.GetArrayFromImage(sitk.Resample(to_itk(volume), to_itk(target), sitk.Transform(), kind))
    assert np.mean(abs(resample(volume, target.grid, nearest=nearest).array - expected) > 0.01) < 1e-3


def test_interpolated_gradients_match_finite_differences_inside_and_outside():
    rng = np.random.default_rng(0)
    interpolator = Interpolator(rng.random((5, 6, 7)))
    index = rng.integers(-3, 9, (3, 50_000)) + rng.uniform(0.1, 0.9, (3, 50_000))
    gradients = interpolator.values_and_gradients(index)[1]
    for axis, step in enumerate(0.05 * np.eye(3)[:, :, None]):
        slope = (interpolator.values(index + step) - interpolator.values(index - step)) / 0.1
        assert np.allclose(gradients[axis], slope, atol=1e-3)


@pytest.mark.parametrize("spacing_mm", [0.7, 1.5, 3.0])
def test_rescaling_keeps_positions_in_any_axis_order(spacing_mm):
    grid = oblique_grid(3)
    ramp = np.array([1.0, -2.0, 0.5])
    volume = Volume(np.tensordot(ramp, grid.points(), 1), grid)
    target = grid.standard().with_spacing(spacing_mm).cropped((slice(5, -5),) * 3)
    for other in list(reorderings(grid))[::7]:
        assert np.allclose(
            rescale(volume.reordered(other), target).array, np.tensordot(ramp, target.points(), 1), atol=0.02
        )


def test_blur_is_scipys():
    array = np.random.default_rng(0).random((9, 12, 7))
    assert np.allclose(blur(array, (1, 2, 0.5)), ndimage.gaussian_filter(array, (1, 2, 0.5)), atol=1e-5)


def test_a_box_around_a_crop_is_that_crop():
    grid, box = oblique_grid(2), (slice(3, 9), slice(0, 44), slice(17, 18))
    assert grid.box_around(grid.cropped(box).corners_mm) == box


def test_a_grown_point_is_a_ball():
    grid = oblique_grid(0)
    mask = np.zeros(grid.shape, bool)
    mask[15, 20, 20] = True
    centre = apply_affine(grid.world_from_index, np.array([15.0, 20, 20]))
    assert np.array_equal(
        grown(Volume(mask, grid), 7.35).array, np.linalg.norm(grid.points().T - centre, axis=-1).T <= 7.35
    )


def test_agreement_of_nested_balls():
    grid = Grid.around(np.zeros(3), (60, 60, 60), 0.5 * np.eye(3))
    radius = np.linalg.norm(grid.points(), axis=0)
    result = agreement(radius < 8, radius < 10, grid.spacing_mm)
    assert (result.precision, result.recall) == pytest.approx((1, 0.8**3), abs=0.01)
    assert result.dice == pytest.approx(2 * 0.512 / 1.512, abs=0.01)
    assert result.surface_distance_mm == pytest.approx(2, abs=0.25)
