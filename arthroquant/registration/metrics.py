"""How unlike two sets of samples are. Each metric gives a cost, and its derivative by the moving samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.imaging.volume import Array
from arthroquant.registration.pyramid import Feature

Cost = Callable[[Array], tuple[float, Array]]
BINS = 32


def correlation(fixed: Array, weights: Array, moving_level: Array) -> Cost:
    """One minus Pearson's correlation."""
    fixed = fixed - weights @ fixed
    target = weights * fixed / np.float32(np.sqrt(weights @ (fixed * fixed)) + 1e-20)

    def cost(moving: Array) -> tuple[float, Array]:
        centred = moving - weights @ moving
        weighted = weights * centred
        spread = float(np.sqrt(weighted @ centred)) + 1e-12
        score = float(target @ centred) / spread
        weighted *= np.float32(score / spread)
        weighted -= target
        weighted /= np.float32(spread)
        return 1 - score, weighted

    return cost


def squared_differences(fixed: Array, weights: Array, moving_level: Array) -> Cost:
    """Mean squared difference, over twice the fixed variance so that it has the scale of the other costs."""
    scaled = weights / np.float32(weights @ (fixed - weights @ fixed) ** 2 + 1e-20)

    def cost(moving: Array) -> tuple[float, Array]:
        difference = moving - fixed
        derivative = scaled * difference
        return float(derivative @ difference) / 2, derivative

    return cost


def _range(values: Array) -> tuple[np.float32, np.float32]:
    """Offset and scale that spread values over the bins. A few very bright voxels must not squeeze the rest."""
    low, high = np.percentile(values.ravel()[:: max(values.size // 20_000, 1)], [0.2, 99.8])
    return np.float32(low), np.float32((BINS - 1) / ((high - low) or np.ptp(values) or 1))


def mutual_information(fixed: Array, weights: Array, moving_level: Array) -> Cost:
    """Negative mutual information, from a joint histogram with linear binning and a Parzen window."""
    low, scale = _range(fixed)
    rows = np.clip((fixed - low) * scale + 0.5, 0, BINS - 1).astype(np.intp) * BINS
    low, scale = _range(moving_level)
    window = ndimage.gaussian_filter1d(np.eye(BINS), 0.8, axis=0)

    def cost(moving: Array) -> tuple[float, Array]:
        unclipped = (moving - low) * scale
        position = np.clip(unclipped, 0, BINS - 1.001)
        column = position.astype(np.intp)
        upper = weights * (position - column)
        cell = rows + column
        counts = np.bincount(cell, weights - upper, BINS**2) + np.bincount(cell + 1, upper, BINS**2)
        joint = window @ counts.reshape(BINS, BINS) @ window.T + 1e-12
        surprise = np.log(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True))
        slope = -scale * np.diff((window.T @ surprise @ window).ravel()).astype(np.float32)
        return -float((joint * surprise).sum()), slope[cell] * weights * (position == unclipped)

    return cost


@dataclass(frozen=True)
class Metric:
    build: Callable[[Array, Array, Array], Cost]
    compares: Feature
    judges: Feature  # What the search for a start, and the quality figure, correlate.

    def cost(self, fixed: Array, weights: Array, moving_level: Array) -> Cost:
        """The cost against these fixed samples. Their weights stay as they are, so leaving the image cannot pay."""
        weights = weights.astype(np.float32).ravel()
        return self.build(fixed.ravel(), weights / (weights.sum() or 1), moving_level)


METRICS = {
    "local-correlation": Metric(correlation, Feature.LOCAL, Feature.LOCAL),
    "correlation": Metric(correlation, Feature.INTENSITY, Feature.LOCAL),
    "squared-differences": Metric(squared_differences, Feature.INTENSITY, Feature.LOCAL),
    "mutual-information": Metric(mutual_information, Feature.INTENSITY, Feature.EDGES),
}
