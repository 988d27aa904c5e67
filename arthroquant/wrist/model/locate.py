"""Finding roughly where a wrist lies in a scan, and which way round."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from arthroquant.errors import InputError
from arthroquant.imaging.resample import blur, grown, rescale
from arthroquant.imaging.volume import Array, Grid, Volume, apply_affine
from arthroquant.parallel import map_threads
from arthroquant.registration.landmarks import fit_similarity
from arthroquant.registration.pyramid import Feature, Pyramid
from arthroquant.registration.search import distinct, poses, search
from arthroquant.wrist.bones import CARPALS
from arthroquant.wrist.model.probes import Responder, probes
from arthroquant.wrist.model.shapes import anatomies, draw

SEARCH_MM, PROBE_MM = 3.2, 2.0
CARPUS_MM = 14.8  # The usual spread of the carpals' centres.
SIZES = (0.75, 1.3)  # Of a wrist, over the usual.
WIDEST_MM = 125.0  # No hand holds a larger circle.
NO_WRIST = "Found no wrist in the T1 scan. If it is one, give an atlas set or the bones."
CORONAL_DEGREES = 25  # How far from the plane of the slab a wrist usually lies.
FAT, LEAN = (0.8, 7.0), (0.45, 4.0)  # What surrounds the bones: its brightness beside marrow's, and its reach in mm.
SEARCHES = {  # For a wrist that lies flat in the slab, and for any other: its size and its surroundings.
    True: ((1.03, FAT), (0.95, LEAN), (0.88, FAT), (1.12, LEAN), (1.17, FAT), (0.83, LEAN)),
    False: ((1.0, FAT), (0.88, LEAN), (1.13, FAT)),
}
SEARCHED, ROUNDS, KEPT = 50, (14, 6), 3
SPRING_COST = 0.001  # per squared millimetre that neighbours slip


def tissue_levels(scan: Volume) -> Pyramid:
    """The scan with the air painted over, so that the skin, its strongest edge, attracts nothing."""
    fine = rescale(scan, scan.grid.standard().with_spacing(PROBE_MM))
    dark, bright = np.percentile(fine.array, [2, 98])
    closed = ndimage.minimum_filter(ndimage.maximum_filter(fine.array > dark + 0.12 * (bright - dark), 7), 7)
    tissue = ndimage.minimum_filter(ndimage.binary_fill_holes(closed), 5)
    middle = closed.take(min(closed.shape) // 2, int(np.argmin(closed.shape)))
    if 2 * PROBE_MM * ndimage.distance_transform_edt(np.pad(middle, 1)).max() > WIDEST_MM:
        raise InputError(NO_WRIST)
    if tissue.sum() < 1000:
        return Pyramid(fine, PROBE_MM)
    filling = blur(fine.array * tissue, 4) / (blur(tissue, 4) + 1e-4)
    return Pyramid(Volume(np.where(tissue, fine.array, filling), fine.grid), PROBE_MM, Volume(tissue, fine.grid))


@functools.cache
def _template(source: str, sign: int, surroundings: tuple[float, float]) -> Pyramid:
    bones = draw(anatomies()[source], Grid.around((3, -2, -3), (56, 40, 66), 1.4 * np.eye(3)[::-1]), 1.5)
    marrow, capsule = blur(bones.array > 0, 0.5) > 0.65, blur(bones.array > 0, 1.45) > 0.1
    brightness, reach_mm = surroundings
    image = sign * np.where(marrow, 1, np.where(capsule, 0.15, brightness))
    mask = grown(bones, reach_mm).array & (abs(bones.grid.points()[2] + 3) < 30)
    return Pyramid(Volume(image, bones.grid), 1.6, Volume(mask, bones.grid).trimmed())


@dataclass(frozen=True)
class Placement:
    score: float
    """The mean response of the bones' probes. The wrist gives about 0.35; other tissue up to 0.3."""
    scan_from_model: Array
    source: str
    sign: int
    """1 for bright marrow, -1 for dark."""

    @property
    def centres_mm(self) -> Array:
        return apply_affine(self.scan_from_model, probes(self.source).centres_mm)

    def resembles(self, other: "Placement") -> bool:
        apart_mm = np.linalg.norm(self.centres_mm - other.centres_mm, axis=0)[: len(CARPALS)].mean()
        return bool(self.sign == other.sign and apart_mm < 4.0)


def placements(levels: Pyramid, sources: Sequence[str], *, coronal: bool) -> Iterator[list[Placement]]:
    """The best few placements of one search after another, from the likeliest to the least.

    With `coronal`, only poses are tried in which the palm faces along the scan's shortest axis; else the others.
    """
    across = levels.grid.directions[:, levels.grid.extent_mm.argmin()]
    for (number, (size, surroundings)), sign in itertools.product(enumerate(SEARCHES[coronal]), (1, -1)):
        source = sources[number % len(sources)]
        template = _template(source, sign, surroundings)
        tried = poses(template, SEARCH_MM, Feature.LOCAL, 180, (False, True))
        flat = abs(tried[:, :, 1] @ across) > np.cos(np.radians(CORONAL_DEGREES))
        tried = size * _to_usual_size(source) * tried[flat == coronal]
        found = search(template, levels, SEARCH_MM, Feature.LOCAL, tried, SEARCHED * (1 if coronal else 3))
        responder = Responder(levels.level(PROBE_MM, Feature.LOCAL), sign, 4)
        for count in ROUNDS:
            relaxed = sorted(
                map_threads(functools.partial(_relax, source, responder), found), key=lambda entry: -entry[0]
            )[:count]
            found = [matrix for _, matrix in relaxed]
        kept = distinct(found, probes(source).centres_mm, 6.0, KEPT)
        yield [
            Placement(score, matrix, source, sign) for score, matrix in relaxed if any(matrix is each for each in kept)
        ]


def _to_usual_size(source: str) -> float:
    return float(CARPUS_MM / np.sqrt(probes(source).centres_mm[:, : len(CARPALS)].var(axis=1).sum()))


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
    return float(score / len(response)), following(
        source, apply_affine(scan_from_model, model.centres_mm) + moves.T, scan_from_model
    )


def following(source: str, centres_mm: Array, scan_from_model: Array) -> Array:
    """The similarity transform, of the same handedness, that best puts the model's bones at these centres."""
    least, most = _to_usual_size(source) * np.array(SIZES)
    return fit_similarity(
        probes(source).centres_mm, centres_mm, mirror=np.linalg.det(scan_from_model) < 0, scales=(least, most)
    )
