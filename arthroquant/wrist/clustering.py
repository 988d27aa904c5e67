"""The thesis's edema: the middle cluster of fuzzy C-means, without flat patches (Roex, chapter 3)."""

import numpy as np
from scipy import ndimage

from arthroquant.imaging.volume import Array


def fuzzy_c_means(samples: Array, clusters: int, iterations: int) -> tuple[Array, Array]:
    """Centres, shape (clusters, features), and memberships, shape (clusters, n), at fuzziness 2.

    `samples` has shape (features, n). The start is spread along the first feature, so every run agrees.
    """
    order = np.argsort(samples[0], kind="stable")
    centres = np.array([samples[:, part].mean(axis=1) for part in np.array_split(order, clusters)])

    def memberships() -> Array:
        closeness = 1 / (((samples - centres[:, :, None]) ** 2).sum(axis=1) + np.float32(1e-12))
        return np.asarray(closeness / closeness.sum(axis=0))

    for _ in range(iterations):
        weights = memberships() ** 2
        centres = weights @ samples.T / weights.sum(axis=1, keepdims=True)
    return centres, memberships()


def edema_membership(t1: Array, post: Array, clusters: int, iterations: int) -> Array:
    """How far each voxel belongs between the darkest cluster on T1, which is cortex, and the brightest, marrow."""
    samples = np.array([t1, post], np.float32)
    samples /= np.percentile(abs(samples), 99, axis=1, keepdims=True) + 1e-20  # The scans' gains are unrelated.
    centres, memberships = fuzzy_c_means(samples, clusters, iterations)
    return np.asarray(memberships[np.argsort(centres[:, 0])[1:-1]].sum(axis=0))


def without_flat_patches(mask: Array, spacing_mm: Array, limit: float) -> Array:
    """Drop, slice by slice, each patch whose longer principal axis exceeds `limit` times its shorter."""
    across = int(spacing_mm.argmax())
    in_plane = np.zeros((3, 3, 3), bool)
    np.moveaxis(in_plane, across, 0)[1] = True
    patches, count = ndimage.label(mask, in_plane)
    patch = patches[mask]
    pixel_mm = np.delete(spacing_mm, across)
    positions = np.delete(np.nonzero(mask), across, axis=0) * pixel_mm[:, None]

    def mean(values: Array) -> Array:
        return np.bincount(patch, values, count + 1) / np.maximum(np.bincount(patch, minlength=count + 1), 1)

    offsets = [along - mean(along)[patch] for along in positions]
    moments = np.array([[mean(first * second) for first in offsets] for second in offsets]).T
    smaller, larger = np.linalg.eigvalsh(moments + np.diag(pixel_mm**2 / 12)).T  # A pixel has a size of its own.
    return np.asarray(mask & (larger <= limit**2 * smaller)[patches])
