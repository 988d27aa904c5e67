"""A wrist of a study, in the scene."""

from typing import TYPE_CHECKING

import numpy as np

from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.scene.nodes import Node
from arthroquant.scene.results import Result
from arthroquant.scene.review import CaseViewer
from arthroquant.scene.space import load_transform
from arthroquant.study.cohort import Case
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.score import ROLES
from WristBMELib.bones import read_bones, style_bones

if TYPE_CHECKING:
    from arthroquant.study.review import Item


class WristViewer(CaseViewer):
    kind, labels_role = "wrist review", "bones"

    def load(self, result: Result, case: Case, item: "Item") -> None:
        post, t1 = (load_scan(case.images[name], ROLES[name]) for name in ("post", "t1"))
        moved = self.put_scan(result, "post", post)
        self.put_scan(result, "t1", t1)
        if item.folder:
            result.put("motion", motion := load_transform(item.folder / "post_from_t1.tfm", result.title("motion")))
            moved.SetAndObserveTransformNodeID(motion.GetID())
            result.load_labels(item.folder / "bones.seg.nrrd")
            if not self.review.blind:
                result.load_labels(item.folder / "edema.seg.nrrd")
        else:  # The reviewer may draw the bones that were not found.
            result.put_labels("bones", LabelMap(np.zeros(t1.grid.shape, np.uint8), t1.grid, CARPALS))
        style_bones(result["bones"])

    def read(self, node: Node) -> LabelMap:
        return read_bones(node)
