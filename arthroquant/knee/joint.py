"""The built-in knee: a few smooth functions that draw the joint, and their fit to a scan that has no labels."""

import functools
import json
from importlib import resources

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, separable
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE, TISSUES
from arthroquant.parallel import serial_blas
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import Registration, align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

GRID = Grid.around((0, -5, -12), (112, 92, 100), np.eye(3)[::-1])
"""A right knee, about the middle of the femoral condyles' axis."""
BOXES = {FEMUR: np.s_[35:, :, :], TIBIA: np.s_[:60, 12:, :]}
COVERS = {FEMUR: FEMORAL_CARTILAGE, TIBIA: TIBIAL_CARTILAGE}
BONE_ORDER, COVER_ORDER = 8, 6

RESOLUTION_MM = 1.25
AROUND_MM = 7.0  # Tissue this near to a bone takes part in the fit. What lies further off differs from knee to knee.
LEAST_FIT = 0.42
_SOFT_TISSUE, _MARROW, _CARTILAGE = 0.35, 0.05, 0.8
_SETTINGS = RegistrationParameters(transform="bspline", metric="local-correlation", control_spacing_mm=12.0)


def terms(order: int) -> Array:
    """Which products of three cosines a series has: those whose frequency is at most `order`."""
    return np.asarray(np.linalg.norm(np.indices((order + 1,) * 3), axis=0) <= order)


def cosines(shape: tuple[int, ...], order: int) -> list[Array]:
    return [np.cos(np.pi * np.outer((np.arange(size) + 0.5) / size, np.arange(order + 1))) for size in shape]


@functools.cache
def built_in_joint() -> tuple[LabelMap, Volume]:
    """The tissues, and which voxels lie in or near a bone."""
    figures = json.loads(resources.files(__package__).joinpath("joint.json").read_bytes())
    labels, nearest_mm = np.zeros(GRID.shape, np.uint8), np.full(GRID.shape, np.inf)
    for bone, box in BOXES.items():
        entry = figures[TISSUES[bone].key]
        outside_mm = _series(entry["outside_mm"], labels[box].shape, BONE_ORDER)
        covered = _series(entry["covered_mm"], labels[box].shape, COVER_ORDER) > 0
        nearer = outside_mm < nearest_mm[box]
        labels[box][nearer & covered & (outside_mm < entry["thickness_mm"])] = COVERS[bone]
        labels[box][nearer & (outside_mm < 0)] = bone
        nearest_mm[box][nearer] = outside_mm[nearer]
    segments = {value: TISSUES[value] for pair in COVERS.items() for value in pair}
    return LabelMap(labels, GRID, segments), Volume(nearest_mm < AROUND_MM, GRID)


def fit_joint(scan: Volume, side: Side) -> LabelMap:
    """The femur, the tibia and their cartilage on the grid of a scan or mean image with fat suppression.

    The labels place regions. They have the model's thickness rather than the patient's: never measure them.
    """
    with serial_blas():
        fit = _align(scan, side)
        if fit.merit < LEAST_FIT:
            raise InputError(
                f"The built-in knee does not fit the scan (quality {fit.merit:.2f}, below {LEAST_FIT}). "
                "It needs a knee with bright cartilage and dark marrow; for another sequence, give labels."
            )
        tissues = built_in_joint()[0]
        model_from_scan = fit.moving_from_fixed.inverse(like=scan.grid)
        return vote([carry(shares_of(tissues), model_from_scan, scan.grid)], scan.grid, tissues.segments)


def _align(scan: Volume, side: Side) -> Registration:
    return align(_levels(), Pyramid(scan, RESOLUTION_MM), _SETTINGS, mirrors=(side is Side.LEFT,))


@functools.cache
def _levels() -> Pyramid:
    tissues, near = built_in_joint()
    signal = np.array([_SOFT_TISSUE, _MARROW, _CARTILAGE, _MARROW, _CARTILAGE])[tissues.array]
    return Pyramid(Volume(blur(signal, 0.5), GRID), RESOLUTION_MM, near)


def _series(coefficients: list[float], shape: tuple[int, ...], order: int) -> Array:
    block = np.zeros((order + 1,) * 3)
    block[terms(order)] = coefficients
    return separable(block, cosines(shape, order))
