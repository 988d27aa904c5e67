"""`arthroquant knee ...`."""

import argparse
from pathlib import Path

from arthroquant.cli.knee_measure import add_measure
from arthroquant.cli.options import Commands, add_command, add_group, parameters_of, progress_of, show
from arthroquant.errors import InputError
from arthroquant.knee.parameters import KneeParameters


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "knee", "Biomarkers of knee osteoarthritis.")
    add_measure(group)

    command = add_command(group, "train", run_train, KneeParameters)
    command.add_argument("cohort", metavar="COHORT.csv")
    command.add_argument(
        "--reference", metavar="ID", help="a knee with labels; by default the first of the lowest grade"
    )
    command.add_argument("--scheme", metavar="NAME", help="what the labels' values mean, unless they have names")
    command.add_argument("--out", required=True, type=Path, metavar="MODEL")

    command = add_command(group, "score", run_score)
    command.add_argument("--model", required=True, metavar="MODEL")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("cohort", nargs="?", metavar="COHORT.csv")
    source.add_argument("--scan", action="extend", nargs="+", metavar="NAME=IMAGE", help="one knee's scan, by sequence")
    command.add_argument("--side", help="left or right, with --scan")
    command.add_argument("--id", default="knee", help="the knee's name in the result, with --scan")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")


def run_train(options: argparse.Namespace) -> None:
    """Learn KL grades from a cohort, and validate the model on knees that it has not seen."""
    from arthroquant.knee.model import ANALYSIS
    from arthroquant.knee.train import train_knee_model
    from arthroquant.study.folder import check_destination

    parameters = parameters_of(options, KneeParameters)
    check_destination(options.out, ANALYSIS)
    model = train_knee_model(
        options.cohort, parameters, reference=options.reference, scheme=options.scheme, progress=progress_of(options)
    )
    model.save(options.out)
    entries = {least: model.metrics[f"kl{least}"] for least in range(1, 5)}
    rows = [
        {"kl_at_least": least, "auc": entry.get("auc"), "reason": entry.get("reason")}
        for least, entry in entries.items()
    ]
    left_out = (
        f" Left out, as they did not align: {', '.join(model.metrics['left_out'])}."
        if model.metrics["left_out"]
        else ""
    )
    show(options, rows, f"Wrote a model of {model.metrics['knees']} knees to {options.out}.{left_out}")


def run_score(options: argparse.Namespace) -> None:
    """Score one knee, or a table of knees, against a model."""
    from arthroquant.imaging.sides import Side
    from arthroquant.knee.model import KneeModel
    from arthroquant.knee.score import ANALYSIS, score_cohort, score_knee
    from arthroquant.study.cohort import Case
    from arthroquant.study.folder import check_destination

    check_destination(options.out, ANALYSIS)
    progress = progress_of(options)
    progress(0.0, "Reading the model")
    model = KneeModel.load(options.model)
    if options.cohort:
        if options.side:
            raise InputError("--side goes with --scan. A table gives each knee's side in its side column.")
        rows = score_cohort(model, options.cohort, options.out, progress)
        scored = sum(not row["reason"] for row in rows)
        show(options, note=f"Scored {scored} of {len(rows)} knees into {options.out / 'scores.csv'}")
        return
    if not all("=" in entry for entry in options.scan):
        raise InputError(f"Name the scan's sequence, as in --scan {model.sequence}=IMAGE.")
    images = {name.lower(): path for name, path in (entry.split("=", 1) for entry in options.scan)}
    progress(0.2, "Aligning the knee")
    result = score_knee(model, Case(options.id, images, Side.parse(options.side) if options.side else None))
    progress(0.7, "Writing the result")
    result.save(options.out)
    show(options, [result.row], f"Check the overlay in {options.out / 'report.html'}")
