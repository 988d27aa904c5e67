"""`arthroquant register`."""

import argparse
from pathlib import Path

from arthroquant.cli.options import IMAGE_HELP, Commands, add_command, parameters_of, progress_of, show
from arthroquant.errors import InputError
from arthroquant.registration.parameters import RegistrationParameters


def add_commands(commands: Commands) -> None:
    command = add_command(commands, "register", run_register, RegistrationParameters)
    command.add_argument("fixed", metavar="FIXED", help=IMAGE_HELP)
    command.add_argument("moving", metavar="MOVING", help=IMAGE_HELP)
    command.add_argument("--out", required=True, type=Path, metavar="FILE.tfm", help="maps fixed to moving points")
    command.add_argument("--fixed-mask", metavar="LABELS", help="only these voxels of the fixed scan count")
    command.add_argument("--moving-mask", metavar="LABELS", help="only these voxels of the moving scan count")
    command.add_argument("--mirror", action="store_true", help="the joints are of opposite sides")
    command.add_argument("--resampled", type=Path, metavar="FILE", help="also write the moving scan on the fixed grid")


def run_register(options: argparse.Namespace) -> None:
    """Align two scans, and write an ITK transform."""
    from arthroquant.imaging.io import load_scan, write_volume
    from arthroquant.registration.engine import register
    from arthroquant.study.folder import result_file

    if options.out.suffix not in (".tfm", ".h5", ".txt"):
        raise InputError(f"The transform's file must end in .tfm or .h5; found {options.out.name}.")
    if options.resampled and not options.resampled.name.endswith((".nrrd", ".nii", ".nii.gz", ".mha")):
        raise InputError(
            f"The resampled scan's file must end in .nrrd, .nii.gz or .mha; found {options.resampled.name}."
        )
    if options.resampled and options.resampled.exists():
        raise InputError(f"The file {options.resampled} exists already. Choose a new name.")
    progress_of(options)(0.0, "Registering")
    masks = {"fixed_mask": options.fixed_mask, "moving_mask": options.moving_mask}
    result = register(
        options.fixed, options.moving, parameters_of(options, RegistrationParameters), mirror=options.mirror, **masks
    )
    with result_file(options.out) as path:
        result.moving_from_fixed.write(path)
        if options.resampled:
            with result_file(options.resampled) as image_path:
                write_volume(
                    result.moving_from_fixed.resample(load_scan(options.moving), load_scan(options.fixed).grid),
                    image_path,
                )
    progress_of(options)(1.0, f"Quality {result.quality:.2f}")
    show(options, [{"quality": result.quality, "overlap": result.overlap, "metric": result.metric}])
