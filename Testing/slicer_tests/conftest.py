import pytest

slicer = pytest.importorskip("slicer")

from Testing.slicer_tests import core  # noqa: E402

core.add_module_paths()


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    return core.start_scene(tmp_path_factory.mktemp("slicer"))


@pytest.fixture(autouse=True)
def scene(application):
    slicer.mrmlScene.Clear(0)
    return slicer.mrmlScene


@pytest.fixture
def wrist_nodes(wrist):
    """The T1 and the fat-suppressed scan."""
    from arthroquant.scene.volumes import add_volume

    return add_volume(wrist.t1, "T1"), add_volume(wrist.post, "Post")


@pytest.fixture(scope="session")
def knees():
    """Two that the model has not seen: a right knee of grade 3 and a healthy left one."""
    from arthroquant.imaging.sides import Side
    from arthroquant.knee.example import example_knee

    return example_knee(999, 3), example_knee(998, 0, Side.LEFT)
