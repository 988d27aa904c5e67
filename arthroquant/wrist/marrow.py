"""The default edema: marrow that is brighter on the fat-suppressed scan than normal marrow at that place."""

import numpy as np
from scipy import ndimage

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, separable
from arthroquant.imaging.volume import Array

SMOOTHING_MM = 0.5
SURROUNDINGS_MM = 4.0

# One standard deviation of normal marrow is the largest of its noise and these two.
MARROW_SPREAD = 0.22  # As a share of its signal.
LEAST_SPREAD = 0.13  # As a share of how much brighter the bright soft tissue around the bones is.

# The field of normal marrow.
FIELD_SHARE = 0.35  # It may vary over this share of the bones' spread in space, as coils and shims do.
FIELD_ROUNDS = 6
BELOW, NORMAL_SPREADS = 2.0, 1.2  # Marrow further below or above the field does not shape it.
FATTY, FATTY_SPREADS = 0.75, 3.0  # Unless it is nearly as bright as fat on T1: that is uneven fat suppression.
SHRINK = 0.1  # Where little marrow agrees, the field returns to the common level.

# The surface of a bone, and of a lesion.
SURFACE_MM = 0.8  # The blur of the scan and of the labels together.
PURE, CORTEX = 0.75, 0.66  # Shares of its own bone above which a voxel is pure marrow, and below which it is cortex.
REACH_MM, BORROWED = 1.2, 1.5  # From how far pure marrow speaks for a voxel at the surface, and how loudly.
PLATEAU_MM, HALF = 2.5, 0.43


def judge_marrow(post: Array, t1_over_fat: Array, bones: LabelMap, seen: Array) -> tuple[Array, dict[int, float]]:
    """Each voxel's standard deviations above normal marrow, and each bone's signal over that of normal marrow.

    `post` lies on the bones' grid, which reaches SURROUNDINGS_MM beyond them, and is known where `seen`. The evidence
    is 0 in the cortex, and in the blur around a lesion.
    """
    spacing_mm, inside = bones.grid.spacing_mm, (bones.array > 0) & seen
    share = _own_share(bones)
    purity = np.clip((share - PURE) / (1 - PURE), 0.02, 1) ** 2 * inside
    smooth = _average(post, inside * share, SMOOTHING_MM / spacing_mm)
    near = (blur(inside, SURROUNDINGS_MM / 2 / spacing_mm) > 0.03) & ~inside & seen
    soft_tissue = float(np.percentile(blur(post, SMOOTHING_MM / spacing_mm)[near], 85))
    normal, spread = _normal_marrow(
        smooth, blur(t1_over_fat, SMOOTHING_MM / spacing_mm) > FATTY, purity, soft_tissue, spacing_mm
    )
    excess = (smooth - normal) / spread

    evidence, relative = np.zeros(post.shape, np.float32), {}
    for value, box in enumerate(ndimage.find_objects(bones.array), 1):
        if box is not None:
            bone = bones.array[box] == value
            pure = purity[box] * bone
            relative[value] = float((pure * smooth[box]).sum() / max((pure * normal[box]).sum(), 1e-12))
            # A voxel at the surface shares its signal with fluid or synovium. It counts only beside bright pure marrow.
            core = _average(excess[box], pure, np.maximum(REACH_MM / spacing_mm, 0.5))
            own = np.minimum(excess[box], BORROWED * core) * bone
            # A lesion ends where it has faded to about half, however far above the threshold that is.
            plateau = ndimage.maximum_filter(
                np.minimum(own, core), 2 * np.rint(PLATEAU_MM / spacing_mm).astype(int) + 1
            )
            marrow = (
                blur(np.pad(bone, 4), np.where(spacing_mm > 1.5, 0, SURFACE_MM / spacing_mm))[4:-4, 4:-4, 4:-4] > CORTEX
            )
            evidence[box] += own * (marrow & (own >= HALF * plateau))
    return evidence, relative


def _own_share(bones: LabelMap) -> Array:
    """About how much of each voxel's signal comes from its own bone, given the blur and the slice thickness."""
    sigma = np.maximum(SURFACE_MM / bones.grid.spacing_mm, 0.6)
    margins = np.ceil(3 * sigma).astype(int)
    share = np.zeros(bones.grid.shape, np.float32)
    for value, box in enumerate(ndimage.find_objects(bones.array), 1):
        if box is not None:
            box = tuple(
                slice(max(edge.start - pad, 0), edge.stop + pad) for edge, pad in zip(box, margins, strict=True)
            )
            bone = bones.array[box] == value
            share[box] += blur(bone, sigma) * bone
    return share


def _average(values: Array, weights: Array, sigma_voxels: Array) -> Array:
    total, weight = blur(np.array([values * weights, weights], np.float32), sigma_voxels)
    return np.asarray(total / (weight + np.float32(1e-12)))


def _normal_marrow(
    signal: Array, fatty: Array, purity: Array, soft_tissue: float, spacing_mm: Array
) -> tuple[Array, Array]:
    """The signal of normal marrow at every voxel, and its standard deviation.

    It starts at the darkest common level, which edema cannot be, and spreads smoothly over the marrow that agrees
    with it. A bone that is edematous throughout never agrees, and so is judged by its neighbours.
    """
    strides = np.maximum(np.rint(1.2 / spacing_mm), 1).astype(int)
    coarse = tuple(slice(None, None, stride) for stride in strides)
    values, weights = signal[coarse], purity[coarse]
    pure = weights >= min(0.25, weights.max())
    positions_mm = np.argwhere(pure) * spacing_mm * strides
    sigma_mm = max(FIELD_SHARE * float(np.sqrt(positions_mm.var(axis=0).sum())), 5.0)

    level = _darkest_mode(values[pure])
    noise = _noise(values, pure)

    def spread(normal: Array) -> Array:
        return np.maximum(MARROW_SPREAD * normal, np.float32(max(LEAST_SPREAD * (soft_tissue - level), noise, 1e-6)))

    field = np.full(values.shape, level, np.float32)
    for _ in range(FIELD_ROUNDS):
        excess = (values - field) / spread(field)
        agreeing = weights * ((excess > -BELOW) & (excess < np.where(fatty[coarse], FATTY_SPREADS, NORMAL_SPREADS)))
        total, weight = blur(
            np.array([(values - level) * agreeing, agreeing], np.float32), sigma_mm / spacing_mm / strides
        )
        field = level + total / (weight + SHRINK * weight.max() + 1e-12)
    upsample = [
        np.eye(len(range(0, size, stride)), dtype=np.float32)[np.arange(size) // stride]
        for size, stride in zip(signal.shape, strides, strict=True)
    ]
    normal = separable(field, upsample)
    return normal, spread(normal)


def _darkest_mode(values: Array) -> float:
    """The centre of the tightest quarter of the values in their darker three quarters."""
    ranked = np.sort(values)
    width = max(len(ranked) // 4, 1)
    starts = np.arange(max(len(ranked) // 2, 1))
    start = int((ranked[np.minimum(starts + width, len(ranked) - 1)] - ranked[starts]).argmin())
    return float(ranked[min(start + width // 2, len(ranked) - 1)])


def _noise(values: Array, pure: Array) -> float:
    """The standard deviation that the differences between neighbours in the marrow show."""
    steps = [abs(np.diff(values, axis=axis))[np.delete(pure, 0, axis) & np.delete(pure, -1, axis)] for axis in range(3)]
    return float(1.4826 / np.sqrt(2) * np.median(np.concatenate([*steps, [0.0]])))
