"""Time and memory of the steps of knee training after alignment, on large synthetic cohorts."""

import argparse
import resource

import numpy as np

from arthroquant.knee.design import Design
from arthroquant.knee.learning import learn
from arthroquant.knee.manifold import Appearance
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.regions import MEMBERS, REGIONS
from arthroquant.parallel import serial_blas
from benchmarks.timing import timed

REGION_VOXELS, MAPS_SHAPE = 2400, (6, 27_000)  # As for the simulated knees.


def after_alignment(options):
    """Each knee is a mix of 30 modes, one of which follows the grade, and noise."""
    rng, count = np.random.default_rng(0), options.knees
    factors = rng.standard_normal((count, 30), np.float32)
    grades = np.clip(1 + factors[:, 0] + rng.normal(0, 0.7, count), 0, 4).round()

    def rows(size):
        modes, result = rng.standard_normal((30, size), np.float32) / 30, np.empty((count, size), np.float16)
        for row, factor in zip(result, factors, strict=True):
            row[:] = 1 + factor @ modes + rng.random(size, np.float32)
        return result

    own = {value: np.arange(REGION_VOXELS) + at * REGION_VOXELS for at, value in enumerate(REGIONS)}
    columns = {name: np.concatenate([own[value] for value in values]) for name, values in MEMBERS.items()}
    columns = {name: columns[name] for name in options.regions}
    appearance = Appearance(rows(len(columns["All"]))[:, None], ["dess"], columns, "ncc")
    maps = rows(np.prod(MAPS_SHAPE)).reshape(count, *MAPS_SHAPE)
    with serial_blas():
        parameters = KneeParameters(folds=options.folds)
        (_, validation), seconds = timed(learn, appearance, maps, Design(np.arange(count), grades), parameters)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"{count} knees, {options.folds} folds: {seconds:.0f} s; {usage.ru_utime:.0f} s of processor time in all; "
        f"peak {usage.ru_maxrss / 1e6:.1f} GB; AUC {validation.metrics['kl2']['auc']:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--knees", type=int, default=1131)
    parser.add_argument("--folds", type=int, default=20)
    parser.add_argument("--regions", nargs="+", default=list(MEMBERS), help="All must be among them")
    after_alignment(parser.parse_args())


if __name__ == "__main__":
    main()
