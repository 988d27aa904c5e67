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
from arthroquant.knee.reference import Reference
from arthroquant.knee.screening import Checks, Limits
from arthroquant.parallel import iterate_threads, map_threads, serial_blas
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
    voxels: Array
    """Like `maps`, `quality` and `fingerprints`: of each knee that passed the checks, in the cohort's order."""
    maps: Array
    quality: Array
    fingerprints: dict[str, str]
    left_out: Mapping[str, str]
    repaired: list[str]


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
    if sequences:
        cases = [replace(case, images={name: case.images[name] for name in sequences}) for case in cases]
    if ALL_SEQUENCES in cases[0].images:
        raise InputError(f"A sequence cannot be named {ALL_SEQUENCES!r}. Rename its column.")
    candidates = _candidates(cases, reference)
    with serial_blas():
        for first in candidates:
            try:
                space = make_reference(first, cases, parameters, scheme=scheme, seeds=seeds, progress=progress)
                break
            except InputError:
                if first is candidates[-1]:
                    raise
        model = fit_model(align_cohort(space, cases, progress), cases, design, progress)
    model.metrics["reference"] = first.id
    return model


def align_cohort(reference: Reference, cases: Sequence[Case], progress: Progress = silent) -> AlignedCohort:
    """Read every knee. One that aligns poorly gets a second start, by way of the knees most like it."""
    sequences = list(reference.means)
    voxels, maps = (np.empty((len(cases), *shape), np.float16) for shape in reference.reading_shapes)
    checks: dict[int, Checks] = {}
    linears: dict[int, Array] = {}
    fingerprints: dict[int, str] = {}
    errors = {}

    def read(at: int, start: Array | None = None) -> None:
        try:
            scans, side = load_scans(cases[at], sequences)
        except InputError as error:
            errors[at] = error
            return
        reading, transform = reference.read(scans, side, start)
        if start is None or not limits.reason(reading.checks, sequences):
            voxels[at], maps[at], checks[at] = reading.voxels, reading.maps, reading.checks
            linears[at], fingerprints[at] = transform.linear, fingerprint_of(scans)

    for done, _ in enumerate(iterate_threads(read, range(len(cases))), 1):
        progress(0.17 + 0.6 * done / len(cases), f"Aligning knees ({done} of {len(cases)})")
        if done - 1 in errors:
            _refuse_many({cases[at].id: str(errors[at]) for at in range(done) if at in errors}, len(cases))

    known = sorted(checks)
    limits = Limits.of([checks[at] for at in known])
    doubtful = [number for number, at in enumerate(known) if checks[at].quality[0] < limits.least_quality[0]]
    starts = repaired_starts(
        lambda number: load_knee(cases[known[number]], sequences[0])[0], [linears[at] for at in known], doubtful
    )
    map_threads(lambda number: read(known[number], starts[number]), starts)

    reasons = [
        without_paths(errors[at], case) if at in errors else limits.reason(checks[at], sequences)
        for at, case in enumerate(cases)
    ]
    left_out = {case.id: reason for case, reason in zip(cases, reasons, strict=True) if reason}
    _refuse_many(left_out, len(cases))
    kept = [at for at in known if not reasons[at]]
    for row, at in enumerate(kept):  # In place, so that a large cohort is in memory only once.
        voxels[row], maps[row] = voxels[at], maps[at]
    return AlignedCohort(
        reference,
        limits,
        voxels[: len(kept)],
        maps[: len(kept)],
        np.array([checks[at].quality[0] for at in kept]),
        {cases[at].id: fingerprints[at] for at in kept},
        left_out,
        [cases[known[number]].id for number in starts if not reasons[known[number]]],
    )


def fit_model(aligned: AlignedCohort, cases: Sequence[Case], design: Design, progress: Progress = silent) -> KneeModel:
    reference, parameters = aligned.reference, aligned.reference.parameters
    design = design.of(np.array([case.id not in aligned.left_out for case in cases]))
    design.check()
    cases = [case for case in cases if case.id not in aligned.left_out]
    _refuse_copies(cases, design, aligned.fingerprints)
    appearance = Appearance(aligned.voxels, list(reference.means), reference.columns, parameters.similarity)
    predictor, validation = learn(appearance, aligned.maps, design, parameters, progress)
    training: list[Row] = [
        {"id": case.id, "subject": str(design.subjects[at]), "kl": case.kl}
        | {name: values[at].item() for name, values in (validation.columns | {"quality": aligned.quality}).items()}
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


def _candidates(cases: Sequence[Case], wanted: str | None) -> list[Case]:
    """Knees to start from, of the lowest grade: one with labels, or else a few, as the built-in knee may miss one."""
    if not (named := [case for case in cases if wanted in (None, case.id)]):
        raise InputError(f"The cohort has no knee with the id {wanted!r}.")
    named.sort(key=lambda case: (case.labels is None, 5 if case.kl is None else case.kl))
    return named[: 3 if named[0].labels is None else 1]
