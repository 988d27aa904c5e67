"""Building a graph, and adding scans to one."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.volume import Array
from arthroquant.parallel import iterate_threads, map_threads, serial_blas
from arthroquant.progress import Progress, silent
from arthroquant.registration.graph.cycles import cycle_errors_mm, cycle_weights
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.graph import Graph, typical_corners_mm
from arthroquant.registration.graph.journal import ENTRY, Journal, edge_key
from arthroquant.registration.graph.mean import MeanImage, mirrored_fit, place
from arthroquant.registration.graph.miniature import Miniature, link, merit
from arthroquant.registration.graph.neighbours import bridges, nearest_pairs, parts, ranking, smallest_connecting_k
from arthroquant.registration.graph.poses import solve_poses
from arthroquant.registration.pyramid import Pyramid

FEWEST_SCANS, MOST_SCANS = 3, 20_000
EDGES_AT_ONCE = 64
PYRAMIDS_KEPT = 256
EXPECTED_FIT = 0.85  # As a share of the cohort's median. A scan that fits worse is searched for again.
EDGES_DONE = 0.7  # Of the whole work, for progress.


def check_count(count: int) -> None:
    if not FEWEST_SCANS <= count <= MOST_SCANS:
        raise InputError(f"A graph takes {FEWEST_SCANS} to {MOST_SCANS:,} scans; found {count:,}.")


def build(
    miniatures: Sequence[Miniature], k: int, *, journal: Path | None = None, progress: Progress = silent
) -> Graph:
    """Register each scan to its k nearest, and solve. A k of 0 takes the smallest that connects the graph.

    Finished edges are noted in the file `journal`, and those found there are not registered again.
    """
    check_count(len(miniatures))
    with serial_blas():
        glances = np.array(map_threads(Miniature.glance, miniatures))
        ranked = ranking(glances)
        k = min(k, len(ranked) - 1) or smallest_connecting_k(ranked)
        pairs, ranks = _connected(glances, *nearest_pairs(ranked, k), k)
        entries = _register(miniatures, pairs, Journal(journal), progress)
        edges = Edges(len(miniatures), pairs, entries["matrix"].copy())
        return solve(miniatures, k, edges, ranks, _before(glances, pairs), entries["similarity"].copy(), progress)


@serial_blas()
def solve(
    miniatures: Sequence[Miniature],
    k: int,
    edges: Edges,
    ranks: Array,
    before: Array,
    after: Array,
    progress: Progress = silent,
) -> Graph:
    """The graph with these registered edges."""
    progress(EDGES_DONE, "Checking cycles")
    errors_mm, poses = _consistency(edges, typical_corners_mm(miniatures))
    scans = range(len(miniatures))
    rough = MeanImage(miniatures, poses)
    first = _each(lambda scan: place(rough.without(scan), miniatures[scan], poses[scan]), scans, progress, 0.72, 0.8)
    mean = MeanImage(miniatures, np.array([placement.common_from_scan for placement in first]))
    usual_fit = float(np.median([placement.fit for placement in first]))
    final = _each(
        lambda scan: _checked(mean.without(scan), miniatures[scan], first[scan].common_from_scan, usual_fit),
        scans,
        progress,
        0.8,
        1.0,
    )
    per_scan = map(np.array, zip(*final, strict=True))
    return Graph(miniatures, k, edges, mean.image, ranks, before, after, errors_mm, poses, *per_scan)


def add(
    graph: Graph, new: Sequence[Miniature], k: int, *, journal: Path | None = None, progress: Progress = silent
) -> Graph:
    """The graph with more scans. Its edges and its mean image are kept, and so is each old scan's consensus.

    A k of 0 keeps the graph's.
    """
    old, miniatures = len(graph.miniatures), [*graph.miniatures, *new]
    check_count(len(miniatures))
    with serial_blas():
        glances = np.array(map_threads(Miniature.glance, miniatures))
        k = min(k, len(glances) - 1) or graph.k
        pairs, ranks = nearest_pairs(ranking(glances), k)
        fresh = pairs[:, 1] >= old
        pairs, ranks = np.vstack([graph.edges.pairs, pairs[fresh]]), np.r_[graph.ranks, ranks[fresh]]
        pairs, ranks = _connected(glances, pairs, ranks, k)
        entries = _register(miniatures, pairs[len(graph.ranks) :], Journal(journal), progress)
        edges = Edges(len(miniatures), pairs, np.concatenate([graph.edges.second_from_first, entries["matrix"]]))
        progress(EDGES_DONE, "Checking cycles")
        errors_mm, poses = _consistency(edges, typical_corners_mm(miniatures))
        mean_from_common = np.median(graph.consensus @ np.linalg.inv(poses[:old]), axis=0)
        mean, usual_fit = Pyramid(graph.mean, miniatures[0].spacing_mm), float(np.median(graph.fits))
        placed = _each(
            lambda scan: _checked(mean, miniatures[scan], mean_from_common @ poses[scan], usual_fit),
            range(old, len(miniatures)),
            progress,
            0.8,
            1.0,
        )
    kept = zip(graph.consensus, graph.fits, graph.mirrored_fits, strict=True)
    per_scan = map(np.array, zip(*kept, *placed, strict=True))
    before, after = _before(glances, pairs), np.r_[graph.after, entries["similarity"]]
    return Graph(miniatures, k, edges, graph.mean, ranks, before, after, errors_mm, poses, *per_scan)


@serial_blas()
def thinned(graph: Graph, k: int) -> Graph | None:
    """The graph's edges, cycles and poses at a smaller k; the consensus stays. None if it would fall apart."""
    kept = graph.ranks <= k
    edges = graph.edges.only(kept)
    if parts(edges.count, edges.pairs).any():
        return None
    errors_mm, poses = _consistency(edges, graph.corners_mm)
    per_edge = {name: getattr(graph, name)[kept] for name in ("ranks", "before", "after")}
    return replace(graph, k=k, edges=edges, cycle_errors_mm=errors_mm, poses=poses, **per_edge)


def _connected(glances: Array, pairs: Array, ranks: Array, k: int) -> tuple[Array, Array]:
    added = bridges(glances, pairs, k)
    return np.vstack([pairs, added]), np.r_[ranks, np.ones(len(added), int)]


def _before(glances: Array, pairs: Array) -> Array:
    return np.array([glances[first] @ glances[second] for first, second in pairs], float)


def _register(miniatures: Sequence[Miniature], pairs: Array, journal: Journal, progress: Progress) -> Array:
    levels = functools.lru_cache(PYRAMIDS_KEPT)(lambda scan: miniatures[scan].levels())
    fingerprint = functools.cache(lambda scan: miniatures[scan].image.fingerprint())

    def entry(pair: list[int]) -> tuple[bytes, Array, float]:
        fixed, moving = map(levels, pair)
        matrix = link(fixed, moving)
        return edge_key(*map(fingerprint, pair)), matrix, merit(fixed, moving, matrix)

    entries, missing = np.empty(len(pairs), ENTRY), []
    for row, pair in enumerate(pairs.tolist()):
        if (noted := journal.find(edge_key(*map(fingerprint, pair)))) is None:
            missing.append(row)
        else:
            entries[row] = noted
    for start in range(0, len(missing), EDGES_AT_ONCE):
        done, rows = len(pairs) - len(missing) + start, missing[start : start + EDGES_AT_ONCE]
        progress(EDGES_DONE * done / len(pairs), f"Registering edges ({done} of {len(pairs)})")
        entries[rows] = np.array(map_threads(entry, pairs[rows].tolist()), ENTRY)
        journal.add(entries[rows])
    return entries


def _consistency(edges: Edges, corners_mm: Array) -> tuple[Array, Array]:
    errors_mm = cycle_errors_mm(edges, corners_mm)
    return errors_mm, solve_poses(edges, cycle_weights(errors_mm), corners_mm)


def _checked(mean: Pyramid, scan: Miniature, start: Array, usual_fit: float) -> tuple[Array, float, float]:
    placed = place(mean, scan, start, EXPECTED_FIT * usual_fit)
    return *placed, mirrored_fit(mean, scan, placed)


def _each[Result](
    work: Callable[[int], Result], scans: range, progress: Progress, start: float, end: float
) -> list[Result]:
    results = []
    for result in iterate_threads(work, scans):
        results.append(result)
        step = f"Fitting scans to their mean ({len(results)} of {len(scans)})"
        progress(start + (end - start) * len(results) / len(scans), step)
    return results
