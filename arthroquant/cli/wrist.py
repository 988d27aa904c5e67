"""`arthroquant wrist ...`."""

import argparse
from pathlib import Path
from typing import Any

from arthroquant.cli.batch import add_wrist_batch
from arthroquant.cli.options import IMAGE_HELP, Commands, add_command, add_group, parameters_of, progress_of, show
from arthroquant.cli.wrist_validate import add_validate
from arthroquant.errors import InputError
from arthroquant.wrist.parameters import WristParameters

VISITS = ("before", "after")


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "wrist", "Carpal bones and their marrow edema.")

    command = add_command(group, "score", run_score, WristParameters)
    command.add_argument("--t1", required=True, metavar="IMAGE", help=IMAGE_HELP)
    command.add_argument(
        "--post", required=True, metavar="IMAGE", help="fat-suppressed: T1 after gadolinium, T2 or STIR"
    )
    command.add_argument("--axial", metavar="IMAGE", help="a second fat-suppressed scan, in another plane")
    source = command.add_mutually_exclusive_group()
    source.add_argument("--atlas", metavar="DIR", help="an atlas set; by default the built-in wrist")
    source.add_argument("--bones", metavar="LABELS", help="score these bones, and segment nothing")
    command.add_argument("--side", help="left or right")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")

    add_validate(group)
    add_wrist_batch(group)

    command = add_command(group, "atlas", run_atlas)
    command.add_argument(
        "--pair", required=True, nargs=2, action="append", metavar=("IMAGE", "LABELS"), help="a T1 scan and its bones"
    )
    command.add_argument("--side", help="left or right")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")

    command = add_command(group, "change", run_change, WristParameters)
    for visit in VISITS:
        command.add_argument(f"--{visit}", required=True, nargs=2, metavar=("T1", "POST"), help="the scans of a visit")
        command.add_argument(f"--bones-{visit}", metavar="LABELS", help="that visit's bones, as corrected")
    command.add_argument("--atlas", metavar="DIR", help="an atlas set; by default the built-in wrist")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")

    command = add_command(group, "evaluate", run_evaluate, WristParameters)
    command.add_argument("atlas", metavar="ATLAS", help="an atlas set")
    command.add_argument(
        "--sweep", nargs="*", metavar="NAME=A,B", help="other parameter values to try; by default those of the thesis"
    )
    command.add_argument("--out", required=True, type=Path, metavar="DIR")


def run_score(options: argparse.Namespace) -> None:
    """Segment one wrist, and measure the edema of each bone."""
    from arthroquant.study.folder import check_destination
    from arthroquant.wrist.files import ANALYSIS, save_result
    from arthroquant.wrist.score import score_wrist

    parameters, progress = parameters_of(options, WristParameters), progress_of(options)
    check_destination(options.out, ANALYSIS)
    result = score_wrist(
        options.t1,
        options.post,
        parameters,
        atlas=options.atlas,
        bones=options.bones,
        side=options.side,
        axial=options.axial,
        progress=progress,
    )
    progress(0.9, "Writing the result")
    save_result(result, options.out)
    show(options, result.rows, f"Check the overlays in {options.out / 'report.html'}")


def run_atlas(options: argparse.Namespace) -> None:
    """Make an atlas set from labelled T1 scans."""
    from arthroquant.wrist.atlas import AtlasSet

    atlas_set = AtlasSet.from_pairs(options.pair, options.side)
    atlas_set.save(options.out)
    bones = ", ".join(segment.key for segment in atlas_set.segments.values())
    show(options, note=f"Wrote {len(atlas_set.atlases)} atlases of {bones} to {options.out}")


def run_change(options: argparse.Namespace) -> None:
    """Measure the change in edema between two visits."""
    from arthroquant.study.folder import check_destination
    from arthroquant.wrist.change import ANALYSIS, wrist_change
    from arthroquant.wrist.score import score_wrist

    parameters, progress = parameters_of(options, WristParameters), progress_of(options)
    check_destination(options.out, ANALYSIS)
    results = []
    for number, visit in enumerate(VISITS):
        progress(0.45 * number, f"Scoring the visit {visit}")
        (t1, post), bones = getattr(options, visit), getattr(options, f"bones_{visit}")
        results.append(score_wrist(t1, post, parameters, atlas=None if bones else options.atlas, bones=bones))
    progress(0.9, "Aligning the visits")
    change = wrist_change(*results)
    change.save(options.out)
    shown = [
        {name: cell for name, cell in row.items() if "percent" in name or name in ("bone", "reason")}
        for row in change.rows
    ]
    show(options, shown, f"Check the overlays in {options.out / 'report.html'}")


def run_evaluate(options: argparse.Namespace) -> None:
    """Measure how well an atlas set segments, leaving one atlas out at a time."""
    from arthroquant.study.folder import check_destination
    from arthroquant.wrist.evaluate import ANALYSIS, THESIS_SWEEP, evaluate_atlases

    check_destination(options.out, ANALYSIS)
    sweep = THESIS_SWEEP if options.sweep == [] else dict(map(_swept, options.sweep or []))
    parameters = parameters_of(options, WristParameters)
    evaluation = evaluate_atlases(options.atlas, parameters, sweep=sweep, progress=progress_of(options))
    evaluation.save(options.out)
    show(options, evaluation.means("setting"), f"The figures per atlas and bone are in {options.out}")


def _swept(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    try:
        kind = type(WristParameters.declarations()[name := name.replace("-", "_")].default)
        return name, [
            {"true": True, "false": False}[each.lower()] if kind is bool else kind(each) for each in values.split(",")
        ]
    except (KeyError, ValueError):
        raise InputError(f"Expected a parameter and values for it, such as stiffness=0.1,1; found {text!r}.") from None
