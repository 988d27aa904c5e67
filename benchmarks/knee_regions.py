"""Where the regions land on real knees: python -m benchmarks.knee_regions FOLDER, which gets the pictures."""

import sys
from pathlib import Path

import numpy as np

from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.resample import grown
from arthroquant.imaging.sides import Side
from arthroquant.knee.growing import grow_cartilage
from arthroquant.knee.joint import fit_joint
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.regions import REGIONS, find_regions
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, TIBIAL_CARTILAGE, TISSUES, load_tissues
from benchmarks.data import SHARED
from benchmarks.timing import print_table

DATA = SHARED / "data"


def seeds_in(regions):
    """One voxel in the middle of each region."""
    seeds = np.zeros(regions.grid.shape, np.uint8)
    for value, segment in REGIONS.items():
        index = np.array(np.nonzero(regions.array == value))
        middle = np.linalg.norm((index.T - index.mean(axis=1)) * regions.grid.spacing_mm, axis=1).argmin()
        seeds[tuple(index[:, middle])] = FEMORAL_CARTILAGE if segment.name.endswith("F") else TIBIAL_CARTILAGE
    return LabelMap(seeds, regions.grid, TISSUES)


def inside(true, found, margin_mm):
    return float(grown(found, margin_mm).array[true.array > 0].mean())


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rows = []

    def record(name, scan, true, found):
        overlay(scan, [found]).save(folder / f"{name}.png")
        rows.append([name, *(100 * inside(true, found, mm) for mm in (0, KneeParameters().dilation_mm))])

    scan = load_scan(DATA / "knee-pd/image.nii.gz")
    true = find_regions(load_tissues(DATA / "knee-pd/labels.nii.gz", "uq"), Side.LEFT)
    record("knee-pd, built-in", scan, true, find_regions(fit_joint(scan, Side.LEFT), Side.LEFT))

    scan = load_scan(DATA / "knee-atlases/CLAIR-Knee-103R_template_64x128x128.nii.gz")
    tissues = load_tissues(DATA / "knee-atlases/CLAIR-Knee-103R_segmentation_64x128x128.nii.gz", "cartimorph")
    true = find_regions(tissues, Side.RIGHT)
    found = grow_cartilage(scan, seeds_in(true))
    record("CLAIR, seeds", scan, true, find_regions(found, Side.RIGHT))
    print("Dice of grown cartilage:", [round(dice(found.array == v, tissues.array == v), 2) for v in found.segments])

    # This knee has no labels, so the two methods are set against each other.
    scan = load_scan(DATA / "knee-dess-dicom/dess")
    built_in = find_regions(fit_joint(scan, Side.RIGHT), Side.RIGHT)
    seeded = find_regions(grow_cartilage(scan, seeds_in(built_in)), Side.RIGHT)
    record("DESS, built-in", scan, seeded, built_in)
    record("DESS, seeds", scan, built_in, seeded)
    print_table("Weight-bearing cartilage inside the regions, %", ["Knee", "Undilated", "Dilated"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
