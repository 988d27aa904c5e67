"""The wrist's features, as `benchmarks.speed` times them."""

import functools
import itertools

import numpy as np

from arthroquant.imaging.io import load_scan
from arthroquant.scene.volumes import add_volume
from arthroquant.study.tables import write_table
from arthroquant.wrist.agreement.validate import validate_scores
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.batch import score_wrists
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.change import wrist_change
from arthroquant.wrist.evaluate import evaluate_atlases
from arthroquant.wrist.files import save_result
from arthroquant.wrist.score import score_wrist
from benchmarks import data, peers
from benchmarks.timing import Feature, timed


def features(options, large, scratch):
    from WristBMELib.logic import WristBMEModuleLogic

    logic, exams = WristBMEModuleLogic(), (data.isotropic_wrists if large else data.wrists)(options.seed, 4)
    t1, post, bones = (exams[3] / f"{name}.nrrd" for name in ("t1", "post", "bones"))
    nodes = [add_volume(load_scan(path), path.stem) for path in (t1, post)]
    pairs, atlas = [(exam / "t1.nrrd", exam / "bones.nrrd") for exam in exams[:3]], scratch / "atlas"
    AtlasSet.from_pairs(pairs, "right").save(atlas)

    @functools.cache
    def greedy():
        """Seconds for one registration, the mean of three, of scans that are in memory at 0.8 mm."""
        fixed, *moving = (peers.isotropic(peers.read(path), 0.8) for path in (t1, *(scan for scan, _ in pairs)))
        return np.mean([timed(peers.greedy_wrists, fixed, each)[1] for each in moving])

    def score(out, **source):
        save_result(score_wrist(t1, post, **source), out)

    scoring = ["wrist", "score", "--t1", t1, "--post", post]
    yield Feature(
        "Score a wrist, 3 atlases",
        functools.partial(score, atlas=atlas),
        [*scoring, "--atlas", atlas],
        lambda out: logic.score(*nodes, atlas=atlas, out=out),
        lambda: 3 * greedy(),
    )
    yield Feature("Score a wrist, no atlas", score, scoring, lambda out: logic.score(*nodes, out=out))

    result, thresholds = logic.score(*nodes, atlas=atlas), itertools.count(1.0, 0.5)
    for node in result.outputs("vtkMRMLSegmentationNode").values():
        node.CreateClosedSurfaceRepresentation()  # As in the panel, where the 3D view must follow.
    rescoring = functools.partial(score, bones=bones)
    yield Feature("Re-score corrected bones", rescoring, [*scoring, "--bones", bones], lambda _: logic.rescore(result))
    yield Feature("Move the edema threshold", logic=lambda _: logic.set_threshold(result, next(thresholds)))
    yield Feature(
        "Change, from given bones",
        lambda out: wrist_change(*(score_wrist(t1, post, bones=bones) for _ in range(2))).save(out),
        ["wrist", "change", "--before", t1, post, "--after", t1, post, "--bones-before", bones, "--bones-after", bones],
        lambda out: logic.change(result, result, out=out),
    )
    yield Feature(
        "Make a set of 3 atlases",
        lambda out: AtlasSet.from_pairs(pairs, "right").save(out),
        ["wrist", "atlas", "--side", "right", *(word for pair in pairs for word in ("--pair", *pair))],
    )
    yield Feature(
        "Evaluate 3 atlases",
        lambda out: evaluate_atlases(atlas).save(out),
        ["wrist", "evaluate", atlas],
        lambda out: logic.evaluate(atlas, out=out),
        lambda: 6 * greedy(),
    )
    write_table(
        [{"id": f"w{at}", "t1": str(t1), "post": str(post)} for at in range(6)], cohort := scratch / "cohort.csv"
    )
    yield Feature(
        "Batch of 6 wrists, 3 atlases",
        lambda out: score_wrists(cohort, out, atlas=atlas),
        ["wrist", "batch", cohort, "--atlas", atlas],
        lambda out: logic.batch(cohort, out, atlas=atlas),
        lambda: 18 * greedy(),
    )
    tables = graded_study(count := 2000 if large else 200, scratch)
    yield Feature(
        f"Agreement, {count} wrists",
        lambda out: validate_scores(*tables).save(out),
        ["wrist", "validate", *tables],
        lambda out: logic.validate(*tables, out=out),
    )


def graded_study(count, folder):
    rng, paths = np.random.default_rng(0), (folder / "scores.csv", folder / "ramris.csv")
    keys = [{"id": f"w{at}", "bone": bone.key} for at in range(count) for bone in CARPALS.values()]
    grades = rng.binomial(3, 0.15, len(keys))
    columns = {"edema_percent": 20 * grades + rng.uniform(0, 30, len(keys)), "ramris": grades}
    for (name, values), path in zip(columns.items(), paths, strict=True):
        write_table([key | {name: value} for key, value in zip(keys, values.tolist(), strict=True)], path)
    return paths
