"""Examples that are made once per test run. Tests must not change them."""

import pytest

from arthroquant.imaging.io import write_volume
from arthroquant.imaging.labels import write_labels
from arthroquant.knee.example import write_example_cohort
from arthroquant.knee.train import train_knee_model
from arthroquant.parallel import serial_blas
from arthroquant.wrist.atlas import AtlasSet
from arthroquant.wrist.example import EXAMPLE_EDEMA, example_wrist
from arthroquant.wrist.score import score_wrist
from Testing.support import SHARED


@pytest.fixture(scope="session", autouse=True)
def serial_matrix_products():
    """As in every analysis; tests also call the steps within them."""
    with serial_blas():
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the test data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def wrist():
    return example_wrist(0, EXAMPLE_EDEMA)


@pytest.fixture(scope="session")
def healthy_wrists():
    return [example_wrist(seed) for seed in (1, 2, 3)]


@pytest.fixture(scope="session")
def atlas_set(healthy_wrists):
    return AtlasSet.from_pairs([(each.t1, each.bones) for each in healthy_wrists], "right")


@pytest.fixture(scope="session")
def wrist_result(wrist, atlas_set):
    return score_wrist(wrist.t1, wrist.post, atlas=atlas_set)


@pytest.fixture(scope="session")
def wrist_files(tmp_path_factory, wrist, atlas_set):
    """A folder with t1.nrrd, post.nrrd, bones.seg.nrrd and atlas/."""
    folder = tmp_path_factory.mktemp("wrist")
    write_volume(wrist.t1, folder / "t1.nrrd", compress=False)
    write_volume(wrist.post, folder / "post.nrrd", compress=False)
    write_labels(wrist.bones, folder / "bones.seg.nrrd")
    atlas_set.save(folder / "atlas")
    return folder


@pytest.fixture(scope="session")
def knee_cohort(tmp_path_factory):
    """The path of a table of 40 knees."""
    return write_example_cohort(tmp_path_factory.mktemp("knees"))


@pytest.fixture(scope="session")
def knee_model(knee_cohort):
    return train_knee_model(knee_cohort)


@pytest.fixture(scope="session")
def knee_model_folder(tmp_path_factory, knee_model):
    folder = tmp_path_factory.mktemp("knee") / "model"
    knee_model.save(folder)
    return folder


@pytest.fixture
def inline():
    """Batches run their cases in this process."""
    from Testing.toy_analysis import without_processes

    with without_processes():
        yield
