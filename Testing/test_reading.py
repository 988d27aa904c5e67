import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.itk import grid_of, to_itk
from arthroquant.imaging.labels import BONE, LabelMap, Segment, load_labels, write_labels
from arthroquant.imaging.sides import Side, stated_side
from arthroquant.imaging.volume import Volume
from Testing.support import oblique_grid, texture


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


def test_a_missing_or_repeated_slice_is_refused(shared, tmp_path):
    files = sorted(
        (shared / "data/knee-dess-dicom/dess").iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[0]
    )
    for number in (0, 1, 2, 4, 5):
        shutil.copyfile(files[number], tmp_path / str(number))
    (tmp_path / "notes.txt").write_text("a stray file")
    with pytest.raises(InputError, match="a slice is missing"):
        load_scan(tmp_path)
    shutil.copyfile(files[3], tmp_path / "3")
    assert load_scan(tmp_path).grid.shape == (6, 512, 512)
    shutil.copyfile(files[3], tmp_path / "3 copy")
    with pytest.raises(InputError, match="same position"):
        load_scan(tmp_path)


def test_several_echoes_are_listed(shared):
    with pytest.raises(InputError, match=r"Several series or echoes.*24 files"):
        load_scan(shared / "data/knee-multiecho-dicom")
