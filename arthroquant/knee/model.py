"""A trained knee model, and its folder of plain files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from arthroquant.imaging.io import PathLike, load_scan, write_volume
from arthroquant.imaging.labels import load_labels, write_labels
from arthroquant.imaging.sides import Side
from arthroquant.knee.manifold import Appearance
from arthroquant.knee.parameters import KneeParameters
from arthroquant.knee.predictor import Predictor, packed, unpacked
from arthroquant.knee.reference import Reference
from arthroquant.knee.screening import Limits
from arthroquant.study.folder import Run, intact, read_json, read_manifest, result_folder, write_json
from arthroquant.study.tables import Row, write_table

FORMAT = 1
ANALYSIS = "knee train"


@dataclass(frozen=True)
class KneeModel:
    reference: Reference
    predictor: Predictor
    limits: Limits
    training: list[Row]
    """Per training knee: id, subject, grade, out-of-fold predictions, embedding and alignment quality."""
    metrics: dict[str, Any]
    inputs: dict[str, str]
    tables: Mapping[str, list[Row]] = field(default_factory=dict)
    """The ranking of regions and other results of validation, by the name of their file."""

    @property
    def sequences(self) -> list[str]:
        """The reference sequence first."""
        return list(self.reference.means)

    def fingerprint(self) -> str:
        learnt = [self.predictor.manifold.weights, *(each.weights for each in self.predictor.patterns.values())]
        return hashlib.sha256(b"".join(array.tobytes() for array in learnt)).hexdigest()

    def save(self, out: PathLike) -> None:
        from arthroquant.knee.plots import training_report

        reference, parameters = self.reference, self.reference.parameters.to_dict()
        run = Run(ANALYSIS, parameters, self.inputs, {"left out": self.metrics["left_out"]})
        with result_folder(out, run) as folder:
            write_volume(reference.image, folder / "reference.nrrd")
            for number, mean in enumerate(reference.means.values(), 1):
                write_volume(mean, folder / f"mean{number}.nrrd")
            write_labels(reference.cartilage, folder / "cartilage.seg.nrrd")
            write_labels(reference.regions, folder / "regions.seg.nrrd")
            arrays: dict[str, Any] = self.predictor.arrays() | packed("limits", self.limits)
            np.savez(folder / "arrays.npz", **arrays)
            for name, rows in {"training": self.training, **self.tables}.items():
                write_table(rows, folder / f"{name}.csv")
            write_json(self.metrics, folder / "metrics.json")
            manifest = {"format": FORMAT, "sequences": self.sequences, "side": reference.side, "parameters": parameters}
            manifest |= {"training": self.training, "tables": self.tables, "inputs": self.inputs}
            write_json(manifest | self.predictor.names(), folder / "model.json")
            training_report(self).write(folder / "report.html")

    @classmethod
    def load(cls, folder: PathLike) -> "KneeModel":
        folder = Path(folder)
        manifest = read_manifest(folder / "model.json", "the knee model", FORMAT)
        with intact(f"the knee model ({folder})"), np.load(folder / "arrays.npz") as arrays:
            sequences, parameters = manifest["sequences"], KneeParameters.from_dict(manifest["parameters"])
            reference = Reference(
                load_scan(folder / "reference.nrrd", "the model's reference"),
                {
                    name: load_scan(folder / f"mean{at}.nrrd", "the model's mean")
                    for at, name in enumerate(sequences, 1)
                },
                load_labels(folder / "cartilage.seg.nrrd", "the model's cartilage"),
                Side(manifest["side"]),
                parameters,
            )
            appearance = Appearance(arrays["voxels"], sequences, reference.columns, parameters.similarity)
            if appearance.voxels.shape[2] != len(reference.columns["All"]):
                raise ValueError("its regions do not match its voxels")
            return cls(
                reference,
                Predictor.restored(appearance, arrays, manifest),
                unpacked("limits", Limits, arrays),
                manifest["training"],
                read_json(folder / "metrics.json", "the model's metrics"),
                manifest["inputs"],
                manifest["tables"],
            )
