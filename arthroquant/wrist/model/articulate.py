"""Placing each bone of the model, given roughly where the wrist is.

Wrists are scanned bent every way, so a bone may lie a whole bone's width from where the model has it. Each bone
therefore proposes many poses.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import distance

from arthroquant.imaging.volume import Array, affine, apply_affine
from arthroquant.parallel import map_threads
from arthroquant.registration.search import rotations
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.choice import CORE, OVERLAP_COST, RIVAL_MM, Choice, choose
from arthroquant.wrist.model.probes import Responder, probes
from arthroquant.wrist.model.shapes import Shape, anatomies
from arthroquant.wrist.model.surface import Fit, SurfaceFitter

PROPOSALS, TRIALS, EXPLORED = 30, 12, 24
APART_MM, EXPLORED_MM = 3.6, 4.4  # Between two proposals of one bone.
PROXIMAL_ROW = range(4)  # These turn the furthest as the wrist bends.
LUNATE, TRIQUETRUM, PISIFORM = 1, 2, 3
TURN_COST = 0.15  # per squared radian
EXPLORING_COST = 0.003  # per squared millimetre from where the bone is expected
PROBED_SHIFT_COST = 0.0002  # Probes tell less than surfaces do, and would be overruled.
SIZE_COST = 0.7  # per squared logarithm of the volume ratio
CONTRAST_WORTH, NO_CONTRAST, PROBE_WORTH = 1.2, 0.7, 0.3
PISIFORM_PLAY_MM, PISIFORM_TETHER_COST = 3.0, 0.025  # It slips this far freely; then per squared millimetre.
PISIFORM_LEAD = 0.3


@dataclass(frozen=True)
class Round:
    """Surface fits of each bone, with their scores."""

    fits: Sequence[Sequence[Fit]]
    scores: Array


class Proposer:
    """Rigid poses of one anatomy's bones, scored by their probes."""

    def __init__(self, source: str, responder: Responder, scan_from_model: Array, *, thorough: bool = False) -> None:
        anatomy, model = list(anatomies()[source].values()), probes(source)
        self.expected = [shape.moved(scan_from_model) for shape in anatomy]
        self._anatomy, self._shifts_mm = anatomy, responder.shifts_mm

        def respond(bone: int) -> tuple[Array, Array]:
            """For each shift, the best turn and its score."""
            turns = rotations(65, 25) if thorough and bone in PROXIMAL_ROW else rotations(36, 22)
            angles = np.arccos(np.clip((np.trace(turns, axis1=1, axis2=2) - 1) / 2, -1, 1))
            centre = model.centres_mm[:, bone]
            placed = np.array([scan_from_model @ affine(turn, centre - turn @ centre) for turn in turns])
            response = responder(np.stack([apply_affine(each, model.points_mm[:, bone]) for each in placed], axis=1))
            response -= TURN_COST * angles[:, None] ** 2
            return placed[response.argmax(axis=0)], response.max(axis=0)

        self._placed, self._scores = zip(*map_threads(respond, range(len(anatomy))), strict=True)

    def _proposals(self, bone: int, costs: Array | float, count: int, apart_mm: float) -> tuple[list[Shape], Array]:
        peaks = _peaks(self._scores[bone] - costs, self._shifts_mm, count, apart_mm)
        moves = [affine(np.eye(3), self._shifts_mm[peak]) @ self._placed[bone][peak] for peak in peaks]
        return [self._anatomy[bone].moved(move) for move in moves], self._scores[bone][peaks]

    def choose(self) -> Choice:
        proposed = [self._proposals(bone, 0, PROPOSALS, APART_MM) for bone in range(len(self.expected))]
        shapes, scores = zip(*proposed, strict=True)
        return choose(self.expected, shapes, np.array(scores), PROBED_SHIFT_COST)

    def confirm(self, fitter: SurfaceFitter) -> Round:
        """Fit the surfaces of the likeliest proposals, which tells far more than probes."""
        choice = self.choose()
        likeliest = np.argsort(-(choice.margins + (np.arange(PROPOSALS) == choice.chosen[:, None])), axis=1)
        tried = [at[: TRIALS if bone < len(CARPALS) else TRIALS // 4] for bone, at in enumerate(likeliest)]
        starts = [
            ([choice.shapes[bone][each] for each in at], choice.scores[bone, at]) for bone, at in enumerate(tried)
        ]
        return _fitted(starts, fitter)

    def explore(self, rounds: Sequence[Round], fitter: SurfaceFitter) -> Round:
        """Fit the carpals wherever no round has yet. Probes miss a bone that edema has darkened."""

        def starts(bone: int) -> tuple[list[Shape], Array]:
            tried_mm = np.array([fit.shape.centre_mm for each in rounds for fit in each.fits[bone]])
            gaps_mm = distance.cdist(self._shifts_mm + self.expected[bone].centre_mm, tried_mm).min(axis=1)
            costs = (gaps_mm < APART_MM) + EXPLORING_COST * (self._shifts_mm**2).sum(axis=1)
            return self._proposals(
                bone, costs, EXPLORED if bone < len(CARPALS) and bone != PISIFORM else 1, EXPLORED_MM
            )

        return _fitted([starts(bone) for bone in range(len(self.expected))], fitter)


def _fitted(starts: Sequence[tuple[Sequence[Shape], Array]], fitter: SurfaceFitter) -> Round:
    """From each bone's shapes and their probes' scores. A bone with fewer than the others repeats its own."""
    fits = map_threads(lambda start: [fitter.trial(shape) for shape in start[0]], starts)
    count = max(map(len, fits))
    scores = [
        np.resize(np.array(list(map(_score, each))) + PROBE_WORTH * probed, count)
        for each, (_, probed) in zip(fits, starts, strict=True)
    ]
    return Round([each * (count // len(each)) for each in fits], np.array(scores))


def pooled(rounds: Sequence[Round], expected: Sequence[Shape]) -> tuple[Choice, list[Fit]]:
    """The best combination of the fits of several rounds."""
    fits = [list(itertools.chain(*each)) for each in zip(*(each.fits for each in rounds), strict=True)]
    scores = np.hstack([each.scores for each in rounds])
    choice = choose(expected, [[fit.shape for fit in each] for each in fits], scores)
    return choice, [each[at] for each, at in zip(fits, choice.chosen, strict=True)]


def seat_pisiform(choice: Choice, fits: Sequence[Fit], fitter: SurfaceFitter) -> tuple[Fit, bool]:
    """Seek the pisiform again on the triquetrum, where it glides: pockets of fat nearby look just like it.

    The best fit, and whether it is clearly better than those elsewhere.
    """
    expected, triquetrum = choice.expected[PISIFORM], fits[TRIQUETRUM].shape
    seat_mm = triquetrum.centre_mm + expected.centre_mm - choice.expected[TRIQUETRUM].centre_mm
    shifts_mm = PISIFORM_PLAY_MM * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    starts = [expected.moved(affine(np.eye(3), seat_mm - expected.centre_mm + shift)) for shift in shifts_mm]

    def worth(fit: Fit) -> float:
        slip_mm = max(float(np.linalg.norm(fit.shape.centre_mm - seat_mm)) - PISIFORM_PLAY_MM, 0)
        core = np.linalg.solve(
            triquetrum.axes_mm, fit.shape.axes_mm @ CORE + (fit.shape.centre_mm - triquetrum.centre_mm)[:, None]
        )
        return float(
            _score(fit) - PISIFORM_TETHER_COST * slip_mm**2 - OVERLAP_COST * ((core**2).sum(axis=0) < 1).mean()
        )

    best, *others = sorted([fits[PISIFORM], *map_threads(fitter.trial, starts)], key=worth, reverse=True)
    rivals = [fit for fit in others if np.linalg.norm(fit.shape.centre_mm - best.shape.centre_mm) > RIVAL_MM]
    return best, not rivals or worth(best) - worth(rivals[0]) > PISIFORM_LEAD


def _score(fit: Fit) -> float:
    growth = np.log(abs(np.linalg.det(fit.shape.axes_mm) / np.linalg.det(fit.start.axes_mm)))
    return float(CONTRAST_WORTH * (fit.contrast - NO_CONTRAST) - SIZE_COST * growth**2)


def _peaks(scores: Array, shifts_mm: Array, count: int, apart_mm: float) -> list[int]:
    """The best shifts that are not next to a better one."""
    peaks, scores = [], scores.copy()
    for _ in range(count):
        peaks.append(int(scores.argmax()))
        scores[((shifts_mm - shifts_mm[peaks[-1]]) ** 2).sum(axis=1) < apart_mm**2] = -np.inf
    return peaks
