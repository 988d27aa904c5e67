import struct
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.itk import grid_of, to_itk
from arthroquant.imaging.labels import BONE, LabelMap, Segment, load_labels, write_labels
from arthroquant.imaging.limbs import one_knee
from arthroquant.imaging.sides import Side, stated_side
from arthroquant.imaging.volume import MIRROR, Grid, Volume, affine
from arthroquant.knee.score import score_knee
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.wrist.bones import CARPALS, load_bones
from Testing.dicom_files import write_series
from Testing.support import ROOT, oblique_grid, reorderings, texture


@pytest.mark.parametrize("ending", [".nrrd", ".nii", ".nii.gz", ".mha"])
@pytest.mark.parametrize("seed", [0, 1])
def test_formats_keep_voxels_and_geometry(tmp_path, ending, seed):
    volume, path = texture(oblique_grid(seed)), tmp_path / f"zoë's scan{ending}"
    write_volume(volume, path)
    read = load_scan(path)
    assert np.array_equal(read.array, volume.array)
    assert read.grid.matches(volume.grid)


def test_a_fourth_axis_of_length_one_is_dropped(tmp_path):
    volume = texture(oblique_grid(0))
    sitk.WriteImage(sitk.JoinSeries([to_itk(volume)]), tmp_path / "scan.nrrd")
    assert load_scan(tmp_path / "scan.nrrd").grid.matches(volume.grid)


@pytest.mark.parametrize("ending", [".nrrd", ".nii", ".nii.gz", ".mha"])
def test_nan_and_cut_files_are_refused_in_every_format(tmp_path, ending):
    volume, path = texture(oblique_grid(0)), tmp_path / f"scan{ending}"
    write_volume(volume, path, compress=False)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="Cannot read"):
        load_scan(path)
    volume.array[3, 4, 5] = np.nan
    write_volume(volume, path)
    with pytest.raises(InputError, match="NaN"):
        load_scan(path)


def test_a_huge_header_is_refused_unread(tmp_path):
    (tmp_path / "scan.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 4000 4000 4000\nendian: little\nencoding: raw\n\n"
    )
    with pytest.raises(InputError, match="Too large"):
        load_scan(tmp_path / "scan.nrrd")


def test_segments_keep_their_names_and_colours(tmp_path):
    grid = oblique_grid(1)
    segments = {2: Segment("Os lunatum: größer", (0, 255, 3), BONE), 7: Segment("other", (9, 8, 7))}
    labels = LabelMap(np.random.default_rng(0).choice([0, 2, 7], grid.shape).astype(np.uint8), grid, segments)
    write_labels(labels, tmp_path / "labels.seg.nrrd")
    read = load_labels(tmp_path / "labels.seg.nrrd")
    assert read.segments == segments
    assert np.array_equal(read.array, labels.array)


def test_layers_are_merged_unless_wanted_segments_overlap():
    array = np.zeros((4, 5, 6, 2), np.uint8)
    array[:2, ..., 0], array[1:3, ..., 1] = 1, 1
    image = sitk.GetImageFromArray(array, isVector=True)
    for number, name in enumerate(["Lunate", "Edema"]):
        for key, value in {"Name": name, "Layer": number, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    with pytest.raises(InputError, match="'Lunate' and 'Edema' overlap"):
        load_labels(image)
    assert np.array_equal(load_labels(image, wanted=lambda segment: segment.key != "edema").array, array[..., 0])


def test_a_scan_is_not_taken_for_labels():
    with pytest.raises(InputError, match="whole numbers"):
        load_labels(texture(oblique_grid(0)))


def test_sides():
    assert [Side.parse(text) for text in ("L", " Right", "2: Left")] == ["left", "right", "left"]
    with pytest.raises(InputError, match="left or right"):
        Side.parse("1")
    scan = Volume(np.zeros((3, 3, 3)), oblique_grid(0, (3, 3, 3)), tags={"side": "left"})
    assert stated_side(None, scan, "it") is Side.LEFT
    with pytest.raises(InputError, match="header of it says left"):
        stated_side("right", scan, "it")


def test_real_dicom_agrees_with_itk(shared):
    folder = shared / "data/knee-dess-dicom/dess"
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    scan = load_scan(folder)
    assert np.allclose(scan.grid.corners_mm, grid_of(expected).corners_mm, atol=0.02)
    assert np.array_equal(scan.array, sitk.GetArrayViewFromImage(expected))
    assert set(scan.tags) <= {"side", "echo_ms", "repetition_ms", "inversion_ms"}


def test_several_echoes_are_listed(shared):
    with pytest.raises(InputError, match=r"Several series or echoes.*8.8 .sagittal, 24 slices"):
        load_scan(shared / "data/knee-multiecho-dicom")
    scan = load_scan(shared / "data/knee-multiecho-dicom/#8.2")
    assert (scan.grid.shape, scan.tags["echo_ms"]) == ((24, 256, 256), "12.624")


@pytest.mark.parametrize("ending", [".nrrd", ".nii"])
def test_all_48_axis_orders_and_flips_hold_the_same_scan(tmp_path, ending):
    volume = texture(oblique_grid(0, (5, 6, 7))).standard()
    for grid in reorderings(volume.grid):
        write_volume(volume.reordered(grid), tmp_path / f"scan{ending}")
        read = load_scan(tmp_path / f"scan{ending}").standard()
        assert np.array_equal(read.array, volume.array)
        assert read.grid.matches(volume.grid)


def nifti_with(path, volume, *fields):
    """Write a NIfTI file, then overwrite fields of its header: each a format, an offset and values."""
    write_volume(volume, path, compress=False)
    content = bytearray(path.read_bytes())
    for layout, offset, *values in fields:
        struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


NO_QFORM, NO_FORMS, UNIT_PIXDIM = ("<h", 252, 0), ("<2h", 252, 0, 0), ("<3f", 80, 1, 1, 1)


@pytest.mark.parametrize("ending", [".nrrd", ".mha", ".nii"])
def test_axes_a_hair_off_square_are_kept_and_sheared_ones_refused(tmp_path, ending):
    def saved(shear):
        moved = volume.moved(affine([[1, shear, 0], [0, 1, 0], [0, 0, 1]]))
        if ending != ".nii":
            write_volume(moved, path)
            return moved
        sform = moved.grid.world_from_index[:3, [2, 1, 0, 3]] * [[-1], [-1], [1]]
        nifti_with(path, volume, NO_QFORM, ("<12f", 280, *sform.ravel()))
        return moved

    volume, path = texture(oblique_grid(0)), tmp_path / f"scan{ending}"
    assert saved(0.002).grid.matches(load_scan(path).grid)
    saved(0.2)
    with pytest.raises(InputError, match="not at right angles"):
        load_scan(path)


def test_a_nifti_spacing_that_is_only_in_the_sform_is_used(tmp_path):
    volume = texture(oblique_grid(1))
    assert load_scan(nifti_with(tmp_path / "scan.nii", volume, NO_QFORM, UNIT_PIXDIM)).grid.matches(volume.grid)


def test_absent_spacing_is_refused(tmp_path):
    data = bytes(range(216))
    (tmp_path / "a.nrrd").write_bytes(b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 6 6 6\nencoding: raw\n\n" + data)
    header = b"NDims = 3\nDimSize = 6 6 6\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header + data)
    nifti_with(tmp_path / "a.nii", texture(oblique_grid(0)), NO_FORMS, ("<3f", 80, 0, 0, 0))
    for name in ("a.nrrd", "a.mha", "a.nii"):
        with pytest.raises(InputError, match="gives no voxel spacing"):
            load_scan(tmp_path / name)
    with pytest.raises(InputError, match="seems lost"):
        load_scan(sitk.GetImageFromArray(np.random.default_rng(0).random((21, 256, 256))))


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory with setrlimit")
def test_headers_that_claim_much_are_refused_under_a_memory_cap(tmp_path):
    small = texture(oblique_grid(0, (4, 5, 6)))
    for size in (800, 30_000):  # Within the limit, and far beyond it.
        nifti_with(tmp_path / f"{size}.nii", small, ("<3h", 42, size, size, size))
        (tmp_path / f"{size}.nrrd").write_text(
            f"NRRD0004\ntype: double\ndimension: 3\nsizes: {size} {size} {size}\nendian: little\nencoding: gzip\n\n"
        )
        (tmp_path / f"{size}.mha").write_text(
            f"NDims = 3\nDimSize = {size} {size} {size}\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n"
        )
    write_series(tmp_path / "dicom", small, Rows=60_000, Columns=60_000)
    code = """
import os, pathlib, resource, sys
from arthroquant.imaging.dicom import InputError
from arthroquant.imaging.io import load_scan
cap = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        load_scan(path)
    except InputError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=ROOT, text=True).splitlines()
    assert sorted(line.split(" the scan")[0] for line in lines) == ["Cannot read"] * 3 + ["Too large:"] * 4
    assert sum("the header claims" in line for line in lines) == 3


def legs(*centres_mm):
    """Legs of 110 mm with dark marrow, in noise, across 320 mm."""
    grid = Grid.around([15, 0, 0], (20, 50, 107), np.diag([3.0, 3.0, 3.0])[::-1])
    x, y, _ = grid.points()
    distance_mm = np.min([np.hypot(x - centre, y) for centre in centres_mm], axis=0)
    signal = np.select([distance_mm < 25, distance_mm < 55], [15, 100], 0)
    return Volume(abs(signal + np.random.default_rng(0).normal(0, 3, grid.shape)), grid)


@pytest.mark.parametrize("apart_mm", [105, 170])
def test_one_of_both_knees_is_taken_by_its_side(apart_mm):
    both = legs(-apart_mm / 2, apart_mm / 2)
    for grid in list(reorderings(both.grid))[::5]:
        left, right = (one_knee(both.reordered(grid), side).grid.corners_mm[0] for side in Side)
        assert abs(left.min()) < 8 < 150 < left.max()
        assert right.min() < -140 < -8 < right.max() < 8


def test_each_of_both_knees_scores_as_it_does_alone(knee_cohort, knee_model):
    cases = read_cohort(knee_cohort)
    chosen = {
        Side.RIGHT: next(case for case in cases if case.side is Side.RIGHT and case.kl == 0),
        Side.LEFT: next(case for case in cases if case.side is Side.LEFT and case.kl >= 3),
    }
    right, left = (load_scan(case.images["dess"]).standard() for case in chosen.values())
    air = np.zeros((*right.grid.shape[:2], round(30 / right.grid.spacing_mm[2])), right.array.dtype)
    array = np.concatenate([right.array, air, left.array], axis=2)
    both = Volume(array, Grid(array.shape, right.grid.world_from_index))
    for side, case in chosen.items():
        together = score_knee(knee_model, Case("both", {"dess": both}, side)).row["p_kl2"]
        assert together == pytest.approx(score_knee(knee_model, case).row["p_kl2"], abs=0.1)


def test_knees_with_no_waist_between_them_are_refused():
    with pytest.raises(InputError, match="both knees"):
        one_knee(legs(-70, -35, 0, 35, 70), Side.LEFT)


def test_one_knee_in_a_wide_field_is_left_whole():
    for scan in (legs(40), legs(-40, 200), legs(40).moved(MIRROR)):
        assert one_knee(scan, Side.LEFT) is scan


def layered(bones, names):
    """As Slicer saves segments that overlap: here each in a layer of its own."""
    image = sitk.Compose([to_itk(Volume(bones.array == value, bones.grid)) for value in names])
    for layer, name in enumerate(names.values()):
        for key, value in {"Name": name, "Layer": layer, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{layer}_{key}", str(value))
    return image


@pytest.mark.parametrize("form", ["cropped", "layered", "other grid", "floats", "other names"])
def test_segmentations_read_the_same_however_they_were_saved(tmp_path, form):
    scan, path = texture(oblique_grid(0)), tmp_path / "my bones ü.seg.nrrd"
    array = np.zeros(scan.grid.shape, np.uint8)
    array[5:20, 6:30, 7:25] = np.random.default_rng(0).integers(9, size=(15, 24, 18))
    bones = LabelMap(array, scan.grid, CARPALS)
    if form == "cropped":
        write_labels(bones.trimmed(), path)
    elif form == "layered":
        sitk.WriteImage(layered(bones, {value: CARPALS[value].name for value in reversed(CARPALS)}), path)
    elif form == "other grid":
        write_labels(bones.onto(scan.grid.with_spacing(scan.grid.spacing_mm / 3).standard()), path)
    elif form == "floats":
        write_volume(Volume(array * np.float32(0.99999), scan.grid), path := tmp_path / "bones.nii.gz")
    else:
        names = {9 - value: Segment(f"OS_{bone.name.upper()} ") for value, bone in CARPALS.items()}
        write_labels(bones.renumbered({value: 9 - value for value in CARPALS}, names), path)
    read = load_bones(path, scan)
    assert np.array_equal(read.array, array)
    assert dict(read.segments) == CARPALS


def test_a_damaged_list_of_segments_is_refused():
    image = layered(LabelMap(np.arange(60).reshape(3, 4, 5) % 3, oblique_grid(0, (3, 4, 5))), {1: "a", 2: "b"})
    image.SetMetaData("Segment1_Layer", "5")
    with pytest.raises(InputError, match="segments is damaged"):
        load_labels(image)
