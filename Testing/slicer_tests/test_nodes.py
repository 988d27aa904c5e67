"""Scans, labels, transforms and tables mean the same in MRML as in the analyses."""

import math
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from vtkmodules.vtkCommonTransforms import vtkGeneralTransform

from arthroquant.errors import InputError
from arthroquant.imaging.io import write_volume
from arthroquant.imaging.labels import BONE, LabelMap, Segment, write_labels
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import MIRROR, Grid, Volume, affine, apply_affine, rotation_matrix
from arthroquant.registration.transform import Transform, Warp
from arthroquant.scene.nodes import add_node, all_or_nothing
from arthroquant.scene.results import Result
from arthroquant.scene.segments import add_segmentation, read_segments, segment_centre_ras
from arthroquant.scene.space import RAS_FROM_LPS, load_transform, moving_from_fixed
from arthroquant.scene.tables import read_rows
from arthroquant.scene.volumes import add_volume, local_volume, read_volume, signature
from arthroquant.study.tables import write_table
from Testing.slicer_tests.core import node_ids, save_and_reload
from Testing.support import oblique_grid, texture

KINDS = ("rigid", "sheared", "mirrored", "bspline", "mirrored bspline")


def transform_of(kind, seed=0):
    rng = np.random.default_rng(seed)
    matrix = rotation_matrix(rng.normal(0, 0.15, 3)) + (rng.normal(0, 0.05, (3, 3)) if kind == "sheared" else 0)
    linear = affine(matrix, rng.normal(0, 2, 3)) @ (MIRROR if "mirrored" in kind else np.eye(4))
    if "bspline" not in kind:
        return Transform(linear)
    coefficients = np.pad(rng.normal(0, 2, (3, 7, 8, 9)), [(0, 0)] + [(3, 3)] * 3).astype(np.float32)
    return Transform(linear, Warp(coefficients, oblique_grid(seed + 1, coefficients.shape[1:], (10, 9, 8))))


def transform_node(transform, folder):
    transform.write(folder / "t.tfm")
    node = load_transform(folder / "t.tfm", "transform")
    (folder / "t.tfm").unlink()
    return node


def boxes(grid):
    array = np.zeros(grid.shape, np.uint8)
    array[5:14, 8:20, 6:18], array[16:24, 22:34, 15:30] = 2, 7
    return LabelMap(array, grid, {2: Segment("Lunate", (0, 255, 0), BONE), 7: Segment("Capitate", (255, 157, 0), BONE)})


def assert_same(found, expected):
    assert found.standard().grid.matches(expected.standard().grid)
    np.testing.assert_array_equal(found.standard().array, expected.standard().array)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_scan_is_the_same_whether_slicer_reads_it_or_we_do(seed, tmp_path):
    scan = replace(texture(oblique_grid(seed)), tags={"side": "left", "echo_ms": "12"})
    write_volume(scan, tmp_path / "scan.nrrd")
    loaded = slicer.modules.volumes.logic().AddArchetypeVolume(str(tmp_path / "scan.nrrd"), "loaded", 0)
    for node in (loaded, add_volume(scan, "added")):
        assert_same(read_volume(node), scan)
        assert read_volume(node).tags == scan.tags
    save_and_reload(tmp_path / "scene.mrb")
    for name in ("loaded", "added"):
        again = read_volume(slicer.util.getNode(name))
        assert again.tags == scan.tags
        assert signature(again) == pytest.approx(signature(scan), abs=1e-4)


def test_the_side_and_sequence_come_from_the_dicom_database(tmp_path, monkeypatch):
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = pydicom.uid.MRImageStorage, "1.2.3"
    header.PatientName, header.Laterality, header.EchoTime = "Some^Name", "L", 80
    header.save_as(tmp_path / "slice", implicit_vr=True, enforce_file_format=True)
    database = type("Database", (), {"fileForInstance": staticmethod({"1.2.3": str(tmp_path / "slice")}.get)})
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    node = add_volume(texture(oblique_grid(0)), "scan")
    node.RemoveAttribute("ArthroQuant.Tags")
    node.SetAttribute("DICOM.instanceUIDs", "1.2.3 1.2.4")
    assert read_volume(node).tags == {"side": "left", "echo_ms": "80"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_transform_node_reproduces_our_resampling(kind, tmp_path):
    moving, fixed, transform = texture(oblique_grid(1)), oblique_grid(2, (16, 20, 18)), transform_of(kind)
    node, reference = add_volume(moving, "moving"), add_volume(Volume(np.ones(fixed.shape, "f4"), fixed), "fixed")
    node.SetAndObserveTransformNodeID(transform_node(transform, tmp_path).GetID())
    theirs = local_volume(slicer.vtkSlicerVolumesLogic.ResampleVolumeToReferenceVolume(node, reference), "")
    ours = transform.resample(moving, theirs.grid).array
    index = transform.indices(theirs.grid, moving.grid)
    inside = np.all([(along > 0) & (along < size - 1) for along, size in zip(index, moving.grid.shape, strict=True)], 0)
    assert inside.mean() > 0.9
    np.testing.assert_allclose(theirs.array[inside], ours[inside], atol=0.01)

    save_and_reload(tmp_path / "scene.mrb")
    from_world = vtkGeneralTransform()
    slicer.util.getNode("transform").GetTransformFromWorld(from_world)
    points = fixed.points().reshape(3, -1)[:, ::37].astype(float)
    mapped = [from_world.TransformPoint(point) for point in apply_affine(RAS_FROM_LPS, points).T.tolist()]
    np.testing.assert_allclose(apply_affine(RAS_FROM_LPS, np.array(mapped).T), transform(points), atol=1e-4)
    if transform.warp is None:
        np.testing.assert_allclose(moving_from_fixed(slicer.util.getNode("transform")), transform.linear, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_parent_transforms_are_honoured(kind, tmp_path):
    scan, transform = replace(texture(oblique_grid(3), scale_mm=5), tags={"side": "left"}), transform_of(kind)
    labels = boxes(scan.grid)
    nodes = add_volume(scan, "scan"), add_segmentation(labels, "labels")
    parent = transform_node(transform, tmp_path)
    for node in nodes:
        node.SetAndObserveTransformNodeID(parent.GetID())
    seen, seen_labels = read_volume(nodes[0]), read_segments(nodes[1], "labels")
    middle = tuple(slice(size // 4, -size // 4) for size in seen.grid.shape)
    np.testing.assert_allclose(seen.array[middle], transform.resample(scan, seen.grid).array[middle], atol=0.01)
    np.testing.assert_allclose(seen.grid.directions.T @ seen.grid.directions, np.eye(3), atol=1e-6)
    assert seen.tags["side"] == ("right" if "mirrored" in kind else "left")
    assert (seen_labels.array != transform.resample(labels, seen_labels.grid, nearest=True).array).sum() < 5
    centre = apply_affine(seen_labels.grid.index_from_world @ RAS_FROM_LPS, segment_centre_ras(nodes[1], "capitate"))
    assert seen_labels.array[tuple(np.rint(centre).astype(int))] == 7


@pytest.mark.parametrize("seed", [0, 1])
def test_labels_are_the_same_whether_slicer_reads_them_or_we_do(seed, tmp_path):
    labels = boxes(oblique_grid(seed))
    write_labels(labels, tmp_path / "labels.seg.nrrd")
    slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(tmp_path / "labels.seg.nrrd"), True, "loaded")
    add_segmentation(labels, "added")
    for name in ("loaded", "added"):
        assert_same(read_segments(slicer.util.getNode(name), name), labels)
    save_and_reload(tmp_path / "scene.mrb")
    for name in ("loaded", "added"):
        found = read_segments(slicer.util.getNode(name), name)
        assert_same(found.trimmed(), labels.trimmed())
        assert found.segments == labels.segments


def test_overlapping_segments_are_refused_unless_one_lies_on_top():
    labels = boxes(oblique_grid(0))
    node = add_segmentation(labels, "bones")
    cyst = LabelMap(np.zeros(labels.grid.shape, np.uint8), labels.grid, {2: Segment("Cyst")})
    cyst.array[7:9, 10:12, 8:10] = 2
    node.GetSegmentation().CopySegmentFromSegmentation(add_segmentation(cyst, "cyst").GetSegmentation(), "Segment_2")
    with pytest.raises(InputError, match="'Lunate' and 'Cyst' overlap"):
        read_segments(node, "the bones")
    found = read_segments(node, "the bones", on_top=lambda segment: segment.key == "cyst")
    sizes = {segment.name: (found.array == value).sum() for value, segment in found.segments.items()}
    assert sizes == {"Lunate": 9 * 12 * 12 - 8, "Capitate": 8 * 12 * 15, "Cyst": 8}


def test_the_segments_of_a_plain_label_image_keep_their_values(tmp_path):
    labels = boxes(oblique_grid(0))
    write_volume(labels, tmp_path / "labels.nii.gz")
    node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(str(tmp_path / "labels.nii.gz"))
    found = read_segments(node, "the labels")
    assert not found.segments
    np.testing.assert_array_equal(resample(found, labels.grid, nearest=True).array, labels.array)


def test_unusable_nodes_get_a_message():
    flat = add_volume(Volume(np.ones((1, 20, 20), "f4"), Grid((1, 20, 20), np.eye(4))), "flat")
    for node, message in ((None, "Cannot find"), (add_node("vtkMRMLScalarVolumeNode", "empty"), "no picture")):
        with pytest.raises(InputError, match=message):
            read_volume(node)
    with pytest.raises(InputError, match="2D"):
        read_volume(flat)
    with pytest.raises(InputError, match="Nothing is labelled"):
        read_segments(add_node("vtkMRMLSegmentationNode", "empty"), "the bones")


def test_a_missing_number_stays_missing_and_text_stays_text(tmp_path):
    rows = [
        {"id": "007", "ThCtAB": 1.25, "grade": 2, "reason": None},
        {"id": "9000099", "ThCtAB": None, "grade": None, "reason": '=cut; "by" <the> edge, é'},
    ]
    write_table(rows, tmp_path / "in.csv")
    assert read_rows(tmp_path / "in.csv") == rows
    Result.create("test", "run").put_rows("scores", rows)
    save_and_reload(tmp_path / "scene.mrb")
    result = Result(slicer.util.getNode("run"))
    node = result["scores table"]
    assert math.isnan(node.GetTable().GetColumnByName("ThCtAB").GetValue(1))
    assert node.GetCellText(0, 0) == "007"
    result.export_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "in.csv").read_bytes()
    result.put_rows("scores", rows[:1])
    assert result["scores table"] is node


def test_a_failure_while_loading_leaves_no_node():
    before = node_ids()
    with pytest.raises(ZeroDivisionError), all_or_nothing():
        Result.create("test", "run").put_labels("bones", boxes(oblique_grid(0)))
        raise ZeroDivisionError
    assert node_ids() - before <= {"vtkMRMLSubjectHierarchyNode1"}
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert tree.GetNumberOfItemChildren(tree.GetSceneItemID(), True) == 0
