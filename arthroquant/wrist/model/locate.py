"""Finding roughly where a wrist lies in a scan, and which way round."""

import functools

import numpy as np
from scipy import ndimage

from arthroquant.imaging.resample import blur, grown, rescale
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine
from arthroquant.parallel import map_threads
from arthroquant.registration.landmarks import fit_similarity
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.search import distinct, poses, search
from arthroquant.wrist.model.probes import Responder, probes
from arthroquant.wrist.model.shapes import anatomies, draw

SEARCH_MM, PROBE_MM = 3.2, 2.0
SIZE, SIZES = 1.04, (0.85, 1.3)  # Of a wrist, over the model's.
CORONAL_DEGREES = 25  # How far from the plane of the slab a wrist usually lies.
SURROUNDINGS = ((0.8, 7.0), (0.45, 4.0))  # Brightness beside marrow's, and reach in mm: mostly fat, or mostly not.
SEARCHED, ROUNDS = 50, (24, 10)
SPRING_COST = 0.001  # per squared millimetre that neighbours slip


def tissue_levels(scan: Volume) -> Pyramid:
    """The scan with the air painted over, so that the skin, its strongest edge, attracts nothing."""
    fine = rescale(scan, scan.grid.standard().with_spacing(PROBE_MM))
    dark, bright = np.percentile(fine.array, [2, 98])
    closed = ndimage.minimum_filter(ndimage.maximum_filter(fine.array > dark + 0.12 * (bright - dark), 7), 7)
    tissue = ndimage.minimum_filter(ndimage.binary_fill_holes(closed), 5)
    if tissue.sum() < 1000:
        return Pyramid(fine, PROBE_MM)
    filling = blur(fine.array * tissue, 4) / (blur(tissue, 4) + 1e-4)
    return Pyramid(Volume(np.where(tissue, fine.array, filling), fine.grid), PROBE_MM, Volume(tissue, fine.grid))


@functools.cache
def _templates(source: str, sign: int) -> list[Pyramid]:
    bones = draw(anatomies()[source], Grid.around((3, -2, -3), (56, 40, 66), 1.4 * np.eye(3)[::-1]), 1.5)
    marrow, capsule = blur(bones.array > 0, 0.5) > 0.65, blur(bones.array > 0, 1.45) > 0.1
    templates = []
    for brightness, reach_mm in SURROUNDINGS:
        image = sign * np.where(marrow, 1, np.where(capsule, 0.15, brightness))
        mask = grown(bones, reach_mm).array & (abs(bones.grid.points()[2] + 3) < 30)
        templates.append(Pyramid(Volume(image, bones.grid), 1.6, Volume(mask, bones.grid).trimmed()))
    return templates


def locate(levels: Pyramid, source: str, sign: int, *, coronal: bool, keep: int) -> list[Array]:
    """A few scan_from_model matrices, best first. `sign` is -1 for dark marrow.

    With `coronal`, only poses are tried in which the palm faces along the scan's shortest axis; else the others.
    """
    across = levels.grid.directions[:, levels.grid.extent_mm.argmin()]
    found = []
    for template in _templates(source, sign)[: 2 if coronal else 1]:
        tried = poses(template, SEARCH_MM, Feature.LOCAL, 180, (False, True))
        flat = abs(tried[:, :, 1] @ across) > np.cos(np.radians(CORONAL_DEGREES))
        found += search(
            template, levels, SEARCH_MM, Feature.LOCAL, SIZE * tried[flat == coronal], SEARCHED * (1 if coronal else 4)
        )
    responder = Responder(levels.level(PROBE_MM, Feature.LOCAL), sign, 4)
    for count in ROUNDS:
        relaxed = map_threads(lambda matrix: _relax(source, responder, matrix), found)
        found = [matrix for _, matrix in sorted(relaxed, key=lambda entry: -entry[0])[:count]]
    return distinct(found, probes(source).centres_mm, 6.0, keep)


def _relax(source: str, responder: Responder, scan_from_model: Array) -> tuple[float, Array]:
    """Let each bone shift against springs to its neighbours. The score, and the placement that follows the bones."""
    model, shifts = probes(source), responder.shifts_mm
    response = responder(apply_affine(scan_from_model, model.points_mm))
    gaps_mm = np.linalg.norm(model.centres_mm[:, :, None] - model.centres_mm[:, None], axis=0)
    springs = SPRING_COST * np.exp(-((gaps_mm / 20) ** 2)) * (gaps_mm > 0)
    alone = response - springs.sum(axis=1, keepdims=True) * (shifts**2).sum(axis=1)
    moves = np.zeros((len(response), 3))
    for heat in np.geomspace(0.15, 0.02, 12):  # Mean field: a quadratic spring feels only its neighbour's mean.
        energy = (alone + 2 * springs @ moves @ shifts.T) / heat
        odds = np.exp(energy - energy.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        moves = odds @ shifts
    score = (odds * response).sum() - (springs * ((moves[:, None] - moves) ** 2).sum(axis=2)).sum() / 2
    return float(score), following(source, apply_affine(scan_from_model, model.centres_mm) + moves.T, scan_from_model)


def following(source: str, centres_mm: Array, scan_from_model: Array) -> Array:
    """The similarity transform, of the same handedness, that best puts the model's bones at these centres."""
    return fit_similarity(
        probes(source).centres_mm, centres_mm, mirror=np.linalg.det(scan_from_model) < 0, scales=SIZES
    )
