"""A second way from a reference to a scan that aligned badly: through similar scans that aligned well."""

from collections.abc import Callable, Sequence

import numpy as np

from arthroquant.imaging.volume import Array, Volume
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.registration.graph.matrices import apart_mm, frechet_mean
from arthroquant.registration.graph.miniature import Miniature, link
from arthroquant.registration.graph.parameters import GraphParameters

MOST_ANCHORS, NEIGHBOURS = 32, 8


def repaired_starts(
    load: Callable[[int], Volume], scan_from_reference: Sequence[Array], doubtful: Sequence[int]
) -> dict[int, Array]:
    """For each doubtful scan, a new scan_from_reference matrix to start a registration from.

    `load` gives a scan by its number, and `scan_from_reference` holds the linear alignment of every scan. Of a
    doubtful one, only whether it mirrors is used. The result is empty if no scan is left to trust.
    """
    trusted = sorted(set(range(len(scan_from_reference))) - set(doubtful))
    if not (len(doubtful) and trusted):
        return {}
    trusted = trusted[:: -(-len(trusted) // MOST_ANCHORS)]

    def miniature(scan: int) -> Miniature:
        mirror = bool(np.linalg.det(scan_from_reference[scan]) < 0)
        return Miniature.of(load(scan), GraphParameters().resolution_mm, mirror=mirror)

    def start(scan: int) -> Array:
        own = miniature(scan)
        levels, nearest = own.levels(), np.argsort(-glances @ own.glance())[:NEIGHBOURS]
        routes = np.array(
            [
                link(anchors[near].levels(), levels)
                @ anchors[near].centred_from_world
                @ scan_from_reference[trusted[near]]
                for near in nearest
            ]
        )
        # Fuse the half of the routes that lie nearest to the most central one.
        gaps_mm = apart_mm(routes[:, None] @ np.linalg.inv(routes), np.eye(4), own.image.grid.corners_mm)
        agreeing = np.argsort(gaps_mm[np.median(gaps_mm, axis=1).argmin()])[: (len(routes) + 1) // 2]
        return np.linalg.solve(own.centred_from_world, frechet_mean(routes[agreeing]))

    with serial_blas():
        anchors = map_threads(miniature, trusted)
        glances = np.array([anchor.glance() for anchor in anchors])
        return dict(zip(doubtful, map_threads(start, doubtful), strict=True))
