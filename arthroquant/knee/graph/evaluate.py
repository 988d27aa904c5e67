"""How far each method leaves landmarks apart (sections 5.3.1 and 6.3.2)."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.io import PathLike
from arthroquant.imaging.volume import Array, apply_affine
from arthroquant.knee.graph.landmarks import Readings, read_readings
from arthroquant.knee.graph.plots import FAILURE_MM, evaluation_report
from arthroquant.knee.graph.report import side_of
from arthroquant.knee.graph.stored import KneeGraph
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.graph.build import thinned
from arthroquant.registration.graph.graph import Graph
from arthroquant.registration.graph.parameters import METHODS, QueryParameters
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.tables import Row, write_table

ANALYSIS = "graph evaluate"
COMPARED = {method: QueryParameters(method=method) for method in METHODS} | {
    "thesis, weighted": QueryParameters(method="thesis", weighted=True),
    "geodesic-before, refined": QueryParameters(method="geodesic-before", refine=True),
    "thesis, refined": QueryParameters(method="thesis", refine=True),
}
AGAINST_K, K_STEPS = ("geodesic", "cycles", "fusion", "thesis", "poses"), 5
AGAINST_PATHS, PATH_COUNTS = ("fusion", "thesis", "thesis, weighted"), (1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Evaluation:
    pairs: list[tuple[str, str]]
    errors_mm: dict[str, Array]
    """By method, the error of each pair."""
    against_k: list[Row]
    against_paths: list[Row]
    repeatability: list[Row]
    inputs: dict[str, str]

    @property
    def methods(self) -> list[Row]:
        return [{"method": name, **summary(errors)} for name, errors in self.errors_mm.items()]

    def save(self, out: PathLike) -> None:
        pairs: list[Row] = [
            {"fixed": fixed, "moving": moving, "method": name, "error_mm": float(error)}
            for name, errors in self.errors_mm.items()
            for (fixed, moving), error in zip(self.pairs, errors, strict=True)
        ]
        tables = {name: getattr(self, name) for name in ("methods", "against_k", "against_paths", "repeatability")}
        with result_folder(out, Run(ANALYSIS, {"pairs": len(self.pairs)}, self.inputs)) as folder:
            for name, rows in (tables | {"pairs": pairs}).items():
                if rows:
                    write_table(rows, folder / f"{name}.csv")
            evaluation_report(self.errors_mm, **tables).write(folder / "report.html")


def evaluate_graph(
    knees: KneeGraph, table: PathLike, *, most_pairs: int = 500, progress: Progress = silent
) -> Evaluation:
    """Measure every method on pairs of the knees that have landmarks. Doubtful knees count like any other."""
    if most_pairs < 1:
        raise InputError(f"The number of pairs must be at least 1; found {most_pairs}.")
    readings, graph = read_readings(table, knees), knees.graph
    pairs = np.array(sorted(readings.first))[some_pairs(len(readings.first), most_pairs)].tolist()

    def measured(graph: Graph, query: QueryParameters) -> Array:
        return landmark_errors_mm(graph, readings.first, pairs, query)

    errors_mm = {}
    against_k: list[Row] = []
    against_paths: list[Row] = []
    with serial_blas():
        for done, (name, query) in enumerate(COMPARED.items()):
            progress(0.5 * done / len(COMPARED), f"Measuring {name}")
            errors_mm[name] = measured(graph, query)
        for k in sorted({-(-graph.k * step // K_STEPS) for step in range(1, K_STEPS + 1)}):
            progress(0.5 + 0.2 * k / graph.k, f"Measuring k = {k}")
            if fewer := thinned(graph, k):
                against_k += [
                    {"k": k, "method": name, **summary(measured(fewer, COMPARED[name]))} for name in AGAINST_K
                ]
        for paths in PATH_COUNTS:
            progress(0.7 + 0.25 * paths / PATH_COUNTS[-1], f"Measuring {paths} paths")
            for name in AGAINST_PATHS:
                errors = measured(graph, replace(COMPARED[name], paths=paths))
                against_paths.append({"paths": paths, "method": name, **summary(errors)})
    digest = hashlib.sha256(np.array([readings.first[scan] for scan in sorted(readings.first)]).tobytes())
    return Evaluation(
        [(knees.ids[fixed], knees.ids[moving]) for fixed, moving in pairs],
        errors_mm,
        against_k,
        against_paths,
        _repeatability(graph, readings),
        {f"scan {name}": fingerprint for name, fingerprint in knees.inputs.items()} | {"landmarks": digest.hexdigest()},
    )


def some_pairs(count: int, most: int) -> Array:
    """Distinct (fixed, moving) pairs, the same on every run. A shorter list is the start of a longer one."""
    rng = np.random.default_rng(0)
    return rng.permuted(rng.permutation(np.transpose(np.triu_indices(count, 1))), axis=1)[:most]


def landmark_error_mm(moving_from_fixed: Array, fixed_mm: Array, moving_mm: Array) -> float:
    """Equation 5.3."""
    return float(np.linalg.norm(apply_affine(moving_from_fixed, fixed_mm) - moving_mm, axis=0).mean())


def landmark_errors_mm(
    graph: Graph, points_mm: Mapping[int, Array], pairs: Sequence[Sequence[int]], query: QueryParameters
) -> Array:
    def error(pair: Sequence[int]) -> float:
        fixed, moving = pair
        return landmark_error_mm(graph.between(fixed, moving, query), points_mm[fixed], points_mm[moving])

    return np.array(map_threads(error, pairs))


def summary(errors_mm: Array) -> Row:
    return {
        "pairs": len(errors_mm),
        "mean_mm": float(errors_mm.mean()),
        "sd_mm": float(errors_mm.std(ddof=1)) if len(errors_mm) > 1 else None,
        "worst_mm": float(errors_mm.max()),
        "failed_percent": float(100 * np.mean(errors_mm > FAILURE_MM)),
    }


def _repeatability(graph: Graph, readings: Readings) -> list[Row]:
    """The error that the reader alone leaves: on one scan read twice, and on two registered scans of one knee."""
    visits: dict[tuple[str, str], list[int]] = {}
    for scan, subject in readings.subjects.items():
        visits.setdefault((subject, side_of(graph.miniatures[scan])), []).append(scan)
    later = [(first, other) for first, *others in visits.values() for other in others]
    errors_mm = {
        "one scan, read twice": np.array(
            [landmark_error_mm(np.eye(4), readings.first[scan], again) for scan, again in readings.repeat.items()]
        ),
        "one knee, scanned twice": landmark_errors_mm(graph, readings.first, later, QueryParameters(refine=True)),
    }
    return [{"readings": name, **summary(errors)} for name, errors in errors_mm.items() if len(errors)]
