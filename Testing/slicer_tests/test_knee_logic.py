import numpy as np
import pytest
from KneeOALib.charts import roc_curves
from KneeOALib.logic import SCORE, KneeOAModuleLogic
from sklearn.metrics import roc_auc_score

from arthroquant.imaging.resample import resample
from arthroquant.knee import schemes
from arthroquant.scene.segments import read_segments
from arthroquant.scene.volumes import add_volume
from Testing.slicer_tests.core import save_and_reload


@pytest.fixture
def logic():
    return KneeOAModuleLogic()


def test_a_scored_knee_leaves_regions_a_transform_and_a_table(logic, knees, knee_model_folder, tmp_path):
    logic.score(add_volume(knees[0].scan, "Knee"), knee_model_folder, side="right")
    save_and_reload(tmp_path / "scene.mrb")
    (result,) = logic.results(SCORE)
    assert result.rows()[0]["p_kl2"] > 0.5
    assert result["scores table"].GetNumberOfRows() == 1
    assert result.outputs("vtkMRMLTransformNode")
    regions = resample(read_segments(result["regions"], "the regions"), knees[0].tissues.grid, nearest=True)
    assert (regions.array[knees[0].tissues.array == schemes.TIBIAL_CARTILAGE] > 0).mean() > 0.9


def test_the_roc_plot_encloses_the_auc():
    rng = np.random.default_rng(0)
    grades = rng.integers(0, 4, 60)
    predicted = (grades + rng.normal(0, 1.5, 60)).round()
    rows = [{"kl": int(kl), "p_kl2": float(p), "p_kl4": None} for kl, p in zip(grades, predicted, strict=True)]
    _, curve = roc_curves([*rows, {"kl": None, "p_kl2": 0.5}]).series
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(roc_auc_score(grades >= 2, predicted))
