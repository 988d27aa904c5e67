"""Tissue names, and the three ways to the regions: labels, seeds and the built-in joint."""

from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.io import load_scan
from arthroquant.imaging.labels import LabelMap, Segment, load_labels
from arthroquant.imaging.overlap import dice
from arthroquant.imaging.sides import Side
from arthroquant.knee import schemes
from arthroquant.knee.example import example_knee
from arthroquant.knee.growing import grow_cartilage
from arthroquant.knee.joint import built_in_joint, fit_joint
from arthroquant.knee.regions import MEMBERS, REGIONS, find_regions
from benchmarks.knee_regions import inside, seeds_in
from benchmarks.morphometry import CLAIR
from Testing.support import oblique_grid, texture


@pytest.fixture(scope="module")
def example():
    knee = example_knee(5, 0, Side.LEFT)
    return knee.scan, find_regions(knee.tissues, Side.LEFT)


def named(*names):
    grid = oblique_grid(0)
    values = np.random.default_rng(0).integers(0, len(names) + 1, grid.shape)
    return LabelMap(values, grid, {value: Segment(name) for value, name in enumerate(names, 1)})


@pytest.mark.parametrize(
    ("name", "tissue"),
    [
        ("Femur bone", schemes.FEMUR),
        ("femur_cartilage", schemes.FEMORAL_CARTILAGE),
        ("Cartilage of tibia (medial)", schemes.TIBIAL_CARTILAGE),
        ("Lateral meniscus", schemes.MENISCI),
        ("Fibula", 0),
    ],
)
def test_names_say_the_tissue_whatever_the_scheme(name, tissue):
    labels = named(name, "Patella")
    assert (schemes.load_tissues(labels, "pymskt").array[labels.array == 1] == tissue).all()


def test_cartilage_of_an_unknown_name_is_not_dropped():
    with pytest.raises(InputError, match="'MT cartilage'"):
        schemes.load_tissues(named("Lateral tibial cartilage", "MT cartilage"), None)


def test_a_value_outside_the_scheme_is_refused():
    with pytest.raises(InputError, match="oai-zib has no value 5"):
        schemes.load_tissues(replace(named(*"abcde"), segments={}), "oai-zib")


def test_the_built_in_joint_has_all_regions():
    assert find_regions(built_in_joint(), Side.RIGHT).values() == list(REGIONS)
    assert (len(REGIONS), len(MEMBERS)) == (16, 25)


def test_seeds_grow_into_the_cartilage(example):
    scan, true = example
    found = find_regions(grow_cartilage(scan, seeds_in(true)), Side.LEFT)
    assert inside(true, found, 2.5) > 0.9
    assert inside(found, true, 2.5) > 0.8


def test_seeds_that_cannot_grow_are_refused(example):
    scan, true = example
    seeds = seeds_in(true)
    with pytest.raises(InputError, match="no seed in the tibial cartilage"):
        grow_cartilage(scan, replace(seeds, array=seeds.array * (seeds.array == schemes.FEMORAL_CARTILAGE)))
    with pytest.raises(InputError, match="thin, bright tissue"):
        grow_cartilage(scan, replace(seeds, array=np.roll(seeds.array, 10, axis=1)))


def test_the_built_in_joint_refuses_what_is_no_knee(example):
    with pytest.raises(InputError, match="does not fit"):
        fit_joint(texture(example[0].grid), Side.RIGHT)


def test_the_built_in_joint_lands_on_a_real_knee(shared):
    true = find_regions(schemes.load_tissues(shared / "data/knee-pd/labels.nii.gz", "uq"), Side.LEFT)
    found = find_regions(fit_joint(load_scan(shared / "data/knee-pd/image.nii.gz"), Side.LEFT), Side.LEFT)
    assert inside(true, found, 2.5) > 0.9


def test_the_regions_agree_with_the_clair_atlas(shared):
    folder = shared / "data/knee-atlases"
    tissues = schemes.load_tissues(folder / "CLAIR-Knee-103R_segmentation_64x128x128.nii.gz", "cartimorph")
    ours, theirs = find_regions(tissues, Side.RIGHT), load_labels(folder / "CLAIR-Knee-103R_atlas_64x128x128.nii.gz")
    for value, segment in REGIONS.items():
        assert dice(ours.array == value, theirs.array == CLAIR.split().index(segment.name) + 1) > 0.8
