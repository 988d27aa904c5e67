"""`arthroquant demo`: both analyses, on scans that it simulates."""

import argparse
import shlex
from pathlib import Path

from arthroquant.cli.options import Commands, add_command, show

ANALYSIS = "demo"


def add_commands(commands: Commands) -> None:
    command = add_command(commands, "demo", run_demo)
    command.add_argument(
        "--out", type=Path, default=Path("arthroquant-demo"), metavar="DIR", help="default: %(default)s"
    )


def run_demo(options: argparse.Namespace) -> None:
    """Run both analyses on simulated scans."""
    import contextlib

    from arthroquant.cli.main import parser
    from arthroquant.imaging.io import write_volume
    from arthroquant.knee.example import example_knee, write_example_cohort
    from arthroquant.study.folder import Run, result_folder
    from arthroquant.wrist.example import EXAMPLE_EDEMA, example_wrist

    def run(line: str) -> None:
        show(options, note=f"\n$ arthroquant {line}")
        step = parser().parse_args([*shlex.split(line), "--progress", options.progress])
        step.run(step)

    with result_folder(options.out, Run(ANALYSIS)) as folder, contextlib.chdir(folder):
        show(options, note=f"Simulating scans. The commands below run in {options.out}.")
        inputs = Path("inputs")
        inputs.mkdir()
        wrist = example_wrist(0, EXAMPLE_EDEMA)
        write_volume(wrist.t1, inputs / "t1.nrrd")
        write_volume(wrist.post, inputs / "post.nrrd")
        write_example_cohort(inputs / "knees")
        write_volume(example_knee(999, kl=3).scan, inputs / "new-knee.nrrd")

        run("wrist score --t1 inputs/t1.nrrd --post inputs/post.nrrd --out wrist")
        drawn = ", ".join(f"{bone} {percent:.0f}%" for bone, percent in wrist.edema_percent.items() if percent)
        show(options, note=f"The edema that was drawn: {drawn}.")
        run("knee train inputs/knees/cohort.csv --out knee-model")
        run("knee score --model knee-model --scan dess=inputs/new-knee.nrrd --side right --out knee")
        show(options, note=f"This knee was drawn with KL grade 3.\n\nEverything is in {options.out}.")
