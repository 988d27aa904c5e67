"""Joint label fusion (Wang and colleagues, 2013): trust an atlas where it looks like the scan, and errs on its own."""

import itertools
from collections.abc import Sequence

import numpy as np

from arthroquant.imaging.resample import blur, rescale
from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import map_threads
from arthroquant.registration.carry import Shares
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.transform import Transform

PATCH_VOXELS = 1.5
SHARPNESS = 2
RIDGE = 0.4  # As a share of the mean error: keeps the weights finite where atlases err alike.


def weighted_jointly(
    scan: Pyramid, atlases: Sequence[Pyramid], atlas_from_scan: Sequence[Transform], carried: Sequence[Shares]
) -> list[dict[int, Volume]]:
    """Labels that were carried to the scan, each times its atlas's weight at each voxel; ready for `vote`."""
    level = scan.level(scan.finest_mm, Feature.LOCAL)
    corners_mm = np.hstack([share.grid.corners_mm for shares in carried for share in shares.values()])
    level = level.cropped(level.grid.box_around(corners_mm, 4 * scan.finest_mm))

    def error(at: int) -> Array:
        theirs = atlases[at].level(atlases[at].finest_mm, Feature.LOCAL)
        return np.asarray(abs(atlas_from_scan[at].resample(theirs, level.grid).array - level.array))

    weights = [Volume(each, level.grid) for each in _weights(map_threads(error, range(len(atlases))))]
    return map_threads(
        lambda at: {
            value: Volume(share.array * rescale(weights[at], share.grid).array, share.grid)
            for value, share in carried[at].items()
        },
        range(len(atlases)),
    )


def _weights(errors: Sequence[Array]) -> Array:
    """The weights, with mean 1, that make the expected error of the vote least."""
    count = len(errors)
    shared = np.empty((*errors[0].shape, count, count), np.float32)
    for first, second in itertools.combinations_with_replacement(range(count), 2):
        shared[..., first, second] = shared[..., second, first] = (
            blur(errors[first] * errors[second], PATCH_VOXELS) ** SHARPNESS
        )
    diagonal = np.einsum("...ii->...i", shared)
    diagonal += RIDGE * diagonal.mean(axis=-1, keepdims=True) + 1e-9
    weights = np.linalg.solve(shared, np.ones((count, 1), np.float32))[..., 0]
    return blur(np.moveaxis(weights * (count / weights.sum(axis=-1, keepdims=True)), -1, 0), 1.0)
