"""Stand-ins for what slicer-core and PySide6 lack of the desktop application. They hold only what the panels use.

Slicer's and CTK's widgets behave as under PythonQt: properties are assigned, and an unknown name is an error.
"""

import sys
import types
import unittest
from pathlib import Path
from typing import ClassVar

import slicer
from PySide6 import QtCore, QtGui, QtWidgets


class Wrapped:
    PROPERTIES: ClassVar = {}

    def __setattr__(self, name, value):
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif isinstance(value, self.PROPERTIES[name]):
            self.setProperty(name, value)
            self._update()
        else:
            raise TypeError(f"{name} cannot be {value!r}")

    def _update(self):
        pass


class NodeComboBox(Wrapped, QtWidgets.QWidget):
    PROPERTIES: ClassVar = {"nodeTypes": list, "noneDisplay": str} | dict.fromkeys(
        ("showChildNodeTypes", "showHidden", "addEnabled", "removeEnabled", "noneEnabled"), bool
    )
    currentNodeIDChanged = QtCore.Signal(str)

    def __init__(self):
        super().__init__()
        self._box, self._attribute, self._scene, self._observers = QtWidgets.QComboBox(), None, None, []
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        QtWidgets.QHBoxLayout(self).addWidget(self._box)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self._box.currentIndexChanged.connect(lambda _: self.currentNodeIDChanged.emit(self._box.currentData()))

    def addAttribute(self, kind, name, value):
        assert kind in self.property("nodeTypes")
        self._attribute = name, value

    def setMRMLScene(self, scene):
        self._scene = scene
        self._box.addItem(self.property("noneDisplay"), "")
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            _observers.append(scene.AddObserver(event, lambda *_: self._list_nodes()))
        self._list_nodes()

    def currentNode(self):
        return self._scene.GetNodeByID(self._box.currentData()) if self._box.currentData() else None

    def setCurrentNodeID(self, key):
        self._box.setCurrentIndex(max(self._box.findData(key), 0))

    def _list_nodes(self):
        """As in Slicer, the selection moves to a neighbour when its node goes."""
        nodes = {
            node.GetID(): node.GetName()
            for kind in self.property("nodeTypes")
            for node in self._scene.GetNodesByClass(kind)
            if node.GetClassName() == kind
            and (self.property("showHidden") or not node.GetHideFromEditors())
            and (not self._attribute or node.GetAttribute(self._attribute[0]) == self._attribute[1])
        }
        for row in range(self._box.count() - 1, 0, -1):
            if self._box.itemData(row) not in nodes:
                self._box.removeItem(row)
        for key, name in nodes.items():
            if self._box.findData(key) < 0:
                self._box.addItem(name, key)


class PathLineEdit(Wrapped, QtWidgets.QWidget):
    PROPERTIES: ClassVar = {"filters": int, "showHistoryButton": bool, "sizeAdjustPolicy": int}
    Dirs, Files, AdjustToMinimumContentsLength = 1, 2, 2
    currentPathChanged = QtCore.Signal(str)
    currentPath = QtCore.Property(str, lambda self: self._edit.text())

    def __init__(self):
        super().__init__()
        self._edit, browse = QtWidgets.QLineEdit(), QtWidgets.QToolButton(text="...")
        row = QtWidgets.QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self._edit)
        row.addWidget(browse)
        self._edit.textChanged.connect(self.currentPathChanged)

    def setCurrentPath(self, path):
        self._edit.setText(path)


class CollapsibleButton(Wrapped, QtWidgets.QGroupBox):
    PROPERTIES: ClassVar = {"text": str, "collapsed": bool}

    def _update(self):
        collapsed = bool(self.property("collapsed"))
        self.setTitle(f"{'▸' if collapsed else '▾'} {self.property('text')}")
        self.setMaximumHeight(22 if collapsed else 2**24 - 1)
        self.setMinimumHeight(22 if collapsed else 0)


class Module:
    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__

    def resourcePath(self, name):
        return str(Path(self.parent.path).parent / "Resources" / name)


class ModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass


class Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()

    def __init__(self, logic):
        super().__init__()
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["tests", "-platform", "offscreen"])
        self.applicationLogic, self.temporaryPath = lambda: logic, logic.GetTemporaryPath()
        self.processEvents, self.layoutManager = self._qt.processEvents, lambda: None
        self.widgets, self.samples, self.selected, self.opened, self.save_as = {}, [], [], [], ""


_observers = []


def start_desktop(logic):
    """Publish `qt`, `ctk`, `slicer.app` and the rest."""

    def publish(name, **content):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(content)
        return sys.modules[name]

    app = slicer.app = Application(logic)
    names = {name: getattr(part, name) for part in (QtCore, QtGui, QtWidgets) for name in dir(part) if name[0] == "Q"}
    names["QFileDialog"] = types.SimpleNamespace(getSaveFileName=lambda *_: app.save_as)
    names["QDesktopServices"] = types.SimpleNamespace(openUrl=lambda url: app.opened.append(Path(url.toLocalFile())))
    publish("qt", **names)
    publish("ctk", ctkPathLineEdit=PathLineEdit, ctkCollapsibleButton=CollapsibleButton)
    register = types.SimpleNamespace(registerCustomSampleDataSource=lambda **source: app.samples.append(source))
    publish("SampleData", SampleDataLogic=register)
    slicer.ScriptedLoadableModule = publish(
        "slicer.ScriptedLoadableModule",
        ScriptedLoadableModule=Module,
        ScriptedLoadableModuleWidget=ModuleWidget,
        ScriptedLoadableModuleTest=unittest.TestCase,
    )
    slicer.qMRMLNodeComboBox = NodeComboBox
    slicer.util.selectModule, slicer.util.getModuleWidget = app.selected.append, app.widgets.__getitem__
    return app


def open_module(name):
    """The module's widget, set up and shown as Slicer does it."""
    parent = QtWidgets.QWidget()
    QtWidgets.QVBoxLayout(parent)
    widget = slicer.app.widgets[name] = getattr(__import__(name), f"{name}Widget")(parent)
    widget.setup()
    widget.enter()
    parent.show()
    return widget


def close_module(widget):
    widget.cleanup()
    while _observers:
        slicer.mrmlScene.RemoveObserver(_observers.pop())
    widget.parent.close()
