"""Thickness beside pymskt's: python -m benchmarks.thickness PYTHON_WITH_MSKT [shell p1 ... p6]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from arthroquant.imaging.io import write_volume
from arthroquant.imaging.volume import Volume, apply_affine
from arthroquant.knee.morphometry.measure import measure_knee
from arthroquant.knee.schemes import TIBIAL_CARTILAGE, load_tissues
from benchmarks import peers
from benchmarks.data import SHARED
from benchmarks.shells import shell_knee
from benchmarks.timing import print_table, timed


def compared(python, name, folder):
    """Both read the same file. pymskt's thickness is taken at its vertex nearest to each cell of our regions."""
    path = SHARED / f"data/knee-oai-visits/{name}_00m.nii.gz"
    tissues = shell_knee(2.0) if name == "shell" else load_tissues(path, "uq")
    labels = folder / "labels.nrrd"
    write_volume(Volume(tissues.array * (tissues.array <= TIBIAL_CARTILAGE), tissues.grid), labels)
    result, seconds = timed(lambda: measure_knee(labels, "right", scheme="oai-zib"))
    peer, pairs, areas_mm2 = peers.pymskt(python, labels), [], []
    for part, vertices in zip(result.parts, (peer["femur"], peer["tibia"]), strict=True):
        cells = part.regions > 0
        points_mm = apply_affine(result.world_from_knee, part.surface.points_mm[:, cells])
        pairs.append([part.thickness_mm[cells], vertices[KDTree(vertices[:, :3]).query(points_mm.T)[1], 3]])
        areas_mm2.append(part.surface.area_mm2[cells])
    peer_seconds = float(peer["seconds"])
    both = np.hstack(pairs)
    means_mm = np.average(both, axis=1, weights=np.concatenate(areas_mm2))
    apart_mm = np.median(abs(both[0] - both[1]))
    return [name, *means_mm, apart_mm, np.corrcoef(both)[0, 1], seconds, peer_seconds, peer_seconds / seconds]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            "Mean thickness over the 16 regions",
            ["Knee", "Ours, mm", "pymskt, mm", "Median gap, mm", "r", "Ours, s", "pymskt, s", "Ratio"],
            (compared(sys.argv[1], name, Path(scratch)) for name in sys.argv[2:] or ["shell", "p1", "p2", "p3"]),
        )
