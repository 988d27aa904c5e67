"""The segmentation of the bones, which the user may correct."""

from arthroquant.imaging.labels import LabelMap
from arthroquant.scene.nodes import Node
from arthroquant.scene.segments import read_segments
from arthroquant.wrist.bones import is_lesion

LESION = "Erosion or cyst"


def read_bones(node: Node | None) -> LabelMap:
    return read_segments(node, "the bones", on_top=is_lesion)


def lesion_segment(node: Node) -> str:
    """The id of a segment whose voxels are left out of their bone. It is added if there is none."""
    segmentation = node.GetSegmentation()
    return str(segmentation.GetSegmentIdBySegmentName(LESION) or segmentation.AddEmptySegment("", LESION, (1, 1, 1)))


def bone_digests(bones: LabelMap) -> dict[str, list[float]]:
    """For each segment, numbers that an edit changes, and that saving the scene does not."""
    part = bones.trimmed()
    points_mm = part.grid.points()
    digests = {}
    for value in part.values():
        inside = points_mm[:, part.array == value]
        name = bones.segments[value].key if bones.segments else str(value)
        digests[name] = [inside.shape[1], *inside.mean(axis=1, dtype=float).round(2).tolist()]
    return digests


def style_bones(node: Node) -> None:
    """As outlines and as glass, so that the edema in them shows."""
    node.GetDisplayNode().SetOpacity2DFill(0.05)
    node.GetDisplayNode().SetOpacity3D(0.35)
