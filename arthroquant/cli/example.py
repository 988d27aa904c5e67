"""`arthroquant example ...`: the Slicer modules' example data."""

import argparse
from pathlib import Path

from arthroquant.cli.options import Commands, add_command, add_group, progress_of

KNEES = 40  # Ten of each grade: the fewest that give a probability at three thresholds.


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "example", "Write simulated scans to try things on.")
    for joint, write in (("wrist", write_wrist), ("knee", write_knee)):
        add_command(group, joint, write).add_argument("--out", required=True, type=Path, metavar="DIR")


def write_wrist(options: argparse.Namespace) -> None:
    """A right wrist with edema in three bones."""
    from arthroquant.imaging.io import write_volume
    from arthroquant.study.folder import Run, result_folder
    from arthroquant.wrist.example import EXAMPLE_EDEMA, example_wrist

    progress_of(options)(0.2, "Simulating a wrist")
    wrist = example_wrist(0, EXAMPLE_EDEMA)
    with result_folder(options.out, Run("wrist example")) as folder:
        write_volume(wrist.t1, folder / "t1.nrrd", compress=False)
        write_volume(wrist.post, folder / "post.nrrd", compress=False)


def write_knee(options: argparse.Namespace) -> None:
    """A cohort to train on, and two right knees that are not in it."""
    from arthroquant.imaging.io import write_volume
    from arthroquant.imaging.labels import write_labels
    from arthroquant.knee.example import example_knee, write_example_cohort
    from arthroquant.study.folder import Run, result_folder

    progress_of(options)(0.2, f"Simulating {KNEES} knees")
    with result_folder(options.out, Run("knee example")) as folder:
        for name, seed, kl in (("patient", 999, 3), ("healthy", 998, 0)):
            knee = example_knee(seed, kl)
            write_volume(knee.scan, folder / f"{name}.nrrd")
            write_labels(knee.tissues, folder / f"{name}.seg.nrrd")
        write_example_cohort(folder / "cohort", KNEES)
