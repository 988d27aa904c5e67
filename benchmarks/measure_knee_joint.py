"""Measure the figures of the built-in knee, arthroquant/knee/joint.json, and say how well they fit."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import affine
from arthroquant.knee import joint
from arthroquant.knee.morphometry.charts import upright
from arthroquant.knee.morphometry.plates import find_plates
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE, TISSUES, load_tissues
from benchmarks.data import SHARED

CREDIT = "The mean of two knees, measured from gattia/pymskt (MIT) and lorensen/SPLKneeAtlas (Apache-2.0)"
WIDTH_MM = 76.0
SPL = {95: FEMUR, 83: FEMORAL_CARTILAGE, 96: TIBIA, 84: TIBIAL_CARTILAGE, 85: TIBIAL_CARTILAGE}


def placed(tissues, side):
    """A knee on the model's grid, at the model's size, and the mean thickness of its two cartilages."""
    knee = upright(tissues, side)[0]
    parts = find_plates(knee, 0.6)
    chart = parts[0].chart
    knee_from_model = np.linalg.inv(chart.frame) @ affine(np.eye(3) * chart.width_mm / WIDTH_MM)
    inside = knee.grid.contains(joint.GRID.points(knee.grid.index_from_world @ knee_from_model))
    nearest = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    labels = knee.onto(joint.GRID, knee_from_model).array[tuple(nearest)]  # Shafts go on beyond the scan.
    return labels, [part.thickness_mm[part.thickness_mm > 0].mean() for part in parts]


def signed_mm(mask):
    """Negative inside."""
    return np.where(mask, 0.5 - ndimage.distance_transform_edt(mask), ndimage.distance_transform_edt(~mask) - 0.5)


def covered_mm(labels, bone):
    """Positive where the nearest bone has cartilage on it."""
    to_cartilage_mm = ndimage.distance_transform_edt(labels != joint.COVERS[bone])
    bare = (abs(signed_mm(labels == bone)) < 1) & (to_cartilage_mm > 2.5)
    return np.clip(ndimage.distance_transform_edt(~bare) - to_cartilage_mm - 2, -10, 10)


def series(values, weights, order):
    index = np.random.default_rng(0).integers(0, values.shape, (40_000, 3)).T
    along = joint.cosines(values.shape, order)
    design = np.prod(
        [table[at][:, term] for table, at, term in zip(along, index, np.nonzero(joint.terms(order)), strict=True)],
        axis=0,
    )
    weights = weights[tuple(index)]
    return np.linalg.lstsq(design * weights[:, None], values[tuple(index)] * weights)[0].round(2).tolist()


def main():
    folder = SHARED / "data/knee-atlases"
    knees, thicknesses_mm = zip(
        placed(load_tissues(folder / "pymskt-labels.nrrd", "pymskt"), Side.RIGHT),
        placed(load_labels(folder / "SPLKneeAtlasLabels.nrrd").renumbered(SPL, TISSUES), Side.LEFT),
        strict=True,
    )
    stored = {"credit": CREDIT}
    for (bone, box), thickness_mm in zip(joint.BOXES.items(), np.mean(thicknesses_mm, axis=0), strict=True):
        outside_mm = np.mean([signed_mm(labels == bone) for labels in knees], axis=0)[box]
        cover_mm = np.mean([covered_mm(labels, bone) for labels in knees], axis=0)[box]
        weights = 1 / (1 + abs(outside_mm - 0.5)) + 0.02
        stored[TISSUES[bone].key] = {
            "outside_mm": series(outside_mm, weights, joint.BONE_ORDER),
            "covered_mm": series(cover_mm, weights, joint.COVER_ORDER),
            "thickness_mm": round(thickness_mm, 1),
        }
    text = json.dumps(stored, separators=(",", ": ")).replace(',"', ',\n "')
    Path(joint.__file__).with_suffix(".json").write_text(text + "\n")
    drawn = joint.built_in_joint()
    for labels in knees:
        print(
            {
                tissue.key: round(dice(drawn.array == value, labels == value), 2)
                for value, tissue in drawn.segments.items()
            }
        )


if __name__ == "__main__":
    main()
