"""Finding where to start: every shift, for each of a lattice of rotations."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import fft

from arthroquant.imaging.interpolate import Interpolator
from arthroquant.imaging.volume import MIRROR, Array, Grid, affine, apply_affine, rotation_matrix
from arthroquant.parallel import map_threads
from arthroquant.registration.pyramid import Feature, Pyramid

STEP_VOXELS = 2.1  # How far a typical point of the region moves from one rotation to the next.
MOST_STEPS = 9  # From no rotation to the largest: about 4,000 rotations when every pose is tried.
BATCH = 8
DISTINCT_VOXELS = 2.5  # Starts that move the region by less than this would end in the same optimum.


@functools.lru_cache(maxsize=8)
def rotations(limit_degrees: float, step_degrees: float) -> Array:
    """Rotations of up to the limit, about a step apart, the identity first; shape (n, 3, 3)."""
    # A body-centred lattice covers space with the fewest points. It is laid out where volumes are those of
    # rotation space: a turn by t lies at the radius (6 (t - sin t)) ** (1/3).
    angles = np.linspace(0, np.radians(limit_degrees), 200)
    radii = np.cbrt(6 * (angles - np.sin(angles)))
    half = np.radians(step_degrees) / np.sqrt(3)
    reach = int(radii[-1] / half)
    lattice = np.indices((2 * reach + 1,) * 3).reshape(3, -1).T - reach
    points = half * lattice[np.ptp(lattice % 2, axis=1) == 0]
    lengths = np.linalg.norm(points, axis=1)
    kept = [at for at in np.argsort(lengths, kind="stable") if lengths[at] <= radii[-1]]
    return np.array(
        [rotation_matrix(points[at] * np.interp(lengths[at], radii, angles) / (lengths[at] or 1)) for at in kept]
    )


def poses(fixed: Pyramid, spacing_mm: float, feature: Feature, limit_degrees: float, mirrors: Sequence[bool]) -> Array:
    """The rotations to try on a level, for a joint of the same side, the other side, or both."""
    radius_mm = np.sqrt(fixed.points(spacing_mm, feature, 300)[0].var(axis=1).sum())
    step_degrees = round(min(max(np.degrees(STEP_VOXELS * spacing_mm / radius_mm), limit_degrees / MOST_STEPS), 25))
    turns = rotations(limit_degrees, max(step_degrees, 8))
    return np.concatenate([turns @ MIRROR[:3, :3] if flag else turns for flag in mirrors])


def search(
    fixed: Pyramid, moving: Pyramid, spacing_mm: float, feature: Feature, tried: Array, keep: int
) -> list[Array]:
    """The best few distinct moving_from_fixed matrices, best first, with one of the `tried` 3 x 3 matrices each.

    Both levels are locally normalised, so their plain product is a correlation that also rewards overlap.
    """
    region = fixed.region(spacing_mm, feature)[0]
    template = Interpolator(np.pad(region.array * fixed.emphasis(spacing_mm, feature), 1))
    scene, scene_inside = moving.region(spacing_mm, feature)
    scene_from_world = scene.grid.index_from_world[:3, :3]
    centre = region.grid.centre_mm
    offsets = fixed.points(spacing_mm, feature, 300)[0] - centre[:, None]
    reach = np.ceil(abs(scene_from_world @ tried @ offsets).max(axis=(0, 2))).astype(int)

    # The template's centre may lie anywhere in the scene. Padding by its reach keeps the far side from wrapping in.
    shape = [fft.next_fast_len(int(size), real=True) for size in np.maximum(scene.grid.shape + reach, 2 * reach + 1)]
    spectrum = fft.rfftn(
        np.roll(
            np.pad(scene.array * scene_inside, [(0, n - m) for n, m in zip(shape, scene.grid.shape, strict=True)]),
            reach,
            (0, 1, 2),
        )
    )
    window = Grid.around(np.zeros(3), 2 * reach + 1, scene.grid.world_from_index[:3, :3])
    template_from_world = affine(np.eye(3), 1.0) @ region.grid.index_from_world
    depth, rows, columns = scene.grid.shape

    def best_shifts(batch: Array) -> list[tuple[float, Array]]:
        index = np.stack(
            [window.points(template_from_world @ affine(np.linalg.inv(pose), centre)) for pose in batch], 1
        )
        turned = template.values(index)
        # Axis by axis, so that neither the padding nor the shifts we do not want are transformed.
        product = fft.fft(fft.fft(fft.rfft(turned, shape[2]), shape[1], axis=2), shape[0], axis=1)
        np.conjugate(product, out=product)
        product *= spectrum
        product = fft.ifft(fft.ifft(product, axis=1, overwrite_x=True)[:, :depth], axis=2)[:, :, :rows]
        found = []
        for pose, image, scores in zip(batch, turned, fft.irfft(product, shape[2])[..., :columns], strict=True):
            peak = np.unravel_index(scores.argmax(), scores.shape)
            position = apply_affine(scene.grid.world_from_index, np.array(peak, float))
            found.append(
                (float(scores[peak] / (np.linalg.norm(image) + 1e-12)), affine(pose, position - pose @ centre))
            )
        return found

    batches = map_threads(best_shifts, [tried[start : start + BATCH] for start in range(0, len(tried), BATCH)])
    ranked = [
        matrix for _, matrix in sorted((entry for batch in batches for entry in batch), key=lambda entry: -entry[0])
    ]
    return distinct(ranked, offsets + centre[:, None], DISTINCT_VOXELS * spacing_mm, keep)


def distinct(ranked: Sequence[Array], points_mm: Array, apart_mm: float, keep: int) -> list[Array]:
    """The first `keep` matrices that put the points elsewhere, in root mean square, than every one before them."""
    kept: list[Array] = []
    points = np.vstack([points_mm, np.ones(points_mm.shape[1])])
    moments = points @ points.T / points.shape[1]
    for matrix in ranked:
        differences = np.reshape(kept, (-1, 4, 4)) - matrix
        if ((differences @ moments * differences).sum(axis=(1, 2)) > apart_mm**2).all():
            kept.append(matrix)
            if len(kept) == keep:
                break
    return kept
