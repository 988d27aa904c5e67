"""A scan at several resolutions, in the forms that the metrics compare."""

import copy
import enum
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.resample import blur, resample, rescale, sample
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine

WINDOW_VOXELS, FINE_WINDOW_VOXELS = 2.0, 1.2  # Widths of the Gaussian window of local normalisation.
NOISE_FLOOR = 0.3  # Local spread below this share of the mean spread is noise, and is not amplified.


class Feature(enum.Enum):
    INTENSITY = enum.auto()
    LOCAL = enum.auto()  # Zero mean and unit spread in every neighbourhood: blind to coil shading.
    FINE = enum.auto()  # The same in smaller neighbourhoods: less reach, but a B-spline follows it more closely.
    EDGES = enum.auto()  # As LOCAL, of the gradient's length: blind to which tissue is the brighter.


def normalise_locally(array: Array, window_voxels: float) -> Array:
    detail = array - blur(array, window_voxels)
    variance = blur(detail * detail, window_voxels)
    floor = NOISE_FLOOR * float(np.sqrt(variance).mean())
    return np.asarray(detail / np.sqrt(variance + np.float32(floor**2 + 1e-30)))


class _Cache:
    """Computes each entry once, even when threads ask at the same time."""

    def __init__(self) -> None:
        self._entries: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def get[Kept](self, key: object, make: Callable[[], Kept]) -> Kept:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._entries:
                self._entries[key] = make()
        entry: Kept = self._entries[key]
        return entry


class Pyramid:
    """Isotropic single-precision levels of a scan, made on demand and kept. Prepare a scan once to use it often.

    Levels are in standard axis order, so the order in which a file stores its voxels does not change a result.
    Only voxels in the mask count in a registration.
    """

    def __init__(self, scan: Volume, finest_mm: float, mask: Volume | None = None) -> None:
        self.finest_mm = finest_mm
        self.grid = scan.grid.standard()
        self.mask = mask
        self._base = rescale(scan, self.grid.with_spacing(finest_mm))
        self._images, self._regions = _Cache(), _Cache()

    def within(self, mask: Volume | None) -> "Pyramid":
        """The same levels under another mask."""
        other = copy.copy(self)
        other.mask, other._regions = mask, _Cache()
        return other

    def level(self, spacing_mm: float, feature: Feature) -> Volume:
        return self._images.get((spacing_mm, feature), lambda: self._make(spacing_mm, feature))

    def interpolator(self, spacing_mm: float, feature: Feature) -> Interpolator:
        key = (spacing_mm, feature, Interpolator)
        return self._images.get(key, lambda: Interpolator(self.level(spacing_mm, feature).array))

    def region(self, spacing_mm: float, feature: Feature) -> tuple[Volume, Array]:
        """A level cropped to the mask, and the mask on it."""

        def make() -> tuple[Volume, Array]:
            level = self.level(spacing_mm, feature)
            if self.mask is None:
                return level, np.ones(level.grid.shape, bool)
            level = level.cropped(level.grid.box_around(self.mask.trimmed().grid.corners_mm))
            return level, resample(self.mask, level.grid, nearest=True).array != 0

        return self._regions.get((spacing_mm, feature), make)

    def emphasis(self, spacing_mm: float, feature: Feature) -> Array:
        """How much each voxel of `region` weighs in a linear alignment.

        Without a mask the weight falls towards the edges. Scans are centred on what matters, and otherwise the
        skin, the strongest edge and the most variable, would decide where the bones go.
        """
        inside = self.region(spacing_mm, feature)[1]
        if self.mask is not None:
            return inside.astype(np.float32)
        k, j, i = np.ix_(*[np.hanning(size + 2)[1:-1].astype(np.float32) for size in inside.shape])
        return np.asarray(k * j * i)

    def points(self, spacing_mm: float, feature: Feature, most: int) -> tuple[Array, Array]:
        """World positions, shape (3, n), and values of voxels drawn by their emphasis; the same on every run."""

        def make() -> tuple[Array, Array]:
            level, inside = self.region(spacing_mm, feature)
            cumulative = np.cumsum(self.emphasis(spacing_mm, feature), dtype=float)
            count = min(most, int(inside.sum()))
            # One from each run of neighbours: even cover, and no pattern to alias with.
            draws = (np.arange(count) + np.random.default_rng(0).random(count)) * cumulative[-1] / max(count, 1)
            index = np.unravel_index(np.searchsorted(cumulative, draws), inside.shape)
            return apply_affine(level.grid.world_from_index, np.array(index, float)), level.array[index]

        return self._regions.get((spacing_mm, feature, most), make)

    def counts(self, level: Grid, index: Array) -> Array:
        """Which continuous indices of a level fall inside the scan and its mask."""
        inside = level.contains(index)
        if self.mask is not None:
            mask_from_level = self.mask.grid.index_from_world @ level.world_from_index
            inside &= sample(self.mask, apply_affine(mask_from_level, index), nearest=True) != 0
        return inside

    @property
    def volume_mm3(self) -> float:
        """The size of the part that counts."""
        if self.mask is None:
            return float(self.grid.extent_mm.prod())
        return float(np.count_nonzero(self.mask.array) * self.mask.grid.voxel_mm3)

    def _make(self, spacing_mm: float, feature: Feature) -> Volume:
        if feature is Feature.INTENSITY:
            same = spacing_mm == self.finest_mm
            return self._base if same else rescale(self._base, self.grid.with_spacing(spacing_mm))
        level = self.level(spacing_mm, Feature.INTENSITY)
        array = level.array / np.float32(abs(level.array).max() or 1)  # Squares must stay within single precision.
        if feature is Feature.EDGES:
            # Edges are taken one level finer, where thin structures have not yet cancelled out.
            finer = self.level(max(spacing_mm / 2, self.finest_mm), Feature.INTENSITY)
            slopes = np.array(np.gradient(finer.array / np.float32(abs(finer.array).max() or 1)))
            array = rescale(Volume(np.sqrt((slopes * slopes).sum(axis=0)), finer.grid), level.grid).array
        return Volume(
            normalise_locally(array, FINE_WINDOW_VOXELS if feature is Feature.FINE else WINDOW_VOXELS), level.grid
        )
