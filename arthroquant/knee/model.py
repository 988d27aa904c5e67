"""A trained knee model, and its folder of plain files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from arthroquant.imaging.io import PathLike, load_scan, write_volume
from arthroquant.imaging.labels import load_labels, write_labels
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array
from arthroquant.knee.embedding import Eigenmap
from arthroquant.knee.grading import Grader
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.reference import Reference
from arthroquant.study.folder import Run, intact, read_json, read_manifest, result_folder, write_json
from arthroquant.study.tables import Row, write_table

FORMAT = 1
ANALYSIS = "knee train"


@dataclass(frozen=True)
class KneeModel:
    sequence: str
    reference: Reference
    voxels: Array
    """The region of each training knee, shape (n, voxels). New knees are compared with these."""
    grader: Grader
    least_quality: float
    training: list[Row]
    """Per training knee: id, subject, grade, out-of-fold probabilities and alignment quality."""
    metrics: dict[str, Any]
    inputs: dict[str, str]

    def save(self, out: PathLike) -> None:
        parameters, embedding = self.reference.parameters.to_dict(), self.grader.embedding
        with result_folder(
            out, Run(ANALYSIS, parameters, self.inputs, {"left out": self.metrics["left_out"]})
        ) as folder:
            write_volume(self.reference.image, folder / "reference.nrrd")
            write_labels(self.reference.region, folder / "regions.seg.nrrd")
            np.savez(folder / "arrays.npz", voxels=self.voxels, weights=self.grader.weights, **vars(embedding))
            write_table(self.training, folder / "training.csv")
            write_json(self.metrics, folder / "metrics.json")
            manifest = {"sequence": self.sequence, "side": self.reference.side, "least_quality": self.least_quality}
            manifest |= {"parameters": parameters, "training": self.training, "inputs": self.inputs}
            write_json({"format": FORMAT} | manifest, folder / "model.json")

    @classmethod
    def load(cls, folder: PathLike) -> "KneeModel":
        folder = Path(folder)
        manifest = read_manifest(folder / "model.json", "the knee model", FORMAT)
        with intact(f"the knee model ({folder})"), np.load(folder / "arrays.npz") as arrays:
            reference = Reference(
                load_scan(folder / "reference.nrrd", "the model's reference"),
                load_labels(folder / "regions.seg.nrrd", "the model's regions"),
                Side(manifest["side"]),
                KneeParameters.from_dict(manifest["parameters"]),
            )
            embedding = Eigenmap(
                arrays["coordinates"], arrays["eigenvalues"], arrays["reach"], int(arrays["neighbours"])
            )
            return cls(
                manifest["sequence"],
                reference,
                arrays["voxels"],
                Grader(embedding, arrays["weights"]),
                manifest["least_quality"],
                manifest["training"],
                read_json(folder / "metrics.json", "the model's metrics"),
                manifest["inputs"],
            )
