"""Grading and regression on the simulated knees, by repeated nested validation. A refused knee counts as a miss."""

import argparse
from dataclasses import replace

import numpy as np

from arthroquant.knee.design import Design, design_of
from arthroquant.knee.embedding import scaled_sizes
from arthroquant.knee.grading import auc_gain, performance, usable_thresholds
from arthroquant.knee.learning import fit_grades, fit_outcome
from arthroquant.knee.locate import make_reference
from arthroquant.knee.manifold import Appearance, fit_manifold
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.regression import r_squared, regress
from arthroquant.knee.train import align_cohort
from arthroquant.parallel import serial_blas
from arthroquant.study.cohort import read_cohort
from arthroquant.study.statistics import auc, interval
from benchmarks import data

OUTCOME = "cmf_thctab_ame"
THRESHOLDS = (1, 2, 3)


def variants(cases):
    """The knee that each variant starts from, and its method."""
    first, *_, last = [case for case in cases if case.kl == 0]
    return {
        "default": (first, "pattern"),
        "unlabelled": (replace(last, labels=None), "pattern"),
        "other-reference": (last, "pattern"),
        "thesis": (first, "thesis"),
    }


def validated(aligned, design, seed):
    """Held-out probabilities of the aligned knees, and their predicted outcome."""
    reference, maps = aligned.reference, aligned.maps
    parameters, folds = reference.parameters, design.folds(20, seed)
    values = design.outcomes.get(OUTCOME)
    if parameters.method == "pattern":
        outcome = None if values is None else fit_outcome(maps, values, design.subjects, folds, seed)[1]
        return fit_grades(maps, design, folds, seed)[2], outcome
    appearance = Appearance(aligned.voxels, ["dess"], reference.columns, "ncc")
    thresholds = usable_thresholds(design.grades)
    neighbours, dimensions = scaled_sizes(len(folds))
    sized = replace(parameters, neighbours=neighbours, dimensions=dimensions)
    held_out = fit_manifold(appearance, design.grades, thresholds, folds, sized)[1]
    outcome = None if values is None else regress(appearance.similarity(("dess", "cMF")), values, folds).held_out
    return held_out.chosen, outcome


def evaluate(name, aligned, cases, design, repeats):
    """Print a variant's figures. Returns each knee's mean held-out probabilities."""
    kept = np.array([case.id not in aligned.left_out for case in cases])
    graded = ~np.isnan(design.grades)
    positive = design.grades[:, None] >= np.arange(1, 5)
    predicted = np.tile(1.0 - positive, (repeats, 1, 1))
    runs = [validated(aligned, design.of(kept), seed) for seed in range(repeats)]
    predicted[:, kept] = [probabilities for probabilities, _ in runs]
    print(f"\n{name}: {(~kept).sum()} refused, {len(aligned.repaired)} repaired")
    for least in THRESHOLDS:
        own, truth = predicted[:, graded, least - 1], positive[graded, least - 1]
        each = [auc(run, truth) for run in own]
        figures = performance(own.mean(axis=0), truth, design.subjects[graded], 0)
        low, high = figures["auc_interval"]
        print(
            f"  KL {least}+: AUC {np.mean(each):.3f} ({low:.2f} to {high:.2f}), spread of repeats {np.std(each):.3f}, "
            f"Brier {figures['brier']:.3f}, mean probability {own.mean():.2f} for a share of {truth.mean():.2f}"
        )
    if (values := design.outcomes.get(OUTCOME)) is not None:
        known = ~np.isnan(values)
        outcomes = np.full((repeats, len(values)), values[known].mean())
        outcomes[:, kept] = [outcome for _, outcome in runs]
        low, high = interval(r_squared, (outcomes.mean(axis=0)[known], values[known]), design.subjects[known])
        mean = np.mean([r_squared(run[known], values[known]) for run in outcomes])
        print(f"  {OUTCOME}: R2 {mean:.3f} ({low:.2f} to {high:.2f}), {known.sum()} knees", flush=True)
    return predicted.mean(axis=0)


def shuffled(aligned, cases, design, repeats):
    design = design.of(np.array([case.id not in aligned.left_out for case in cases]))
    found = []
    for seed in range(repeats):
        grades = np.random.default_rng(seed).permutation(design.grades)
        predicted = validated(aligned, Design(design.subjects, grades), seed)[0]
        found.append(auc(predicted[~np.isnan(grades), 1], grades[~np.isnan(grades)] >= 2))
    print(f"  shuffled grades, KL 2+: AUC {np.mean(found):.3f}, from {min(found):.2f} to {max(found):.2f}")


def differences(predictions, design):
    graded = ~np.isnan(design.grades)
    (first, ours), *others = predictions.items()
    for name, theirs in others:
        for least in THRESHOLDS:
            columns = ours[graded, least - 1], theirs[graded, least - 1], design.grades[graded] >= least
            found = auc_gain(*columns, design.subjects[graded], 0)
            low, high = found["gain_interval"]
            print(f"{first} - {name}, KL {least}+: {found['gain']:+.3f} ({low:+.3f} to {high:+.3f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=4, help="of the simulated cohort; 1 to 3 served development")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="VARIANT")
    parser.add_argument("--measures", metavar="measures.csv", help="from knee measure on the cohort's labels")
    options = parser.parse_args()
    cases = read_cohort(data.knees(options.seed))
    design = design_of(cases, KneeParameters(), measures=options.measures)
    predictions = {}
    with serial_blas():
        for name, (first, method) in variants(cases).items():
            if name in (options.only or [name]):
                reference = make_reference(first, cases, KneeParameters(method=method), scheme="casnet")
                aligned = align_cohort(reference, cases)
                predictions[name] = evaluate(name, aligned, cases, design, options.repeats)
                if name == "default":
                    shuffled(aligned, cases, design, 2 * options.repeats)
    differences(predictions, design)


if __name__ == "__main__":
    main()
