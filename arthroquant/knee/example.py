"""Simulated knees whose medial cartilage wears with the grade. For the demo and for tests."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arthroquant.imaging.io import write_volume
from arthroquant.imaging.labels import LabelMap, write_labels
from arthroquant.imaging.phantom import scanned, smooth_noise
from arthroquant.imaging.sides import Side
from arthroquant.imaging.volume import MIRROR, Array, Grid, Volume, affine, rotation_matrix
from arthroquant.knee import schemes
from arthroquant.parallel import map_threads, serial_blas
from arthroquant.study.tables import Row, write_table

_BODY = Grid.around((0, 0, 5), (84, 88, 80), 1.25 * np.eye(3)[::-1])
_SAGITTAL = Grid.around((0, 0, 5), (56, 88, 88), np.array([[-1.7, 0, 0], [0, 0, 1.2], [0, -1.2, 0]]))
_SIGNAL = np.array([0.15, 0.07, 0.7, 0.07, 0.7, 0.07, 0.7, 0.25], np.float32)  # Fat, then the values of TISSUES.


@dataclass(frozen=True)
class ExampleKnee:
    scan: Volume
    tissues: LabelMap


def example_knee(seed: int, kl: int, side: Side = Side.RIGHT) -> ExampleKnee:
    rng = np.random.default_rng(seed)
    labels, bone_mm = _draw(rng, kl)
    signal = _SIGNAL[labels]
    x, y, _ = _BODY.points()
    soft = labels == 0
    signal[soft & (bone_mm > 6) & (y + 6 * smooth_noise(rng, _BODY, 10.0) > 18)] = 0.4  # muscle
    signal[soft & (np.hypot(x, y) > rng.uniform(52, 60))] = 0
    body_from_scan = affine(rotation_matrix(rng.normal(0, 0.06, 3)) * rng.uniform(0.94, 1.08), rng.normal(0, 3, 3))
    if side is Side.LEFT:
        body_from_scan = body_from_scan @ MIRROR
    scan = scanned(rng, Volume(signal, _BODY), _SAGITTAL, body_from_scan, noise=0.03)
    return ExampleKnee(scan, LabelMap(labels, _BODY, schemes.TISSUES).onto(_SAGITTAL, body_from_scan))


def write_example_cohort(folder: Path, count: int = 40, seed: int = 0) -> Path:
    """Knees of grades 0 to 3 and both sides, the first with labels. Returns the path of their table."""
    folder.mkdir(parents=True, exist_ok=True)

    def write(number: int) -> Row:
        name, kl, side = f"k{number:03d}", number % 4, Side.LEFT if number % 3 == 2 else Side.RIGHT
        knee = example_knee(1000 * seed + number, kl, side)
        write_volume(knee.scan, folder / f"{name}.nrrd", compress=False)
        labels = "" if number else f"{name}.seg.nrrd"
        if labels:
            write_labels(knee.tissues, folder / labels)
        return {"id": name, "subject": name, "side": side, "kl": kl, "dess": f"{name}.nrrd", "labels": labels}

    with serial_blas():
        write_table(map_threads(write, range(count)), folder / "cohort.csv")
    return folder / "cohort.csv"


def _draw(rng: np.random.Generator, kl: int) -> tuple[Array, Array]:
    """The tissues of a right knee, whose medial side is towards +x, and the distance to bone."""
    x, y, z = _BODY.points()

    def blob(centre: tuple[float, ...], radii: tuple[float, ...]) -> Array:
        sizes = np.array(radii, np.float32) * rng.normal(1, 0.02, 3).astype(np.float32)
        reach = np.sqrt(
            sum(((along - at) / size) ** 2 for along, at, size in zip((x, y, z), centre, sizes, strict=True))
        )
        return np.asarray((reach - 1) * sizes.min())

    wear = np.clip(0.24 * kl + rng.normal(0, 0.05), 0, 1) * np.exp(-((x - 21) ** 2 + (y - 3) ** 2) / 500)
    condyles = np.minimum(blob((22, 6, 22), (16, 30, 20)), blob((-21, 1, 20), (17, 26, 18)))
    femur = np.minimum(np.minimum(condyles, blob((-4, -10, 32), (27, 19, 20))), blob((-3, -2, 70), (19, 17, 48)))
    plateau = np.minimum(blob((0, 4, -8), (39, 27, 20)), blob((2, 3, -45), (17, 17, 45)))
    tibia = np.maximum(plateau, z + 3 - 2.5 * wear - 6 * np.exp(-(x**2) / 30 - y**2 / 120))
    patella = blob((-7, -42, 34), (19, 8, 17))
    rim = np.hypot((abs(x) - 21) / 15, (y - 4) / 21)
    labels = np.zeros(_BODY.shape, np.uint8)
    labels[(abs(rim - 0.95) < 0.25) & (abs(z) < 4) & (abs(x) > 12)] = schemes.MENISCI
    labels[(tibia < 2.4 * (1 - wear)) & (rim < 0.95) & (z > -4)] = schemes.TIBIAL_CARTILAGE
    labels[(femur < 2.4 * (1 - wear)) & (z < 26 - 0.5 * np.minimum(y, 0)) & ((abs(x) > 8) | (y < -10))] = (
        schemes.FEMORAL_CARTILAGE
    )
    labels[(patella < 2.5) & (y > -40)] = schemes.PATELLAR_CARTILAGE
    for value, distance in ((schemes.FEMUR, femur), (schemes.TIBIA, tibia), (schemes.PATELLA, patella)):
        labels[distance < 0] = value
    return labels, np.minimum(np.minimum(femur, tibia), patella)
