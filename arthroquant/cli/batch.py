"""`arthroquant wrist batch`, `arthroquant review ...`, and what every batch command shares."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from arthroquant.cli.options import (
    Commands,
    add_command,
    add_group,
    add_options,
    given_values,
    parameters_of,
    progress_of,
    show,
)
from arthroquant.errors import InputError
from arthroquant.study.parameters import BatchOptions
from arthroquant.wrist.parameters import WristParameters

if TYPE_CHECKING:
    from arthroquant.study.store import Study

MOST_FAILURES_SHOWN = 20
DECISIONS = {
    "accept": "Approve a case's result.",
    "exclude": "Leave a case's values out of the scores.",
    "revert": "Go back to a case's automatic result.",
}


def add_batch_options(command: argparse.ArgumentParser) -> None:
    add_options(command.add_argument_group("for a cohort table"), BatchOptions)


def batch_options_of(options: argparse.Namespace) -> BatchOptions:
    return BatchOptions.from_dict(given_values(options, BatchOptions))


def show_study(options: argparse.Namespace, study: "Study") -> None:
    """Name the cases that have no scores. If none has any, the command fails."""
    from arthroquant.study.summary import standings

    cases = standings(study)
    failed = [
        {"id": case.state.id, "status": case.outcome.status, "reason": case.outcome.reason}
        for case in cases
        if case.outcome.status != "done"
    ]
    if len(failed) == len(cases):
        raise InputError(f"No case has scores; status.csv says why. {failed[0]['id']}: {failed[0]['reason']}")
    note = f"Scored {len(cases) - len(failed)} of {len(cases)} cases. Check {options.out / 'report.html'}"
    show(options, failed[:MOST_FAILURES_SHOWN], note)


def add_wrist_batch(group: Commands) -> None:
    command = add_command(group, "batch", run_wrist_batch, WristParameters)
    command.add_argument("cohort", metavar="COHORT.csv", help="id, t1, post; optionally side, subject, visit, labels")
    command.add_argument("--atlas", metavar="DIR", help="an atlas set")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")
    add_batch_options(command)


def run_wrist_batch(options: argparse.Namespace) -> None:
    """Score a table of wrists. Run it again to resume."""
    from arthroquant.wrist.batch import score_wrists

    study = score_wrists(
        options.cohort,
        options.out,
        parameters_of(options, WristParameters),
        atlas=options.atlas,
        options=batch_options_of(options),
        progress=progress_of(options),
    )
    show_study(options, study)


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "review", "Accept, correct or exclude the cases of a study.")
    parsers = {name: add_command(group, name, run_decision, summary=text) for name, text in DECISIONS.items()}
    parsers["correct"] = add_command(group, "correct", run_correct)
    for name, command in parsers.items():
        command.set_defaults(decision=name)
        command.add_argument("study", type=Path, metavar="STUDY", help="the output folder of a batch")
        command.add_argument("id", metavar="ID")
        command.add_argument("--reviewer", required=True, metavar="NAME")
        command.add_argument("--note", default="", metavar="TEXT")
        command.add_argument("--blind", action="store_true", help="record that visit and scores were not seen")
    parsers["correct"].add_argument("--labels", required=True, metavar="LABELS", help="the corrected segmentation")
    parsers["correct"].add_argument("--cohort", required=True, metavar="COHORT.csv", help="the study's table")


def run_decision(options: argparse.Namespace) -> None:
    from arthroquant.study.review import Review

    getattr(Review(options.study, options.reviewer, blind=options.blind), options.decision)(options.id, options.note)
    show(options, note=f"Recorded in {options.study / 'decisions.csv'}")


def run_correct(options: argparse.Namespace) -> None:
    """Score a corrected segmentation in place of the automatic one. Both are kept."""
    from arthroquant.knee.batch import review_knees
    from arthroquant.study.store import Study
    from arthroquant.wrist.batch import WristAnalysis, review_wrists

    progress_of(options)(0.1, "Scoring the correction")
    opened = review_wrists if Study.open(options.study).analysis == WristAnalysis.name else review_knees
    review = opened(options.cohort, options.study, options.reviewer, blind=options.blind)
    review.correct(options.id, options.labels, options.note)
    show(options, note=f"Recorded in {options.study / 'decisions.csv'}")
