"""greedy, elastix and ANTs behind one interface: scans in, a SimpleITK transform from fixed to moving points out."""

import contextlib
import functools
import importlib
import io
import multiprocessing
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk

from benchmarks.data import SHARED
from benchmarks.timing import timed

RAS_FROM_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read(path):
    return sitk.ReadImage(str(path), sitk.sitkFloat32)


def isotropic(image, spacing_mm):
    """Averaged down by whole factors, then interpolated."""
    image = sitk.BinShrink(image, [max(int(spacing_mm / step), 1) for step in image.GetSpacing()])
    size = [round(n * step / spacing_mm) for n, step in zip(image.GetSize(), image.GetSpacing(), strict=True)]
    return sitk.Resample(
        image, size, sitk.Transform(), sitk.sitkLinear, image.GetOrigin(), [spacing_mm] * 3, image.GetDirection()
    )


def _ready():
    importlib.import_module("picsl_greedy")
    return os.getpid()


def _greedy(fixed, moving, deformable, iterations, single):
    import picsl_greedy

    tool = picsl_greedy.GreedyFloat3D() if single else picsl_greedy.Greedy3D()
    quiet = {"out": io.StringIO(), "err": io.StringIO()}
    common = f"-V 0 -i fixed moving -m WNCC 2x2x2 -n {iterations}"
    tool.execute(f"{common} -a -dof 12 -ia-image-centers -o matrix", fixed=fixed, moving=moving, matrix=None, **quiet)
    if deformable:
        tool.execute(f"{common} -it matrix -o warp", warp=None, **quiet)
    return np.array(tool["matrix"]), tool["warp"] if deformable else None


@functools.cache
def greedy_process():
    """Call before timing greedy, so that its start-up does not count."""
    pool = multiprocessing.get_context("spawn").Pool(1)
    return pool, psutil.Process(pool.apply(_ready))


def greedy(fixed, moving, *, deformable, iterations, single=True):
    """Raises TimeoutError if it deadlocks: in single precision, some pairs make one of its threads print a warning."""
    pool, process = greedy_process()
    job, used_s = pool.apply_async(_greedy, (fixed, moving, deformable, iterations, single)), None
    while not job.ready():
        if used_s == (used_s := process.cpu_times().user):
            pool.terminate()
            greedy_process.cache_clear()
            greedy_process()
            raise TimeoutError
        job.wait(1)
    matrix, warp = job.get()
    matrix = RAS_FROM_LPS @ matrix @ RAS_FROM_LPS
    linear = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    if not deformable:
        return linear
    return sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(sitk.Cast(warp, sitk.sitkVectorFloat64))])


def halved(path):
    """A knee, averaged to half size in plane."""
    return sitk.BinShrink(read(path), [2, 2, 1])


def greedy_knees(fixed, moving, *, deformable):
    return greedy(halved(fixed), halved(moving), deformable=deformable, iterations="100x50x0")


def greedy_s(fixed, moving, *, deformable=True):
    """Its seconds on two knees, or NaN if it deadlocks."""
    greedy_process()
    try:
        return timed(lambda: greedy_knees(fixed, moving, deformable=deformable))[1]
    except TimeoutError:
        return np.nan


def greedy_wrists(fixed, moving):
    """In double precision: in single, it hangs on some pairs."""
    return greedy(fixed, moving, deformable=True, iterations="100x50x20", single=False)


def elastix(fixed, moving, *, stages, grid_mm=10.0):
    """`stages` names elastix's default parameter maps, or files of the wrist thesis's settings."""
    import itk

    def convert(image):
        result = itk.image_from_array(sitk.GetArrayFromImage(image))
        result.SetOrigin(image.GetOrigin())
        result.SetSpacing(image.GetSpacing())
        result.SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (3, 3))))
        return result

    settings = itk.ParameterObject.New()
    for number, stage in enumerate(stages):
        if stage.endswith(".txt"):
            settings.AddParameterFile(str(SHARED / "data/elastix-par0030" / stage))
        else:
            settings.AddParameterMap(settings.GetDefaultParameterMap(stage, 4, grid_mm))
            settings.SetParameter(number, "AutomaticTransformInitialization", "true")
        settings.SetParameter(number, "WriteResultImage", "false")
    method = itk.ElastixRegistrationMethod.New(convert(fixed), convert(moving), parameter_object=settings)
    method.SetLogToConsole(False)
    method.Update()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "transform.h5")
        itk.transformwrite([method.ConvertToItkTransform(method.GetCombinationTransform())], path)
        return sitk.ReadTransform(path)


def ants_syn(fixed, moving):
    import ants

    def convert(image):
        array, direction = sitk.GetArrayFromImage(image).T, np.reshape(image.GetDirection(), (3, 3))
        return ants.from_numpy(array, image.GetOrigin(), image.GetSpacing(), direction)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        result = ants.registration(convert(fixed), convert(moving), "SyN", outprefix=f"{folder}/", random_seed=1)
        warp, matrix = result["fwdtransforms"]
        field = sitk.DisplacementFieldTransform(sitk.ReadImage(warp, sitk.sitkVectorFloat64))
        return sitk.CompositeTransform([sitk.ReadTransform(matrix), field])


def pymskt(python, labels):
    """Its seconds, and its vertices with their thickness. It needs an environment of its own."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "pymskt.npz"
        subprocess.run(
            [python, Path(__file__).with_name("pymskt_thickness.py"), labels, out], check=True, capture_output=True
        )
        with np.load(out) as arrays:
            return dict(arrays)


def vote(scan, labelled):
    """Majority vote of (labels, transform) pairs on the scan's grid, as an array."""
    carried = [sitk.Resample(labels, scan, transform, sitk.sitkNearestNeighbor) for labels, transform in labelled]
    return sitk.GetArrayFromImage(sitk.LabelVoting([sitk.Cast(image, sitk.sitkUInt8) for image in carried], 0))
