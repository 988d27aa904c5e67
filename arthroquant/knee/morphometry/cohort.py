"""Which rows of a table are visits of one knee, and in what order."""

import re
from collections.abc import Sequence

from arthroquant.study.cohort import Case, refuse_faults
from arthroquant.study.tables import MISSING


def visits_by_knee(cases: Sequence[Case], role: str) -> list[list[Case]]:
    """The visits of each knee, in order. Rows without a subject or a visit stand alone."""
    knees: dict[object, list[Case]] = {}
    for case in cases:
        has_visit = case.subject and case.cells.get("visit", "").lower() not in MISSING
        knees.setdefault((case.subject, case.side) if has_visit else case.id, []).append(case)
    faults = [f"{case.id}: the side is missing" for case in cases if not case.side]
    for visits in knees.values():
        if len(visits) > 1:
            times = {case.id: _time(case.cells["visit"]) for case in visits}
            kinds = {time and time[0] for time in times.values()}
            if None in kinds or len(kinds) > 1 or len(set(times.values())) < len(visits):
                found = ", ".join(repr(case.cells["visit"]) for case in visits)
                faults.append(
                    f"subject {visits[0].subject}: the visits of one knee must be different numbers (0, 12), "
                    f"numbers with the same letters (V00, V01) or dates (2024-01-31); found {found}"
                )
            else:
                visits.sort(key=lambda case: times[case.id] or ())
    refuse_faults(faults, role)
    return list(knees.values())


def _time(visit: str) -> tuple[str, float] | None:
    """How a visit is written, and its place in time."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", visit):
        return "date", float(visit.replace("-", ""))
    match = re.fullmatch(r"(\D*?)((?<![\w-])-)?(\d+(?:[.,]\d+)?)(\D*)", visit.lower())
    return match and (f"{match[1]}#{match[4]}", float((match[2] or "") + match[3].replace(",", ".")))
