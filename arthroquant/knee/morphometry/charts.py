"""The charts of the femur and the tibia of an upright right knee: x is medial, y posterior and z superior."""

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, Array, Grid, affine, rotation_matrix
from arthroquant.knee.morphometry.surface import CELL_MM, Chart

WIDTH_MM = (40.0, 125.0)  # Of any human femur or tibia at the knee.
CONDYLE_RADIUS = 0.28  # As a share of the femur's width.
CONDYLE_HEIGHT_MM = 40.0
PLATEAU_DEPTH_MM = 22.0  # Below the top of the tibial spines.


def upright(tissues: LabelMap, side: Side) -> tuple[LabelMap, Array]:
    """The labels as a right knee along the axes of their own grid, and the matrix that takes the world there.

    Knee scans are planned along the femur, so the grid knows the leg's direction better than the scanner does.
    """
    mirror = MIRROR if side is Side.LEFT else np.eye(4)
    right = tissues.moved(mirror).standard()
    grid = Grid.around(np.zeros(3), right.grid.shape, np.eye(3)[::-1] * right.grid.spacing_mm.round(5))
    matrix = grid.world_from_index @ right.grid.index_from_world @ mirror
    return LabelMap(np.ascontiguousarray(right.array), grid, tissues.segments), matrix


def restored_to(grid: Grid, labels: LabelMap, knee_from_world: Array) -> LabelMap:
    """Undo `upright`."""
    return labels.moved(np.linalg.inv(knee_from_world)).reordered(grid)


def _femur_frame(points_mm: Array) -> tuple[Array, float]:
    """The matrix into a frame whose x axis runs through both condyles, and the femur's width.

    In it the condyles reach equally far back and equally far down.
    """
    points_mm = points_mm[:, points_mm[2] < np.quantile(points_mm[2], 0.001) + CONDYLE_HEIGHT_MM]
    turn = np.eye(3)
    for _ in range(3):
        turned = turn @ points_mm
        behind = turned[:, turned[1] > np.quantile(turned[1], 0.55) - 1e-3]
        middle = np.quantile(behind[0], [0.02, 0.98]).mean()
        width_mm = _width_mm(turned[0], "femur")
        condyles = [turned[:, sign * (turned[0] - middle) > 0.1 * width_mm] for sign in (-1, 1)]
        if not all(condyle.size for condyle in condyles):
            raise InputError("The femur does not have two condyles. Are the scheme and the orientation right?")
        back = np.array([_extreme(condyle, condyle[1]) for condyle in condyles])
        low = np.array([_extreme(condyle, -condyle[2]) for condyle in condyles])
        (across, back_step, _), (apart, _, low_step) = back[1] - back[0], low[1] - low[0]
        correction = rotation_matrix(np.array([0, np.arctan2(low_step, apart), -np.arctan2(back_step, across)]))
        turn = correction @ turn
    radius_mm = CONDYLE_RADIUS * width_mm
    centre = correction @ [middle, back[:, 1].mean() - radius_mm, low[:, 2].mean() + radius_mm]
    return affine(turn, -centre), width_mm


def femur_chart(points_mm: Array) -> Chart:
    """Rays that fan out from the condyles' axis: from the top of the trochlea, underneath, to the top of the back."""
    frame, width_mm = _femur_frame(points_mm)
    angles = np.arange(np.radians(-125), np.radians(165), CELL_MM / (CONDYLE_RADIUS * width_mm))
    angle, x = np.meshgrid(angles, _cells(0.6 * width_mm), indexing="ij")
    origins_mm, directions = np.array([[x, 0 * x, 0 * x], [0 * x, np.sin(angle), -np.cos(angle)]])
    return Chart(origins_mm, directions, 0.72 * width_mm, np.eye(4), width_mm).moved(np.linalg.inv(frame))


def _tibia_frame(points_mm: Array) -> tuple[Array, float]:
    """The matrix into a frame below the middle of the plateau, with x along its long axis; and its width."""
    top_mm = np.quantile(points_mm[2], 0.999)
    points_mm = points_mm[:, points_mm[2] > top_mm - PLATEAU_DEPTH_MM]
    (wide, skew), (_, deep) = np.cov(points_mm[:2])
    angle = np.clip(np.arctan2(2 * skew, max(wide - deep, 0.2 * wide)) / 2, -0.5, 0.5)
    turn = rotation_matrix(np.array([0, 0, -angle]))
    turned = turn @ points_mm
    centre = [*np.quantile(turned[:2], [0.005, 0.995], axis=1).mean(axis=0), top_mm - 1.5 * PLATEAU_DEPTH_MM]
    return affine(turn, -np.array(centre)), _width_mm(turned[0], "tibia")


def tibia_chart(points_mm: Array) -> Chart:
    """Parallel rays that rise through the plateau."""
    frame, width_mm = _tibia_frame(points_mm)
    y, x = np.meshgrid(_cells(0.5 * width_mm), _cells(0.6 * width_mm), indexing="ij")
    origins_mm, directions = np.array([[x, y, 0 * x], [0 * x, 0 * x, 0 * x + 1]])
    return Chart(origins_mm, directions, 2 * PLATEAU_DEPTH_MM, np.eye(4), width_mm).moved(np.linalg.inv(frame))


def _cells(half_mm: float) -> Array:
    count = round(half_mm / CELL_MM)
    return (np.arange(-count, count) + 0.5) * CELL_MM


def _extreme(points_mm: Array, height_mm: Array) -> Array:
    """The middle of the highest 2 mm: steadier than the highest point, and blind to a few stray voxels."""
    weights = np.clip(height_mm - np.quantile(height_mm, 0.999) + 2, 0, 2)
    return np.asarray(points_mm @ weights / weights.sum())


def _width_mm(x_mm: Array, bone: str) -> float:
    width_mm = float(np.ptp(np.quantile(x_mm, [0.002, 0.998])))
    if not WIDTH_MM[0] < width_mm < WIDTH_MM[1]:
        raise InputError(
            f"The {bone} is {width_mm:.0f} mm wide; expected {WIDTH_MM[0]:g} to {WIDTH_MM[1]:g}. "
            "Are the scheme and the voxel spacing right?"
        )
    return width_mm
