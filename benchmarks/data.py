"""Where the benchmarks' data lie. Simulated cohorts are made on first use and kept."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk

SHARED = Path(__file__).resolve().parents[2] / "shared"
CACHE = Path(os.environ.get("ARTHROQUANT_BENCHMARK_CACHE", Path(__file__).parent / "cache"))


def _simulated(script, name, last_file, *options):
    folder = CACHE / name
    if not (folder / last_file).exists():
        subprocess.run([sys.executable, "-B", SHARED / "tools" / script, folder, *map(str, options)], check=True)
    return folder


def wrists(seed, count=23, anatomy="bodyparts3d"):
    """The folders of simulated exams. The first three are healthy, and serve as atlases."""
    options = ["--seed", seed, "--count", count, "--anatomy", SHARED / f"data/wrist-anatomy/{anatomy}.nrrd"]
    folder = _simulated("simulate_wrists.py", f"wrists-{anatomy}-{seed}", f"w{count - 1:02d}/truth.json", *options)
    return [folder / f"w{number:02d}" for number in range(count)]


def wrist_simulator():
    spec = importlib.util.spec_from_file_location("simulate_wrists", SHARED / "tools/simulate_wrists.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module, sitk.ReadImage(SHARED / "data/wrist-anatomy/bodyparts3d.nrrd")


def isotropic_wrists(seed, count):
    """As `wrists`, but 3D scans with voxels of 0.35 mm."""
    simulator, anatomy = wrist_simulator()
    simulator.SIZE, simulator.SPACING, simulator.SUBSLICES = (288, 288, 144), (0.35, 0.35, 0.35), 1
    folders = [CACHE / f"wrists-isotropic-{seed}/w{number:02d}" for number in range(count)]
    for number, folder in enumerate(folders):
        if not (folder / "truth.json").exists():
            simulator.write_exam(folder, anatomy, np.random.default_rng([seed, 200 + number]), number >= 3)
    return folders


def knees(seed):
    """The cohort table of 175 simulated knees."""
    return _simulated("simulate_knees.py", f"knees-{seed}", "cohort.csv", "--seed", seed) / "cohort.csv"


def full_size_knees(seed):
    """The cohort table of two simulated knees of 384 x 384 x 160 voxels."""
    options = ["--seed", seed, "--count", 2, "--full"]
    return _simulated("simulate_knees.py", f"knees-full-{seed}", "cohort.csv", *options) / "cohort.csv"


def hippocampi():
    """(scan, labels) of 30 real subjects."""
    folder = SHARED / "data/hippocampus"
    return [(path, folder / "labels" / path.name) for path in sorted((folder / "images").glob("*.nii.gz"))]
