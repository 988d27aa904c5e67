"""The morphometric measures of Eckstein et al. (2006), under OAI's names."""

import math

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.knee.morphometry.names import PLATES, REGIONS, VALUES
from arthroquant.knee.morphometry.plates import Articular

Figures = dict[str, dict[str, float]]
"""By plate or region, then by measure. What cannot be known is NaN."""

UNITS = {"VC": "mm³", "tAB": "cm²", "cAB": "cm²", "dAB": "%", "VCtAB": "mm", "ThCtAB_aMe": "mm", "ThCcAB_aMe": "mm"}
NEED_BONE = ("tAB", "dAB", "VCtAB", "ThCtAB_aMe")
COMPARTMENTS = {"MFTC": ("MT", "cMF"), "LFTC": ("LT", "cLF"), "cMFTC": ("cMT", "ccMF"), "cLFTC": ("cLT", "ccLF")}
"""Their figures are sums over the two facing surfaces."""
SUMMED = ("VC", "ThCtAB_aMe")


def figures_of(parts: list[Articular], voxels: LabelMap) -> Figures:
    volumes_mm3 = np.bincount(voxels.array[voxels.array > 0], minlength=len(REGIONS) + 1) * voxels.grid.voxel_mm3
    figures = {}
    for name, values in (PLATES | {name: (value,) for name, value in VALUES.items()}).items():
        part = parts[0] if name.endswith("F") else parts[1]
        cells = np.isin(part.regions, values)
        area_mm2, thickness_mm = part.surface.area_mm2[cells], part.thickness_mm[cells]
        volume_mm3, total_mm2 = float(volumes_mm3[list(values)].sum()), float(area_mm2.sum())
        covered_mm2, stacked_mm3 = float(area_mm2[thickness_mm > 0].sum()), float(area_mm2 @ thickness_mm)
        figures[name] = {
            "VC": volume_mm3,
            "tAB": total_mm2 / 100,
            "cAB": covered_mm2 / 100,
            "dAB": 100 * (total_mm2 - covered_mm2) / (total_mm2 or math.nan),
            "VCtAB": volume_mm3 / (total_mm2 or math.nan),
            "ThCtAB_aMe": stacked_mm3 / (total_mm2 or math.nan),
            "ThCcAB_aMe": stacked_mm3 / (covered_mm2 or math.nan),
        } | ({} if part.layers.bone else dict.fromkeys(NEED_BONE, math.nan))
    for name, (tibial, femoral) in COMPARTMENTS.items():
        figures[name] = {measure: figures[tibial][measure] + figures[femoral][measure] for measure in SUMMED}
    return figures


def with_change(figures: Figures, baseline: Figures) -> Figures:
    return {
        name: row | {f"{measure}_change": value - baseline[name][measure] for measure, value in row.items()}
        for name, row in figures.items()
    }
