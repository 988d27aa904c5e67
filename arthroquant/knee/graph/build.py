"""From a cohort table to a stored graph."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.sides import Side
from arthroquant.knee.cases import load_knee
from arthroquant.knee.graph.report import side_of
from arthroquant.knee.graph.stored import ANALYSIS, KneeGraph
from arthroquant.parallel import iterate_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.graph.build import add, build, check_count
from arthroquant.registration.graph.miniature import Miniature
from arthroquant.registration.graph.parameters import GraphParameters
from arthroquant.study.cohort import Case, read_cohort, refuse_faults
from arthroquant.study.folder import check_destination

READ = 0.15  # Of the whole work, for progress.
FIELD_OF_VIEW_MM = (30, 400)


def build_knee_graph(
    cohort: PathLike | Sequence[Case],
    out: PathLike,
    parameters: GraphParameters | None = None,
    *,
    sequence: str | None = None,
    progress: Progress = silent,
) -> KneeGraph:
    """Build a cohort's graph from one sequence, by default the first. Called again, it resumes where it stopped."""
    parameters = parameters or GraphParameters()
    check_destination(out, ANALYSIS)
    cases = _cases(cohort, sequence and sequence.lower())
    check_count(len(cases))
    sequence = (sequence or next(iter(cases[0].images))).lower()
    miniatures, inputs = _read(cases, sequence, parameters, progress)
    check_destination(out, ANALYSIS, inputs)
    graph = build(list(miniatures.values()), parameters.neighbours, journal=_journal(out), progress=_later(progress))
    return _saved(KneeGraph(graph, inputs, sequence, parameters), out, progress)


def add_knees(
    old: KneeGraph, cohort: PathLike | Sequence[Case], out: PathLike, *, progress: Progress = silent
) -> KneeGraph:
    """Write a graph with more knees to a new folder. The table may also list knees that the graph has."""
    check_destination(out, ANALYSIS)
    miniatures, inputs = _read(_cases(cohort, old.sequence), old.sequence, old.parameters, progress)
    refuse_faults(
        (
            f"the graph has another scan or side under the id {name!r}"
            for name, known in zip(old.ids, old.graph.miniatures, strict=True)
            if name in inputs and (inputs[name], side_of(miniatures[name])) != (old.inputs[name], side_of(known))
        ),
        "the new knees",
    )
    if not (new := [miniature for name, miniature in miniatures.items() if name not in old.inputs]):
        raise InputError("The graph has all these knees already.")
    check_destination(out, ANALYSIS, old.inputs | inputs)
    graph = add(old.graph, new, old.parameters.neighbours, journal=_journal(out), progress=_later(progress))
    return _saved(KneeGraph(graph, old.inputs | inputs, old.sequence, old.parameters), out, progress)


def _cases(cohort: PathLike | Sequence[Case], sequence: str | None) -> Sequence[Case]:
    if isinstance(cohort, str | os.PathLike):
        return read_cohort(cohort, [sequence] if sequence else None)
    repeated = [name for name, count in Counter(case.id for case in cohort).items() if count > 1]
    refuse_faults((f"the id {name!r} stands twice" for name in repeated), "the cohort")
    return cohort


def _read(
    cases: Sequence[Case], sequence: str, parameters: GraphParameters, progress: Progress
) -> tuple[dict[str, Miniature], dict[str, str]]:
    """The miniature and the fingerprint of each knee, or one message with every knee that cannot be read."""

    def read(case: Case) -> tuple[Miniature, str] | InputError:
        try:
            scan, side = load_knee(case, sequence)
        except InputError as error:
            return error.with_traceback(None)
        (least, most), extent = FIELD_OF_VIEW_MM, scan.grid.extent_mm
        if extent.min() < least or extent.max() > most:
            found = " x ".join(f"{length:.0f}" for length in extent)
            return InputError(f"The scan of {case.id} spans {found} mm; expected {least} to {most} mm along each axis.")
        return Miniature.of(scan, parameters.resolution_mm, mirror=side is Side.LEFT), scan.fingerprint()

    miniatures, inputs, faults = {}, {}, []
    with serial_blas():
        for done, (case, result) in enumerate(zip(cases, iterate_threads(read, cases), strict=True), 1):
            if isinstance(result, InputError):
                faults.append(str(result))
            else:
                miniatures[case.id], inputs[case.id] = result
            progress(READ * done / len(cases), f"Reading knees ({done} of {len(cases)})")
    refuse_faults(faults, "the cohort")
    return miniatures, inputs


def _later(progress: Progress) -> Progress:
    return lambda fraction, step: progress(READ + (0.98 - READ) * fraction, step)


def _journal(out: PathLike) -> Path:
    out = Path(out).resolve()
    return out.with_name(f".{out.name}.arthroquant-edges")


def _saved(graph: KneeGraph, out: PathLike, progress: Progress) -> KneeGraph:
    graph.save(out)
    _journal(out).unlink(missing_ok=True)
    progress(1.0, f"{len(graph.doubtful)} of {len(graph.ids)} knees are doubtful")
    return graph
