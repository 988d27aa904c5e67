"""The carpals of a scan, from the built-in wrist alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import rescale
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.registration.pyramid import Feature, Pyramid, normalise_locally
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.articulate import LUNATE, PISIFORM, Proposer, pooled, seat_pisiform
from arthroquant.wrist.model.choice import JOINTS, Choice
from arthroquant.wrist.model.locate import NO_WRIST, PROBE_MM, Placement, following, placements, tissue_levels
from arthroquant.wrist.model.probes import Responder
from arthroquant.wrist.model.shapes import anatomies, draw
from arthroquant.wrist.model.surface import Fit, SurfaceFitter, gap_mm

LIKELY = 0.48  # A fit this good settles whether the marrow is bright.
MOST_ROUNDS, SAME_PLACE_MM = 3, 4.0
SURE = 0.56  # A fit this good ends the search through poses and contrasts.
LEAST_SCORE = 0.42
GAIN = 0.12  # The most that further rounds add to the score of the first.
PROMISING, RUNNERS_UP = 0.33, 3
LEAST_CONTRAST = 0.5  # Over the median carpal's. A bone that is dark with edema keeps about 0.6.
LEAST_LEAD, WIDEST_JOINT_MM = 0.16, 4.5
EDGE_MM, EDGE_WINDOW_MM = 0.8, 4.0
CORTEX_MM = {1: 0.5, -1: 0.2}  # Where marrow is dark, the cortex is too, and the edge seen is the bone's own.
JOINT_SPACE_MM = 0.6


@dataclass(frozen=True)
class ModelFit:
    fits: Sequence[Fit]
    """All 15 bones, in the order of their values."""
    score: float
    sign: int = 0
    """1 for bright marrow, -1 for dark."""
    doubtful: Sequence[int] = ()
    """The values of the carpals that may lie in the wrong place. They are not drawn."""

    def carpals(self, grid: Grid) -> LabelMap:
        """The long bones are only fitted at their ends, to keep the carpals in their places."""
        shapes = {value: replace(fit.shape, shaft_mm=None) for value, fit in enumerate(self.fits, 1)}
        box = grid.box_around(np.hstack([shapes[value].corners_mm() for value in CARPALS]))
        labels = np.zeros(grid.shape, np.uint8)
        labels[box] = draw(shapes, grid.cropped(box), JOINT_SPACE_MM).array
        labels[(labels > max(CARPALS)) | np.isin(labels, self.doubtful)] = 0
        return LabelMap(labels, grid, CARPALS)


def edge_level(scan: Volume, around_mm: Array, sign: int) -> Volume:
    """The scan near some points, isotropic, locally normalised, and with bright marrow."""
    grid = scan.grid.standard().with_spacing(EDGE_MM)
    level = rescale(scan, grid.cropped(grid.box_around(around_mm, 30.0)))
    return Volume(
        sign * normalise_locally(level.array / np.float32(abs(level.array).max() or 1), EDGE_WINDOW_MM / EDGE_MM),
        level.grid,
    )


def fit_model(scan: Volume, sources: Sequence[str] | None = None) -> ModelFit:
    """The best fit in any pose, of either hand, with bright or dark marrow. `sources` limits the anatomies used."""
    levels, sources = tissue_levels(scan), sources or list(anatomies())
    best, tried = ModelFit([], 0.0), list[Placement]()
    for coronal in (True, False):
        for start in _starts(levels, sources, coronal):
            settled_sign = best.sign if best.score >= LIKELY else start.sign
            if start.sign == settled_sign and not any(start.resembles(each) for each in tried):
                tried.append(start)
                best = max(best, _settle(scan, levels, start, sources, best.score), key=lambda fit: fit.score)
            if best.score >= SURE:
                break
        if best.score >= LEAST_SCORE:
            return best
    raise InputError(NO_WRIST)


def _starts(levels: Pyramid, sources: Sequence[str], coronal: bool) -> Iterator[Placement]:
    """A promising placement as soon as it is found; the best of the others once the searches are done."""
    waiting = []
    for first, *others in placements(levels, sources, coronal=coronal):
        if first.score >= PROMISING:
            yield first
        waiting += others if first.score >= PROMISING else [first, *others]
    yield from sorted(waiting, key=lambda placement: -placement.score)[:RUNNERS_UP]


def _settle(scan: Volume, levels: Pyramid, start: Placement, sources: Sequence[str], to_beat: float) -> ModelFit:
    """Place and fit the bones, and again from that result with the next anatomy, until two rounds agree."""
    responder = Responder(levels.level(PROBE_MM, Feature.LOCAL), start.sign, 7)
    centres_mm = Proposer(start.source, responder, start.scan_from_model).choose().centres_mm
    fitter = SurfaceFitter(edge_level(scan, centres_mm, start.sign), CORTEX_MM[start.sign])
    rounds, alone = [], []
    for number in range(MOST_ROUNDS):
        source = sources[(sources.index(start.source) + number) % len(sources)]
        proposer = Proposer(source, responder, following(source, centres_mm, start.scan_from_model), thorough=True)
        rounds.append(proposer.confirm(fitter))
        alone.append((pooled(rounds[-1:], proposer.expected)[0], proposer))
        proposer = max(alone, key=lambda entry: entry[0].total)[1]
        choice, fits = pooled(rounds, proposer.expected)
        centres_mm = choice.centres_mm
        if choice.total < max(LEAST_SCORE, to_beat) - GAIN:
            return ModelFit([], 0.0)
        moves_mm = np.max([np.linalg.norm(each.centres_mm - centres_mm, axis=0) for each, _ in alone[-2:]], axis=0)
        if number and np.delete(moves_mm[: len(CARPALS)], PISIFORM).max() < SAME_PLACE_MM:
            break
    choice, fits = pooled([*rounds, proposer.explore(rounds, fitter)], proposer.expected)
    fits[PISIFORM], seated = seat_pisiform(choice, fits, fitter)
    fits = fitter.together(fits)
    return ModelFit(fits, choice.total, start.sign, _doubtful(choice, fits, seated))


def _doubtful(choice: Choice, fits: Sequence[Fit], pisiform_seated: bool) -> list[int]:
    """Carpals that fit nearly as well elsewhere, show hardly any edge, or miss a bone that they must touch."""
    contrasts = np.array([fit.contrast for fit in fits])
    doubtful = contrasts < LEAST_CONTRAST * np.median(contrasts[: len(CARPALS)])
    for bone in range(len(CARPALS)):
        doubtful[bone] |= not pisiform_seated if bone == PISIFORM else choice.lead(bone) < LEAST_LEAD
    for joint in JOINTS:
        if max(joint) < len(CARPALS) and gap_mm(*(fits[bone].shape for bone in joint)) > WIDEST_JOINT_MM:
            doubtful[min(joint, key=contrasts.__getitem__)] = True
    # Where a bone of this chain is lost, the next has often taken its place.
    doubtful[LUNATE : PISIFORM + 1] = np.logical_or.accumulate(doubtful[LUNATE : PISIFORM + 1])
    return [value for value in CARPALS if doubtful[value - 1]]
