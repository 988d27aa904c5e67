"""`arthroquant graph ...`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from arthroquant.cli.options import Commands, add_command, add_group, parameters_of, progress_of, show
from arthroquant.errors import InputError
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters

if TYPE_CHECKING:
    from arthroquant.knee.graph.stored import KneeGraph


def add_commands(commands: Commands) -> None:
    group = add_group(commands, "graph", "Align any two knees of a cohort, through a graph of similar knees.")

    command = add_command(group, "build", run_build, GraphParameters)
    command.add_argument("cohort", metavar="COHORT.csv")
    command.add_argument("--sequence", metavar="NAME", help="the image column; by default the first")
    command.add_argument("--out", required=True, type=Path, metavar="DIR")

    command = add_command(group, "register", run_register, QueryParameters)
    command.add_argument("graph", metavar="DIR")
    command.add_argument("fixed", metavar="FIXED_ID")
    command.add_argument("moving", metavar="MOVING_ID")
    command.add_argument("--force", action="store_true", help="answer even for a knee that the checks doubt")
    command.add_argument("--out", required=True, type=Path, metavar="FILE.tfm", help="maps fixed to moving points")

    command = add_command(group, "add", run_add)
    command.add_argument("graph", metavar="DIR")
    command.add_argument("cohort", metavar="COHORT.csv")
    command.add_argument("--out", required=True, type=Path, metavar="NEW_DIR")

    command = add_command(group, "evaluate", run_evaluate)
    command.add_argument("graph", metavar="DIR")
    command.add_argument("landmarks", metavar="LANDMARKS.csv", help="id, and Slicer markups files under landmarks")
    command.add_argument("--pairs", type=int, default=500, metavar="N", help="the most pairs to measure. Default: 500")
    command.add_argument("--out", required=True, type=Path, metavar="RESULT")


def run_build(options: argparse.Namespace) -> None:
    """Register each knee to its nearest neighbours, and check the cohort. Run it again to resume."""
    from arthroquant.knee.graph.build import build_knee_graph

    parameters, progress = parameters_of(options, GraphParameters), progress_of(options)
    _show(
        options, build_knee_graph(options.cohort, options.out, parameters, sequence=options.sequence, progress=progress)
    )


def run_add(options: argparse.Namespace) -> None:
    """Add knees to a graph without rebuilding it."""
    from arthroquant.knee.graph.build import add_knees
    from arthroquant.knee.graph.stored import KneeGraph

    _show(options, add_knees(KneeGraph.load(options.graph), options.cohort, options.out, progress=progress_of(options)))


def run_register(options: argparse.Namespace) -> None:
    """Write the ITK transform between two knees of a graph."""
    from arthroquant.knee.graph.stored import KneeGraph
    from arthroquant.study.folder import result_file

    if options.out.suffix not in (".tfm", ".h5"):
        raise InputError(f"The transform's file must end in .tfm or .h5; found {options.out.name}.")
    query = parameters_of(options, QueryParameters)
    transform = KneeGraph.load(options.graph).register(options.fixed, options.moving, query, force=options.force)
    with result_file(options.out) as path:
        transform.write(path)
    note = f"Wrote {options.out}." + (" It mirrors, as the knees are of opposite sides." if transform.mirrors else "")
    progress_of(options)(1.0, "Registered")
    show(options, note=note)


def run_evaluate(options: argparse.Namespace) -> None:
    """Compare the methods by how far they leave landmarks apart."""
    from arthroquant.knee.graph.evaluate import ANALYSIS, evaluate_graph
    from arthroquant.knee.graph.stored import KneeGraph
    from arthroquant.study.folder import check_destination

    check_destination(options.out, ANALYSIS)
    knees = KneeGraph.load(options.graph)
    result = evaluate_graph(knees, options.landmarks, most_pairs=options.pairs, progress=progress_of(options))
    result.save(options.out)
    show(options, result.methods, f"The plots are in {options.out / 'report.html'}")


def _show(options: argparse.Namespace, knees: "KneeGraph") -> None:
    rows = [{"doubtful": name, "reason": reason} for name, reason in knees.doubtful.items()]
    size = f"{len(knees.ids)} knees and {len(knees.checks.edges)} edges"
    show(options, rows, f"Wrote a graph of {size}. Check {options.out / 'report.html'}")
