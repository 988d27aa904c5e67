"""The three ways to combine the eigenmaps of all regions and sequences into one embedding."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from arthroquant.imaging.volume import Array
from arthroquant.knee.embedding import Eigenmap, eigenmap, signs
from arthroquant.knee.similarity import squared_distances

WHOLE = "All"
Part = tuple[str, str]
"""A sequence and a region."""


@dataclass(frozen=True)
class Ensemble:
    combination: str
    coordinates: Array
    """Of the training knees."""
    stacked: Array
    """Their regional coordinates, side by side."""
    axes: Array | None = None
    second: Eigenmap | None = None

    def extend(self, parts: Mapping[Part, Array]) -> Array:
        """The coordinates of new knees, from those in each regional eigenmap."""
        stacked = _stacked(parts, self.combination)
        if self.second:
            return self.second.extend(_affinity(stacked, self.stacked))
        return stacked if self.axes is None else np.asarray((stacked - self.stacked.mean(axis=0)) @ self.axes)


def combine(parts: Mapping[Part, Array], combination: str, *, neighbours: int, dimensions: int) -> Ensemble:
    stacked = _stacked(parts, combination)
    if combination == "composite":
        return Ensemble(combination, stacked, stacked)
    if combination == "eigenmap":
        second = eigenmap(_affinity(stacked, stacked), neighbours=neighbours, dimensions=dimensions)
        return Ensemble(combination, second.coordinates, stacked, second=second)
    centred, width = stacked - stacked.mean(axis=0), stacked.shape[1]
    kept = min(dimensions, width, len(stacked) - 2)
    axes = linalg.eigh(centred.T @ centred, subset_by_index=(width - kept, width - 1))[1][:, ::-1]
    axes = axes * signs(centred @ axes) / (centred @ axes[:, 0]).std()
    return Ensemble(combination, centred @ axes, stacked, axes=axes)


def _stacked(parts: Mapping[Part, Array], combination: str) -> Array:
    return np.hstack([each for (_, region), each in parts.items() if combination != "composite" or region == WHOLE])


def _affinity(first: Array, second: Array) -> Array:
    """A heat kernel. Every coordinate has unit variance, so unrelated knees lie 2 apart in each, squared."""
    return np.asarray(np.exp(squared_distances(first, second) / np.float32(-2 * first.shape[1])))
