"""The carpals of a scan, from the built-in wrist alone."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.resample import rescale
from arthroquant.imaging.volume import Array, Grid, Volume
from arthroquant.parallel import map_threads
from arthroquant.registration.pyramid import Feature, Pyramid, normalise_locally
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.articulate import articulate, confirm
from arthroquant.wrist.model.locate import PROBE_MM, following, locate, tissue_levels
from arthroquant.wrist.model.probes import Responder
from arthroquant.wrist.model.shapes import anatomies, draw
from arthroquant.wrist.model.surface import Fit, SurfaceFitter

SURE = 0.6  # A fit this good ends the search through poses and contrasts.
PLACEMENTS = 3
EDGE_MM, EDGE_WINDOW_MM = 0.8, 4.0
CORTEX_MM = {1: 0.5, -1: 0.2}  # Where marrow is dark, the cortex is too, and the edge seen is the bone's own.
JOINT_SPACE_MM = 0.6


@dataclass(frozen=True)
class ModelFit:
    fits: Sequence[Fit]
    """All 15 bones, in the order of their values."""
    score: float
    scan_from_model: Array
    sign: int
    """1 for bright marrow, -1 for dark."""

    def carpals(self, grid: Grid) -> LabelMap:
        """The long bones are only fitted at their ends, to keep the carpals in their places."""
        shapes = {value: replace(fit.shape, shaft_mm=None) for value, fit in enumerate(self.fits, 1)}
        box = grid.box_around(np.hstack([shapes[value].corners_mm() for value in CARPALS]))
        labels = np.zeros(grid.shape, np.uint8)
        labels[box] = draw(shapes, grid.cropped(box), JOINT_SPACE_MM).array
        labels[labels > max(CARPALS)] = 0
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
    levels, attempts = tissue_levels(scan), []
    for coronal, sign in itertools.product((True, False), (1, -1)):
        attempts.append(_attempt(scan, levels, sources or list(anatomies()), sign, coronal))
        if attempts[-1].score >= SURE:
            break
    return max(attempts, key=lambda attempt: attempt.score)


def _attempt(scan: Volume, levels: Pyramid, sources: Sequence[str], sign: int, coronal: bool) -> ModelFit:
    responder = Responder(levels.level(PROBE_MM, Feature.LOCAL), sign, 7)
    starts = [
        (source, matrix)
        for source in sources
        for matrix in locate(levels, source, sign, coronal=coronal, keep=PLACEMENTS)
    ]
    rough = map_threads(lambda start: articulate(start[0], responder, start[1]), starts)
    choice, (source, matrix) = max(zip(rough, starts, strict=True), key=lambda entry: entry[0].total)
    fitter = SurfaceFitter(edge_level(scan, choice.centres_mm, sign), CORTEX_MM[sign])

    def settle(source: str, centres_mm: Array) -> ModelFit:
        scan_from_model = following(source, centres_mm, matrix)
        confirmed, fits = confirm(articulate(source, responder, scan_from_model, thorough=True), fitter)
        return ModelFit(fits, confirmed.total, scan_from_model, sign)

    # The second fit starts from the first, with the other anatomy if there is one.
    first = settle(source, choice.centres_mm)
    other = next((each for each in sources if each != source), source)
    best = max(
        first, settle(other, np.array([fit.shape.centre_mm for fit in first.fits]).T), key=lambda each: each.score
    )
    return replace(best, fits=fitter.together(best.fits))
