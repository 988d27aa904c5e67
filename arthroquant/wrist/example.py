"""Simulated wrist exams with known answers, drawn from the built-in wrist. For the demo and for tests."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.phantom import scanned, smooth_noise
from arthroquant.imaging.resample import blur, resample
from arthroquant.imaging.volume import Array, Grid, Volume, affine, rotation_matrix
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.shapes import anatomies, draw

EXAMPLE_EDEMA = {"scaphoid": 0.4, "lunate": 0.7, "hamate": 0.15}
_STEP_MM = 0.6
_BODY = Grid.around((3, 0, 0), (150, 96, 160), _STEP_MM * np.eye(3)[::-1])
# Coronal slices of a right hand that lies palm down above the head.
_CORONAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])


@dataclass(frozen=True)
class ExampleWrist:
    t1: Volume
    post: Volume
    bones: LabelMap
    edema_percent: dict[str, float]


def example_wrist(
    seed: int = 0, edema: Mapping[str, float] | None = None, *, anatomy: str = "bodyparts3d"
) -> ExampleWrist:
    """A right wrist. `edema` gives the share of each carpal's marrow that is edematous; by default none is."""
    rng = np.random.default_rng(seed)
    shapes = {
        value: replace(
            shape,
            centre_mm=shape.centre_mm + rng.normal(0, 0.3, 3),
            axes_mm=rotation_matrix(rng.normal(0, 0.04, 3)) @ shape.axes_mm * rng.normal(1, 0.03, 3),
        )
        for value, shape in anatomies()[anatomy].items()
    }
    labels = draw(shapes, _BODY, joint_space_mm=1.3)
    marrow = blur(labels.array > 0, 0.9) > 0.72
    lesions = np.zeros(_BODY.shape, bool)
    for value, segment in CARPALS.items():
        if share := (edema or {}).get(segment.key):
            voxels = np.argwhere(marrow & (labels.array == value))
            nearest = np.argsort(np.linalg.norm(voxels - rng.choice(voxels), axis=1))
            lesions[tuple(voxels[nearest[: round(share * len(voxels))]].T)] = True
    t1, post = _tissues(rng, labels.array > 0, marrow, lesions)

    body_from_t1 = affine(rotation_matrix(rng.normal(0, 0.08, 3)) * rng.uniform(0.92, 1.05), rng.normal(0, (3, 1, 3)))
    body_from_post = body_from_t1 @ affine(rotation_matrix(rng.normal(0, 0.015, 3)), rng.normal(0, 0.7, 3))
    grid = Grid.around((2, -1, 0), (20, 192, 208), _CORONAL * (2.0, 0.4, 0.4))
    carpals = LabelMap(labels.array * (labels.array <= max(CARPALS)), _BODY, CARPALS)
    return ExampleWrist(
        scanned(rng, Volume(t1, _BODY), grid, body_from_t1),
        scanned(rng, Volume(post, _BODY), grid, body_from_post),
        replace(carpals, array=resample(carpals, grid, body_from_t1, nearest=True).array, grid=grid),
        {segment.key: 100 * float(lesions[labels.array == value].mean()) for value, segment in CARPALS.items()},
    )


def _tissues(rng: np.random.Generator, bone: Array, marrow: Array, lesions: Array) -> Array:
    """Signal on T1 and after contrast, painted from the skin inwards."""
    texture = smooth_noise(rng, _BODY, 3.0)
    near, far = blur(bone, 1.4 / _STEP_MM), blur(bone, 7 / _STEP_MM)
    streaks = smooth_noise(rng, _BODY, (30.0, 1.5, 1.5))
    hand = far > 0.004
    layers = [
        (hand, 0.9, 0.15),
        ((far > 0.03) & (smooth_noise(rng, _BODY, (12.0, 4.0, 4.0)) > 0.2), 0.35, 0.4),  # muscle
        ((far > 0.015) & (streaks > 1.3), 0.08, 0.08),  # tendons
        (hand & (streaks < -2.4), 0.3, 0.95),  # vessels
        (near > 0.1 + 0.03 * texture, 0.2, 0.25),  # capsule
        (near > 0.38, 0.33, 0.42),  # cartilage
        (bone, 0.1, 0.08),
        (marrow, 0.8, 0.16),
        (lesions, 0.42, 0.62),
    ]
    signal = np.zeros((2, *_BODY.shape), np.float32)
    for where, on_t1, on_post in layers:
        signal[0][where], signal[1][where] = on_t1, on_post
    return np.asarray(signal * (1 + 0.04 * texture))
