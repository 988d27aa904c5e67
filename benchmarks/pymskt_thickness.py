"""pymskt's thickness of an `oai-zib` label file, as its README gives it. Runs in an environment that has `mskt`."""

import sys
import time

import numpy as np
from pymskt.mesh import BoneMesh


def main(labels, out):
    start, meshes = time.perf_counter(), []
    for bone, value in (("femur", 1), ("tibia", 3)):
        mesh = BoneMesh(path_seg_image=labels, label_idx=value, list_cartilage_labels=[value + 1], bone=bone)
        mesh.create_mesh()
        mesh.calc_cartilage_thickness()
        meshes.append(mesh)
    seconds = time.perf_counter() - start
    femur, tibia = (np.column_stack([mesh.points, mesh.point_data["thickness (mm)"]]) for mesh in meshes)
    np.savez(out, seconds=seconds, femur=femur, tibia=tibia)


if __name__ == "__main__":
    main(*sys.argv[1:])
