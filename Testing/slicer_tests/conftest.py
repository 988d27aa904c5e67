import contextlib
import functools
import re
import shutil
import sys
import types

import pytest

slicer = pytest.importorskip("slicer")

from arthroquant.scene.nodes import hierarchy  # noqa: E402
from arthroquant.scene.volumes import add_volume  # noqa: E402
from Testing.slicer_tests import core  # noqa: E402

core.add_module_paths()

EDITOR_INPUTS = ("SegmentationNode", "SourceVolumeNode", "CurrentSegmentID")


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
    return add_volume(wrist.t1, "T1"), add_volume(wrist.post, "Post")


@pytest.fixture(scope="session")
def knees():
    """Two that the model has not seen: a right knee of grade 3 and a healthy left one."""
    from arthroquant.imaging.sides import Side
    from arthroquant.knee.example import example_knee

    return example_knee(999, 3), example_knee(998, 0, Side.LEFT)


@pytest.fixture(scope="session")
def app(application):
    """The stand-in for the desktop application. Tests of the logic classes do without it."""
    try:
        from Testing.slicer_tests.desktop import start_desktop
    except ImportError as error:
        pytest.skip(f"Qt needs system libraries that are missing; see .ci/run. {error}")
    return start_desktop(application)


@pytest.fixture
def editor(app):
    """What Segment Editor has been given."""
    given = {}
    setters = {f"set{name}": functools.partial(given.__setitem__, name) for name in EDITOR_INPUTS}
    app.widgets["SegmentEditor"] = types.SimpleNamespace(editor=types.SimpleNamespace(**setters))
    return given


@pytest.fixture
def open_panel(app, monkeypatch):
    """Opens a module's panel. Qt swallows the exceptions of slots, so they are collected and fail the test."""
    from Testing.slicer_tests.desktop import close_module, open_module

    raised, opened = [], []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    yield lambda name: opened.append(open_module(name)) or opened[-1].panel
    for widget in opened:
        close_module(widget)
    if raised:
        raise raised[0]


@pytest.fixture(scope="session")
def wrist_scene(app, wrist, wrist_files, tmp_path_factory):
    """A scene file with one scored exam, whose scans are in a study. The manual's script scores it."""
    slicer.mrmlScene.Clear(0)
    nodes, tree = (add_volume(wrist.t1, "T1"), add_volume(wrist.post, "Post")), hierarchy()
    study = tree.CreateStudyItem(tree.CreateSubjectItem(tree.GetSceneItemID(), "Patient"), "Study")
    for node in nodes:
        tree.CreateItem(study, node)
    path = tmp_path_factory.mktemp("scene") / "wrist.mrb"
    shutil.copytree(wrist_files / "atlas", path.with_name("atlas"))
    (script,) = re.findall(r"```python\n(.*?)```", (core.ROOT / "docs/slicer.md").read_text("utf-8"), re.DOTALL)
    with contextlib.chdir(path.parent):
        exec(script, {"slicer": slicer})
    assert path.with_name("scores.csv").is_file()
    assert slicer.mrmlScene.WriteToMRB(str(path))
    return path
