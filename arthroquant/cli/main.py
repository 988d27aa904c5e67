"""The `arthroquant` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from arthroquant import __version__
from arthroquant.cli import batch, cohort, demo, example, graph, knee, register, wrist
from arthroquant.errors import InputError

BAD_INPUT, SYSTEM_FAULT, INTERRUPTED = 2, 1, 130


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="arthroquant", description="Turn arthritis MRI into numbers. For research only.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for group in (demo, example, register, wrist, knee, graph, cohort, batch):
        group.add_commands(commands)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if arguments is None:
        # Before numpy loads: our threads use the cores, and BLAS's own would fight them.
        for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
            os.environ.setdefault(name, "1")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a stopped job clears its drafts.
    try:
        options.run(options)
    except (InputError, OSError) as error:
        print(f"arthroquant: {error}", file=sys.stderr)
        return (
            BAD_INPUT
            if isinstance(error, InputError | PermissionError | NotADirectoryError | FileExistsError)
            else SYSTEM_FAULT
        )
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
