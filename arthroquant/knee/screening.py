"""Whether a knee is like the cohort. One that is not gets a reason instead of a score."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.volume import Array

BANDS = 6
LEAST_COVERAGE = 0.95
QUALITY_SPREADS, QUALITY_SHARES = 5.0, (0.6, 0.8)  # The limit, below the median; and its range, as shares of that.
LEAST_SIDE_MARGIN = 0.0
CONTRAST_NOISE = 0.03  # In log intensity. It keeps a small or uniform cohort from being too sure of itself.
FARTHEST_CONTRAST = 8.0  # A Mahalanobis distance.
TIMING_RATIO = 1.5


@dataclass(frozen=True)
class Checks:
    """Figures of one knee. Arrays have a row per sequence."""

    quality: Array
    """Correlation of detail with the template; for further sequences, of edges with the first."""
    coverage: Array
    """The share of the regions in the field of view."""
    side_margin: float
    """How much better the knee fits as the stated side than as the other."""
    contrast: Array
    """The log intensity in each of `bands_of`."""
    timing: Array
    """Echo and repetition time, where the header has them."""


def bands_of(mean: Array, zones: Sequence[Array]) -> list[Array]:
    """Flat indices of each zone's voxels, in equal groups from the template's darkest to its brightest."""
    ordered = [np.flatnonzero(zone)[np.argsort(mean[zone], kind="stable")] for zone in zones if zone.sum() > 100]
    return [band[::3] for indices in ordered for band in np.array_split(indices, BANDS)]


@dataclass(frozen=True)
class Limits:
    """What is usual in a cohort, by sequence. A few odd knees among many do not move it."""

    least_quality: Array
    contrast: Array
    precision: Array
    timing: Array

    @classmethod
    def of(cls, cohort: Sequence[Checks]) -> "Limits":
        quality, spread = _median_and_spread(np.array([each.quality for each in cohort]))
        least = np.clip(quality - QUALITY_SPREADS * spread, *np.outer(QUALITY_SHARES, quality))
        contrasts = np.array([each.contrast for each in cohort])
        contrast, spread = _median_and_spread(contrasts)
        precision = []
        for offsets, scale in zip((contrasts - contrast).swapaxes(0, 1), spread + CONTRAST_NOISE, strict=True):
            usual = offsets[abs(offsets / scale).max(axis=1) < 3]
            covariance = usual.T @ usual / max(len(usual), 1) + CONTRAST_NOISE**2 * np.eye(len(scale))
            precision.append(np.linalg.inv(covariance))
        with warnings.catch_warnings(action="ignore"):  # Only DICOM has timings, so all may be NaN.
            timing = np.nanmedian([each.timing for each in cohort], axis=0)
        return cls(least, contrast, np.array(precision), timing)

    def contrast_distances(self, checks: Checks) -> Array:
        offsets = checks.contrast - self.contrast
        return np.asarray(np.sqrt(np.einsum("si,sij,sj->s", offsets, self.precision, offsets)))

    def reason(self, checks: Checks, sequences: Sequence[str]) -> str:
        """Why the knee cannot be scored; empty if it can."""
        distances = self.contrast_distances(checks)
        for at, name in enumerate(sequences):
            own, usual = checks.timing[at], self.timing[at]
            if ((own > TIMING_RATIO * usual) | (usual > TIMING_RATIO * own)).any():
                return f"the {name} scan has another echo or repetition time than the cohort's: is it another sequence?"
            aligned = checks.quality[at] >= self.least_quality[at]
            if at == 0 and checks.side_margin < LEAST_SIDE_MARGIN and checks.quality[0] > self.least_quality[0] * 0.7:
                return "it fits better as a knee of the other side: check the side"
            if not aligned:
                target = f"the {sequences[0]} scan" if at else "the model"
                return f"the {name} scan does not align with {target}: is it this knee, whole, in this sequence?"
            if checks.coverage[at] < LEAST_COVERAGE:
                return f"the {name} scan covers only {checks.coverage[at]:.0%} of the cartilage regions"
            if not distances[at] <= FARTHEST_CONTRAST:
                return f"the contrast of the {name} scan is unlike the cohort's: is it another sequence?"
        return ""


def _median_and_spread(values: Array) -> tuple[Array, Array]:
    median = np.median(values, axis=0)
    return median, 1.4826 * np.median(abs(values - median), axis=0)
