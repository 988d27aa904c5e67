"""A knee of a study, in the scene."""

import functools
from typing import TYPE_CHECKING

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.volume import Volume
from arthroquant.knee.schemes import load_tissues
from arthroquant.scene.nodes import Node
from arthroquant.scene.results import Result
from arthroquant.scene.review import CaseViewer
from arthroquant.scene.segments import read_segments
from arthroquant.study.cohort import Case, read_cohort
from KneeOALib.thickness import put_thickness

if TYPE_CHECKING:
    from arthroquant.study.review import Item


class KneeViewer(CaseViewer):
    kind, labels_role = "knee review", "tissues"

    def load(self, result: Result, case: Case, item: "Item") -> None:
        if not self.review.can_correct:  # Grades: what can go wrong is where the regions lie.
            self.put_scan(result, "scan", load_scan(next(iter(case.images.values()))))
            if item.folder:
                result.load_labels(item.folder / "regions.seg.nrrd")
            return
        study = self.review.study
        tissues = load_tissues(study.state(item.id).correction or case.labels or "", study.parameters["scheme"])
        # Segment Editor needs a volume to draw on, even if the table names no scan.
        self.put_scan(result, "scan", load_scan(self._scans.get(item.id) or Volume(tissues.array, tissues.grid)))
        result.put_labels("tissues", tissues)
        if item.folder and not self.review.blind:
            put_thickness(result, item.folder)

    def read(self, node: Node) -> LabelMap:
        return read_segments(node, "the segmentation")

    @functools.cached_property
    def _scans(self) -> dict[str, ImageLike]:
        """By id, the first scan in the table. Measuring reads none, so there may be none."""
        try:
            return {case.id: next(iter(case.images.values())) for case in read_cohort(self.cohort)}
        except InputError:
            return {}
