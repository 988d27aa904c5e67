"""`arthroquant dicom list` and `arthroquant cohort ...`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arthroquant.cli.options import Commands, add_command, add_group, progress_of, show
from arthroquant.errors import InputError


def add_commands(commands: Commands) -> None:
    command = add_command(add_group(commands, "dicom", "Look into DICOM folders."), "list", run_list)
    command.add_argument("folder", type=Path, metavar="FOLDER")

    group = add_group(commands, "cohort", "Make and check cohort tables.")
    command = add_command(group, "draft", run_draft)
    command.add_argument("tree", type=Path, metavar="FOLDER")
    command.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=PATTERN",
        help="an image column, and text in its series' description (* stands for any); by default, every series",
    )
    command.add_argument("--out", required=True, type=Path, metavar="COHORT.csv")

    command = add_command(group, "grades", run_grades)
    command.add_argument("cohort", type=Path, metavar="COHORT.csv")
    command.add_argument("tables", nargs="+", metavar="GRADES", help="OAI's tables of X-ray readings")
    command.add_argument("--out", required=True, type=Path, metavar="GRADED.csv", help="beside the cohort table")

    command = add_command(group, "check", run_check)
    command.add_argument("cohort", type=Path, metavar="COHORT.csv")


def run_list(options: argparse.Namespace) -> None:
    """List the series in a folder and its subfolders."""
    from arthroquant.imaging.series import find_stacks

    if not options.folder.exists():
        raise InputError(f"There is no folder {options.folder}.")
    stacks = find_stacks(options.folder, f"the folder ({options.folder})")
    example = next((stack for stack in stacks if not stack.no_volume), stacks[0])
    show(options, [stack.summary() for stack in stacks], f"Give one as {options.folder / ('#' + example.label)}")


def run_draft(options: argparse.Namespace) -> None:
    """Draft a cohort table from a tree of DICOM files."""
    from arthroquant.study.draft import draft_cohort

    _refuse_existing(options.out)
    columns = dict(column.partition("=")[::2] for column in options.column)
    if len(columns) < len(options.column) or not all([*columns, *columns.values()]):
        raise InputError("Give each --column as NAME=PATTERN, with a name of its own.")
    rows, skipped = draft_cohort(options.tree, options.out, columns, progress_of(options))
    _write(rows, options.out)
    closing = f"Wrote {len(rows)} rows to {options.out}; {sum(bool(row['note']) for row in rows)} have a note to read."
    show(options, note="\n".join([*(f"Passed over: {line}" for line in skipped), closing]))


def run_grades(options: argparse.Namespace) -> None:
    """Add OAI's KL grades to a cohort table, by person, side and visit."""
    from arthroquant.study.oai import join_grades

    _refuse_existing(options.out)
    if options.out.resolve().parent != options.cohort.resolve().parent:
        raise InputError("Put --out in the cohort table's folder: its paths are relative to that.")
    rows = join_grades(options.cohort, options.tables)
    _write(rows, options.out)
    graded = sum(not row["kl_note"] for row in rows)
    show(options, note=f"Graded {graded} of {len(rows)} knees in {options.out}; kl_note explains any others.")


def run_check(options: argparse.Namespace) -> None:
    """Check a cohort table, and show how it is read."""
    from arthroquant.study.cohort import read_cohort

    rows = [
        {"id": case.id, "subject": case.subject, "side": case.side, "kl": case.kl, **case.images, "labels": case.labels}
        for case in read_cohort(options.cohort)
    ]
    show(options, rows, f"{len(rows)} cases, and no fault.")


def _refuse_existing(out: Path) -> None:
    if out.exists():
        raise InputError(f"{out} exists, and is kept. Choose a new name.")


def _write(rows: Sequence[Mapping[str, Any]], out: Path) -> None:
    from arthroquant.study.folder import result_file
    from arthroquant.study.tables import write_table

    with result_file(out) as draft:
        write_table(rows, draft)
