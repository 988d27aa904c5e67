"""Trilinear interpolation of a value and its gradient, the inner loop of every registration."""

import itertools

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.parallel import map_threads

CHUNK = 20_000  # Points at a time: the temporaries then stay in the processor's cache, which is 3 times faster.


class Interpolator:
    """Samples an array at continuous indices. Beyond its edges the array continues with the edge values."""

    def __init__(self, array: Array) -> None:
        padded = np.pad(np.asarray(array, np.float32, order="C"), (1, 2), mode="edge")
        self._last = np.array(array.shape, np.float32)[:, None] + 1
        self._plane, self._row = padded.shape[1] * padded.shape[2], padded.shape[2]
        # One index then finds all eight corners of a cell, each in a view that starts a little later.
        offsets = itertools.product((0, 1), (0, self._row), (0, self._plane))
        self._corners = [padded.ravel()[sum(offset) :] for offset in offsets]

    def values(self, index: Array) -> Array:
        """The values at indices of shape (3, ...)."""
        return np.asarray(self._sample(index, 1)[0])

    def values_and_gradients(self, index: Array) -> tuple[Array, Array]:
        """The values, and their derivatives by the three indices."""
        result = self._sample(index, 4)
        return result[0], result[1:]

    def _sample(self, index: Array, rows: int) -> Array:
        flat = np.asarray(index, np.float32).reshape(3, -1)
        result = np.empty((rows, flat.shape[1]), np.float32)
        chunks = [slice(start, start + CHUNK) for start in range(0, flat.shape[1], CHUNK)]
        map_threads(lambda chunk: self._fill(flat[:, chunk], result[:, chunk]), chunks)
        return result.reshape(rows, *index.shape[1:])

    def _fill(self, index: Array, out: Array) -> None:
        fraction = index + np.float32(1)
        np.clip(fraction, np.float32(0), self._last, out=fraction)
        cell = fraction.astype(np.int32)
        np.subtract(fraction, cell, out=fraction, dtype=np.float32)
        flat = (cell[0] * self._plane + cell[1] * self._row + cell[2]).astype(np.intp)
        corners = np.empty((8, len(flat)), np.float32)
        for corner, source in zip(corners, self._corners, strict=True):
            source.take(flat, out=corner, mode="wrap")  # The default mode would buffer its output.
        along_k, along_j, along_i = fraction

        # Collapse i, then j, then k. The differences on the way are the derivatives.
        by_i, low = corners[4:], corners[:4]
        by_i -= low
        low += by_i * along_i
        by_j, low = low[2:], low[:2]
        by_j -= low
        low += by_j * along_j
        by_k = low[1] - low[0]
        np.add(low[0], by_k * along_k, out=out[0])
        if len(out) > 1:
            by_i = by_i[:2] + (by_i[2:] - by_i[:2]) * along_j
            out[1] = by_k
            np.add(by_j[0], (by_j[1] - by_j[0]) * along_k, out=out[2])
            np.add(by_i[0], (by_i[1] - by_i[0]) * along_k, out=out[3])
