"""Maps of an aligned knee's shape and tissue, from which patterns are learnt.

A good B-spline moves most of a knee's disease out of its voxels and into the deformation, so both are read.
"""

import numpy as np

from arthroquant.imaging.resample import blur
from arthroquant.imaging.volume import Array, Grid
from arthroquant.registration.transform import Transform

SHAPE_MAPS, TISSUE_MAPS = ("offset", "stretch", "uneven offset", "sideways"), ("dark", "cartilage")
UNEVEN_MM = 3.0
LOCAL_SHAPE_MM = 8.0  # Displacement that is smoother than this is build and posture, not disease.
FAINT_EDGE = 0.03  # Change of the log intensity per mm, below which the template has no direction.
LIKE_CARTILAGE = ([0.35, 0.85, 1.15, 1.45], [0, 1, 1, 0])  # By intensity over that of the knee's own cartilage.
_HALF = (..., *(slice(None, None, 2),) * 3)


class Features:
    """Reads knees on one grid with world axes. The maps keep every second voxel of `zone`."""

    def __init__(self, means: Array, grid: Grid, zone: Array, cartilage: Array) -> None:
        """`means` holds the template of each sequence on the grid."""
        self._grid, self._half, self._kept = grid, grid.cropped(_HALF[1:]), zone[_HALF]
        self._step_mm = float(grid.spacing_mm[0])
        self._sampled = tuple(axis[::5] for axis in np.nonzero(zone))
        self._cartilage = cartilage
        self.shape = len(SHAPE_MAPS) + len(TISSUE_MAPS) * len(means), int(self._kept.sum())
        self._logs = np.array([_log(mean) for mean in means])

        slopes = np.array(np.gradient(blur(self._logs[0], 1 / self._step_mm), self._step_mm)[::-1])
        self._normals = (slopes / np.sqrt((slopes**2).sum(axis=0) + FAINT_EDGE**2))[_HALF][:, self._kept]
        # The middle of a sheet has no slope, but the structure tensor still points across it.
        tensor = blur(slopes[:, None] * slopes, 1.5 / self._step_mm)[_HALF][..., self._kept]
        tensor += np.eye(3, dtype=np.float32)[..., None] * FAINT_EDGE**2 / 3
        self._across = tensor / np.trace(tensor)

        x, y, z = (grid.points() - grid.centre_mm.astype(np.float32)[:, None, None, None]) / 40
        self._shading = np.array([np.ones_like(x), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
        flat = np.exp(-8 * blur(np.linalg.norm(slopes, axis=0), 1 / self._step_mm))[self._sampled]
        terms = np.array([term[self._sampled] for term in self._shading])
        self._shading_from_logs = np.linalg.pinv((terms * flat).T) * flat

    def unshaded(self, values: Array, sequence: int) -> Array:
        """The voxels at the template's brightness, without the coil's shading, which is fitted away from edges."""
        logs = _log(blur(values, 0.7 / self._step_mm)[self._sampled]) - self._logs[sequence][self._sampled]
        return np.asarray(values / np.exp(np.tensordot(self._shading_from_logs @ logs, self._shading, 1)))

    def maps(self, unshaded: Array, scan_from_grid: Transform) -> Array:
        """`SHAPE_MAPS`, then `TISSUE_MAPS` of each sequence; shape (maps, points)."""
        assert scan_from_grid.warp is not None
        moves = scan_from_grid.warp.on(self._half)
        local = moves - blur(moves, LOCAL_SHAPE_MM / (2 * self._step_mm))
        jacobian = np.array([np.gradient(part, 2 * self._step_mm)[::-1] for part in moves])[..., self._kept]
        jacobian += np.eye(3, dtype=np.float32)[..., None]
        whole = np.tensordot(scan_from_grid.linear[:3, :3].astype(np.float32), jacobian, 1)
        stretch, thickening = (np.sqrt(np.einsum("aip,ijp,ajp->p", f, self._across, f)) for f in (jacobian, whole))
        offset = (local[:, self._kept] * self._normals).sum(axis=0)
        maps = [
            offset,
            stretch,
            self._size_nearby(offset),
            moves[0][self._kept],
        ]  # Spurs and extruded menisci go sideways.
        for values in blur(unshaded, 0.5 / self._step_mm):
            darkest, soft = np.percentile(values[self._sampled], [10, 50])
            dark = np.clip((soft - values) / (soft - darkest + 1e-6), 0, 1)
            cartilage = np.interp(values / (np.median(values[self._cartilage]) + 1e-6), *LIKE_CARTILAGE)
            dark, cartilage = blur(np.array([dark, cartilage]), 1.4 / self._step_mm)[_HALF][:, self._kept]
            maps += [dark * stretch, cartilage * thickening]
        return np.array(maps, np.float16)

    def _size_nearby(self, values: Array) -> Array:
        """The local root mean square. Late disease bends a knee either way, which a signed map would average out."""
        squares = np.zeros(self._kept.shape, np.float32)
        squares[self._kept] = values**2
        return np.asarray(np.sqrt(blur(squares, UNEVEN_MM / (2 * self._step_mm))[self._kept]))


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, np.float32(0.01 * values.mean() + 1e-20)))
