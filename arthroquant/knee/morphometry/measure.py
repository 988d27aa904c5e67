"""Measuring one knee."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike, check_geometry
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.limbs import one_knee
from arthroquant.imaging.sides import Side, stated_side
from arthroquant.imaging.volume import Array
from arthroquant.knee.morphometry import checks, maps, visits
from arthroquant.knee.morphometry.charts import restored_to, upright
from arthroquant.knee.morphometry.figures import UNITS, Figures, figures_of, with_change
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.morphometry.plates import Articular, find_layers, find_plates, region_voxels
from arthroquant.knee.schemes import load_tissues
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import Cell, Row, write_table

ANALYSIS = "knee measure"
LAYOUT = "The femur unrolled, and the tibia. The front is at the top, lateral is left, and bare bone is black."


@dataclass(frozen=True, eq=False)
class Morphometry:
    figures: Figures
    """As in `figures["cMF"]["ThCtAB_aMe"]`."""
    regions: LabelMap
    """On the grid of the labels."""
    side: Side
    parts: list[Articular]
    world_from_knee: Array
    parameters: MeasureParameters
    fingerprint: str
    checks: dict[str, float]
    baseline: "Morphometry | None"

    @property
    def columns(self) -> dict[str, Cell]:
        """The figures as one row, under names such as `cMF_ThCtAB_aMe`."""
        return {f"{name}_{measure}": value for name, row in self.figures.items() for measure, value in row.items()}

    def thickness_map(self) -> Image.Image:
        return maps.flat_map(self.parts, [part.thickness_mm for part in self.parts], (0, 4))

    def save(self, out: PathLike, name: str = "knee") -> None:
        inputs = {"labels": self.fingerprint} | ({"baseline": self.baseline.fingerprint} if self.baseline else {})
        rows: list[Row] = [{"region": region, **row} for region, row in self.figures.items()]
        scalars = {
            "thickness_mm": [part.thickness_mm for part in self.parts],
            "region": [part.regions for part in self.parts],
        }
        report = Report(f"Cartilage of {name} ({self.side})")
        report.picture(self.thickness_map(), f"Thickness. {LAYOUT}")
        if self.baseline:
            pairs = zip(self.parts, self.baseline.parts, strict=True)
            scalars["change_mm"] = [later.thickness_mm - first.thickness_mm for later, first in pairs]
            report.picture(maps.flat_map(self.parts, scalars["change_mm"], (-2, 2)), "Change since the baseline.")
        report.paragraph("Units: " + ", ".join(f"{measure} in {unit}" for measure, unit in UNITS.items()) + ".")
        if not all(part.layers.bone for part in self.parts):
            report.paragraph("Where the bone is not labelled, the measures that need it are missing.")
        report.table(rows)
        report.values("Checks", self.checks)
        report.values("Parameters", self.parameters.to_dict())
        with result_folder(out, Run(ANALYSIS, self.parameters.to_dict(), inputs, self.checks)) as folder:
            write_table([{"id": name, "side": self.side, **self.columns}], folder / "measures.csv")
            write_table(rows, folder / "regions.csv")
            write_labels(self.regions, folder / "regions.seg.nrrd")
            maps.write_surface(self.parts, scalars, self.world_from_knee, folder / "thickness.vtk")
            report.write(folder / "report.html")


def measure_knee(
    labels: ImageLike,
    side: str | None,
    parameters: MeasureParameters | None = None,
    *,
    scheme: str | None = None,
    baseline: Morphometry | None = None,
) -> Morphometry:
    """Measure the cartilage in a segmentation. With the result of an earlier visit, use its regions and add change."""
    parameters = baseline.parameters if baseline else parameters or MeasureParameters()
    tissues = load_tissues(labels, scheme)
    check_geometry(tissues, "the knee labels")
    if not (known_side := stated_side(side, tissues, "the knee labels")):
        raise InputError("Give the knee's side: it decides which plates are medial.")
    if baseline and known_side is not baseline.side:
        raise InputError(f"The knee is a {known_side} one, and the baseline a {baseline.side} one.")
    alone = one_knee(tissues, known_side)
    knee, knee_from_world = upright(alone, known_side)
    checks.check_spacing(knee)
    found = {}
    with serial_blas():
        if baseline:
            followed = map_threads(
                lambda pair: visits.follow(*pair), zip(baseline.parts, find_layers(knee), strict=True)
            )
            visits.check_same_knee([misfit_mm for _, misfit_mm in followed])
            parts = [part for part, _ in followed]
            found = {f"{part.layers.name}: distance from the baseline's bone, mm": misfit for part, misfit in followed}
        else:
            parts = find_plates(knee, parameters.weight_bearing_percent / 100)
        found |= {f"{part.layers.name}: share in the thickness map": checks.check_on_bone(part) for part in parts}
        if parameters.check_side and not baseline:
            checks.check_side(parts[0], known_side)
        voxels = region_voxels(knee, parts)
    checks.check_whole(voxels)
    figures = figures_of(parts, voxels)
    return Morphometry(
        with_change(figures, baseline.figures) if baseline else figures,
        restored_to(alone.grid, voxels, knee_from_world).onto(tissues.grid),
        known_side,
        parts,
        np.linalg.inv(knee_from_world),
        parameters,
        tissues.fingerprint(),
        found,
        baseline,
    )
