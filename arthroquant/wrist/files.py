"""A wrist result as a folder."""

from collections.abc import Callable
from pathlib import Path

from arthroquant.imaging.io import PathLike, write_volume
from arthroquant.imaging.labels import write_labels
from arthroquant.imaging.pictures import overlay
from arthroquant.imaging.resample import resample
from arthroquant.parallel import map_threads
from arthroquant.registration.transform import Transform
from arthroquant.study.folder import Run, result_folder
from arthroquant.study.report import Report
from arthroquant.study.tables import write_table
from arthroquant.wrist.score import WristResult

ANALYSIS = "wrist score"


def save_result(result: WristResult, out: PathLike, name: str = "") -> None:
    """`name` stands in the title of the report."""
    with result_folder(out, Run(ANALYSIS, result.parameters.to_dict(), result.inputs, result.checks)) as folder:

        def write_data() -> None:
            write_labels(result.bones, folder / "bones.seg.nrrd")
            write_labels(result.edema, folder / "edema.seg.nrrd")
            write_volume(result.evidence, folder / "evidence.nrrd")
            write_table(result.rows, folder / "scores.csv")
            write_table([result.total], folder / "total.csv")
            if result.axial_from_t1 is not None:
                Transform(result.axial_from_t1).write(folder / "axial_from_t1.tfm")
            Transform(result.post_from_t1).write(folder / "post_from_t1.tfm")
            for atlas, transform in result.atlas_from_t1.items():
                transform.write(folder / f"{atlas}_from_t1.tfm")

        jobs: list[Callable[[], None]] = [write_data, lambda: _write_report(result, name, folder / "report.html")]
        map_threads(lambda job: job(), jobs)


def _write_report(result: WristResult, name: str, path: Path) -> None:
    report = Report(f"Bone marrow edema: {name}" if name else "Bone marrow edema")
    report.table(result.rows)
    report.heading("All bones together")
    report.table([result.total])
    report.heading("Overlays")
    report.picture(overlay(result.t1, [result.bones]), "The bones on the T1 scan")
    aligned = resample(result.post, result.evidence.grid, result.post_from_t1)
    report.picture(overlay(aligned, [result.bones, result.edema]), "Bones and edema on the aligned fat-suppressed scan")
    report.values("Checks", result.checks)
    report.values("Parameters", result.parameters.to_dict())
    report.write(path)
