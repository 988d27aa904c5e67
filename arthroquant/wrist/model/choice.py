"""Choosing one proposal per bone, so that neighbours touch, keep their distances, and stay out of each other."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.wrist.model.shapes import Shape

# What each departure from the model costs, against a score of about 0.7 for a bone that fits.
DISTANCE_COST, SHIFT_COST = 0.001, 0.0015  # per squared millimetre, between neighbours
OVERLAP_COST = 1.5  # for a bone that is wholly inside another
# Bones that touch in any posture. Scaphoid and lunate are not among them: a torn ligament parts those.
JOINTS = ((0, 4), (0, 6), (1, 2), (1, 6), (2, 7), (4, 5), (4, 10), (5, 6), (5, 11), (6, 7), (6, 12), (7, 13))
GAP_PLAY_MM, GAP_COST = 2.5, 0.04  # The cost is per squared millimetre beyond the play.
RIVAL_MM = 5.0  # A proposal this far away is in another place.
NEIGHBOUR_MM = 22.0
CHAINS, SWEEPS = 32, 30
CORE = 0.38 * (np.indices((5, 5, 5)).reshape(3, -1) - 2)
CORE = CORE[:, (CORE**2).sum(axis=0) < 0.6]  # 33 points well inside the unit sphere


@dataclass(frozen=True)
class Choice:
    """Proposals for each bone with their scores, and which go best together."""

    expected: Sequence[Shape]
    shapes: Sequence[Sequence[Shape]]
    scores: Array
    chosen: Array
    total: float
    margins: Array
    """Each proposal's score, less half of what it would cost beside the other bones as chosen."""
    costs: Array
    """Of each pair of proposals, shape (bones, bones, proposals, proposals)."""

    def lead(self, bone: int) -> float:
        """How much worse the best combination is that has this bone somewhere else."""
        centres_mm = np.array([shape.centre_mm for shape in self.shapes[bone]])
        scores = self.scores.copy()
        scores[bone, np.linalg.norm(centres_mm - centres_mm[self.chosen[bone]], axis=1) < RIVAL_MM] -= 10
        return self.total * len(scores) - _anneal(scores, self.costs)[0]

    @property
    def centres_mm(self) -> Array:
        return np.array([shapes[at].centre_mm for shapes, at in zip(self.shapes, self.chosen, strict=True)]).T


def choose(
    expected: Sequence[Shape], shapes: Sequence[Sequence[Shape]], scores: Array, shift_cost: float = SHIFT_COST
) -> Choice:
    bones, count = scores.shape
    centres = np.array([[shape.centre_mm for shape in each] for each in shapes], np.float32)
    axes = np.array([[shape.axes_mm for shape in each] for each in shapes], np.float32)
    cores = (axes @ CORE.astype(np.float32) + centres[..., None]).transpose(0, 2, 1, 3).reshape(bones, 3, -1)
    to_sphere = np.linalg.inv(axes)

    def inside(first: int, second: int) -> Array:
        """The share of each proposal of the first bone that lies in each proposal of the second."""
        local = to_sphere[second] @ (cores[first] - centres[second][:, :, None])
        return np.asarray(((local**2).sum(axis=1) < 1).reshape(count, count, -1).mean(axis=2).T)

    costs = np.zeros((bones, bones, count, count))
    for first, second in itertools.combinations(range(bones), 2):
        rest = expected[first].centre_mm - expected[second].centre_mm
        if (length := np.linalg.norm(rest)) < 1.8 * NEIGHBOUR_MM:
            found = centres[first][:, None] - centres[second]
            slip_mm = np.linalg.norm(found - rest, axis=2)
            strain = DISTANCE_COST * (np.linalg.norm(found, axis=2) - length) ** 2 + shift_cost * slip_mm**2
            overlap = np.maximum(inside(first, second), inside(second, first).T)
            costs[first, second] = np.exp(-((length / NEIGHBOUR_MM) ** 2)) * strain + OVERLAP_COST * overlap
            if (first, second) in JOINTS:
                gaps_mm = _gap_mm(found, to_sphere[first][:, None], to_sphere[second])
                usual_mm = _gap_mm(rest, *(np.linalg.inv(expected[bone].axes_mm) for bone in (first, second)))
                costs[first, second] += GAP_COST * np.maximum(gaps_mm - max(usual_mm, 0) - GAP_PLAY_MM, 0) ** 2
            costs[second, first] = costs[first, second].T
    total, chosen = _anneal(scores, costs)
    margins = scores - costs[np.arange(bones), :, chosen].sum(axis=0) / 2
    return Choice(expected, shapes, scores, chosen, total / bones, margins, costs)


def _gap_mm(between_mm: Array, *to_spheres: Array) -> Array:
    """What the ellipsoids of two bones leave of the line between their centres."""
    covered = sum(1 / (np.linalg.norm(each @ between_mm[..., None], axis=(-2, -1)) + 1e-6) for each in to_spheres)
    return np.asarray(np.linalg.norm(between_mm, axis=-1) * (1 - covered))


def _anneal(scores: Array, costs: Array) -> tuple[float, Array]:
    """The best total, and the proposal of each bone that gives it, by seeded Gibbs sampling as the heat falls."""
    rng, bones = np.random.default_rng(0), np.arange(len(scores))
    chosen = rng.integers(scores.shape[1], size=(CHAINS, len(bones)))
    for heat in [*np.geomspace(0.3, 0.03, SWEEPS), 0, 0]:
        noise = heat * rng.gumbel(size=(len(bones), CHAINS, scores.shape[1]))
        for bone in bones:
            chosen[:, bone] = (scores[bone] - costs[bones, bone, chosen].sum(axis=1) + noise[bone]).argmax(axis=1)
    pairs = costs[bones[:, None], bones, chosen[:, :, None], chosen[:, None]].sum(axis=(1, 2))
    totals = scores[bones, chosen].sum(axis=1) - pairs / 2
    return float(totals.max()), chosen[totals.argmax()]
