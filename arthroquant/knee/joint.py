"""The built-in knee: a few smooth functions that draw the joint, and their fit to a scan that has no labels."""

import functools
import json
from dataclasses import replace
from importlib import resources

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, separable
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Box, Grid, Volume, affine
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE, TISSUES
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import Registration, align
from arthroquant.registration.parameters import RegistrationParameters
from arthroquant.registration.pyramid import Pyramid

GRID = Grid.around((0, -5, -12), (112, 92, 100), np.eye(3)[::-1])
"""A right knee, about the middle of the femoral condyles' axis."""
BOXES = {FEMUR: np.s_[35:, :, :], TIBIA: np.s_[:60, 12:, :]}
COVERS = {FEMUR: FEMORAL_CARTILAGE, TIBIA: TIBIAL_CARTILAGE}
BONE_ORDER, COVER_ORDER = 8, 6
CONTACT_MM = 6.5

RESOLUTION_MM = 1.25
SLIDES_MM = {FEMUR: (0,), TIBIA: (-16, -8, 0, 8)}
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
def built_in_joint() -> LabelMap:
    figures = json.loads(resources.files(__package__).joinpath("joint.json").read_bytes())
    labels = np.zeros(GRID.shape, np.uint8)
    space_mm = sum(_outside_mm(bone) for bone in BOXES)
    for bone, other in ((FEMUR, TIBIA), (TIBIA, FEMUR)):
        entry, outside_mm = figures[TISSUES[bone].key], _outside_mm(bone)
        covered = _series(entry["covered_mm"], BOXES[bone], COVER_ORDER, -1.0) > 0
        # Where the bones come close, the two cartilages meet.
        within = (outside_mm < entry["thickness_mm"]) | (space_mm < CONTACT_MM)
        labels[covered & within & (outside_mm < _outside_mm(other))] = COVERS[bone]
        labels[outside_mm < 0] = bone
    return LabelMap(labels, GRID, {value: TISSUES[value] for pair in COVERS.items() for value in pair})


def fit_joint(scan: Volume, side: Side) -> LabelMap:
    """The femur, the tibia and their cartilage on the grid of a scan or mean image with fat suppression.

    The labels place regions. They have the model's thickness rather than the patient's: never measure them.
    """
    tissues, carried = built_in_joint(), {}
    with serial_blas():
        for bone, fit in _fits(scan, side).items():
            if fit.merit < LEAST_FIT:
                raise InputError(
                    f"The built-in {TISSUES[bone].key} does not fit the scan (quality {fit.merit:.2f}, below "
                    f"{LEAST_FIT}). It needs a knee with bright cartilage and dark marrow; otherwise give labels."
                )
            shares = {value: share for value, share in shares_of(tissues).items() if value in (bone, COVERS[bone])}
            carried |= carry(shares, fit.moving_from_fixed.inverse(like=scan.grid), scan.grid)
        return vote([carried], scan.grid, tissues.segments)


def _fits(scan: Volume, side: Side) -> dict[int, Registration]:
    """Find the joint as a whole, then fit each bone alone: knees bend, and the tibia slides under the femur."""
    levels, (whole, bones) = Pyramid(scan, RESOLUTION_MM), _levels()
    start = align(whole, levels, replace(_SETTINGS, transform="affine9"), mirrors=(side is Side.LEFT,))

    def fit(bone: int) -> Registration:
        starts = [start.moving_from_fixed.linear @ affine(np.eye(3), (0, shift, 0)) for shift in SLIDES_MM[bone]]
        return align(bones[bone], levels, _SETTINGS, starts=starts)

    return dict(zip(bones, map_threads(fit, bones), strict=True))


@functools.cache
def _levels() -> tuple[Pyramid, dict[int, Pyramid]]:
    """A picture of the model: around both bones, and around each."""
    signal = np.array([_SOFT_TISSUE, _MARROW, _CARTILAGE, _MARROW, _CARTILAGE])[built_in_joint().array]
    near = {bone: _outside_mm(bone) < AROUND_MM for bone in BOXES}
    whole = Pyramid(Volume(blur(signal, 0.5), GRID), RESOLUTION_MM, Volume(near[FEMUR] | near[TIBIA], GRID))
    return whole, {bone: whole.within(Volume(mask, GRID)) for bone, mask in near.items()}


@functools.cache
def _outside_mm(bone: int) -> Array:
    """The distance to a bone; negative inside it."""
    figures = json.loads(resources.files(__package__).joinpath("joint.json").read_bytes())
    return _series(figures[TISSUES[bone].key]["outside_mm"], BOXES[bone], BONE_ORDER, np.inf)


def _series(coefficients: list[float], box: Box, order: int, elsewhere: float) -> Array:
    block, values = np.zeros((order + 1,) * 3), np.full(GRID.shape, elsewhere, np.float32)
    block[terms(order)] = coefficients
    values[box] = separable(block, cosines(values[box].shape, order))
    return values
