"""Placing each bone of the model, given roughly where the wrist is.

Wrists are scanned bent every way, so a bone may lie a whole bone's width from where the model has it. Each bone
proposes its best poses, and we choose the combination that keeps neighbours at their distances and out of each other.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.volume import Array, affine, apply_affine
from arthroquant.parallel import map_threads
from arthroquant.registration.search import rotations
from arthroquant.wrist.model.probes import Responder, probes
from arthroquant.wrist.model.shapes import Shape, anatomies
from arthroquant.wrist.model.surface import Fit, SurfaceFitter

PROPOSALS, TRIALS = 30, 12
APART_MM = 3.6  # Between two proposals of one bone.
PROXIMAL_ROW = range(4)  # These turn the furthest as the wrist bends.
# What each departure from the model costs, against a score of about 0.7 for a bone that fits.
TURN_COST = 0.15  # per squared radian
DISTANCE_COST, SHIFT_COST = 0.001, 0.0015  # per squared millimetre, between neighbours
PROBED_SHIFT_COST = 0.0002  # Probes tell less than surfaces do, and would be overruled.
PISIFORM_PLAY_MM, PISIFORM_TETHER_COST = 3.0, 0.025  # It slips this far freely; then per squared millimetre.
TRIQUETRUM, PISIFORM = 2, 3
SIZE_COST = 0.7  # per squared logarithm of the volume ratio
OVERLAP_COST = 1.5  # for a bone that is wholly inside another
CONTRAST_WORTH, NO_CONTRAST = 1.2, 0.7
NEIGHBOUR_MM = 22.0
CHAINS, SWEEPS = 32, 30
_CORE = 0.38 * (np.indices((5, 5, 5)).reshape(3, -1) - 2)
_CORE = _CORE[:, (_CORE**2).sum(axis=0) < 0.6]  # 33 points well inside the unit sphere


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

    @property
    def centres_mm(self) -> Array:
        return np.array([shapes[at].centre_mm for shapes, at in zip(self.shapes, self.chosen, strict=True)]).T


def articulate(source: str, responder: Responder, scan_from_model: Array, *, thorough: bool = False) -> Choice:
    """Choose among rigid poses of the bones by their probes."""
    anatomy, model = list(anatomies()[source].values()), probes(source)

    def propose(bone: int) -> tuple[list[Shape], Array]:
        turns = rotations(65, 25) if thorough and bone in PROXIMAL_ROW else rotations(36, 22)
        angles = np.arccos(np.clip((np.trace(turns, axis1=1, axis2=2) - 1) / 2, -1, 1))
        centre = model.centres_mm[:, bone]
        placed = [scan_from_model @ affine(turn, centre - turn @ centre) for turn in turns]
        response = responder(np.stack([apply_affine(matrix, model.points_mm[:, bone]) for matrix in placed], axis=1))
        response -= TURN_COST * angles[:, None] ** 2
        peaks = _peaks(response.max(axis=0), responder.shifts_mm)
        best = response[:, peaks].argmax(axis=0)
        moves = [
            affine(np.eye(3), responder.shifts_mm[peak]) @ placed[turn] for peak, turn in zip(peaks, best, strict=True)
        ]
        return [anatomy[bone].moved(move) for move in moves], response[best, peaks]

    shapes, scores = zip(*map_threads(propose, range(len(anatomy))), strict=True)
    return _choose([shape.moved(scan_from_model) for shape in anatomy], shapes, np.array(scores), PROBED_SHIFT_COST)


def confirm(choice: Choice, fitter: SurfaceFitter) -> tuple[Choice, list[list[Fit]]]:
    """Choose again among the likeliest proposals by how well their surfaces fit, which tells far more than probes."""
    likeliest = np.argsort(-(choice.margins + (np.arange(PROPOSALS) == choice.chosen[:, None])), axis=1)[:, :TRIALS]

    def trials(bone: int) -> list[Fit]:
        count = TRIALS if choice.expected[bone].shaft_mm is None else TRIALS // 4
        return [fitter.trial(choice.shapes[bone][at]) for at in likeliest[bone, :count]] * (TRIALS // count)

    fits = map_threads(trials, range(len(likeliest)))
    scores = np.array([list(map(_score, each)) for each in fits]) + 0.3 * np.take_along_axis(
        choice.scores, likeliest, 1
    )
    return _choose(choice.expected, [[fit.shape for fit in each] for each in fits], scores), fits


def pooled(rounds: Sequence[tuple[Choice, list[list[Fit]]]]) -> tuple[Choice, list[Fit]]:
    """The best combination of the fits of several rounds, at the distances that suited the best round."""
    best = max((choice for choice, _ in rounds), key=lambda choice: choice.total)
    fits = [list(itertools.chain(*each)) for each in zip(*(fits for _, fits in rounds), strict=True)]
    scores = np.hstack([choice.scores for choice, _ in rounds])
    choice = _choose(best.expected, [[fit.shape for fit in each] for each in fits], scores)
    return choice, [each[at] for each, at in zip(fits, choice.chosen, strict=True)]


def seat_pisiform(choice: Choice, fits: Sequence[Fit], fitter: SurfaceFitter) -> list[Fit]:
    """Seek the pisiform again on the triquetrum, where it glides: pockets of fat nearby look just like it."""
    expected, triquetrum = choice.expected[PISIFORM], fits[TRIQUETRUM].shape
    seat_mm = triquetrum.centre_mm + expected.centre_mm - choice.expected[TRIQUETRUM].centre_mm
    shifts_mm = PISIFORM_PLAY_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    starts = [expected.moved(affine(np.eye(3), seat_mm - expected.centre_mm + shift)) for shift in shifts_mm]

    def worth(fit: Fit) -> float:
        slip_mm = max(float(np.linalg.norm(fit.shape.centre_mm - seat_mm)) - PISIFORM_PLAY_MM, 0)
        core = np.linalg.solve(
            triquetrum.axes_mm, fit.shape.axes_mm @ _CORE + (fit.shape.centre_mm - triquetrum.centre_mm)[:, None]
        )
        return float(
            _score(fit) - PISIFORM_TETHER_COST * slip_mm**2 - OVERLAP_COST * ((core**2).sum(axis=0) < 1).mean()
        )

    best = max([fits[PISIFORM], *map_threads(fitter.trial, starts)], key=worth)
    return [*fits[:PISIFORM], best, *fits[PISIFORM + 1 :]]


def _score(fit: Fit) -> float:
    growth = np.log(abs(np.linalg.det(fit.shape.axes_mm) / np.linalg.det(fit.start.axes_mm)))
    return float(CONTRAST_WORTH * (fit.contrast - NO_CONTRAST) - SIZE_COST * growth**2)


def _peaks(scores: Array, shifts_mm: Array) -> list[int]:
    """The best shifts that are not next to a better one."""
    peaks, scores = [], scores.copy()
    for _ in range(PROPOSALS):
        peaks.append(int(scores.argmax()))
        scores[((shifts_mm - shifts_mm[peaks[-1]]) ** 2).sum(axis=1) < APART_MM**2] = -np.inf
    return peaks


def _choose(
    expected: Sequence[Shape], shapes: Sequence[Sequence[Shape]], scores: Array, shift_cost: float = SHIFT_COST
) -> Choice:
    bones, count = scores.shape
    centres = np.array([[shape.centre_mm for shape in each] for each in shapes], np.float32)
    axes = np.array([[shape.axes_mm for shape in each] for each in shapes], np.float32)
    cores = (axes @ _CORE.astype(np.float32) + centres[..., None]).transpose(0, 2, 1, 3).reshape(bones, 3, -1)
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
            costs[second, first] = costs[first, second].T
    total, chosen = _anneal(scores, costs)
    margins = scores - costs[np.arange(bones), :, chosen].sum(axis=0) / 2
    return Choice(expected, shapes, scores, chosen, total / bones, margins)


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
