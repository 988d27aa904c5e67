"""The graph of a small simulated cohort, from its table to transforms, checks and evaluation."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from arthroquant.errors import InputError
from arthroquant.imaging.io import write_volume
from arthroquant.imaging.markups import Landmarks, read_landmarks
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, affine, apply_affine, rotation_matrix
from arthroquant.knee import schemes
from arthroquant.knee.example import example_knee
from arthroquant.knee.graph.build import add_knees, build_knee_graph
from arthroquant.knee.graph.evaluate import COMPARED, landmark_error_mm
from arthroquant.knee.graph.landmarks import read_readings
from arthroquant.knee.graph.stored import KneeGraph
from arthroquant.parallel import serial_blas
from arthroquant.registration.graph import build, checks
from arthroquant.registration.graph.parameters import GraphParameters, QueryParameters
from arthroquant.registration.graph.repair import repaired_starts
from arthroquant.study.cohort import Case, read_cohort
from arthroquant.study.tables import write_table
from Testing.support import ROOT, read_csv, run, texture, write_markups

COUNT = 9
SETTINGS = GraphParameters(neighbours=4, resolution_mm=3)
MARKED = (schemes.FEMORAL_CARTILAGE, schemes.TIBIAL_CARTILAGE, schemes.PATELLAR_CARTILAGE, schemes.MENISCI)


def knee(number):
    """A scan, its side and its landmarks. Each lies elsewhere in the scanner, and obliquely."""
    side, rng = Side.LEFT if number % 3 == 2 else Side.RIGHT, np.random.default_rng(number)
    example = example_knee(number, number % 2, side)
    scan = example.scan.moved(affine(rotation_matrix(rng.normal(0, 0.12, 3)), rng.normal(0, 60, 3)))
    centroids = np.transpose([np.argwhere(example.tissues.array == value).mean(axis=0) for value in MARKED])
    return scan, side, apply_affine(scan.grid.world_from_index, centroids)


@pytest.fixture(scope="module")
def knees():
    with serial_blas():
        return [knee(number) for number in range(COUNT + 1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, knees):
    """cohort.csv and its graph/. The last knee is only in all.csv."""
    folder, rows = tmp_path_factory.mktemp("graph"), []
    for number, (scan, side, points) in enumerate(knees):
        write_volume(scan, folder / f"{number}.nrrd", compress=False)
        write_markups(folder / f"{number}.mrk.json", points)
        rows.append({"id": f"k{number}", "side": side, "dess": f"{number}.nrrd", "landmarks": f"{number}.mrk.json"})
    write_table(rows[:COUNT], folder / "cohort.csv")
    write_table(rows, folder / "all.csv")
    settings = ["--neighbours", SETTINGS.neighbours, "--resolution-mm", SETTINGS.resolution_mm]
    assert run("graph", "build", folder / "cohort.csv", *settings, "--out", folder / "graph") == 0
    return folder


@pytest.fixture(scope="module")
def stored(folder):
    return KneeGraph.load(folder / "graph")


@pytest.fixture
def links(monkeypatch):
    """Grows by one with each edge that is registered."""
    calls, link = [], build.link
    monkeypatch.setattr(build, "link", lambda *levels: calls.append(1) or link(*levels))
    return calls


@pytest.mark.parametrize("name", COMPARED)
def test_every_method_aligns_knees_of_either_side(stored, knees, name):
    for fixed, moving in ((0, 1), (7, 2), (5, 8), (8, 3), (4, 4)):
        transform = stored.register(f"k{fixed}", f"k{moving}", COMPARED[name])
        assert transform.mirrors == (knees[fixed][1] != knees[moving][1])
        assert landmark_error_mm(transform.linear, knees[fixed][2], knees[moving][2]) < 3


def test_the_default_is_consistent_and_a_sound_cohort_raises_no_doubt(stored, folder):
    ring = [stored.register(*pair).linear for pair in (("k5", "k0"), ("k1", "k5"), ("k0", "k1"))]
    np.testing.assert_allclose(np.linalg.multi_dot(ring), np.eye(4), atol=1e-8)
    assert [row["reason"] + row["edges_reason"] for row in read_csv(folder / "graph/scans.csv")] == [""] * COUNT
    assert len(read_csv(folder / "graph/edges.csv")) == len(stored.graph.edges.pairs)
    assert not list(folder.glob(".*"))
    assert not any(str(folder).encode() in path.read_bytes() for path in (folder / "graph").iterdir())


def test_the_command_writes_a_transform_that_itk_reads(folder, knees, tmp_path):
    assert (
        run("graph", "register", folder / "graph", "k0", "k2", "--method", "thesis", "--out", tmp_path / "t.tfm") == 0
    )
    landed = sitk.ReadTransform(str(tmp_path / "t.tfm")).TransformPoint(knees[0][2][:, 1].tolist())
    assert np.linalg.norm(landed - knees[2][2][:, 1]) < 3


def test_a_scan_misplaced_alike_on_every_edge_escapes_the_cycles_but_not_the_images(stored, knees):
    graph, shift = stored.graph, affine(np.eye(3), [0, 10, 35])
    (first, second), matrices = graph.edges.pairs.T, graph.edges.second_from_first.copy()
    matrices[first == 4] = matrices[first == 4] @ np.linalg.inv(shift)
    matrices[second == 4] = shift @ matrices[second == 4]
    edges = replace(graph.edges, second_from_first=matrices)
    misled = replace(
        stored, graph=build.solve(graph.miniatures, graph.k, edges, graph.ranks, graph.before, graph.after)
    )
    assert checks.CYCLES not in misled.checks.edges
    assert misled.checks.edges_by_scan == [checks.ASTRAY if scan == 4 else "" for scan in range(COUNT)]
    assert landmark_error_mm(misled.register("k0", "k4").linear, knees[0][2], knees[4][2]) < 3
    with pytest.raises(InputError, match="Most edges of k4"):
        misled.register("k0", "k4", QueryParameters(method="thesis"))


def test_the_cycles_list_a_wrong_edge(stored):
    graph, matrices = stored.graph, stored.graph.edges.second_from_first.copy()
    matrices[3, 0, 3] += 25
    wrong = build.thinned(replace(graph, edges=replace(graph.edges, second_from_first=matrices)), graph.k)
    assert checks.Checks.of(wrong).edges == [checks.CYCLES if edge == 3 else "" for edge in range(len(matrices))]


def test_strangers_and_a_wrong_side_are_named_and_refused(folder, knees, tmp_path):
    cases = read_cohort(folder / "cohort.csv")[:7]
    cases[1] = replace(cases[1], side=cases[1].side.other)
    cases.append(Case("<b>noise", {"dess": texture(knees[0][0].grid)}, Side.LEFT))
    graph = build_knee_graph(cases, tmp_path / "graph", replace(SETTINGS, neighbours=0))
    assert graph.doubtful == {"k1": checks.OTHER_SIDE, "<b>noise": checks.UNLIKE}
    assert "<b>" not in (tmp_path / "graph/report.html").read_text()
    command = ("graph", "register", tmp_path / "graph", "k0", "k1", "--out", tmp_path / "t.tfm")
    assert (run(*command), (tmp_path / "t.tfm").exists(), run(*command, "--force")) == (2, False, 0)


def test_an_interrupted_build_resumes_to_the_same_result(folder, stored, tmp_path, links, monkeypatch):
    def interrupt(fraction, step):
        if len(links) >= 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(build, "EDGES_AT_ONCE", 5)
    with pytest.raises(KeyboardInterrupt):
        build_knee_graph(folder / "cohort.csv", tmp_path / "graph", SETTINGS, progress=interrupt)
    assert len(links) == 10
    assert not (tmp_path / "graph").exists()
    resumed = build_knee_graph(folder / "cohort.csv", tmp_path / "graph", SETTINGS)
    assert len(links) == len(stored.graph.edges.pairs)
    np.testing.assert_allclose(resumed.graph.consensus, stored.graph.consensus, atol=1e-9)
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]


def test_a_new_knee_is_added_without_changing_the_others(folder, stored, knees, tmp_path, links):
    assert run("graph", "add", folder / "graph", folder / "all.csv", "--out", tmp_path / "more") == 0
    more = KneeGraph.load(tmp_path / "more")
    assert SETTINGS.neighbours <= len(links) == len(more.graph.ranks) - len(stored.graph.ranks) <= COUNT
    np.testing.assert_array_equal(more.register("k0", "k5").linear, stored.register("k0", "k5").linear)
    for name in ("consensus", "thesis"):
        assert landmark_error_mm(more.register("k2", "k9", COMPARED[name]).linear, knees[2][2], knees[9][2]) < 3
    with pytest.raises(InputError, match="another scan or side under the id 'k0'"):
        add_knees(stored, [Case("k0", {"dess": knees[9][0]}, Side.RIGHT)], tmp_path / "other")


def test_a_graph_of_three_knees_grows_to_the_k_that_was_asked_for(folder, tmp_path):
    cases = read_cohort(folder / "cohort.csv")
    few = build_knee_graph(cases[:3], tmp_path / "few", SETTINGS)
    assert (few.graph.k, add_knees(few, cases[3:5], tmp_path / "more").graph.k) == (2, SETTINGS.neighbours)


@pytest.mark.parametrize(("scale", "message"), [(0.1, "k1 spans .* expected 30 to 400"), (10, "k1.*voxel size")])
def test_a_scan_in_other_units_is_refused(knees, tmp_path, scale, message):
    cases = [Case(f"k{n}", {"dess": knees[n][0].moved(affine(np.eye(3) * scale**n))}, Side.LEFT) for n in (0, 1)]
    with pytest.raises(InputError, match=message):
        build_knee_graph([*cases, replace(cases[0], id="k2")], tmp_path / "graph")


def test_a_graph_in_the_first_format_still_opens():
    """The fixtures hold knees 0 to 3 of `knee` at 4 mm, with landmarks saved by Slicer 5.12. Never write them anew."""
    old = KneeGraph.load(ROOT / "Testing/fixtures/graph-1")
    points = read_readings(ROOT / "Testing/fixtures/graph-1-landmarks/landmarks.csv", old).first
    assert (old.ids, old.doubtful) == (["k000", "k001", "k002", "k003"], {})
    for query, moving in itertools.product(COMPARED.values(), (1, 2, 3)):
        assert landmark_error_mm(old.register("k000", old.ids[moving], query).linear, points[0], points[moving]) < 3


def test_a_failed_alignment_is_repaired_through_the_others(stored, knees):
    matrices = [stored.register("k0", name).linear for name in stored.ids]
    matrices[1], matrices[2] = np.eye(4), MIRROR
    matrices[3] = affine(np.eye(3), [0, 0, 40]) @ matrices[3]  # Wrong, though nobody doubts it.
    starts = repaired_starts(lambda scan: knees[scan][0], matrices, [1, 2])
    assert [landmark_error_mm(starts[scan], knees[0][2], knees[scan][2]) < 3 for scan in (1, 2)] == [True, True]
    assert repaired_starts(None, matrices, []) == repaired_starts(None, matrices, range(COUNT)) == {}


def test_evaluation(folder, stored, knees, tmp_path):
    rows = [{"id": f"k{n}", "subject": min(n, 1), "landmarks": str(folder / f"{n}.mrk.json")} for n in (0, 1, 2, 3)]
    again = (knees[0][2] + [[0], [3], [4]])[:, ::-1] * [[-1], [-1], [1]]
    rows[0]["landmarks_repeat"] = write_markups(tmp_path / "again.mrk.json", again, "DCBA", coordinateSystem="RAS").name
    write_table(rows, tmp_path / "marks.csv")
    assert run("graph", "evaluate", folder / "graph", tmp_path / "marks.csv", "--out", tmp_path / "out") == 0
    methods = read_csv(tmp_path / "out/methods.csv")
    assert [(row["method"], row["pairs"], row["failed_percent"]) for row in methods] == [
        (m, "6", "0") for m in COMPARED
    ]
    pair = read_csv(tmp_path / "out/pairs.csv")[0]
    points = (knees[stored.number(pair[role])][2] for role in ("fixed", "moving"))
    expected = landmark_error_mm(stored.register(pair["fixed"], pair["moving"]).linear, *points)
    assert float(pair["error_mm"]) == pytest.approx(expected, rel=1e-4)
    twice, visits = read_csv(tmp_path / "out/repeatability.csv")
    assert (twice["mean_mm"], visits["pairs"]) == ("5", "1")
    means = {row["method"]: row["mean_mm"] for row in methods}
    against_k, against_paths = (read_csv(tmp_path / f"out/against_{name}.csv") for name in ("k", "paths"))
    assert against_k[-1]["mean_mm"] == means["poses"]
    assert against_paths[0]["mean_mm"] == means["geodesic"]
    assert "<img" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("register graph k0 k77 --out t.tfm", "no knee with the id 'k77'"),
        ("register graph k0 k1 --out t.nrrd", "must end in .tfm"),
        ("register nowhere k0 k1 --out t.tfm", "Cannot read the graph"),
        ("register damaged k0 k1 --out t.tfm", "damaged or incomplete"),
        ("build two.csv --out out", "takes 3 to 20,000 scans"),
        ("build sideless.csv --out out", "Give the side of k2"),
        ("build cohort.csv --sequence flash --out out", "Expected the columns flash"),
        ("add graph cohort.csv --out out", "all these knees already"),
        ("add graph all.csv --out graph", "result of other inputs"),
        ("evaluate graph two.csv --out out", "Expected the column landmarks"),
        ("evaluate graph all.csv --out out", "line 11: The graph has no knee"),
        ("evaluate graph swapped.csv --out out", "outside the scan of k0"),
    ],
)
def test_bad_input_is_named(folder, arguments, message, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    write_table([{"id": f"k{n}", "side": "R", "dess": f"{n}.nrrd"} for n in range(2)], "two.csv")
    write_table([{"id": f"k{n}", "dess": f"{n}.nrrd"} for n in range(3)], "sideless.csv")
    write_table([{"id": f"k{n}", "landmarks": f"{n + 3}.mrk.json"} for n in range(3)], "swapped.csv")
    shutil.copytree("graph", "damaged", dirs_exist_ok=True)
    np.save("damaged/miniatures.npy", np.zeros(100, np.uint8))
    assert run("graph", *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "out").exists()


def test_markups_in_both_formats(tmp_path):
    points = np.array([[1.0, 2, 3], [4, 5, 6]]).T
    tiny = write_markups(tmp_path / "a.mrk.json", 1000 * points, ["F-1", "F-2"], coordinateUnits=["um", "UCUM", "um"])
    lines = ["# CoordinateSystem = RAS", "1,-1,-2,3,0,0,0,1,1,1,0,k-1,,,2,0", '2,-4,-5,6,0,0,0,1,1,1,0,k-2,"a, b",']
    (tmp_path / "a.fcsv").write_text("\r\n".join(lines), "utf-8-sig")
    first, second = read_landmarks(tiny), read_landmarks(tmp_path / "a.fcsv")
    np.testing.assert_allclose([first.points_mm, second.in_order_of(first)], [points, points])
    with pytest.raises(InputError, match="Expected the landmarks acl, pcl"):
        first.in_order_of(Landmarks(["acl", "pcl"], points))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mrk.json", "[]", "Cannot read"),
        ("a.mrk.json", '{"markups": [{"controlPoints": []}]}', "no points"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"positionStatus": "undefined"}]}]}', "not been placed"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"position": [1, null, 3]}]}]}', "not a number"),
        ("a.fcsv", "acl,1,2,3,1,1", "coordinate system"),
        ("a.fcsv", "# CoordinateSystem = LPS\n1,0,0,0,0,0,0,1,1,1,0,acl,,,0,0", "not been placed"),
        ("a.txt", "1 2 3", "Expected landmarks in"),
    ],
)
def test_bad_markups_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_landmarks(tmp_path / name)
