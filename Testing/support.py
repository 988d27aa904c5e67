"""Small things that many tests need."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np

from arthroquant.cli.main import main
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.phantom import smooth_noise
from arthroquant.imaging.volume import Grid, Volume, rotation_matrix

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def run(*arguments):
    """The exit status of the command line, in this process."""
    return main([str(argument) for argument in arguments])


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_markups(path, points, names="abcd", **fields):
    placed = [{"label": name, "position": point} for name, point in zip(names, points.T.tolist(), strict=True)]
    path.write_text(json.dumps({"markups": [{"type": "Fiducial", "controlPoints": placed} | fields]}))
    return path


def oblique_grid(seed, shape=(30, 44, 38), spacing_mm=(1.9, 1.2, 1.4)):
    """Not cubic, turned at random, and left-handed for odd seeds."""
    rng = np.random.default_rng(seed)
    return Grid.around(rng.normal(0, 3, 3), shape, rotation_matrix(rng.normal(0, 1, 3)) * spacing_mm * (-1) ** seed)


def texture(grid, seed=0, scale_mm=2.5):
    return Volume(100 + 20 * smooth_noise(np.random.default_rng(seed), grid, scale_mm), grid)


def reorderings(grid):
    """The 48 grids that hold the same voxels."""
    for order in map(list, itertools.permutations(range(3))):
        for signs in itertools.product((1, -1), repeat=3):
            yield Grid.around(grid.centre_mm, np.array(grid.shape)[order], grid.world_from_index[:3, order] * signs)


def mean_dice(found, truth):
    return np.mean([dice(found.array == value, truth.array == value) for value in truth.values()])
