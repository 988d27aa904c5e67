"""Which scans and edges of a graph cannot be trusted."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.registration.graph.graph import Graph
from arthroquant.registration.graph.poses import misses_mm

LEAST_FIT_SHARE, LEAST_FIT = 0.65, 0.12  # Of the cohort's median; and outright, in case most scans are unrelated.
MIRROR_ADVANTAGE = 1.05
# An edge is bad beyond this many medians, and beyond a distance at the corners. The miss is allowed more, since
# the consensus has three shears that an edge lacks.
BAD_MEDIANS, BAD_CYCLE_MM, BAD_MISS_MM = 2.5, 10.0, 20.0

UNLIKE = "does not match the other scans"
OTHER_SIDE = "matches the other scans better as the other side"
CYCLES = "cycles do not close"
ASTRAY = "far from the consensus"


@dataclass(frozen=True, eq=False)
class Checks:
    """Each verdict is a reason, or empty if nothing is wrong."""

    misses_mm: Array
    """For each edge, how far it is from the consensus."""
    edges: list[str]
    edges_by_scan: list[str]
    """For each scan, the verdict on its median edge. Only the methods that rest on edges alone suffer from it."""
    scans: list[str]
    """From the images, which see what cycles cannot: a scan that is misplaced alike on all its edges."""

    @classmethod
    def of(cls, graph: Graph) -> Self:
        errors, misses = graph.cycle_errors_mm, misses_mm(graph.edges, graph.consensus, graph.corners_mm)
        most_error, most_miss = _limit_mm(errors, BAD_CYCLE_MM), _limit_mm(misses, BAD_MISS_MM)

        def verdicts(errors: Array, misses: Array) -> list[str]:
            return list(np.select([errors > most_error, misses > most_miss], [CYCLES, ASTRAY], "").tolist())

        least_fit = max(LEAST_FIT_SHARE * float(np.median(graph.fits)), LEAST_FIT)
        other_side = graph.mirrored_fits > np.maximum(MIRROR_ADVANTAGE * graph.fits, least_fit)
        return cls(
            misses,
            verdicts(errors, misses),
            verdicts(graph.edges.medians(errors), graph.edges.medians(misses)),
            np.select([other_side, graph.fits < least_fit], [OTHER_SIDE, UNLIKE], "").tolist(),
        )


def _limit_mm(values_mm: Array, least_mm: float) -> float:
    known = values_mm[np.isfinite(values_mm)]
    return max(BAD_MEDIANS * float(np.median(known)), least_mm) if len(known) else least_mm
