"""The rules of a cohort: who is the same person, which knees are held out together, and what is known of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.volume import Array
from arthroquant.knee.cases import patient_of
from arthroquant.knee.grading import FEWEST_PER_SIDE, usable_thresholds
from arthroquant.knee.parameters import KneeParameters
from arthroquant.study.cohort import Case, refuse_faults
from arthroquant.study.tables import MISSING, number, read_table

FEWEST_PEOPLE = 10
FEWEST_MEASURED = 20
MOST_KNEES = 20_000
MOST_CATEGORIES = 20
THESIS_MEASURES = ("cmf_thccab_ame", "cmf_thctab_ame", "cmf_vctab", "cmf_vc")


@dataclass(frozen=True)
class Design:
    """One entry per knee in each array. A number that is not known is NaN."""

    subjects: Array
    grades: Array
    sites: Array | None = None
    covariates: Array | None = None
    outcomes: Mapping[str, Array] = field(default_factory=dict)

    def of(self, knees: Array) -> "Design":
        sites, covariates = (None if each is None else each[knees] for each in (self.sites, self.covariates))
        outcomes = {name: values[knees] for name, values in self.outcomes.items()}
        return Design(self.subjects[knees], self.grades[knees], sites, covariates, outcomes)

    def check(self) -> None:
        if (people := len(set(self.subjects))) < FEWEST_PEOPLE:
            raise InputError(f"Training needs at least {FEWEST_PEOPLE} people; found {people}. Check the subjects.")
        if not (usable_thresholds(self.grades) or self.outcomes):
            raise InputError(
                f"Training needs at least {FEWEST_PER_SIDE} knees below some KL grade, and as many at or above it."
            )
        for name, values in self.outcomes.items():
            known = ~np.isnan(values)
            if len(set(self.subjects[known])) < FEWEST_MEASURED or np.ptp(values[known]) == 0:
                raise InputError(f"A regression needs varying values of {name} for {FEWEST_MEASURED} people or more.")
        if self.sites is not None and len(set(self.sites)) < 2:
            raise InputError("Folds by site need at least two sites.")

    def folds(self, count: int, seed: int) -> Array:
        """Each knee's fold: its site, or else people dealt out in order of grade, so that the folds are alike."""
        if self.sites is not None:
            return np.unique(self.sites, return_inverse=True)[1]
        return deal(self.subjects, self.grades, count, seed)


def deal(subjects: Array, values: Array, count: int, seed: int) -> Array:
    person = np.unique(subjects, return_inverse=True)[1]
    highest = np.full(person.max() + 1, -np.inf)
    np.fmax.at(highest, person, values)
    order = np.lexsort([np.random.default_rng(seed).random(len(highest)), highest])
    return np.asarray(np.argsort(order)[person] % count)


def design_of(
    cases: Sequence[Case],
    parameters: KneeParameters,
    *,
    covariates: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    measures: PathLike | None = None,
) -> Design:
    """Check a cohort before any scan is read. `measures` is a second table, whose columns join it by id."""
    if len(cases) > MOST_KNEES:
        raise InputError(f"Too large: a model takes at most {MOST_KNEES} knees; found {len(cases)}.")
    cells = {case.id: dict(case.cells) for case in cases}
    if measures is not None:
        rows = list(read_table(measures, "the table of measures").rows.values())
        if len({row["id"] for row in rows}) < len(rows):
            raise InputError(f"An id stands twice in the table of measures ({measures}).")
        for row in rows:
            cells.get(row["id"], {}).update(row)
        outcomes = outcomes or [name for name in THESIS_MEASURES if name in rows[0]] or THESIS_MEASURES
    subjects = _subjects(cases, parameters.one_knee_per_subject)
    design = Design(
        subjects,
        np.array([np.nan if case.kl is None else case.kl for case in cases], float),
        _sites(_column(cells, "site"), subjects) if parameters.folds_by == "site" else None,
        np.hstack([_covariate(_column(cells, name), name) for name in covariates]) if covariates else None,
        {_key(name): _numbers(_column(cells, name), name) for name in outcomes},
    )
    design.check()
    return design


def _subjects(cases: Sequence[Case], one_knee_each: bool) -> Array:
    if any(case.subject for case in cases):
        refuse_faults((f"{case.id} has no subject" for case in cases if not case.subject), "the cohort")
        return np.array([case.subject for case in cases])
    if one_knee_each:
        return np.array([case.id for case in cases])
    # A patient's ID must not reach the outputs, so a person is named after their first knee.
    first_knee: dict[str, str] = {}
    subjects = []
    for case in cases:
        if not (patient := patient_of(case)):
            raise InputError(
                f"Validation must keep a person's knees together, but the scan of {case.id} names no patient. "
                "Add a subject column, or declare --one-knee-per-subject."
            )
        subjects.append(first_knee.setdefault(patient, case.id))
    return np.array(subjects)


def _key(name: str) -> str:
    return "_".join(name.lower().split())


def _column(cells: Mapping[str, Mapping[str, str]], name: str) -> dict[str, str]:
    """Each knee's cell, empty if it is missing."""
    if not any(_key(name) in row for row in cells.values()):
        raise InputError(f"There is no column {name!r} for the cohort's knees.")
    column = {knee: row.get(_key(name), "") for knee, row in cells.items()}
    return {knee: "" if cell.lower() in MISSING else cell for knee, cell in column.items()}


def _sites(column: Mapping[str, str], subjects: Array) -> Array:
    sites = np.array([cell.casefold() for cell in column.values()])
    site_of = dict(zip(subjects, sites, strict=True))
    faults = [f"{knee} has no site" for knee, cell in column.items() if not cell] or [
        f"subject {subject} is at two sites"
        for subject, site in zip(subjects, sites, strict=True)
        if site_of[subject] != site
    ]
    refuse_faults(dict.fromkeys(faults), "the cohort for folds by site")
    return sites


def _numbers(column: Mapping[str, str], name: str) -> Array:
    values, faults = [], []
    for knee, cell in column.items():
        try:
            values.append(number(cell))
        except InputError as error:
            faults.append(f"{knee}: {error}")
    refuse_faults(faults, f"the column {name}")
    return np.array(values, float)


def _covariate(column: Mapping[str, str], name: str) -> Array:
    """A column of numbers; or, for words, a column of 0 and 1 for each but the first."""
    if any(cell.lstrip("+-.")[:1].isdigit() for cell in column.values()):
        return _numbers(column, name)[:, None]
    words = np.array([cell.casefold() for cell in column.values()])
    if not 2 <= len(kinds := np.unique(words[words != ""])) <= MOST_CATEGORIES:
        raise InputError(f"The covariate {name} must hold numbers, or 2 to {MOST_CATEGORIES} different words.")
    return np.where((words == "")[:, None], np.nan, words[:, None] == kinds[1:])
