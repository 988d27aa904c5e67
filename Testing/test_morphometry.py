"""`knee measure`, on solids whose cartilage is known and on real label maps."""

import math
from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.io import write_volume
from arthroquant.imaging.labels import LabelMap, load_labels, write_labels
from arthroquant.imaging.volume import MIRROR, Grid, Volume, affine, apply_affine, rotation_matrix
from arthroquant.knee.morphometry.edges import Edge, restored
from arthroquant.knee.morphometry.figures import NEED_BONE
from arthroquant.knee.morphometry.measure import measure_knee
from arthroquant.knee.morphometry.names import PLATES, VALUES
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.morphometry.surface import Chart, _surface
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE, TISSUES, load_tissues
from benchmarks.morphometry import cut, of_plates
from benchmarks.shells import HOLES, PLATE_MM2, hole_areas_mm2, shell_knee
from Testing.support import read_csv, reorderings, run

COARSE_MM = (0.5, 0.8, 0.8)


@pytest.fixture(scope="module")
def knee():
    return shell_knee(2.0, 1, spacing_mm=COARSE_MM)


@pytest.fixture(scope="module")
def intact(knee):
    return measure_knee(knee, "right")


@pytest.fixture(scope="module")
def real(shared):
    tissues = load_tissues(shared / "data/knee-oai-visits/p4_00m.nii.gz", "uq")
    return tissues, measure_knee(tissues, "right")


def numbers(result):
    return np.array(list(result.columns.values()))


def without(labels, *values):
    return replace(labels, array=labels.array * ~np.isin(labels.array, values))


@pytest.mark.parametrize("thickness_mm", [1.0, 3.0])
def test_shells_at_dess_spacing(thickness_mm):
    result = measure_knee(shell_knee(thickness_mm, seed=20), "right")
    for measure in ("ThCtAB_aMe", "ThCcAB_aMe"):
        assert of_plates(result, measure) == pytest.approx(thickness_mm, abs=0.1)
    for plate in ("MT", "LT"):
        assert result.figures[plate]["tAB"] == pytest.approx(PLATE_MM2 / 100, rel=0.02)
        assert result.figures[plate]["VC"] == pytest.approx(PLATE_MM2 * thickness_mm, rel=0.05)


@pytest.mark.parametrize("name", ["middle", "outer rim", "inner rim"])
def test_a_hole_is_bare_bone(intact, name):
    result = measure_knee(shell_knee(2.0, 1, HOLES[name], COARSE_MM), "right")
    true = np.repeat(hole_areas_mm2(HOLES[name]), 2) / of_plates(intact, "tAB")
    assert of_plates(result, "dAB") == pytest.approx(true, abs=3)
    assert of_plates(result, "ThCtAB_aMe") == pytest.approx(2 * (1 - true / 100), abs=0.1)


def test_a_plate_with_no_cartilage_keeps_its_bone(knee):
    medial = (knee.array == TIBIAL_CARTILAGE) & (knee.grid.points()[0] > 0)
    figures = measure_knee(replace(knee, array=knee.array * ~medial), "right").figures
    assert (figures["MT"]["dAB"], figures["MT"]["VC"], figures["MT"]["ThCtAB_aMe"]) == (100, 0, 0)
    assert figures["MT"]["tAB"] == pytest.approx(PLATE_MM2 / 100, rel=0.3)
    assert math.isnan(figures["MT"]["ThCcAB_aMe"])


@pytest.mark.parametrize("seed", range(5))
def test_a_wavy_edge_is_kept_and_a_bite_is_filled(seed):
    rng, along_mm = np.random.default_rng(seed), 0.5 * np.arange(90)
    true_mm = 30 + rng.uniform(-3, 1) + np.sin(along_mm / 8 + rng.uniform(0, 6)) + rng.normal(0, 0.2, 90)
    bite_mm = np.sqrt(np.maximum(36 - (along_mm - rng.uniform(12, 33)) ** 2, 0))
    edge = Edge(true_mm, np.full(90, 30.0), np.ones(90, bool), along_mm[None], closed=False)
    kept_mm, filled_mm = restored([edge, replace(edge, found_mm=true_mm - bite_mm)])
    assert np.array_equal(kept_mm, true_mm)
    assert abs(filled_mm - true_mm).sum() < 0.15 * bite_mm.sum()


def test_the_regions_share_out_each_plate(intact):
    figures = intact.figures
    for plate, values in PLATES.items():
        names = [name for name, value in VALUES.items() if value in values]
        for measure in ("VC", "tAB", "cAB"):
            assert sum(figures[name][measure] for name in names) == pytest.approx(figures[plate][measure])
        shares = {name[0]: figures[name]["tAB"] / figures[plate]["tAB"] for name in names}
        assert shares["c"] == pytest.approx(0.2 if plate.endswith("T") else 1 / 3, abs=0.01)


def test_the_regions_lie_where_their_names_say(intact):
    def centre_mm(name):
        return intact.regions.grid.points()[:, intact.regions.array == VALUES[name]].mean(axis=1)

    for lateral_to_medial in ("eLT cLT iLT iMT cMT eMT", "ecLF ccLF icLF icMF ccMF ecMF"):
        assert (np.diff([centre_mm(name)[0] for name in lateral_to_medial.split()]) > 0).all()
    for plate in ("MT", "LT"):
        assert (np.diff([centre_mm(part + plate)[1] for part in "acp"]) > 0).all()


def test_a_longer_weight_bearing_part(knee, intact):
    longer = measure_knee(knee, "right", MeasureParameters(weight_bearing_percent=75)).figures
    assert 1.2 < longer["cMF"]["tAB"] / intact.figures["cMF"]["tAB"] < 1.4
    assert longer["MT"] == intact.figures["MT"]


def test_a_mirrored_knee_gives_the_same_figures(knee, intact):
    mirrored = measure_knee(knee.moved(MIRROR), "left")
    assert numbers(mirrored) == pytest.approx(numbers(intact))
    assert np.array_equal(mirrored.regions.array, intact.regions.array)


@pytest.mark.parametrize("seed", range(3))
def test_voxel_order_and_place_in_the_scanner_change_nothing(knee, intact, seed):
    rng = np.random.default_rng(seed)
    grid = list(reorderings(knee.grid))[rng.integers(48)]
    pose = affine(rotation_matrix(rng.normal(0, 0.15, 3)), rng.normal(0, 80, 3))
    result = measure_knee(knee.reordered(grid).moved(pose), "right")
    assert numbers(result) == pytest.approx(numbers(intact))
    assert np.array_equal(result.regions.array, intact.regions.reordered(grid).array)


def test_one_of_two_knees(knee, intact):
    gap = np.zeros((*knee.grid.shape[:2], 40), np.uint8)
    both = np.concatenate([knee.array, gap, without(knee, TIBIAL_CARTILAGE).array[..., ::-1]], axis=2)
    result = measure_knee(replace(knee, array=both, grid=Grid(both.shape, knee.grid.world_from_index)), "right")
    assert of_plates(result, "ThCtAB_aMe") == pytest.approx(of_plates(intact, "ThCtAB_aMe"), abs=0.01)
    assert result.regions.grid.shape == both.shape


def test_without_bones_what_needs_them_is_missing(knee):
    result = measure_knee(without(knee, FEMUR, TIBIA), "right")
    assert np.isnan([of_plates(result, measure) for measure in NEED_BONE]).all()
    assert of_plates(result, "ThCcAB_aMe") == pytest.approx(2.0, abs=0.1)


def test_a_later_visit_keeps_the_regions_of_the_first(intact):
    hole = HOLES["outer rim, large"]
    later = measure_knee(shell_knee(1.6, 2, hole, COARSE_MM), "right", baseline=intact)
    lost = np.repeat(hole_areas_mm2(hole), 2) / of_plates(intact, "tAB")
    assert of_plates(later, "tAB") == pytest.approx(of_plates(intact, "tAB"), rel=0.01)
    assert of_plates(later, "dAB_change") == pytest.approx(lost, abs=3)
    assert of_plates(later, "ThCtAB_aMe_change") == pytest.approx(1.6 * (1 - lost / 100) - 2, abs=0.1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda knee: without(knee, FEMORAL_CARTILAGE), "no femoral cartilage"),
        (lambda knee: knee.moved(np.diag([1.0, 1, -1, 1])), "not above the tibia"),
        (lambda knee: knee.moved(np.diag([1.0, -1, 1, 1])), "notch is at the front"),
        (lambda knee: knee.moved(np.diag([0.4, 0.4, 0.4, 1])), "mm wide"),
        (lambda knee: knee.cropped(np.s_[::5, :, :]), "from head to foot"),
        (lambda knee: knee.cropped(np.s_[:, :, :95]), "cuts through"),
        (lambda knee: knee.renumbered({1: 2, 2: 1, 3: 4, 4: 3}, TISSUES), "scheme"),
    ],
)
def test_labels_that_would_give_wrong_figures_are_refused(knee, spoil, message):
    with pytest.raises(InputError, match=message):
        measure_knee(spoil(knee), "right")


def test_the_side_is_never_assumed(knee, intact):
    with pytest.raises(InputError, match="Give the knee's side"):
        measure_knee(knee, None)
    with pytest.raises(InputError, match="the baseline a right one"):
        measure_knee(knee.moved(MIRROR), "left", baseline=intact)


def test_the_command_writes_tables_regions_and_a_surface(tmp_path, knee, intact):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOLegacy import vtkPolyDataReader

    labels, out = tmp_path / "knee.seg.nrrd", tmp_path / "out"
    write_labels(left := knee.moved(MIRROR), labels)
    assert run("knee", "measure", labels, "--side", "left", "--baseline", labels, "--out", out) == 0
    (row,) = read_csv(out / "measures.csv")
    assert float(row["ccMF_ThCtAB_aMe"]) == pytest.approx(intact.figures["ccMF"]["ThCtAB_aMe"], abs=0.01)
    assert float(row["MFTC_ThCtAB_aMe_change"]) == pytest.approx(0, abs=0.01)
    regions = load_labels(out / "regions.seg.nrrd")
    assert regions.grid.matches(left.grid)
    assert [segment.name for segment in regions.segments.values()] == list(VALUES)

    reader = vtkPolyDataReader(file_name=str(out / "thickness.vtk"))
    reader.Update()
    surface = reader.GetOutput()
    points_mm, data = vtk_to_numpy(surface.GetPoints().GetData()), surface.GetPointData()
    central = vtk_to_numpy(data.GetArray("region")) == VALUES["cMT"]
    assert vtk_to_numpy(data.GetScalars())[central].mean() == pytest.approx(2.0, abs=0.1)
    above = apply_affine(regions.grid.index_from_world, points_mm[central].mean(axis=0) + np.array([0, 0, 1]))
    assert regions.array[tuple(np.rint(above).astype(int))] == VALUES["cMT"]


def test_bare_numbers_need_a_scheme(tmp_path, knee, capsys):
    write_volume(Volume(knee.array, knee.grid), tmp_path / "knee.nii.gz")
    assert run("knee", "measure", tmp_path / "knee.nii.gz", "--side", "right", "--out", tmp_path / "out") == 2
    assert "Give their scheme" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="scheme"):
        measure_knee(LabelMap(knee.array, knee.grid), "right", scheme="casnet")


def test_a_hole_at_the_rim_of_a_real_knee(real):
    tissues, intact = real
    assert of_plates(intact, "dAB").max() < 3
    labels, true = cut(tissues, intact, PLATES, (0, 1), 8.0)
    assert abs(of_plates(measure_knee(labels, "right"), "dAB") - true).mean() < 3


def test_a_real_knee_of_the_other_side_is_refused(real):
    with pytest.raises(InputError, match="shape of a right knee"):
        measure_knee(real[0], "left")


def test_another_real_knee_is_no_follow_up(shared, real):
    with pytest.raises(InputError, match="same knee"):
        measure_knee(shared / "data/knee-oai-visits/p5_96m.nii.gz", "right", scheme="uq", baseline=real[1])


def test_a_single_ray_that_misses_the_bone_has_no_area():
    origins_mm = np.indices((1, 9, 9), float)[:, 0]
    chart = Chart(origins_mm, np.broadcast_to(np.eye(3)[0, :, None, None], origins_mm.shape), 5.0, np.eye(4), 9.0)
    depth_mm = np.ones((9, 9))
    depth_mm[4, 4] = np.nan
    surface = _surface(chart, depth_mm)
    assert (surface.area_mm2[4, 4], surface.area_mm2[0, 0]) == pytest.approx((0, 1))
    assert np.isfinite(surface.points_mm[:, surface.area_mm2 > 0]).all()
