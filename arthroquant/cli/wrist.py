"""`arthroquant wrist ...`."""

import argparse
from pathlib import Path

from arthroquant.cli.batch import add_wrist_batch
from arthroquant.cli.options import IMAGE_HELP, Commands, add_command, add_group, parameters_of, progress_of, show
from arthroquant.cli.wrist_validate import add_validate
from arthroquant.wrist.parameters import WristParameters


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
