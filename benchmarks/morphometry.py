"""The accuracy of `knee measure`: python -m benchmarks.morphometry [shells holes cohort visits clair]."""

import csv
import sys
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from arthroquant.errors import InputError
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import apply_affine
from arthroquant.knee.morphometry.measure import measure_knee
from arthroquant.knee.morphometry.names import PLATES, VALUES
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.morphometry.surface import CELL_MM
from arthroquant.knee.regions import find_regions
from arthroquant.knee.schemes import load_tissues
from benchmarks import shells as solids
from benchmarks.data import SHARED
from benchmarks.timing import print_table

DATA = SHARED / "data"
CLAIR = "aMF ecMF ccMF icMF pMF aLF ecLF ccLF icLF pLF aMT eMT pMT iMT cMT aLT eLT pLT iLT cLT"
CUTS = {
    "middle": ((0, 0), 6.0),
    "outer rim": ((0, 1), 8.0),
    "inner rim": ((0, -1), 8.0),
    "outer rim, large": ((0, 1), 12.0),
    "outer rim, straight": ((0, 1), -5.0),
}
"""The way from a plate's centre, backwards and outwards, and the hole's radius; if negative, a straight cut's depth."""


def graded():
    with (DATA / "knee-oai-labels/grades.csv").open() as file:
        return [(DATA / f"knee-oai-labels/{row['id']}.nii.gz", row["kl"]) for row in csv.DictReader(file)]


def visit_pairs():
    return [sorted((DATA / "knee-oai-visits").glob(f"p{number}_*")) for number in range(1, 7)]


def of_plates(result, measure):
    return np.array([result.figures[plate][measure] for plate in PLATES])


def shells():
    rows = []
    for seed, thickness_mm in enumerate((0.7, 1.0, 1.5, 2.0, 2.5, 3.5)):
        result = measure_knee(solids.shell_knee(thickness_mm, seed), "right")
        errors = [abs(of_plates(result, name) - thickness_mm).max() for name in ("ThCtAB_aMe", "ThCcAB_aMe")]
        area = abs(of_plates(result, "tAB")[2:] * 100 / solids.PLATE_MM2 - 1).max()
        rows.append([thickness_mm, *errors, of_plates(result, "dAB").max(), 100 * area])
    print_table("Shells: worst plate", ["mm", "ThCtAB error", "ThCcAB error", "dAB", "Tibial tAB error, %"], rows)
    rows = []
    for seed in (10, 11):
        intact_mm2 = 100 * of_plates(measure_knee(solids.shell_knee(2.0, seed), "right"), "tAB")
        intact_mm2[2:] = solids.PLATE_MM2
        for name, hole in solids.HOLES.items():
            true = 100 * np.repeat(solids.hole_areas_mm2(hole), 2) / intact_mm2
            found = of_plates(measure_knee(solids.shell_knee(2.0, seed, hole), "right"), "dAB")
            rows.append([name, true[0], true[2], *(found - true)])
    print_table("Holes in shells: dAB", ["Hole", "True, femur", "True, tibia", *(f"{p} error" for p in PLATES)], rows)


def cut(tissues, intact, plates, way, size_mm):
    """The labels with a hole in each of `plates`, and their dAB over the intact knee's tAB."""
    labels, true = tissues.array.copy(), []
    for plate in plates:
        part = intact.parts[plate.endswith("T")]
        cells, covered = np.isin(part.regions, PLATES[plate]), part.thickness_mm > 0
        back, out = CELL_MM * (np.indices(cells.shape).T - ndimage.center_of_mass(cells)).T
        out = out if "M" in plate else -out
        rim_mm = way[1] * (way[1] * out)[cells & (abs(back) < 3)].max()
        hole = np.hypot(back, out - rim_mm) < size_mm if size_mm > 0 else (out > rim_mm + size_mm) & (abs(back) < 12)
        usable = part.surface.area_mm2 > 0
        points_mm = part.layers.cartilage_points_mm
        nearest = KDTree(part.surface.points_mm[:, usable].T).query(points_mm.T)[1]
        index = apply_affine(tissues.grid.index_from_world @ intact.world_from_knee, points_mm)
        labels[tuple(np.rint(index[:, hole[usable][nearest]]).astype(int))] = 0
        true.append(100 * np.average((hole | ~covered)[cells], weights=part.surface.area_mm2[cells]))
    return replace(tissues, array=labels), np.array(true)


def holes():
    """Holes cut in real knees that played no part in choosing the method's constants."""
    knees = [(later, "uq", "right") for _, later in visit_pairs()]
    knees += [(path, "casnet", "left") for path, kl in graded() if kl == "0"][-8:]
    errors, sizes = {name: [] for name in CUTS}, {name: [] for name in CUTS}
    for number, (path, scheme, side) in enumerate(knees):
        tissues = load_tissues(path, scheme)
        intact, plates = measure_knee(tissues, side), (("cMF", "MT"), ("cLF", "LT"))[number % 2]
        for name, (way, size_mm) in CUTS.items():
            labels, true = cut(tissues, intact, plates, way, size_mm)
            figures = measure_knee(labels, side).figures
            errors[name] += list(abs([figures[plate]["dAB"] for plate in plates] - true))
            sizes[name] += list(true)
    rows = [
        [name, len(each), np.mean(sizes[name]), np.mean(each), max(each), sum(error <= 3 for error in each)]
        for name, each in errors.items()
    ]
    print_table("Holes in real knees", ["Hole", "Plates", "True dAB", "Mean error", "Worst", "Within 3"], rows)


def cohort():
    knees = {"casnet": [(path, "left") for path, _ in graded()]}
    knees["uq"] = [(path, "right") for pair in visit_pairs() for path in pair]
    rows = []
    for scheme, entries in knees.items():
        figures = []
        for path, side in entries:
            try:
                result = measure_knee(path, side, scheme=scheme)
            except InputError as error:
                print(f"Refused {path.name}: {error}")
            else:
                figures.append([of_plates(result, name) for name in ("tAB", "ThCtAB_aMe", "dAB")])
        rows += [[scheme, len(figures), *row] for row in zip(PLATES, *np.median(figures, axis=0), strict=True)]
    print_table("Medians", ["Labels", "Measured", "Plate", "tAB", "ThCtAB", "dAB"], rows)
    longer = MeasureParameters(weight_bearing_percent=75)
    areas = [of_plates(measure_knee(path, side, longer, scheme="uq"), "tAB")[:2] for path, side in knees["uq"]]
    print("tAB of cMF and cLF at 75%, uq:", np.median(areas, axis=0).round(1))


def visits():
    rows = []
    for first, later in visit_pairs():
        result = measure_knee(later, "right", scheme="uq", baseline=measure_knee(first, "right", scheme="uq"))
        apart_mm = max(value for name, value in result.checks.items() if "distance" in name)
        rows.append([later.name[:6], apart_mm, *of_plates(result, "ThCtAB_aMe_change")])
    print_table("Change of ThCtAB", ["Knee", "Bones apart, mm", *PLATES], rows)


def clair():
    folder = DATA / "knee-atlases"
    tissues = load_tissues(folder / "CLAIR-Knee-103R_segmentation_64x128x128.nii.gz", "cartimorph")
    atlas = load_labels(folder / "CLAIR-Knee-103R_atlas_64x128x128.nii.gz")
    theirs = atlas.renumbered({old: VALUES.get(name, 0) for old, name in enumerate(CLAIR.split(), 1)}, {}).array
    ours = find_regions(tissues, Side.RIGHT).array
    rows = [
        [name, dice(a := np.isin(ours, values), b := np.isin(theirs, values)), a.sum() / b.sum()]
        for name, values in (PLATES | {name: (value,) for name, value in VALUES.items()}).items()
    ]
    print_table("Regions beside CLAIR's", ["Region", "Dice", "Our volume over theirs"], rows)


if __name__ == "__main__":
    for part in (shells, holes, cohort, visits, clair):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
