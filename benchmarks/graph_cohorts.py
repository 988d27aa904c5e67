"""The two cohorts on which the graph is measured, their pairs, and the peers' results. All are made once and kept."""

import functools
from dataclasses import replace

import numpy as np

from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.resample import resample
from arthroquant.imaging.volume import Volume, affine, apply_affine, rotation_matrix
from arthroquant.registration.engine import register
from arthroquant.study.cohort import read_cohort
from arthroquant.study.folder import result_file
from benchmarks import data, peers
from benchmarks.registration import knee_landmarks

MOST_MM, MOST_DEGREES = 25, 25
SETS = ("plain", "displaced")


def kept(path, make):
    """The array that `make` returns, from `path` if it was made before."""
    if not path.exists():
        with result_file(path) as draft:
            np.save(draft, make())
    return np.load(path)


def folder_of(name, seed):
    return data.CACHE / f"graph-{name}-{seed}"


@functools.cache
def cohort(name, seed):
    """The cases, and their landmarks of shape (cases, 3, 4)."""
    knees = [knee(name, seed, number, case) for number, case in enumerate(read_cohort(data.knees(seed)))]
    return [case for case, _ in knees], np.array([points for _, points in knees])


def knee(name, seed, number, case):
    """A displaced knee is moved within its field of view, so the header does not tell how, and some is cut off."""
    points = kept(folder_of("plain", seed) / f"{case.id}.npy", functools.partial(knee_landmarks, case.labels))
    if name == "plain":
        return case, points
    rng, centre = np.random.default_rng([seed, number]), points.mean(axis=1)
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    turn = rotation_matrix(axis * np.radians(rng.uniform(0, MOST_DEGREES)))
    motion = affine(turn, centre - turn @ centre + direction * rng.uniform(0, MOST_MM))
    path = folder_of(name, seed) / f"{case.id}.nrrd"
    if not path.exists():
        scan = load_scan(case.images["dess"])
        moved = resample(scan, scan.grid, np.linalg.inv(motion)).array.astype(np.int16)
        with result_file(path) as draft:
            write_volume(Volume(moved, scan.grid), draft, compress=False)
    return replace(case, images={"dess": path}, labels=None), apply_affine(motion, points)


def greedy(fixed, moving):
    return peers.greedy_knees(fixed, moving, deformable=False)


def elastix(fixed, moving):
    return peers.elastix(peers.halved(fixed), peers.halved(moving), stages=["rigid", "affine"])


def engine(fixed, moving):
    """`arthroquant register`, with its defaults."""
    return register(fixed, moving).moving_from_fixed.to_itk()


def pair_matrix(tool, folder, fixed, moving):
    """A pairwise tool's moving_from_fixed matrix for two cases. If the tool gives up, the identity."""

    def make():
        try:
            transform = tool(fixed.images["dess"], moving.images["dess"])
        except (RuntimeError, TimeoutError) as error:
            print(f"{tool.__name__} gave up on {fixed.id} and {moving.id}: {error}")
            return np.eye(4)
        origin, *axes = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
        return affine(np.transpose(axes - origin), origin)

    return kept(folder / tool.__name__ / f"{fixed.id}-{moving.id}.npy", make)
