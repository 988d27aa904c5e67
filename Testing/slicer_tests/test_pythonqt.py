"""The panels run under PySide6 here and under PythonQt in Slicer. This holds them to what is valid in both."""

import ast

import pytest

from Testing.slicer_tests.core import ROOT

PANELS = sorted([*ROOT.glob("arthroquant/scene/panel/*.py"), *ROOT.glob("*Module/*Lib/*panel*.py")])
DESKTOP = ROOT / "arthroquant/scene/panel/desktop.py"

CLASSES = """QAbstractItemView QCheckBox QComboBox QDoubleSpinBox QFormLayout QHBoxLayout QLabel QLineEdit QProgressBar
QPushButton QSlider QSpinBox QTabWidget QTableWidget QTableWidgetItem QTimer QVBoxLayout QWidget Qt""".split()  # noqa: SIM905
"""Under PythonQt, each of these has its setters and other methods, whether or not they are slots."""
OVERLOADED_SIGNALS = {"currentNodeChanged", "currentIndexChanged", "stateChanged", "finished"}
NOT_PROPERTIES = {"declaration.default", "control.default", "self.prefix", "self.layout", "controls.text", "item.text"}
NOT_PROPERTIES |= {"result.value", "settings.value", "chosen.value"}
"""Named like a Qt property, but ours, or (a table's item) no QObject."""


def faults(source, *, is_desktop=False):
    from PySide6 import QtCore, QtWidgets

    kinds = [getattr(QtWidgets, name, None) or getattr(QtCore, name) for name in CLASSES]
    objects = [kind.staticMetaObject for kind in kinds if hasattr(kind, "staticMetaObject")]
    properties = {meta.property(at).name() for meta in objects for at in range(meta.propertyCount())}

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith(("qt.", "ctk.")) and node.keywords:
            yield node.lineno, "keyword arguments to Qt"
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base).startswith("qt.") for base in node.bases):
            yield node.lineno, "a subclass of a Qt class"
        if isinstance(node, ast.Compare) and ast.unparse(node).count("qt.") == 1:
            yield node.lineno, "an enum compared with something else"
        if not isinstance(node, ast.Attribute):
            continue
        owner = ast.unparse(node.value).rpartition(".")[2]
        if node.attr in OVERLOADED_SIGNALS:
            yield node.lineno, "an overloaded signal"
        if is_desktop:
            continue
        if owner == "ctk" or (owner == "qt" and node.attr not in CLASSES):
            yield node.lineno, "a class that has not been checked"
        if owner == "slicer" and node.attr != "mrmlScene" and not node.attr.startswith("vtk"):
            yield node.lineno, "a call into the application, outside desktop.py"
        if node.attr in ("connect", "disconnect"):
            yield node.lineno, "a connection that is not made by `on`"
        if isinstance(node.ctx, ast.Store) and owner not in ("self", "parent"):
            yield node.lineno, "an assignment to what may be a widget"
        if node.attr in properties and f"{owner}.{node.attr}" not in NOT_PROPERTIES:
            yield node.lineno, f"{node.attr} is a value in one binding and a method in the other"


@pytest.mark.parametrize("path", PANELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_panels_use_only_the_common_subset(path, app):
    assert list(faults(path.read_text("utf-8"), is_desktop=path == DESKTOP)) == []


@pytest.mark.parametrize(
    "line",
    [
        "edit.text()",
        "name = self.edit.text",
        "box.currentIndex()",
        "self.table.rowCount()",
        "self.button.enabled = False",
        "self.button.anything = 1",
        "qt.QPushButton(text='Apply')",
        "button.connect('clicked(bool)', run)",
        "on(box.currentIndexChanged[int], run)",
        "qt.Qt.Checked == 2",
        "qt.QProcess()",
        "slicer.app.processEvents()",
    ],
)
def test_the_check_finds_what_differs_between_the_bindings(line, app):
    assert list(faults(line))
