"""The built-in knee: a few smooth functions that draw the joint, and their fit to a scan that has no labels."""

import functools
import json
from importlib import resources

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import blur, separable, shared_fraction
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import Array, Box, Grid, Volume
from arthroquant.knee.schemes import FEMORAL_CARTILAGE, FEMUR, MENISCI, TIBIA, TIBIAL_CARTILAGE, TISSUES
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.bspline import fit_warp
from arthroquant.registration.carry import carry, shares_of, vote
from arthroquant.registration.engine import Registration, judge
from arthroquant.registration.linear import refine_linear
from arthroquant.registration.metrics import METRICS
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.search import distinct, poses, search
from arthroquant.registration.transform import Transform

GRID = Grid.around((0, -5, -12), (112, 92, 100), np.eye(3)[::-1])
"""A right knee, about the middle of the femoral condyles' axis."""
BOXES = {FEMUR: np.s_[35:, :, :], TIBIA: np.s_[:60, 12:, :]}
COVERS = {FEMUR: FEMORAL_CARTILAGE, TIBIA: TIBIAL_CARTILAGE}
BONE_ORDER, COVER_ORDER = 8, 6
CONTACT_MM, MENISCUS_MM = 6.5, 13.0  # Where the bones are closer than this, cartilage, or meniscus, fills the space.

CORTEX_MM = 1.5
_SIGNAL = np.array([0.35, 0.0, 0.8, 0.0, 0.8, 0.0, 0.8, 0.1])  # Soft tissue, then the values of TISSUES.
_MARROW_SIGNAL = 0.2

AROUND_MM = 7.0  # Tissue this near to a bone takes part in the fit. What lies further off differs from knee to knee.
SLIDE_MM = 8.0  # The tibia is sought this far from where the femur suggests.
LEVELS_MM, CONTROL_MM = (2.5, 1.25), 12.0
SEARCH_DEGREES, SIZES = 20.0, (0.87, 1.0, 1.15)
STARTS, WARPED = 6, 3
LEAST_FIT = 0.28  # Other joints and wrong fits reach 0.25; knees that fit, 0.3 to 0.6.
_METRIC = "local-correlation"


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
        cover_mm = _series(entry["covered_mm"], BOXES[bone], COVER_ORDER, -np.inf)
        # Where the bones come close, the two cartilages meet.
        within = (outside_mm < entry["thickness_mm"]) | (space_mm < CONTACT_MM)
        labels[(cover_mm > 0) & within & (outside_mm < _outside_mm(other))] = COVERS[bone]
        labels[outside_mm < 0] = bone
        if bone == TIBIA:
            beside_spines = abs(GRID.points()[0]) > 12
            labels[(labels == 0) & (cover_mm > -3) & (space_mm < MENISCUS_MM) & beside_spines] = MENISCI
    return LabelMap(labels, GRID, {value: TISSUES[value] for value in (*COVERS, *COVERS.values(), MENISCI)})


def fit_joint(scan: Volume, side: Side) -> LabelMap:
    """The femur, the tibia and their cartilage on the grid of a scan or mean image with fat suppression.

    The labels place regions. They have the model's thickness rather than the patient's: never measure them.
    """
    tissues, carried = built_in_joint(), dict[int, Volume]()
    with serial_blas():
        for bone, fit in _fits(scan, side).items():
            if fit.merit < LEAST_FIT:
                raise InputError(
                    f"The built-in {TISSUES[bone].key} does not fit the scan (quality {fit.merit:.2f}, below "
                    f"{LEAST_FIT}). It needs a knee with bright cartilage and dark marrow; otherwise give labels."
                )
            shares = {value: share for value, share in shares_of(tissues).items() if value in (bone, COVERS[bone])}
            carried |= carry(shares, fit.moving_from_fixed.inverse(like=scan.grid), scan.grid)
        return vote([carried], scan.grid, {value: TISSUES[value] for value in (*COVERS, *COVERS.values())})


def _fits(scan: Volume, side: Side) -> dict[int, Registration]:
    """Find the femur, then the tibia below it. Each is fitted alone: knees bend, and the tibia slides."""
    levels, model = Pyramid(scan, LEVELS_MM[-1]), _model()
    turns = poses(model[FEMUR], LEVELS_MM[0], Feature.LOCAL, SEARCH_DEGREES, (side is Side.LEFT,))
    tried = np.concatenate([turns * size for size in SIZES])
    femur = _best(model[FEMUR], levels, search(model[FEMUR], levels, LEVELS_MM[0], Feature.LOCAL, tried, STARTS))

    linear = femur.moving_from_fixed.linear
    below = levels.within(Volume(_outside_mm(TIBIA) < AROUND_MM + SLIDE_MM, GRID).moved(linear))
    starts = [linear]
    if shared_fraction(GRID.cropped(BOXES[TIBIA]).moved(linear), scan.grid) > 0.1:
        tried = linear[:3, :3] @ poses(model[TIBIA], LEVELS_MM[0], Feature.LOCAL, SEARCH_DEGREES, (False,))
        starts += search(model[TIBIA], below, LEVELS_MM[0], Feature.LOCAL, tried, STARTS)
    return {FEMUR: femur, TIBIA: _best(model[TIBIA], levels, starts)}


def _best(model: Pyramid, scan: Pyramid, starts: list[Array]) -> Registration:
    """Refine every start, and warp the best few. Only the finest level tells a cortex from a growth plate."""

    def judged(transform: Transform) -> Registration:
        return judge(model, scan, transform, _METRIC, LEVELS_MM[-1])

    def refined(matrix: Array) -> Registration:
        for spacing_mm in LEVELS_MM:
            matrix = refine_linear(model, scan, spacing_mm, matrix, "affine", METRICS[_METRIC], points=6000)
        return judged(Transform(matrix))

    def warped(matrix: Array) -> Registration:
        warp = fit_warp(
            model, scan, matrix, LEVELS_MM, METRICS[_METRIC], control_mm=CONTROL_MM, stiffness=1.0, iterations=20
        )
        return judged(Transform(matrix, warp))

    ranked = [fit.moving_from_fixed.linear for fit in sorted(map_threads(refined, starts), key=lambda fit: -fit.merit)]
    return max(map_threads(warped, distinct(ranked, GRID.corners_mm / 2, 2.0, WARPED)), key=lambda fit: fit.merit)


@functools.cache
def _model() -> dict[int, Pyramid]:
    """A picture of the joint, around each bone. A dark cortex tells a bone's cartilage from the one that faces it."""
    inside_mm = -np.minimum(_outside_mm(FEMUR), _outside_mm(TIBIA))
    signal = np.where(inside_mm > CORTEX_MM, _MARROW_SIGNAL, _SIGNAL[built_in_joint().array])
    picture = Pyramid(Volume(blur(signal, 0.5), GRID), LEVELS_MM[-1])
    return {bone: picture.within(Volume(_outside_mm(bone) < AROUND_MM, GRID)) for bone in BOXES}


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
