"""Measuring a table of knees, each later visit in the regions of its first."""

import io
import re
from collections.abc import Sequence

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.knee.morphometry.measure import ANALYSIS, LAYOUT, Morphometry, measure_knee
from arthroquant.knee.morphometry.parameters import MeasureParameters
from arthroquant.knee.schemes import check_scheme
from arthroquant.parallel import iterate_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.study.cohort import Case, read_cohort, refuse_faults
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import MISSING, Cell, Row, write_table

SUMMARY = ("id", "MT_ThCtAB_aMe", "cMF_ThCtAB_aMe", "LT_ThCtAB_aMe", "cLF_ThCtAB_aMe", "map", "reason")


def measure_cohort(
    cohort: PathLike,
    out: PathLike,
    parameters: MeasureParameters | None = None,
    *,
    scheme: str | None = None,
    progress: Progress = silent,
) -> list[Row]:
    """Measure every knee of a table into one `measures.csv`. A knee that cannot be measured gets a reason."""
    parameters = parameters or MeasureParameters()
    check_scheme(scheme)
    cases = read_cohort(cohort, ["labels"])
    knees = _knees(cases, f"the cohort table ({cohort})")
    numbers = {case.id: number for number, case in enumerate(cases, 1)}
    rows: dict[str, dict[str, Cell]] = {}
    fingerprints: dict[str, str] = {}
    refused: dict[str, str] = {}
    pictures: dict[str, io.BytesIO] = {}

    def measure(visits: Sequence[Case]) -> None:
        first: Morphometry | None = None
        for case in visits:
            row = rows[case.id] = {"id": case.id}
            row |= {name: case.cells[name] for name in ("subject", "visit") if name in case.cells} | {"side": case.side}
            try:
                if case is not visits[0] and not first:
                    raise InputError(f"Its baseline, {visits[0].id}, was not measured.")
                result = measure_knee(case.labels or "", case.side, parameters, scheme=scheme, baseline=first)
            except InputError as error:
                refused[case.id] = str(error).replace(f" ({case.labels})", "")  # A path may hold a patient's name.
                continue
            picture = f"maps/{numbers[case.id]:05d}.png"
            result.thickness_map().quantize(method=2).save(pictures.setdefault(picture, io.BytesIO()), "PNG")
            row |= result.columns | ({"baseline": visits[0].id} if first else {}) | {"map": picture}
            fingerprints[f"labels {case.id}"], first = result.fingerprint, first or result

    with serial_blas():
        for done, _ in enumerate(iterate_threads(measure, knees), 1):
            progress(done / len(knees), f"Measuring knees ({done} of {len(knees)})")
    if len(refused) == len(cases):
        raise InputError(f"No knee could be measured. {cases[0].id}: {refused[cases[0].id]}")
    checks = {"not measured": [case.id for case in cases if case.id in refused]}
    with result_folder(out, Run(ANALYSIS, parameters.to_dict(), dict(sorted(fingerprints.items())), checks)) as folder:
        (folder / "maps").mkdir()
        for name, picture in pictures.items():
            (folder / name).write_bytes(picture.getvalue())
        # Every row has every column, so that their order does not depend on which knee comes first.
        longest = max(rows.values(), key=len)
        blank = dict.fromkeys(longest)
        table: list[Row] = [blank | rows[case.id] | {"reason": refused.get(case.id, "")} for case in cases]
        write_table(table, folder / "measures.csv")
        report = Report(f"Cartilage of {len(cases)} knees")
        report.paragraph(f"Mean thickness in mm. Check each knee's map. {LAYOUT}")
        report.table([{name: row[name] for name in SUMMARY} for row in table])
        report.values("Parameters", parameters.to_dict())
        report.write(folder / "report.html")
    return table


def _knees(cases: Sequence[Case], role: str) -> list[list[Case]]:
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
