"""How long a DICOM series takes to read, and a huge header to refuse: `python -m benchmarks.reading DICOM_FOLDER`."""

import resource
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import SimpleITK as sitk

from arthroquant.imaging.io import load_scan

CAP_BYTES = 2**30


def refuse(path: Path) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "arthroquant", "register", path, path, "--out", path.with_suffix(".tfm")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Too large" in done.stderr, done.stderr


def main(folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        huge = Path(scratch, "huge.nrrd")
        huge.write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 30000 30000 30000\nencoding: raw\n\n")
        for name, work in {
            "refusal": lambda: refuse(huge),
            "ArthroQuant": lambda: load_scan(folder),
            "SimpleITK": lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)),
        }.items():
            print(f"{name}: {min(timeit.repeat(work, number=1, repeat=3)):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1])
