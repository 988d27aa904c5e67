"""From a cohort to a validated model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import ImageLike, PathLike
from arthroquant.imaging.volume import Array
from arthroquant.knee.cases import fingerprint_of, load_knee, load_scans
from arthroquant.knee.design import Design, design_of
from arthroquant.knee.learning import learn
from arthroquant.knee.locate import make_reference
from arthroquant.knee.manifold import ALL_SEQUENCES, Appearance
from arthroquant.knee.model import KneeModel
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.reference import Reading, Reference
from arthroquant.knee.screening import Limits
from arthroquant.parallel import iterate_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.graph.repair import repaired_starts
from arthroquant.study.cohort import Case, read_cohort, refuse_faults
from arthroquant.study.inputs import without_paths
from arthroquant.study.tables import Row

MOST_LEFT_OUT = 0.25  # Beyond this share, something is wrong with the cohort and not with single knees.


@dataclass(frozen=True)
class AlignedCohort:
    reference: Reference
    limits: Limits
    readings: dict[str, Reading]
    """By id, of the knees that passed the checks."""
    left_out: Mapping[str, str]
    repaired: list[str]
    fingerprints: dict[str, str]


def train_knee_model(
    cohort: PathLike | Sequence[Case],
    parameters: KneeParameters | None = None,
    *,
    reference: str | None = None,
    scheme: str | None = None,
    seeds: ImageLike | None = None,
    sequences: Sequence[str] = (),
    covariates: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    measures: PathLike | None = None,
    progress: Progress = silent,
) -> KneeModel:
    """Align a cohort, learn its KL grades and `outcomes`, and validate that on knees that were held out.

    `reference` is the id of the knee to start from, whose labels alone are read. `sequences` names image columns,
    the reference sequence first; by default, all in the table's order.
    """
    parameters = parameters or KneeParameters()
    sequences = list(dict.fromkeys(name.lower() for name in sequences))
    cases = read_cohort(cohort, sequences) if isinstance(cohort, str | os.PathLike) else list(cohort)
    design = design_of(cases, parameters, covariates=covariates, outcomes=outcomes, measures=measures)
    if seeds is not None and reference is None:
        raise InputError("Name the knee on which the seeds were drawn, with --reference.")
    first = _first_case(cases, reference)
    if sequences:
        first = replace(first, images={name: first.images[name] for name in sequences})
    if ALL_SEQUENCES in first.images:
        raise InputError(f"A sequence cannot be named {ALL_SEQUENCES!r}. Rename its column.")
    with serial_blas():
        space = make_reference(first, cases, parameters, scheme=scheme, seeds=seeds, progress=progress)
        model = fit_model(align_cohort(space, cases, progress), cases, design, progress)
    model.metrics["reference"] = first.id
    return model


def align_cohort(reference: Reference, cases: Sequence[Case], progress: Progress = silent) -> AlignedCohort:
    """Read every knee. One that aligns poorly gets a second start, by way of the knees most like it."""
    sequences = list(reference.means)
    readings, left_out, fingerprints = {}, {}, {}

    def read(case: Case, start: Array | None = None) -> Reading | InputError:
        try:
            scans, side = load_scans(case, sequences)
        except InputError as error:
            return error
        fingerprints[case.id] = fingerprint_of(scans)
        return reference.read(scans, side, start)[0]

    errors = {}
    for done, (case, found) in enumerate(zip(cases, iterate_threads(read, cases), strict=True), 1):
        if isinstance(found, InputError):
            errors[case.id], left_out[case.id] = str(found), without_paths(found, case)
        else:
            readings[case.id] = found
        progress(0.17 + 0.6 * done / len(cases), f"Aligning knees ({done} of {len(cases)})")
        _refuse_many(errors, len(cases))

    read_cases = [case for case in cases if case.id in readings]
    limits = Limits.of([each.checks for each in readings.values()])
    doubtful = [at for at, each in enumerate(readings.values()) if each.checks.quality[0] < limits.least_quality[0]]
    linears = [each.linear for each in readings.values()]
    starts = repaired_starts(lambda at: load_knee(read_cases[at], sequences[0])[0], linears, doubtful)
    repaired = []
    for at, again in zip(starts, iterate_threads(lambda at: read(read_cases[at], starts[at]), starts), strict=True):
        if isinstance(again, Reading) and not limits.reason(again.checks, sequences):
            readings[read_cases[at].id] = again
            repaired.append(read_cases[at].id)
    left_out |= {name: why for name, each in readings.items() if (why := limits.reason(each.checks, sequences))}
    _refuse_many(left_out, len(cases))
    kept = {name: each for name, each in readings.items() if name not in left_out}
    return AlignedCohort(reference, limits, kept, left_out, repaired, {name: fingerprints[name] for name in kept})


def fit_model(aligned: AlignedCohort, cases: Sequence[Case], design: Design, progress: Progress = silent) -> KneeModel:
    """Learn from an aligned cohort. Its readings are used up, so that a large cohort is in memory only once."""
    reference, parameters = aligned.reference, aligned.reference.parameters
    design = design.of(np.array([case.id in aligned.readings for case in cases]))
    design.check()
    cases = [case for case in cases if case.id in aligned.readings]
    _refuse_copies(cases, design, aligned.fingerprints)
    example = aligned.readings[cases[0].id]
    voxels, maps = (np.empty((len(cases), *each.shape), np.float16) for each in (example.voxels, example.maps))
    quality = np.empty(len(cases))
    for at, case in enumerate(cases):
        reading = aligned.readings.pop(case.id)
        voxels[at], maps[at], quality[at] = reading.voxels, reading.maps, reading.checks.quality[0]

    appearance = Appearance(voxels, list(reference.means), reference.columns, parameters.similarity)
    predictor, validation = learn(appearance, maps, design, parameters, progress)
    training: list[Row] = [
        {"id": case.id, "subject": str(design.subjects[at]), "kl": case.kl}
        | {name: values[at].item() for name, values in (validation.columns | {"quality": quality}).items()}
        for at, case in enumerate(cases)
    ]
    metrics = {"method": parameters.method, "knees": len(cases), "people": len(set(design.subjects))}
    metrics |= {"left_out": aligned.left_out, "repaired": aligned.repaired} | validation.metrics
    return KneeModel(reference, predictor, aligned.limits, training, metrics, aligned.fingerprints, validation.tables)


def _refuse_many(reasons: Mapping[str, str], count: int) -> None:
    if len(reasons) > MOST_LEFT_OUT * count:
        refuse_faults((f"{name}: {why}" for name, why in reasons.items()), "the cohort, as too many knees fail")


def _refuse_copies(cases: Sequence[Case], design: Design, fingerprints: Mapping[str, str]) -> None:
    """A scan under two people's names would be tested on itself."""
    first: dict[str, int] = {}
    twins = [(first.setdefault(fingerprints[case.id], at), at) for at, case in enumerate(cases)]
    faults = [
        f"{cases[a].id} and {cases[b].id} are the same scan, but not the same subject"
        for a, b in twins
        if design.subjects[a] != design.subjects[b]
    ]
    refuse_faults(faults, "the cohort")


def _first_case(cases: Sequence[Case], wanted: str | None) -> Case:
    """By default, the first knee of the lowest grade, among those with labels if there are any."""
    if not (named := [case for case in cases if wanted in (None, case.id)]):
        raise InputError(f"The cohort has no knee with the id {wanted!r}.")
    return min(named, key=lambda case: (case.labels is None, 5 if case.kl is None else case.kl))
