"""What all commands share: options derived from a parameter record, progress, and printing a table."""

import argparse
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from arthroquant.parameters import Parameters
from arthroquant.progress import Progress, silent

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]
Handler = Callable[[argparse.Namespace], None]

IMAGE_HELP = "a file or a DICOM folder"
LINE_WIDTH = 79


def add_group(commands: Commands, name: str, summary: str) -> Commands:
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(required=True, metavar="COMMAND")


def add_command(
    commands: Commands, name: str, run: Handler, record: type[Parameters] | None = None, *, summary: str | None = None
) -> argparse.ArgumentParser:
    """A command described by its handler's docstring, with an option for each parameter of `record`."""
    summary = summary or run.__doc__
    command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    command.set_defaults(run=run)
    command.add_argument(
        "--progress", choices=("auto", "json", "none"), default="auto", help="json writes lines to standard output"
    )
    if record is None:
        return command
    group = command.add_argument_group("parameters")
    group.add_argument("--params", type=Path, metavar="FILE", help="a JSON file of parameters; options override it")
    add_options(group, record)
    return command


def add_options(group: argparse._ArgumentGroup, record: type[Parameters]) -> None:
    for field, declared in record.declarations().items():
        kind: dict[str, Any] = {"type": type(declared.default), "choices": declared.choices or None}
        if isinstance(declared.default, bool):
            kind = {"action": argparse.BooleanOptionalAction}
        elif not declared.choices:
            kind["metavar"] = "TEXT" if isinstance(declared.default, str) else "N"
        default = f"Default: {declared.default} {declared.unit}" if declared.default != "" else ""
        text = f"{declared.help} {default}".strip().replace("%", "%%")
        group.add_argument("--" + field.replace("_", "-"), help=text, **kind)


def given_values(options: argparse.Namespace, record: type[Parameters]) -> dict[str, Any]:
    return {name: value for name in record.declarations() if (value := getattr(options, name)) is not None}


def parameters_of[Record: Parameters](options: argparse.Namespace, record: type[Record]) -> Record:
    from arthroquant.study.folder import read_json

    stored = read_json(options.params, "the parameter file") if options.params else {}
    return record.from_dict(stored | given_values(options, record))


def progress_of(options: argparse.Namespace) -> Progress:
    if options.progress == "json":
        return lambda fraction, step: print(json.dumps({"fraction": round(fraction, 3), "step": step}), flush=True)
    if options.progress == "auto" and sys.stderr.isatty():
        return _draw_bar
    return silent


def _draw_bar(fraction: float, step: str) -> None:
    line = f"[{'#' * round(20 * fraction):<20}] {fraction:4.0%} {step}"
    print(line[:LINE_WIDTH].ljust(LINE_WIDTH), end="\r", file=sys.stderr, flush=True)


def show(options: argparse.Namespace, rows: Sequence[Mapping[str, Any]] = (), note: str = "") -> None:
    """Print a short table and a closing line, unless standard output carries JSON."""
    from arthroquant.study.tables import cell_text

    if options.progress == "json":
        return
    if sys.stderr.isatty():
        print(" " * LINE_WIDTH, end="\r", file=sys.stderr, flush=True)
    if rows:
        lines = [
            list(rows[0]),
            *(
                [cell_text(round(cell, 2) if isinstance(cell, float) else cell) for cell in row.values()]
                for row in rows
            ),
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    if note:
        print(note)
