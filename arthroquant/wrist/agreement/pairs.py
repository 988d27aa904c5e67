"""Which of the readers' exams is which of ours, and the pairs of values that result."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.sides import Side
from arthroquant.study.cohort import refuse_faults
from arthroquant.study.tables import Row, read_table
from arthroquant.wrist.agreement.headings import STANDARD, TOTAL
from arthroquant.wrist.agreement.reading import GROUP, SUBJECT, VISIT, Exam, Exams, Key, first_cell


@dataclass(frozen=True)
class Pair:
    """One bone, or a whole exam, with both values."""

    id: str
    subject: str
    cohort: str
    bone: str
    edema_percent: float
    ramris: float
    """The mean of the readers' grades."""
    grade: float | None
    readers: dict[str, float]


def with_cohort(exams: Exams, path: PathLike) -> Exams:
    """The exams with the subject, visit, side and cohort that the cohort table gives their ids."""
    rows = {row["id"]: row for row in read_table(path, "the cohort table").rows.values()}
    described = {}
    for key, exam in exams.items():
        if (row := rows.get(key.name)) is None:
            raise InputError(f"The id {key.name!r} of the scores is not in the cohort table ({path}).")
        side = key.side or first_cell(row, ["side"])
        described[Key(key.name, key.visit or first_cell(row, VISIT), side and Side.parse(side).value)] = Exam(
            exam.subject or first_cell(row, SUBJECT), exam.cohort or first_cell(row, GROUP), exam.values, exam.reasons
        )
    return described


def _loose(name: str) -> str:
    """What is left of a name once a spreadsheet has dropped its zeros or changed its case."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", name).casefold()


def match_exams(ours: Exams, theirs: Exams) -> dict[Key, Key]:
    """For each of our exams, the readers'. A name is sought among our ids, then our subjects; exactly, then loosely."""
    matched: dict[Key, Key] = {}
    faults = []
    waiting = dict.fromkeys(theirs)
    taken: set[Key] = set()
    spellings: tuple[Callable[[str], str], ...] = (str, _loose)
    for spelled in spellings:
        by_id, by_subject, namesakes = defaultdict(list), defaultdict(list), defaultdict(list)
        for key in ours.keys() - taken:
            by_id[spelled(key.name)].append(key)
            by_subject[spelled(ours[key].subject)].append(key)
        for key in waiting:
            namesakes[spelled(key.name)].append(key)
        for name, keys in namesakes.items():
            for key in keys:
                candidates = by_id[name] or by_subject[name]
                found = [
                    own
                    for own in candidates
                    if all(not (a and b) or _loose(a) == _loose(b) for a, b in zip(own[1:], key[1:], strict=True))
                ]
                if len(found) > 1 or (found and found[0] in matched):
                    faults.append(f"{_label(key)} could be several exams; give both tables its id, or visit and side")
                elif found:
                    matched[found[0]] = key
                elif len(keys) == len(by_id[name]) == 1:
                    faults.append(f"the readers graded {_label(key)}, but the scores are of {_label(by_id[name][0])}")
                if candidates:
                    del waiting[key]
        taken = set(matched)
    refuse_faults(faults, "the two tables together")
    if not matched:
        ids = [", ".join(repr(_label(key)) for key in list(exams)[:3]) for exams in (ours, theirs)]
        raise InputError(f"No exam is in both tables. The scores start with {ids[0]}; the grades with {ids[1]}.")
    return {key: matched[key] for key in ours if key in matched}


def _label(key: Key) -> str:
    return " ".join(filter(None, key))


def bones_of(exams: Exams) -> list[str]:
    """The wrist's bones in their standard order, then any others."""
    found = dict.fromkeys(bone for exam in exams.values() for bone in exam.values if bone != TOTAL)
    return [*filter(found.__contains__, STANDARD), *(bone for bone in found if bone not in STANDARD)]


def _stated(exam: Exam | None, bone: str) -> dict[str, float]:
    return {name: value for name, value in exam.values.get(bone, {}).items() if value is not None} if exam else {}


def pair_values(ours: Exams, grades: Exams, theirs: Exams, bones: Sequence[str]) -> tuple[list[Pair], list[Row]]:
    """The pairs, and what was left out with its reason."""
    matched = match_exams(ours, theirs)
    pairs = []
    left_out: list[Row] = [
        {"id": _label(key), "bone": "", "reason": reason}
        for exams, used, reason in ((ours, set(matched), "not graded"), (theirs, set(matched.values()), "not scored"))
        for key in exams
        if key not in used
    ]
    ids_repeat = len({key.name for key in ours}) < len(ours)
    for key, their_key in matched.items():
        own, other, name = ours[key], theirs[their_key], _label(key) if ids_repeat else key.name
        subject, cohort = own.subject or other.subject or key.name, other.cohort or own.cohort
        for bone in bones:
            percent, readers, grade = _stated(own, bone), _stated(other, bone), _stated(grades.get(key), bone)
            if percent and readers:
                means = fmean(percent.values()), fmean(readers.values())
                pairs.append(Pair(name, subject, cohort, bone, *means, grade.get(""), readers))
            elif bone != TOTAL:
                cause = own.reasons.get(bone) or own.reasons.get(TOTAL)
                reason = "not graded" if percent else f"not scored: {cause}" if cause else "not scored"
                left_out.append({"id": name, "bone": bone, "reason": reason})
    return pairs, left_out
