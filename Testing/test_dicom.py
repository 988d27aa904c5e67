import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.sides import stated_side
from arthroquant.imaging.volume import Volume, affine, rotation_matrix
from Testing.dicom_files import write_enhanced, write_series
from Testing.support import oblique_grid, run

GRID = oblique_grid(0, (8, 34, 40), (3.3, 0.5, 0.6))  # Slices of 1 mm, so with gaps.
SCAN = Volume(np.random.default_rng(0).integers(3000, size=GRID.shape), GRID)
OTHER = replace(SCAN, array=SCAN.array + 1)
SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEG2000Lossless,
]


def assert_reads(source, expected=SCAN):
    read, expected = load_scan(source).standard(), expected.standard()
    assert np.array_equal(read.array, expected.array)
    assert read.array.dtype.isnative
    assert read.grid.matches(expected.grid)


def slices(count, turn=0.0):
    return SCAN.cropped((slice(count), slice(None), slice(None))).moved(affine(rotation_matrix(np.array([turn, 0, 0]))))


def write_scout(folder):
    for plane in range(3):
        write_series(folder, slices(3, plane), prefix=f"scout{plane}", SeriesNumber=9)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_each_encoding_plain_and_rescaled(tmp_path, syntax):
    write_series(tmp_path / "Zoë's exam", SCAN, syntax)
    assert_reads(tmp_path / "Zoë's exam")
    write_series(tmp_path / "scaled", SCAN, syntax, RescaleSlope=2.5, RescaleIntercept=-10)
    assert_reads(tmp_path / "scaled", replace(SCAN, array=2.5 * SCAN.array - 10))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless], ids=lambda each: each.keyword)
@pytest.mark.parametrize("slopes", [(1,), (0.5, 0.25, 1)])
def test_enhanced_multi_frame(tmp_path, syntax, slopes):
    path = write_enhanced(tmp_path / "one/file", SCAN, syntax, slopes=slopes)
    assert_reads(path)
    assert load_scan(path.parent).tags == {"echo_ms": "10", "repetition_ms": "500", "side": "left"}
    path = write_enhanced(tmp_path / "two.dcm", SCAN, syntax, (10, 20), slopes)
    assert_reads(path / "#1.2", OTHER)


def test_old_files_without_a_preamble(tmp_path):
    for path in write_series(tmp_path, SCAN, uid.ImplicitVRLittleEndian):
        content = path.read_bytes()
        path.write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    assert_reads(tmp_path)


def test_nested_folders_strays_copies_and_scouts_change_nothing(tmp_path):
    paths = write_series(tmp_path / "a/b", SCAN)
    shutil.move(paths[0], tmp_path / "first.dcm")
    shutil.copyfile(paths[3], tmp_path / "a/copy")
    write_scout(tmp_path / "a")
    write_series(tmp_path, slices(1, 1.0), prefix="locator")
    write_series(tmp_path, slices(1), prefix="screenshot", SeriesNumber=99)
    (tmp_path / "notes.txt").write_text("a stray file")
    (tmp_path / "._IM1").write_bytes(bytes(4096))
    (tmp_path / "empty").touch()
    assert_reads(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "label"),
    [
        ({"SeriesNumber": 4}, {"SeriesNumber": 12}, "#12"),
        ({"EchoTime": 9}, {"EchoTime": 10}, "#1.2"),
        ({"ImageType": ["ORIGINAL", "M"]}, {"ImageType": ["ORIGINAL", "P"]}, "#1.2"),
        ({"SeriesInstanceUID": "1.2"}, {"SeriesInstanceUID": "1.3"}, "#1.2"),
    ],
)
def test_several_stacks_are_listed_and_can_be_chosen(tmp_path, capsys, first, second, label):
    write_series(tmp_path, SCAN, prefix="b", **first)
    write_series(tmp_path, OTHER, prefix="a", **second)
    with pytest.raises(InputError, match=f"Several series or echoes.*{label} "):
        load_scan(tmp_path)
    assert_reads(tmp_path / label, OTHER)
    with pytest.raises(InputError, match="no series #7"):
        load_scan(tmp_path / "#7")
    assert run("dicom", "list", tmp_path) == 0
    assert capsys.readouterr().out.splitlines()[2].startswith(label)


def edit(path, **fields):
    header = pydicom.dcmread(path)
    header.update(fields)
    header.save_as(path)


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


FAULTS = {
    "a slice is missing": lambda paths: paths[3].unlink(),
    "same position": lambda paths: write_series(paths[0].parent, OTHER.cropped(np.s_[2:3, :, :]), prefix="again"),
    "PixelSpacing is missing": lambda paths: edit(paths[2], PixelSpacing=None),
    "ImagePositionPatient is missing": lambda paths: edit(paths[2], ImagePositionPatient=None),
    "differ in their pixel spacing": lambda paths: edit(paths[2], PixelSpacing=[1, 1]),
    "is damaged": lambda paths: cut(paths[-1], 500),
    "pixels of IM. are damaged": lambda paths: cut(paths[0], -300),
    "it is 2D": lambda paths: [path.unlink() for path in paths[1:]],
    "holds no DICOM image": lambda paths: [path.write_text("no") for path in paths],
}


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEG2000Lossless], ids=lambda each: each.keyword)
@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(tmp_path, capfd, syntax, message):
    FAULTS[message](write_series(tmp_path, SCAN, syntax))
    with pytest.raises(InputError, match=message):
        load_scan(tmp_path)
    assert not capfd.readouterr().err


def test_a_scout_is_refused(tmp_path):
    write_scout(tmp_path)
    with pytest.raises(InputError, match="it is a scout"):
        load_scan(tmp_path)


def test_a_broken_series_does_not_give_way_to_another(tmp_path):
    write_series(tmp_path, SCAN)[3].unlink()
    write_series(tmp_path, OTHER, prefix="other", SeriesNumber=2)
    with pytest.raises(InputError, match="Several series"):
        load_scan(tmp_path)


def test_dicom_is_not_taken_for_labels(tmp_path):
    with pytest.raises(InputError, match="it is DICOM"):
        load_labels(write_enhanced(tmp_path / "labels.dcm", SCAN))


def test_sides_in_the_header(tmp_path):
    write_series(tmp_path, SCAN, SeriesDescription="SAG_3D_DESS_RIGHT", PatientName="Doe^Jane")
    assert load_scan(tmp_path).tags == {"side": "right"}
    write_series(tmp_path, SCAN, SeriesDescription="SAG_3D_DESS_RIGHT", Laterality="L")
    with pytest.raises(InputError, match="says both left and right"):
        stated_side(None, load_scan(tmp_path), "it")
    assert stated_side("R", load_scan(tmp_path), "it") == "right"
