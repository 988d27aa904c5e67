"""Making a cohort's reference: its template, its mean images, and where their cartilage is."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike
from arthroquant.imaging.labels import LabelMap, check_inside
from arthroquant.imaging.limbs import one_knee
from arthroquant.imaging.resample import resample, rescale
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Volume
from arthroquant.knee.cases import load_knee, load_scans
from arthroquant.knee.growing import grow_cartilage
from arthroquant.knee.joint import fit_joint
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.reference import CARTILAGES, OTHER_CARTILAGE, Reference, carried, tie
from arthroquant.knee.regions import REGIONS, find_regions
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, TIBIAL_CARTILAGE, load_tissues
from arthroquant.knee.template import Template, levels_of, mean_of, upright_grid, well_aligned
from arthroquant.parallel import map_threads
from arthroquant.progress import Progress, silent
from arthroquant.registration.engine import Registration
from arthroquant.registration.pyramid import Pyramid
from arthroquant.registration.transform import Transform
from arthroquant.study.cohort import Case

AVERAGED_KNEES = 12, 32  # A fifth of the cohort makes the template, within these limits.
BENDING_ROUNDS = 2
LABEL_MM = 0.8
PLATES = (FEMORAL_CARTILAGE, TIBIAL_CARTILAGE)


def resolved(parameters: KneeParameters, scan: Volume) -> KneeParameters:
    """The parameters with a number for each size that was left to the scans."""
    resolution_mm = parameters.resolution_mm or round(float(np.clip(1.5 * scan.grid.voxel_mm3 ** (1 / 3), 1.25, 2)), 2)
    control_mm = parameters.control_spacing_mm or (10.0 if parameters.method == "thesis" else 4 * resolution_mm)
    sample_mm = parameters.sample_mm or round(0.8 * resolution_mm, 2)
    if resolution_mm < 0.5 or sample_mm < 0.4:
        raise InputError("resolution_mm must be 0 or at least 0.5, and sample_mm 0 or at least 0.4.")
    return replace(parameters, resolution_mm=resolution_mm, control_spacing_mm=control_mm, sample_mm=sample_mm)


def make_reference(
    first: Case,
    cases: Sequence[Case],
    parameters: KneeParameters,
    *,
    scheme: str | None = None,
    seeds: ImageLike | None = None,
    progress: Progress = silent,
) -> Reference:
    """Start from the knee `first`. The cartilage comes from seeds on it, its labels, or else the built-in model."""
    sequences = list(first.images)
    scan, side = load_knee(first, sequences[0])
    parameters = resolved(parameters, scan)
    drawn = None
    if seeds is not None:
        drawn = load_tissues(seeds, scheme, "the seeds")
    elif first.labels is not None:
        drawn = one_knee(load_tissues(first.labels, scheme), side)
    if drawn:
        check_inside(drawn, scan, "the reference's labels" if seeds is None else "the seeds")
        if seeds is not None:  # A single voxel would be lost in resampling.
            drawn = drawn.trimmed(2 * LABEL_MM)
            size = np.ceil(2 * LABEL_MM / drawn.grid.spacing_mm).astype(int) | 1
            drawn = replace(drawn, array=ndimage.maximum_filter(drawn.array, size))

    def tissues_of(image: Volume, marks: LabelMap | None) -> LabelMap:
        if marks is None:
            return fit_joint(image, side)
        tissues = marks if seeds is None else grow_cartilage(image, marks)
        if not set(PLATES) <= set(tissues.values()):
            raise InputError("The reference's labels must hold femoral and tibial cartilage. Is the scheme right?")
        return tissues

    template = Template.around(scan, tissues_of(scan, drawn).mask(PLATES), side, parameters)
    sample = _sample(cases, sequences, parameters.resolution_mm)
    knees = [levels for _, levels, _ in sample]

    def aligned(template: Template, starts: Sequence[Array | None], *, bend: bool) -> list[Registration]:
        def one(at: int) -> Registration:
            placed = template.place(knees[at], sample[at][2], starts[at])
            return template.bend(knees[at], placed) if bend else placed

        return map_threads(one, range(len(knees)))

    starts: Sequence[Array | None] = [None] * len(knees)
    drawn_from_template = Transform(np.eye(4))
    if parameters.method == "thesis":
        found = aligned(template, starts, bend=True)
    else:
        for number in range(BENDING_ROUNDS + 1):
            progress(0.05 * number, f"Making the template (round {number + 1} of {BENDING_ROUNDS + 1})")
            found = aligned(template, starts, bend=number > 0)
            template = template.averaged(knees, found)
            starts = [each.moving_from_fixed.linear if number else None for each in found]
        if drawn:
            levels = levels_of(scan, parameters.resolution_mm)
            drawn_from_template = template.bend(levels, template.place(levels, side)).moving_from_fixed

    def mean_image(sequence: str) -> Volume:
        def one(at: int) -> Array:
            other, transform = load_knee(sample[at][0], sequence)[0], found[at].moving_from_fixed
            if sequence != sequences[0]:
                rigid = tie(template, knees[at], transform.linear, other).moving_from_fixed.linear
                transform = Transform(rigid @ transform.linear, transform.warp)
            return carried(other, transform, template.image.grid)[0]

        return Volume(mean_of(map_threads(one, well_aligned(found))), template.image.grid)

    progress(0.15, "Finding the regions")
    means = {sequence: mean_image(sequence) for sequence in sequences}
    fine = template.image.grid.with_spacing(LABEL_MM)
    if drawn:
        drawn = LabelMap(drawn_from_template.resample(drawn, fine, nearest=True).array, fine, drawn.segments)
    tissues = tissues_of(rescale(means[sequences[0]], fine), drawn)
    return Reference(template.image, means, cartilage_of(tissues, side, parameters), side, parameters)


def cartilage_of(tissues: LabelMap, side: Side, parameters: KneeParameters) -> LabelMap:
    """The femoral and tibial cartilage, divided into `CARTILAGES`."""
    plates = tissues.mask(PLATES)
    grid = upright_grid(plates, 0, LABEL_MM)
    regions = find_regions(tissues, side, parameters.weight_bearing).onto(grid)
    if absent := [REGIONS[value].name for value in sorted(set(REGIONS) - set(regions.values()))]:
        raise InputError(f"The reference has no cartilage in {', '.join(absent)}. Choose a healthier knee.")
    values = np.where(regions.array, regions.array, OTHER_CARTILAGE * resample(plates, grid, nearest=True).array)
    return LabelMap(values.astype(np.uint8), grid, CARTILAGES)


def _sample(cases: Sequence[Case], sequences: Sequence[str], resolution_mm: float) -> list[tuple[Case, Pyramid, Side]]:
    """Knees from all over the cohort, chosen without their grades. Those that cannot be read are reported later."""
    count = min(int(np.clip(len(cases) // 5, *AVERAGED_KNEES)), len(cases))
    ordered = sorted(cases, key=lambda case: case.id)
    chosen = [ordered[at] for at in np.random.default_rng(0).permutation(len(cases))[:count]]

    def load(case: Case) -> tuple[Case, Pyramid, Side]:
        scans, side = load_scans(case, sequences)
        return case, levels_of(scans[0], resolution_mm), side

    def readable(case: Case) -> tuple[Case, Pyramid, Side] | None:
        with contextlib.suppress(InputError):
            return load(case)
        return None

    return [entry for entry in map_threads(readable, chosen) if entry] or [load(chosen[0])]
