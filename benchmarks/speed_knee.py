"""The knee's features, as `benchmarks.speed` times them."""

import functools
import itertools

import numpy as np

from arthroquant.imaging.io import load_scan, write_volume
from arthroquant.imaging.volume import Volume
from arthroquant.knee.batch import measure_knees, score_knees
from arthroquant.knee.graph.build import build_knee_graph
from arthroquant.knee.graph.stored import KneeGraph
from arthroquant.knee.model import KneeModel
from arthroquant.knee.morphometry.measure import measure_knee
from arthroquant.knee.schemes import TIBIAL_CARTILAGE, load_tissues
from arthroquant.knee.score import score_knee
from arthroquant.knee.train import train_knee_model
from arthroquant.registration.engine import register
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.scene.segments import add_segmentation
from arthroquant.scene.volumes import add_volume
from arthroquant.study.cohort import read_cohort
from arthroquant.study.tables import write_table
from benchmarks import data, peers
from benchmarks.timing import Feature


def stored_model(seed):
    if not (folder := data.CACHE / f"knee-model-{seed}").exists():
        train_knee_model(read_cohort(data.knees(seed))[:50], scheme="casnet").save(folder)
    return folder


def features(options, large, scratch):
    """Of one knee."""
    from KneeOALib.logic import KneeOAModuleLogic

    logic, model = KneeOAModuleLogic(), stored_model(options.seed)
    first, second, *_ = read_cohort((data.full_size_knees if large else data.knees)(options.seed))
    paths = [case.images["dess"] for case in (first, second)]
    nodes = [add_volume(load_scan(path), "Knee") for path in paths]

    def registering(transform):
        parameters = RegistrationParameters(transform=transform)
        return Feature(
            f"Register two knees, {transform}",
            lambda out: register(*paths, parameters).moving_from_fixed.write(out.with_suffix(".tfm")),
            ["register", *paths, "--transform", transform],
            lambda _: logic.register(*nodes, parameters),
            lambda: peers.greedy_s(*paths, deformable=transform == "bspline"),
            suffix=".tfm",
        )

    yield from map(registering, ("affine", "bspline"))
    yield Feature(
        "Score a knee",
        lambda out: score_knee(KneeModel.load(model), second).save(out),
        ["knee", "score", "--model", model, "--side", second.side, "--scan", f"dess={paths[1]}"],
        lambda out: logic.score(nodes[1], model, side=second.side, out=out),
        lambda: peers.greedy_s(*paths),
    )

    real = data.SHARED / "data/knee-oai-visits/p4_00m.nii.gz"
    tissues, side = (load_tissues(real, "uq"), "right") if large else (load_tissues(first.labels, "casnet"), first.side)
    write_volume(
        Volume(tissues.array * (tissues.array <= TIBIAL_CARTILAGE), tissues.grid), labels := scratch / "labels.nrrd"
    )
    node = add_segmentation(tissues, "Tissues")
    yield Feature(
        "Measure cartilage",
        lambda out: measure_knee(labels, side, scheme="oai-zib").save(out),
        ["knee", "measure", labels, "--scheme", "oai-zib", "--side", side],
        lambda out: logic.measure(node, side, out=out),
        options.pymskt and (lambda: float(peers.pymskt(options.pymskt, labels)["seconds"])),
    )


def of_cohort(options, large, scratch):
    """The usual cohort is 50 knees. The large one lists all 175 several times, and takes the command line alone."""
    from KneeOALib.logic import KneeOAModuleLogic

    logic, cases = KneeOAModuleLogic(), read_cohort(data.knees(options.seed))
    rows = [
        {"id": f"{case.id}-{copy}", "subject": case.subject, "side": case.side, "kl": case.kl}
        | {"dess": str(case.images["dess"]), "labels": str(case.labels)}
        for copy, case in itertools.product(range(options.copies if large else 1), cases[: None if large else 50])
    ]
    write_table(rows, table := scratch / "cohort.csv")
    first, *others = (case.images["dess"] for case in cases[:9])

    @functools.cache
    def mean_s(**kind):
        return np.nanmean([peers.greedy_s(first, other, **kind) for other in others])

    def greedy(count, **kind):
        """From eight pairs."""
        return count * mean_s(**kind)

    training = Feature(
        f"Train on {len(rows)} knees",
        lambda out: train_knee_model(table, scheme="casnet").save(out),
        ["knee", "train", table, "--scheme", "casnet"],
        lambda out: logic.train(table, out, scheme="casnet"),
        lambda: greedy(len(rows)),
    )
    building = Feature(
        f"Build a graph of {len(rows)} knees",
        lambda out: build_knee_graph(table, out),
        ["graph", "build", table],
        lambda out: logic.build_graph(table, out),
        lambda: greedy(len(rows), deformable=False),
    )
    if large:
        yield from (Feature(each.name, words=each.words, peer=each.peer) for each in (training, building))
        return
    yield from (training, building)

    write_table([row | {"subject": row["id"]} for row in rows[:20]], few := scratch / "few.csv")
    model, ids = stored_model(options.seed), [row["id"] for row in rows[:2]]
    build_knee_graph(few, graph := scratch / "graph")
    yield Feature(
        "Register two knees of a graph",
        lambda out: KneeGraph.load(graph).register(*ids).write(out.with_suffix(".tfm")),
        ["graph", "register", graph, *ids],
        lambda _: logic.graph_register(graph, *ids),
        lambda: greedy(1, deformable=False),
        suffix=".tfm",
    )
    yield Feature(
        "Batch: score 20 knees",
        lambda out: score_knees(few, out, model),
        ["knee", "score", few, "--model", model],
        lambda out: logic.score_batch(few, out, model),
        lambda: greedy(20),
    )
    yield Feature(
        "Batch: measure 20 knees",
        lambda out: measure_knees(few, out, scheme="casnet"),
        ["knee", "measure", few, "--scheme", "casnet"],
        lambda out: logic.measure_batch(few, out, scheme="casnet"),
    )
