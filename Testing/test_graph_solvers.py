"""The graph's mathematics, on made-up transforms."""

import itertools

import numpy as np
import pytest
from scipy import linalg, optimize
from scipy.sparse.csgraph import yen

from arthroquant.imaging.volume import affine, rotation_matrix
from arthroquant.parallel import serial_blas
from arthroquant.registration.graph import neighbours
from arthroquant.registration.graph.cycles import cycle_errors_mm, cycle_weights, triangles
from arthroquant.registration.graph.edges import Edges
from arthroquant.registration.graph.journal import ENTRY, Journal, edge_key
from arthroquant.registration.graph.matrices import apart_mm, frechet_mean, logarithm
from arthroquant.registration.graph.paths import Geodesics, shortest_paths
from arthroquant.registration.graph.poses import solve_poses
from arthroquant.study.statistics import auc
from benchmarks.graph_synthetic import CORNERS_MM, corrupted, features, motions, synthetic


@pytest.fixture(autouse=True)
def one_blas_thread():
    with serial_blas():
        yield


def worst_mm(found, truth):
    """Between pairs of scans, since the common frame is arbitrary."""
    return apart_mm(np.linalg.inv(found[1:]) @ found[:-1], np.linalg.inv(truth[1:]) @ truth[:-1], CORNERS_MM).max()


def test_the_logarithm_is_scipys():
    for matrix in [*motions(np.random.default_rng(0), 20, 30, 40), affine(np.eye(3), [5, 0, 0]), np.eye(4)]:
        np.testing.assert_allclose(logarithm(matrix), linalg.logm(matrix).real, atol=1e-6)


def test_the_mean_of_turns_is_a_turn():
    turns = np.array([affine(rotation_matrix(np.radians([0, 0, angle]))) for angle in (100, 220, 160, 130)])
    np.testing.assert_allclose(frechet_mean(turns[:2]), turns[2], atol=1e-6)
    np.testing.assert_allclose(frechet_mean(turns[:2], np.array([3, 1])), turns[3], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_mean_of_inverses_is_the_inverse_of_the_mean(seed):
    matrices = motions(np.random.default_rng(seed), 5, 15, 15)
    np.testing.assert_allclose(frechet_mean(np.linalg.inv(matrices)) @ frechet_mean(matrices), np.eye(4), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_neighbours_and_the_smallest_connecting_k(seed, monkeypatch):
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 7)
    points = features(np.random.default_rng(seed), 40, 2 + seed)
    ranked = neighbours.ranking(points)
    nearest = np.argsort(-(points @ points.T))[:, 1:]
    pairs, ranks = neighbours.nearest_pairs(ranked, 5)
    for k in (2, 5):
        expected = {tuple(sorted((scan, other))) for scan in range(40) for other in nearest[scan, :k]}
        assert set(map(tuple, pairs[ranks <= k])) == expected
    apart = [neighbours.parts(40, neighbours.nearest_pairs(ranked, k)[0]).any() for k in range(1, 40)]
    assert neighbours.smallest_connecting_k(ranked) == 1 + apart.index(False)


def test_separate_groups_are_bridged():
    points = np.repeat(np.eye(3), 10, axis=0) + np.random.default_rng(0).normal(0, 0.05, (30, 3))
    pairs = neighbours.nearest_pairs(neighbours.ranking(points), 3)[0]
    joined = np.vstack([pairs, neighbours.bridges(points, pairs, 3)])
    assert neighbours.parts(30, pairs).any()
    assert not neighbours.parts(30, joined).any()
    assert len(np.unique(joined, axis=0)) == len(joined) <= len(pairs) + 6


def test_cycle_errors_are_the_non_negative_least_squares_solution():
    edges = synthetic(16, 6)[0]
    number = {pair: row for row, pair in enumerate(map(tuple, edges.pairs.tolist()))}
    sides = [[(i, j), (j, k), (i, k)] for i, j, k in itertools.combinations(range(16), 3)]
    rings = np.array([[number[side] for side in ring] for ring in sides if set(ring) <= set(number)])
    assert sorted(triangles(edges).tolist()) == sorted(rings.tolist())
    loops = np.array([edges.along((ring + 1) * [1, 1, -1]) for ring in rings])
    members, misses = np.eye(len(number))[rings].sum(axis=1), apart_mm(loops, np.eye(4), CORNERS_MM)
    found = np.nan_to_num(cycle_errors_mm(edges, CORNERS_MM))
    assert found.min() >= 0
    assert np.linalg.norm(members @ found - misses) == pytest.approx(optimize.nnls(members, misses)[1], rel=1e-3)


def test_an_edge_in_no_triangle_is_unknown_and_not_preferred():
    edges = Edges(4, np.array([[0, 1], [0, 2], [1, 2], [2, 3]]), motions(np.random.default_rng(0), 4, 2, 2))
    errors = cycle_errors_mm(edges, CORNERS_MM)
    assert np.isnan(errors).tolist() == [False, False, False, True]
    assert cycle_weights(errors)[3] == cycle_weights(errors).max()
    tree = edges.only(np.array([0, 1, 3]))
    lengths = cycle_weights(cycle_errors_mm(tree, CORNERS_MM))
    poses = solve_poses(tree, lengths, CORNERS_MM)
    np.testing.assert_allclose(np.linalg.solve(poses[3], poses[2]), tree.second_from_first[2], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_corrupted_edges_are_found_and_outvoted(seed):
    clean, truth = synthetic(120, 12, seed)
    edges, bad = corrupted(clean, 0.1, seed)
    errors = cycle_errors_mm(edges, CORNERS_MM)
    assert auc(np.nan_to_num(errors), bad) > 0.95

    assert worst_mm(solve_poses(edges, cycle_weights(errors), CORNERS_MM), truth) < 3
    # Even from a start that runs through wrong edges.
    assert worst_mm(solve_poses(edges, np.ones(len(bad)), CORNERS_MM), truth) < 3


@pytest.mark.parametrize("wanted", [1, 3, 20])
def test_the_narrowed_search_finds_yens_paths(wanted):
    edges, rng = synthetic(300, 4)[0], np.random.default_rng(wanted)
    adjacency = edges.adjacency(rng.uniform(0.1, 1, len(edges.pairs)))
    for start, end in rng.permutation(300)[:20].reshape(-1, 2):
        paths, lengths = shortest_paths(adjacency, start, end, wanted)
        np.testing.assert_allclose(lengths, yen(adjacency, start, end, wanted))
        np.testing.assert_allclose([adjacency[path[:-1], path[1:]].sum() for path in paths], lengths)
        assert {(path[0], path[-1]) for path in paths} == {(start, end)}


def test_paths_compose_in_both_directions_and_fuse_by_weight():
    shifts = np.array([affine(np.eye(3), [x, 0, 0]) for x in (1.0, 10.0, 4.0)])
    graph = Geodesics(Edges(3, np.array([[0, 1], [0, 2], [1, 2]]), shifts), np.array([0.5, 2.0, 0.5]))
    assert graph.between(0, 2)[0, 3] == pytest.approx(5)
    assert graph.between(2, 0, 3)[0, 3] == pytest.approx(-7.5)
    assert graph.between(0, 2, 3, weighted=True)[0, 3] == pytest.approx(6)
    edges, truth = synthetic(50, 4, noise=0)
    found = Geodesics(edges, np.ones(len(edges.pairs))).between(40, 3, 3)
    np.testing.assert_allclose(found, np.linalg.solve(truth[3], truth[40]), atol=1e-6)


def test_a_journal_survives_a_half_written_entry(tmp_path):
    path, keys = tmp_path / "journal", [edge_key("a", name) for name in "bcd"]
    Journal(path).add(np.array([(key, np.eye(4), 0.5) for key in keys[:2]], ENTRY))
    path.write_bytes(path.read_bytes()[:-9])
    Journal(path).add(np.array([(keys[2], np.eye(4), 0.25)], ENTRY))
    first, torn, last = map(Journal(path).find, keys)
    assert (first["similarity"], torn, last["similarity"]) == (0.5, None, 0.25)
