"""What an analysis costs through Slicer's logic classes, beyond the command line.

uv run --group test python -m benchmarks.slicer_logic
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import slicer

from arthroquant.imaging.io import load_scan
from arthroquant.knee.schemes import load_tissues
from arthroquant.knee.train import train_knee_model
from arthroquant.scene.segments import add_segmentation
from arthroquant.scene.volumes import add_volume
from arthroquant.study.cohort import read_cohort
from benchmarks import data
from benchmarks.timing import timed
from Testing.slicer_tests import core

REPEATS = 3


def seconds(work):
    return statistics.median(timed(work)[1] for _ in range(REPEATS))


def main(scratch):
    core.add_module_paths()
    core.start_scene(scratch)
    from KneeOALib.logic import KneeOAModuleLogic
    from WristBMELib.logic import SCORE, WristBMEModuleLogic

    wrist, knee, numbers = WristBMEModuleLogic(), KneeOAModuleLogic(), itertools.count()

    def compare(title, through_logic, *words):
        def command():
            out = scratch / f"{next(numbers)}{'.tfm' * (words[0] == 'register')}"
            subprocess.run([sys.executable, "-m", "arthroquant", *words, "--out", out], check=True, capture_output=True)

        plain, ours = seconds(command), seconds(through_logic)
        print(f"| {title} | {plain:.2f} | {ours:.2f} | {ours - plain:+.2f} |", flush=True)

    print("| Seconds | Command line | Logic class | Difference |\n|---|---|---|---|")
    t1, post = (data.wrists(1)[3] / f"{name}.nrrd" for name in ("t1", "post"))
    exam = [add_volume(load_scan(path), path.stem) for path in (t1, post)]
    compare("Score a wrist", lambda: wrist.score(*exam), "wrist", "score", "--t1", t1, "--post", post)

    first, *others = read_cohort(data.knees(1))
    paths = [case.images["dess"] for case in (first, next(case for case in others if case.side == first.side))]
    scans = [add_volume(load_scan(path), "Knee") for path in paths]
    compare("Register two knees", lambda: knee.register(*scans), "register", *paths)
    tissues = add_segmentation(load_tissues(first.labels, "casnet"), "Tissues")
    options = ["--scheme", "casnet", "--side", first.side]
    compare("Measure cartilage", lambda: knee.measure(tissues, first.side), "knee", "measure", first.labels, *options)
    by_grade = sorted((case for case in others if case.kl is not None), key=lambda case: case.kl)
    train_knee_model([first, *by_grade[:12], *by_grade[-12:]], scheme="casnet").save(model := scratch / "model")
    options = ["--model", model, "--side", first.side, "--scan", f"dess={paths[1]}"]
    compare("Score a knee", lambda: knee.score(scans[1], model, side=first.side), "knee", "score", *options)

    result, thresholds = wrist.results(SCORE)[0], itertools.count(1.0, 0.5)
    for node in result.outputs("vtkMRMLSegmentationNode").values():
        node.CreateClosedSurfaceRepresentation()  # As in the panel, where the 3D view must follow.
    for title, work in (
        ("Re-score a wrist", lambda: wrist.rescore(result)),
        ("Move the edema threshold", lambda: wrist.set_threshold(result, next(thresholds))),
    ):
        print(f"| {title} | | {seconds(work):.2f} | |")
    slicer.mrmlScene.Clear(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
