"""What was learnt from a cohort: applied to new readings, and stored as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.knee.embedding import Eigenmap
from arthroquant.knee.ensemble import WHOLE, Ensemble, Part
from arthroquant.knee.grading import probabilities
from arthroquant.knee.manifold import Appearance, Manifold
from arthroquant.knee.pattern import Pattern
from arthroquant.knee.regression import predict, region_of
from arthroquant.knee.similarity import ncc

GRADE = ""  # The key of the grade's pattern; no column can have this name.


@dataclass(frozen=True)
class Prediction:
    """Each array has a row per new knee."""

    probabilities: Array
    coordinates: Array
    regional: Mapping[Part, Array]
    outcomes: Mapping[str, Array]
    likeness: Array
    """See `Predictor.likeness`."""


@dataclass
class Predictor:
    appearance: Appearance
    """Of the training knees. New knees are placed among them."""
    manifold: Manifold
    patterns: dict[str, Pattern] = field(default_factory=dict)
    calibration: Array | None = None
    regressions: dict[str, tuple[Eigenmap, Array]] = field(default_factory=dict)

    def predict(self, voxels: Array, maps: Array) -> Prediction:
        manifold, appearance = self.manifold, self.appearance
        parts = {part: each.extend(appearance.similarity(part, voxels)) for part, each in manifold.eigenmaps.items()}
        coordinates = manifold.ensemble.extend(parts)
        outcomes = {name: pattern.predict(maps) for name, pattern in self.patterns.items()}
        for name, (embedding, weights) in self.regressions.items():
            similarity = appearance.similarity((appearance.sequences[0], region_of(name)), voxels)
            outcomes[name] = predict(weights, embedding.extend(similarity))
        if self.calibration is None:
            graded = probabilities(manifold.weights, coordinates)
        else:
            graded = probabilities(self.calibration, outcomes.pop(GRADE)[:, None])
        regional = {part: probabilities(manifold.regional_weights[part], each) for part, each in parts.items()}
        return Prediction(graded, coordinates, regional, outcomes, self.likeness(voxels))

    def likeness(self, voxels: Array) -> Array:
        """To each training knee: the correlation of how both differ from the mean knee, in the reference sequence."""
        own, new = (
            each[:, 0].take(self.appearance.columns[WHOLE], axis=1) for each in (self.appearance.voxels, voxels)
        )
        mean = own.mean(axis=0, dtype=np.float32)
        return ncc(new - mean, own - mean)

    def arrays(self) -> dict[str, Array]:
        """Users' names are no part of the keys: the order of sequences and outcomes stands for them."""
        ensemble = self.manifold.ensemble
        arrays = {"voxels": self.appearance.voxels, "weights": self.manifold.weights, "calibration": self.calibration}
        arrays |= {"coordinates": ensemble.coordinates, "axes": ensemble.axes, "stacked": ensemble.stacked}
        arrays |= packed("second", ensemble.second) if ensemble.second else {}
        for at, (part, embedding) in enumerate(self.manifold.eigenmaps.items()):
            arrays |= packed(f"part{at}", embedding) | {f"part{at}.weights": self.manifold.regional_weights[part]}
        for at, pattern in enumerate(self.patterns.values()):
            arrays |= packed(f"pattern{at}", pattern)
        for at, (embedding, weights) in enumerate(self.regressions.values()):
            arrays |= packed(f"regression{at}", embedding) | {f"regression{at}.weights": weights}
        return {name: array for name, array in arrays.items() if array is not None}

    def names(self) -> dict[str, Any]:
        combination = self.manifold.ensemble.combination
        return {"patterns": list(self.patterns), "regressions": list(self.regressions), "combination": combination}

    @classmethod
    def restored(cls, appearance: Appearance, arrays: Mapping[str, Array], names: Mapping[str, Any]) -> "Predictor":
        second = unpacked("second", Eigenmap, arrays) if "second.reach" in arrays else None
        manifold = Manifold(
            {part: unpacked(f"part{at}", Eigenmap, arrays) for at, part in enumerate(appearance.parts)},
            {part: arrays[f"part{at}.weights"] for at, part in enumerate(appearance.parts)},
            Ensemble(names["combination"], arrays["coordinates"], arrays["stacked"], arrays.get("axes"), second),
            arrays["weights"],
        )
        patterns = {name: unpacked(f"pattern{at}", Pattern, arrays) for at, name in enumerate(names["patterns"])}
        regressions = {
            name: (unpacked(f"regression{at}", Eigenmap, arrays), arrays[f"regression{at}.weights"])
            for at, name in enumerate(names["regressions"])
        }
        return cls(appearance, manifold, patterns, arrays["calibration"] if GRADE in patterns else None, regressions)


def packed(prefix: str, record: Any) -> dict[str, Array]:
    return {f"{prefix}.{name}": np.asarray(value) for name, value in vars(record).items()}


def unpacked[Record](prefix: str, kind: type[Record], arrays: Mapping[str, Array]) -> Record:
    return kind(**{each.name: arrays[f"{prefix}.{each.name}"][()] for each in fields(kind)})  # type: ignore[arg-type]
