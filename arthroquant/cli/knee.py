"""`arthroquant knee ...`."""

import argparse
from pathlib import Path

from arthroquant.cli.batch import add_batch_options, batch_options_of, show_study
from arthroquant.cli.knee_measure import add_measure
from arthroquant.cli.options import Commands, add_command, add_group, parameters_of, progress_of, show
from arthroquant.errors import InputError
from arthroquant.knee.parameters import KneeParameters


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "knee", "Biomarkers of knee osteoarthritis.")
    add_measure(group)

    command = add_command(group, "train", run_train, KneeParameters)
    command.add_argument("cohort", metavar="COHORT.csv")
    command.add_argument("--reference", metavar="ID", help="the knee to start from; only its labels, if any, are read")
    command.add_argument("--scheme", metavar="NAME", help="what the labels' values mean, unless they have names")
    command.add_argument("--seeds", metavar="LABELS", help="marks in the reference's cartilage, to grow it from")
    command.add_argument("--measures", metavar="TABLE.csv", help="more columns, joined by id; as from knee measure")
    for name, text in (
        ("sequences", "image columns, the reference sequence first; by default all"),
        ("outcomes", "numeric columns to regress on the images"),
        ("covariates", "columns such as age, sex and BMI, for a baseline without images"),
    ):
        command.add_argument(f"--{name}", action="extend", nargs="+", default=[], metavar="COLUMN", help=text)
    command.add_argument("--out", required=True, type=Path, metavar="MODEL")

    command = add_command(group, "score", run_score)
    command.add_argument("--model", required=True, metavar="MODEL")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("cohort", nargs="?", metavar="COHORT.csv")
    source.add_argument("--scan", action="extend", nargs="+", metavar="NAME=IMAGE", help="one knee's scan, by sequence")
    command.add_argument("--side", help="left or right, with --scan")
    command.add_argument("--id", default="knee", help="the knee's name in the result, with --scan")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")
    add_batch_options(command)


def run_train(options: argparse.Namespace) -> None:
    """Learn KL grades from a cohort, and validate the model on knees that it has not seen."""
    from arthroquant.knee.model import ANALYSIS
    from arthroquant.knee.train import train_knee_model
    from arthroquant.study.folder import check_destination

    parameters = parameters_of(options, KneeParameters)
    check_destination(options.out, ANALYSIS)
    names = ("reference", "scheme", "seeds", "sequences", "covariates", "outcomes", "measures")
    given = {name: getattr(options, name) for name in names}
    model = train_knee_model(options.cohort, parameters, progress=progress_of(options), **given)
    model.save(options.out)
    metrics, rows = model.metrics, []
    for least in range(1, 5):
        entry = metrics[f"kl{least}"]
        low, high = entry.get("auc_interval", (None, None))
        figures = {"held_out": entry.get("auc"), "low": low, "high": high, "reason": entry.get("reason")}
        rows.append({"figure": f"AUC, KL {least} and above"} | figures)
    for name, entry in metrics.get("outcomes", {}).items():
        figures = {"held_out": entry["r2"], "low": entry["r2_low"], "high": entry["r2_high"], "reason": None}
        rows.append({"figure": f"R2, {name}"} | figures)
    left_out = "".join(f"Left out {name}: {reason}\n" for name, reason in metrics["left_out"].items())
    show(options, rows, f"{left_out}Wrote a model of {metrics['knees']} knees. See {options.out / 'report.html'}")


def run_score(options: argparse.Namespace) -> None:
    """Score one knee, or a table of knees, against a model."""
    from arthroquant.imaging.sides import Side
    from arthroquant.knee.model import KneeModel
    from arthroquant.knee.score import ANALYSIS, score_knee
    from arthroquant.study.cohort import Case
    from arthroquant.study.folder import check_destination

    progress = progress_of(options)
    progress(0.0, "Reading the model")
    if options.cohort:
        from arthroquant.knee.batch import score_knees

        if options.side:
            raise InputError("--side goes with --scan. A table gives each knee's side in its side column.")
        batch = batch_options_of(options)
        show_study(options, score_knees(options.cohort, options.out, options.model, options=batch, progress=progress))
        return
    check_destination(options.out, ANALYSIS)
    model = KneeModel.load(options.model)
    if not all("=" in entry for entry in options.scan):
        raise InputError(f"Name the scan's sequence, as in --scan {model.sequences[0]}=IMAGE.")
    images = {name.lower(): path for name, path in (entry.split("=", 1) for entry in options.scan)}
    progress(0.2, "Aligning the knee")
    result = score_knee(model, Case(options.id, images, Side.parse(options.side) if options.side else None))
    progress(0.7, "Writing the result")
    result.save(options.out)
    show(options, [result.row], f"Check the overlay in {options.out / 'report.html'}")
