"""Geodesic registration: accuracy beside greedy and elastix, corrupted edges, cost, and large graphs."""

import argparse
import resource

import numpy as np

from arthroquant.imaging.io import load_scan
from arthroquant.knee.graph.build import build_knee_graph
from arthroquant.knee.graph.evaluate import COMPARED, landmark_error_mm, landmark_errors_mm, some_pairs, summary
from arthroquant.knee.graph.stored import KneeGraph
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.graph.build import build, solve
from arthroquant.registration.graph.cycles import cycle_errors_mm, cycle_weights, triangles
from arthroquant.registration.graph.matrices import apart_mm
from arthroquant.registration.graph.miniature import Miniature
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters
from arthroquant.registration.graph.paths import Geodesics
from arthroquant.registration.graph.poses import solve_poses
from arthroquant.study.statistics import auc
from benchmarks import graph_cohorts as cohorts
from benchmarks.graph_synthetic import CORNERS_MM, corrupted, synthetic
from benchmarks.peers import greedy_s
from benchmarks.timing import timed


def graph_of(name, seed):
    """Built once and kept. Delete the folder after changing the method."""
    folder = cohorts.folder_of(name, seed) / "graph"
    return KneeGraph.load(folder) if folder.exists() else build_knee_graph(cohorts.cohort(name, seed)[0], folder)


def accuracy(options):
    """The graph's methods, and `arthroquant register`."""
    for name in options.sets:
        knees, points = graph_of(name, options.seed), cohorts.cohort(name, options.seed)[1]
        pairs = some_pairs(len(points), options.pairs)
        with serial_blas():
            errors = {key: landmark_errors_mm(knees.graph, points, pairs, query) for key, query in COMPARED.items()}
        print_table(
            name, options.seed, errors | {"register": pair_errors_mm(cohorts.engine, name, options.seed, pairs)}
        )


def peers(options):
    for name in options.sets:
        pairs = some_pairs(len(graph_of(name, options.seed).ids), options.peer_pairs)
        tools = (cohorts.greedy, cohorts.elastix)
        print_table(
            name, options.seed, {tool.__name__: pair_errors_mm(tool, name, options.seed, pairs) for tool in tools}
        )


def pair_errors_mm(tool, name, seed, pairs):
    (cases, points), folder = cohorts.cohort(name, seed), cohorts.folder_of(name, seed)
    matrices = [cohorts.pair_matrix(tool, folder, cases[fixed], cases[moving]) for fixed, moving in pairs]
    return np.array([landmark_error_mm(matrix, *points[pair]) for matrix, pair in zip(matrices, pairs, strict=True)])


def print_table(name, seed, errors):
    knees, points = graph_of(name, seed), cohorts.cohort(name, seed)[1]
    default = landmark_errors_mm(knees.graph, points, some_pairs(len(points), len(points) ** 2), QueryParameters())
    print(f"\nSimulated knees, {name}: {len(knees.graph.ranks)} edges; doubtful: {knees.doubtful}\n")
    print(f"| Method | Pairs | Mean | SD | Worst | Failed % | Default's mean there |\n|{'---|' * 7}")
    for method, found in (errors | {"default, all pairs": default}).items():
        count, *cells = *summary(found).values(), default[: len(found)].mean()
        print(f"| {method} | {count} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


def corruption(options):
    for name in options.sets:
        graph, points = graph_of(name, options.seed).graph, cohorts.cohort(name, options.seed)[1]
        edges, bad = corrupted(graph.edges, 0.1)
        spoilt = solve(graph.miniatures, graph.k, edges, graph.ranks, graph.before, graph.after)
        print(f"\n{name}, 10% of edges corrupted: AUC {auc(np.nan_to_num(spoilt.cycle_errors_mm), bad):.3f}")
        for method in ("consensus", "poses", "thesis", "geodesic"):
            pairs = some_pairs(len(points), options.pairs)
            clean, after = (
                landmark_errors_mm(each, points, pairs, COMPARED[method]).mean() for each in (graph, spoilt)
            )
            print(f"{method}: {clean:.3f} to {after:.3f} mm, {after / clean - 1:+.1%}", flush=True)


def cost(options):
    """A whole build from files, with its checks and the consensus, shared among its edges."""
    cases, settings = cohorts.cohort("plain", options.seed)[0][:40], GraphParameters()
    paths = [case.images["dess"] for case in cases]

    def from_files():
        with serial_blas():
            miniatures = map_threads(lambda path: Miniature.of(load_scan(path), settings.resolution_mm), paths)
        return build(miniatures, settings.neighbours)

    graph, seconds = timed(from_files)
    edge = seconds / len(graph.ranks)
    greedy = np.nanmedian([greedy_s(paths[a], paths[b], deformable=False) for a, b in graph.edges.pairs[::50]])
    print(
        f"\n{len(graph.ranks)} edges: {1000 * edge:.0f} ms each; greedy {greedy:.2f} s, {greedy / edge:.0f} times that"
    )


@serial_blas()
def size(options):
    for count in options.scans:
        (clean, truth), neighbours = timed(lambda count=count: synthetic(count, 60, dimensions=60, length=16**3))
        edges, bad = corrupted(clean, 0.1)
        errors, cycles = timed(cycle_errors_mm, edges, CORNERS_MM)
        poses, solving = timed(solve_poses, edges, cycle_weights(errors), CORNERS_MM)
        geodesics, pairs = Geodesics(edges, cycle_weights(errors)), np.random.default_rng(0).choice(count, (200, 2))
        queries = [1000 * timed(geodesics.between, *pair, 3)[1] for pair in pairs]
        found, true = (np.linalg.solve(each[pairs[:, 0]], each[pairs[:, 1]]) for each in (poses, truth))
        print(
            f"\n{count} scans, {len(bad)} edges, {len(triangles(edges))} triangles: made in {neighbours:.1f} s; "
            f"cycles {cycles:.1f} s, AUC {auc(np.nan_to_num(errors), bad):.3f}; "
            f"poses {solving:.1f} s, off by {apart_mm(found, true, CORNERS_MM).mean():.2f} mm; "
            f"three paths {np.mean(queries):.1f} ms, 95% within {np.percentile(queries, 95):.1f} ms; "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB",
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (size, accuracy, peers, corruption, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seed", type=int, default=2, help="of the simulated cohort; 1 was used in development")
    parser.add_argument("--sets", nargs="+", choices=cohorts.SETS, default=cohorts.SETS)
    parser.add_argument("--pairs", type=int, default=500)
    parser.add_argument("--peer-pairs", type=int, default=100)
    parser.add_argument("--scans", type=int, nargs="+", default=[2743, 10_000], help="of the large graphs")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
