"""`arthroquant wrist validate`."""

import argparse
from pathlib import Path

from arthroquant.cli.options import Commands, add_command, progress_of, show


def add_validate(group: Commands) -> None:
    command = add_command(group, "validate", run_validate)
    command.add_argument("scores", metavar="SCORES.csv", help="a study's scores")
    command.add_argument("ramris", metavar="RAMRIS.csv", help="the readers' grades: a row or a column per bone")
    command.add_argument("--cohort", metavar="COHORT.csv", help="gives each id its subject, visit, side and cohort")
    command.add_argument("--bone", action="append", default=[], metavar="NAME", help="compare only these bones")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")


def run_validate(options: argparse.Namespace) -> None:
    """Compare a study's edema scores with readers' RAMRIS grades."""
    from arthroquant.study.folder import check_destination
    from arthroquant.wrist.agreement.report import with_intervals
    from arthroquant.wrist.agreement.validate import ANALYSIS, validate_scores

    progress = progress_of(options)
    check_destination(options.out, ANALYSIS)
    result = validate_scores(
        options.scores, options.ramris, cohort=options.cohort, bones=options.bone, progress=progress
    )
    progress(0.8, "Writing the result")
    result.save(options.out)
    notes = "\n".join([*result.notes, f"See the plots in {options.out / 'report.html'}"])
    show(options, with_intervals(result.tables["agreement"]), notes)
