"""From a cohort to a validated model."""

import os
from collections.abc import Sequence

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.volume import Array
from arthroquant.knee.cases import load_knee
from arthroquant.knee.grading import (
    FEWEST_PER_SIDE,
    THRESHOLDS,
    cross_validate,
    fit_grader,
    usable_thresholds,
    validation_metrics,
)
from arthroquant.knee.model import KneeModel
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.reference import Reference
from arthroquant.knee.schemes import load_tissues
from arthroquant.parallel import iterate_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.study.cohort import Case, read_cohort, refuse_faults
from arthroquant.study.tables import Row

LEAST_QUALITY = 0.75  # As a share of the cohort's median.


def train_knee_model(
    cohort: PathLike | Sequence[Case],
    parameters: KneeParameters | None = None,
    *,
    reference: str | None = None,
    scheme: str | None = None,
    progress: Progress = silent,
) -> KneeModel:
    """Align a cohort to its reference knee, embed it, and learn the KL grades.

    `reference` is the id of a knee with labels; by default, the first such knee of the lowest grade.
    """
    parameters = parameters or KneeParameters()
    cases = read_cohort(cohort) if isinstance(cohort, str | os.PathLike) else list(cohort)
    _check_grades(cases)
    refuse_faults((f"{case.id} has no subject" for case in cases if not case.subject), "the cohort")
    chosen = _reference_case(cases, reference)
    sequence = next(iter(chosen.images))
    progress(0.0, "Preparing the reference")
    with serial_blas():
        scan, side = load_knee(chosen, sequence)
        assert chosen.labels is not None
        space = Reference.from_labels(scan, load_tissues(chosen.labels, scheme), side, parameters)

        def read(case: Case) -> tuple[Array, float, str]:
            scan, side = load_knee(case, sequence)
            registration = space.align(scan, side)
            return space.read(scan, registration).astype(np.float16), registration.merit, scan.fingerprint()

        aligned = []
        for entry in iterate_threads(read, cases):
            aligned.append(entry)
            progress(0.9 * len(aligned) / len(cases), f"Aligning knees ({len(aligned)} of {len(cases)})")

        progress(0.9, "Embedding and validating")
        inputs = {case.id: fingerprint for case, (_, _, fingerprint) in zip(cases, aligned, strict=True)}
        least_quality = LEAST_QUALITY * float(np.median([quality for _, quality, _ in aligned]))
        left_out = [case.id for case, entry in zip(cases, aligned, strict=True) if entry[1] < least_quality]
        cases = [case for case in cases if case.id not in left_out]
        aligned = [entry for entry in aligned if entry[1] >= least_quality]
        grades, subjects = _check_grades(cases), np.array([case.subject for case in cases])
        voxels = np.array([entry[0] for entry in aligned])
        single = voxels.astype(np.float32)
        similarity = single @ single.T
        predicted = cross_validate(similarity, grades, subjects, parameters)
        grader = fit_grader(similarity, grades, usable_thresholds(grades), parameters)

    training: list[Row] = [
        {"id": case.id, "subject": case.subject, "kl": case.kl}
        | {f"p_kl{least}": float(value) for least, value in zip(THRESHOLDS, row, strict=True)}
        | {"quality": entry[1]}
        for case, row, entry in zip(cases, predicted, aligned, strict=True)
    ]
    metrics = {"knees": len(cases), "reference": chosen.id, "left_out": left_out}
    metrics |= validation_metrics(predicted, grades, subjects, parameters.seed)
    return KneeModel(sequence, space, voxels, grader, least_quality, training, metrics, inputs)


def _check_grades(cases: Sequence[Case]) -> Array:
    grades = np.array([np.nan if case.kl is None else case.kl for case in cases], float)
    if not usable_thresholds(grades):
        raise InputError(
            f"Training needs at least {FEWEST_PER_SIDE} knees below some KL grade, and as many at or above it."
        )
    return grades


def _reference_case(cases: Sequence[Case], wanted: str | None) -> Case:
    labelled = [case for case in cases if case.labels is not None and wanted in (None, case.id)]
    if not labelled:
        raise InputError(f"The cohort has no knee with labels{f' and the id {wanted!r}' if wanted else ''}.")
    return min(labelled, key=lambda case: 5 if case.kl is None else case.kl)
