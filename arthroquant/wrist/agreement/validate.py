"""Compare a study's edema scores with readers' RAMRIS grades."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.progress import Progress, silent
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.tables import Row, write_table
from arthroquant.wrist.agreement.figures import agreement, between_raters, by_grade, exam_means, grouped, summary
from arthroquant.wrist.agreement.headings import TOTAL, parse_heading, plain
from arthroquant.wrist.agreement.pairs import Pair, bones_of, pair_values, with_cohort
from arthroquant.wrist.agreement.reading import read_ramris, read_scores
from arthroquant.wrist.agreement.report import agreement_report

ANALYSIS = "wrist validate"


@dataclass(frozen=True)
class Agreement:
    tables: dict[str, list[Row]]
    """By the name of their file, without `.csv`. A table with no rows is absent."""
    exams: list[Pair]
    bones: list[Pair]
    notes: list[str]
    """What was compared, and what was left out."""
    run: Run

    def save(self, out: PathLike) -> None:
        with result_folder(out, self.run) as folder:
            for name, rows in self.tables.items():
                write_table(rows, folder / f"{name}.csv")
            agreement_report(self.tables, self.exams, self.bones, self.notes).write(folder / "report.html")


def validate_scores(
    scores: PathLike,
    ramris: PathLike,
    *,
    cohort: PathLike | None = None,
    bones: Sequence[str] = (),
    progress: Progress = silent,
) -> Agreement:
    """Agreement per patient and per bone, over `bones` or else all that both tables have.

    `cohort` is the study's cohort table, for the subject, visit, side and cohort of each id.
    """
    progress(0.0, "Reading the tables")
    ours, grades = read_scores(scores)
    if cohort is not None:
        ours, grades = with_cohort(ours, cohort), with_cohort(grades, cohort)
    theirs, columns = read_ramris(ramris, bones_of(ours))
    names = _chosen_bones(bones, bones_of(ours), bones_of(theirs))
    pairs, left_out = pair_values(ours, grades, theirs, names if bones else [*names, TOTAL])
    if not pairs:
        raise InputError(
            f"Nothing has both a score and a grade. Scored: {', '.join(bones_of(ours)) or 'no bone'}. "
            f"Graded: {', '.join(bones_of(theirs)) or 'no bone'}."
        )
    totals, pairs = [pair for pair in pairs if pair.bone == TOTAL], [pair for pair in pairs if pair.bone != TOTAL]
    means, found = exam_means(pairs), grouped(pairs, lambda pair: pair.bone)
    per_bone = {name: found[name] for name in names if name in found}
    levels = {"patient": means, "patient, stated totals": totals, "bone": pairs}
    figures = []
    for number, (level, chosen) in enumerate(every := [*levels.items(), *per_bone.items()]):
        progress(0.1 + 0.7 * number / len(every), "Resampling patients")
        figures += [agreement(level, chosen)] if chosen else []
    exams = means or totals
    cohorts = grouped(exams, lambda pair: pair.cohort or "not stated") if any(pair.cohort for pair in exams) else {}
    tables: dict[str, list[Row]] = {
        "agreement": figures,
        "by_cohort": [{"cohort": name, **summary(chosen)} for name, chosen in cohorts.items()],
        "by_bone": [
            {"bone": name, **summary(chosen)} for name, chosen in (per_bone | {"all": pairs}).items() if chosen
        ],
        "by_grade": [{"ramris": float(name), **summary(chosen)} for name, chosen in by_grade(pairs).items()],
        "raters": between_raters(pairs),
        "pairs": [{k: v for k, v in vars(pair).items() if k != "readers"} for pair in (*pairs, *means, *totals)],
        "left_out": left_out,
    }
    notes = _notes(columns, list(per_bone), [*bones_of(ours), *bones_of(theirs)], pairs, means, left_out)
    paths = {"scores": scores, "ramris": ramris} | ({} if cohort is None else {"cohort": cohort})
    inputs = {name: hashlib.sha256(Path(path).read_bytes()).hexdigest() for name, path in paths.items()}
    run = Run(ANALYSIS, {"bones": list(per_bone)}, inputs, {"notes": notes})
    return Agreement({name: rows for name, rows in tables.items() if rows}, exams, pairs, notes, run)


def _chosen_bones(asked: Sequence[str], ours: list[str], theirs: list[str]) -> list[str]:
    common = [bone for bone in ours if bone in theirs]
    wanted = [plain(name) if plain(name) in common else parse_heading(name).bone or name for name in asked]
    if unknown := [name for name in wanted if name not in common]:
        raise InputError(f"The bone {unknown[0]!r} is not in both tables. These are: {', '.join(common) or 'none'}.")
    return [bone for bone in common if bone in wanted or not asked]


def _notes(
    columns: list[str], compared: list[str], named: list[str], pairs: list[Pair], means: list[Pair], left_out: list[Row]
) -> list[str]:
    notes = [f"Grades were read from the columns {', '.join(columns)}."]
    if others := [bone for bone in dict.fromkeys(named) if bone not in compared]:
        notes.append(f"Not compared: {', '.join(others)}.")
    if left_out:
        exams = sum(not row["bone"] for row in left_out)
        notes.append(f"Left out, for want of a score or a grade: {exams} exams and {len(left_out) - exams} bones.")
    if incomplete := len({pair.id for pair in pairs}) - len(means):
        notes.append(f"Exams that lack a bone, and so have no mean per patient: {incomplete}.")
    if pairs and all(pair.subject == pair.id for pair in pairs):
        notes.append("Each exam counts as a patient. If some are of one person, give a subject column.")
    return notes
