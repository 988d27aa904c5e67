"""Measure the figures of the built-in wrist, arthroquant/wrist/model/shapes.json, and say how well they fit."""

import json
import re
from pathlib import Path

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.volume import apply_affine
from arthroquant.wrist.bones import CARPALS, WRIST_BONES
from arthroquant.wrist.model import shapes
from benchmarks.data import SHARED

SOURCES = {
    "bodyparts3d": "Measured from BodyParts3D, (c) The Database Center for Life Science, CC BY-SA 2.1 Japan",
    "myosim": "Measured from MyoSim (MyoHub/myo_sim), Apache-2.0",
}
END_MM = 18.0  # How much of a long bone its ellipsoid describes.


def measure(mask, grid, is_long):
    def positions(voxels):
        return apply_affine(grid.world_from_index, np.array(np.nonzero(voxels), float))

    figures = {}
    if is_long:
        height = abs(grid.points()[2])
        height -= height[mask].min()
        shaft = mask & (abs(height - END_MM - 8) < 2)
        figures["shaft_mm"] = [*positions(shaft).mean(axis=1), np.sqrt(shaft.sum() * grid.voxel_mm3 / 4 / np.pi)]
        mask = mask & (height < END_MM)
    points = positions(mask)
    variances, directions = np.linalg.eigh(np.cov(points))
    centre, axes = points.mean(axis=1), directions * np.sqrt(5 * variances) @ directions.T
    rim = ndimage.binary_dilation(mask) & ~ndimage.binary_erosion(mask)
    local = np.linalg.solve(axes, positions(rim) - centre[:, None])
    length = np.linalg.norm(local, axis=0)
    radius = np.linalg.lstsq(shapes.harmonics(local / length).T, length)[0]
    figures = {"centre_mm": centre, "axes_mm": axes, "radius": radius} | figures
    return {name: np.round(figure, 2).tolist() for name, figure in figures.items()}


def main():
    labels = {source: load_labels(SHARED / f"data/wrist-anatomy/{source}.nrrd") for source in SOURCES}
    stored = {
        source: {
            "credit": credit,
            "bones": {
                segment.key: measure(labels[source].array == value, labels[source].grid, value not in CARPALS)
                for value, segment in WRIST_BONES.items()
            },
        }
        for source, credit in SOURCES.items()
    }
    text = re.sub(r"\s+(?=[-\d\]]|\[\s+[-\d])(?<!: )(?<![\w,] )", "", json.dumps(stored, indent=1))
    Path(shapes.__file__).with_suffix(".json").write_text(text + "\n")
    for source, anatomy in shapes.anatomies().items():
        drawn = shapes.draw(anatomy, labels[source].grid, 0.0).array
        print(source, [round(dice(drawn == value, labels[source].array == value), 2) for value in WRIST_BONES])


if __name__ == "__main__":
    main()
