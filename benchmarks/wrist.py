"""How right the wrist's bones and edema are, with default settings. A refusal counts as a miss."""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import stats

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.volume import MIRROR, affine, rotation_matrix
from arthroquant.study.statistics import auc
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.model.fit import fit_model
from arthroquant.wrist.multiatlas import fuse, register_atlases, well_fitted
from arthroquant.wrist.otsu import trim_to_marrow
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.score import score_wrist
from benchmarks import data

THESIS = WristParameters(method="thesis")
UNFILTERED = replace(THESIS, flatness_limit=100, speck_mm3=0)


def dices(found, truth):
    return [dice(found.array == value, truth.array == value) for value in truth.values()]


def percents(result):
    return np.array([score.edema_percent for score in result.scores], float)


def three_atlases(seed):
    return AtlasSet.from_pairs([(each / "t1.nrrd", each / "bones.nrrd") for each in data.wrists(seed, 3)], "right")


def print_edema(name, found, truth):
    """A bone without a score counts as wrong by 100 points."""
    missing = np.isnan(found)
    found = np.where(missing, np.where(truth > 0, 0, 100), found)
    error = np.where(missing, 100, abs(found - truth))
    print(
        f"| {name} | {error.mean():.2f} | {found[truth == 0].mean():.2f} | {auc(found.ravel(), truth.ravel() > 0):.3f} "
        f"| {stats.spearmanr(found.mean(axis=1), truth.mean(axis=1))[0]:.2f} | {missing.sum()} |"
    )


def atlases(options):
    """With the comparisons of the thesis's tables 2.5 and 3.2."""
    atlas_set, overlap, edema, truth, turned = three_atlases(options.seed), defaultdict(list), defaultdict(list), [], []
    for number, folder in enumerate(data.wrists(options.seed, 3 + options.cases)[3:]):
        t1, post, true = (
            load_scan(folder / "t1.nrrd"),
            load_scan(folder / "post.nrrd"),
            load_labels(folder / "bones.nrrd"),
        )
        truth.append(list(json.loads((folder / "truth.json").read_bytes()).values()))
        fitted = well_fitted(register_atlases(t1, atlas_set.atlases, WristParameters()))
        bones = {"default": fuse(t1, fitted, WristParameters()), "majority vote": fuse(t1, fitted, THESIS)}
        bones["majority vote and Otsu"] = trim_to_marrow(bones["majority vote"], t1, THESIS.otsu_window_mm)
        for name, found in bones.items():
            overlap[name].append(dices(found, true))
        result = score_wrist(t1, post, bones=bones["default"])
        edema["default"].append(percents(result))
        for name, labels in (("true bones", true), ("atlases", bones["majority vote"])):
            thesis = score_wrist(t1, post, THESIS, bones=labels, post_from_t1=result.post_from_t1)
            edema[f"thesis, {name}, no filters"].append(percents(thesis.thresholded(UNFILTERED)))
            edema[f"thesis, {name}"].append(percents(thesis))
        if number < 4:
            pose = affine(rotation_matrix(np.array([0, number * np.pi / 2, 0]))) @ MIRROR
            other = score_wrist(t1.moved(pose), post.moved(pose), atlas=atlas_set)
            turned.append(abs(percents(other) - percents(result)))
    print("\n| Bones | Mean Dice | Median | Worst exam |\n|---|---|---|---|")
    for name, table in overlap.items():
        print(f"| {name} | {np.mean(table):.3f} | {np.median(table):.3f} | {np.mean(table, axis=1).min():.3f} |")
    print(f"\n| Edema | Error | Healthy bones | AUC | Spearman per exam | Missing |\n|{'---|' * 6}")
    for name, table in edema.items():
        print_edema(name, np.array(table), np.array(truth))
    print(f"\nMirrored and turned, 4 exams: a bone's score moves by {np.max(turned):.2f} points at most.")


def built_in(options):
    """Each anatomy's exams are fitted with the other anatomy alone."""
    cohorts = {"myosim": data.wrists(options.seed, 3 + options.cases)[3:], "bodyparts3d": data.wrists(5, 9, "myosim")}
    for source, folders in cohorts.items():
        table, withheld = [], 0
        for folder in folders:
            scan, truth = load_scan(folder / "t1.nrrd"), load_labels(folder / "bones.nrrd")
            try:
                found = fit_model(scan, [source]).carpals(scan.grid)
            except InputError:
                found = replace(truth, array=0 * truth.array)
            table.append(dices(found, truth))
            withheld += 8 - len(found.values())
        wrong = np.sum(np.array(table) < 0.5) - withheld
        print(f"From {source}, {len(table)} exams: Dice {np.mean(table):.3f}; {withheld} withheld, {wrong} misplaced")


def real(options):
    folder = data.SHARED / "data/wrist-lava"
    scan = load_scan(folder / "image.nii.gz")
    truth = load_labels(folder / "labels.seg.nrrd").onto(scan.grid).renumbered({1: 1, 2: 2, 3: 7}, {})
    print("Dark marrow; scaphoid, lunate, capitate:", np.round(dices(fit_model(scan).carpals(scan.grid), truth), 3))
    if options.real:
        result = score_wrist(*options.real)
        i, j, k, label = np.loadtxt(data.SHARED / "data/wrist-t1-points.csv", int, delimiter=",", skiprows=1).T
        print(f"T1 and STIR: {np.mean(result.bones.array[k, j, i] == label):.0%} of points;", percents(result).round(1))
    for folder in sorted((data.SHARED / "data/edema-sacroiliac").iterdir()):
        result = score_wrist(folder / "t1.nii.gz", folder / "stir.nii.gz", bones=folder / "region.nii.gz")
        region = result.bones.array > 0
        drawn = [sitk.GetArrayFromImage(sitk.ReadImage(path)) > 0 for path in folder.glob("r[12][12].nii.gz")]
        consensus = (sum(drawn) >= 2) & region
        print(
            f"Sacroiliac {folder.name}: Dice {dice(result.edema.array > 0, consensus):.3f}; "
            f"{percents(result)[0]:.2f}% against the readers' {100 * consensus.sum() / region.sum():.2f}%"
        )


def rescan(options):
    """The same simulated wrist twice: moved by about 5 degrees and 3 mm, with other noise and shading."""
    (simulate, anatomy), atlas_set = data.wrist_simulator(), three_atlases(options.seed)
    pairs = []
    for number in range(options.rescans):
        rng = np.random.default_rng([options.seed, 100 + number])
        signals, posture, visits = simulate.paint(rng, anatomy, True)[:2], simulate.posture(rng), []
        for _ in range(2):
            placed = sitk.Euler3DTransform((0, 0, 0), *np.radians(rng.normal(0, 3, 3)), rng.normal(0, (2, 1, 2)))
            moved = sitk.Euler3DTransform((0, 0, 0), *np.radians(rng.normal(0, 1.2, 3)), rng.normal(0, 0.9, 3))
            t1, post = (
                simulate.acquire(
                    rng, simulate.as_image(signal, anatomy), sitk.CompositeTransform(steps), rng.uniform(0.025, 0.05)
                )
                for signal, steps in zip(signals, ([posture, placed], [posture, placed, moved]), strict=True)
            )
            visits.append(percents(score_wrist(t1, post, atlas=atlas_set)))
        pairs.append(visits)
    first, second = np.moveaxis(pairs, 1, 0)
    groups = {"all bones": first + second >= 0, "bones with edema": first + second > 6}
    for name, chosen in groups.items():
        change = (second - first)[chosen]
        within = np.mean(change**2) / 2
        print(
            f"{name} ({chosen.sum()} of {first.size}): bias {change.mean():.2f}, smallest detectable change "
            f"{1.96 * np.sqrt(2 * within):.1f} points, ICC {1 - within / np.var([first[chosen], second[chosen]]):.3f}"
        )


def main():
    parts = {part.__name__: part for part in (atlases, built_in, real, rescan)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=6, help="of the simulated exams; 1, 2 and 4 served development")
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--rescans", type=int, default=6)
    parser.add_argument("--real", nargs=2, type=Path, metavar=("T1", "STIR"), help="the wrist of wrist-t1-points.csv")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
