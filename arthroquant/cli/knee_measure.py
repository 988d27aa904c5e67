"""`arthroquant knee measure`."""

import argparse
from pathlib import Path

from arthroquant.cli.batch import add_batch_options, batch_options_of, show_study
from arthroquant.cli.options import Commands, add_command, parameters_of, progress_of, show
from arthroquant.errors import InputError
from arthroquant.knee.morphometry.parameters import MeasureParameters

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")


def add_measure(group: Commands) -> None:
    command = add_command(group, "measure", run_measure, MeasureParameters)
    command.add_argument("labels", metavar="LABELS", help="a segmentation, or a cohort table with a labels column")
    command.add_argument("--scheme", metavar="NAME", help="what the labels' values mean, unless they have names")
    command.add_argument("--side", help="left or right; a table has it in its side column")
    command.add_argument(
        "--baseline", metavar="LABELS", help="an earlier visit: its regions are used, and change added"
    )
    command.add_argument("--id", help="the knee's name in the result")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")
    add_batch_options(command)


def run_measure(options: argparse.Namespace) -> None:
    """Measure the volume, area and thickness of cartilage in a segmentation, or in a table of them."""
    from arthroquant.knee.morphometry.measure import ANALYSIS, measure_knee
    from arthroquant.knee.morphometry.names import PLATES
    from arthroquant.study.folder import check_destination

    parameters, progress = parameters_of(options, MeasureParameters), progress_of(options)
    if options.labels.lower().endswith(TABLE_ENDINGS):
        from arthroquant.knee.batch import measure_knees

        if options.side or options.baseline or options.id:
            raise InputError("--side, --baseline and --id are for one knee. A table has side, subject, visit and id.")
        batch = batch_options_of(options)
        study = measure_knees(
            options.labels, options.out, parameters, scheme=options.scheme, options=batch, progress=progress
        )
        show_study(options, study)
        return
    check_destination(options.out, ANALYSIS)
    baseline = None
    if options.baseline:
        progress(0.0, "Measuring the baseline")
        try:
            baseline = measure_knee(options.baseline, options.side, parameters, scheme=options.scheme)
        except InputError as error:
            raise InputError(f"Cannot measure the baseline. {error}") from error
    progress(0.4 if baseline else 0.0, "Measuring the cartilage")
    result = measure_knee(options.labels, options.side, parameters, scheme=options.scheme, baseline=baseline)
    progress(0.8, "Writing the result")
    result.save(options.out, options.id or "knee")
    shown = ("VC", "tAB", "dAB", "ThCtAB_aMe", "ThCcAB_aMe", *(["ThCtAB_aMe_change"] if baseline else []))
    plates = [{"plate": plate, **{name: result.figures[plate][name] for name in shown}} for plate in PLATES]
    show(options, plates, f"Check the thickness map in {options.out / 'report.html'}")
