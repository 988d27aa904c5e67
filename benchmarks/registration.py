"""Registration beside greedy, elastix and ANTs: accuracy, and time from files to result."""

import argparse
import functools

import numpy as np
import SimpleITK as sitk

from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import Segment, load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.volume import apply_affine
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import register
from arthroquant.registration.fusion import weighted_jointly
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid
from arthroquant.study.cohort import read_cohort
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.parameters import WristParameters
from arthroquant.wrist.segment import segment
from benchmarks import data, peers
from benchmarks.timing import compare

ALL = 10**6


def mean_dice(case, found):
    truth = load_labels(case[1])
    return np.mean([dice(found == value, truth.array == value) for value in truth.values()])


def voting(atlases, peer, prepare=lambda image: image):
    """A peer's segmentation. Like ours, it has its atlases in memory."""
    prepared = [(prepare(peers.read(scan)), sitk.ReadImage(str(labels), sitk.sitkUInt8)) for scan, labels in atlases]

    def work(case):
        scan = peers.read(case[0])
        fixed = prepare(scan)
        return peers.vote(scan, [(labels, peer(fixed, moving)) for moving, labels in prepared])

    return work


def wrists(options):
    exams = [(folder / "t1.nrrd", folder / "bones.nrrd") for folder in data.wrists(options.seed)]
    atlas_set, coarse = AtlasSet.from_pairs(exams[:3], "right"), functools.partial(peers.isotropic, spacing_mm=0.8)

    def ours(case):
        with serial_blas():
            return segment(load_scan(case[0]), atlas_set, WristParameters()).bones.array

    elastix = functools.partial(peers.elastix, stages=["Parameters0030_Affine.txt", "Parameters0030_Bspline.txt"])
    methods = {
        "ArthroQuant": (ours, ALL),
        "greedy": (voting(exams[:3], peers.greedy_wrists, coarse), 5 * options.slow),
        "elastix": (voting(exams[:3], elastix), options.slow),
        "ANTs": (voting(exams[:3], peers.ants_syn, coarse), options.slow),
    }
    compare("Simulated wrists, 3 atlases: Dice", exams[3:][: options.cases], methods, mean_dice, min)


def hippocampi(options):
    subjects = data.hippocampi()
    atlases = [(load_scan(scan), shares_of(load_labels(labels))) for scan, labels in subjects[:10]]

    def ours(case, joint=False):
        scan, parameters = load_scan(case[0]), RegistrationParameters(transform="bspline")

        def one(atlas):
            transform = register(scan, atlas[0], parameters).moving_from_fixed
            return transform, carry(atlas[1], transform, scan.grid)

        with serial_blas():
            transforms, carried = zip(*map_threads(one, atlases), strict=True)
            if joint:
                levels = [Pyramid(image, 1.0) for image, _ in atlases]
                carried = weighted_jointly(Pyramid(scan, 1.0), levels, transforms, carried)
            return vote(carried, scan.grid, {1: Segment("head"), 2: Segment("body")}).array

    greedy = functools.partial(peers.greedy, deformable=True, iterations="100x50x20")
    elastix = functools.partial(peers.elastix, stages=["affine", "bspline"], grid_mm=5.0)
    methods = {
        "ArthroQuant": (ours, ALL),
        "ArthroQuant, joint fusion": (functools.partial(ours, joint=True), ALL),
        "greedy": (voting(subjects[:10], greedy), ALL),
        "elastix": (voting(subjects[:10], elastix), options.slow),
        "ANTs": (voting(subjects[:10], peers.ants_syn), 4 * options.slow),
    }
    compare("Real hippocampi, 10 atlases: Dice", subjects[10:][: options.cases], methods, mean_dice, min)


@functools.cache
def knee_landmarks(labels_path):
    """The centroids of the two tibial cartilages and the two menisci, shape (3, 4)."""
    labels, centroids = load_labels(labels_path), []
    for value in (5, 3):
        points = apply_affine(labels.grid.world_from_index, np.array(np.nonzero(labels.array == value), float))
        left = points[0] > points[0].mean()
        centroids += [points[:, left].mean(axis=1), points[:, ~left].mean(axis=1)]
    return np.array(centroids).T


def knees(options):
    reference, *others = read_cohort(data.knees(options.seed))

    def error_mm(case, transform):
        moved = [transform.TransformPoint(point) for point in knee_landmarks(reference.labels).T.tolist()]
        return np.linalg.norm(np.transpose(moved) - knee_landmarks(case.labels), axis=0).mean()

    def ours(transform, case):
        parameters = RegistrationParameters(transform=transform, control_spacing_mm=10)
        return register(reference.images["dess"], case.images["dess"], parameters).moving_from_fixed.to_itk()

    def greedy(deformable, case):
        return peers.greedy_knees(reference.images["dess"], case.images["dess"], deformable=deformable)

    def elastix(stages, case):
        return peers.elastix(*(peers.read(each.images["dess"]) for each in (reference, case)), stages=stages)

    for transform, stages in (("affine", ["rigid", "affine"]), ("bspline", ["rigid", "affine", "bspline"])):
        methods = {
            "ArthroQuant": (functools.partial(ours, transform), ALL),
            "greedy": (
                functools.partial(greedy, transform == "bspline"),
                ALL if transform == "affine" else 10 * options.slow,
            ),
            "elastix": (functools.partial(elastix, stages), 2 * options.slow),
        }
        compare(f"Simulated knees, {transform}: landmark error in mm", others[: options.cases], methods, error_mm, max)


def main():
    parts = {part.__name__: part for part in (wrists, hippocampi, knees)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=4, help="of the simulated cohorts; 1 to 3 served development")
    parser.add_argument("--cases", type=int, help="by default, all")
    parser.add_argument("--slow", type=int, default=2, help="scales how many cases the slowest peers get")
    options = parser.parse_args()
    peers.greedy_process()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
