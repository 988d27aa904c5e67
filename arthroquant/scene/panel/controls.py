"""Widgets that hold one value each."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import qt

from arthroquant.parameters import Declaration
from arthroquant.scene.panel import desktop
from arthroquant.scene.panel.desktop import Widget

SCAN = ("vtkMRMLScalarVolumeNode",)
LABELS = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")
LARGEST_INT = 2**31 - 1


@dataclass(frozen=True)
class Control:
    widget: Widget
    get: Callable[[], Any]
    set: Callable[[Any], object]
    changed: Any
    """The signal."""
    default: Any = None
    holds_node: bool = False


def node(kinds: Sequence[str], none: str = "None", attribute: tuple[str, str] | None = None) -> Control:
    selector = desktop.node_selector(kinds, none, attribute)
    return Control(
        selector,
        lambda: selector.currentNode(),
        lambda chosen: selector.setCurrentNodeID(chosen.GetID() if chosen else ""),
        selector.currentNodeIDChanged,
        holds_node=True,
    )


def path(*, folder: bool) -> Control:
    edit = desktop.path_edit(folder=folder)
    return Control(
        edit,
        lambda: edit.property("currentPath").strip().strip('"'),  # Windows quotes a copied path.
        lambda chosen: edit.setCurrentPath(str(chosen)),
        edit.currentPathChanged,
        "",
    )


def text(placeholder: str = "", default: str = "") -> Control:
    edit = qt.QLineEdit()
    edit.setPlaceholderText(placeholder)
    return Control(edit, lambda: edit.property("text").strip(), edit.setText, edit.textChanged, default)


def words(placeholder: str = "") -> Control:
    """A list of names, typed with commas between them."""
    edit = text(placeholder)
    return replace(
        edit,
        get=lambda: [word.strip() for word in edit.get().split(",") if word.strip()],
        set=lambda names: edit.set(", ".join(names)),
        default=[],
    )


def is_file(control: Control) -> bool:
    return os.path.isfile(os.path.expanduser(control.get()))  # noqa: PTH111, PTH113 (these never raise)


def choice(value_of_label: Mapping[str, Any], default: Any = None) -> Control:
    box, values = qt.QComboBox(), list(value_of_label.values())
    box.addItems(list(value_of_label))
    return Control(
        box,
        lambda: values[box.property("currentIndex")],
        lambda value: box.setCurrentIndex(values.index(value if value in values else default)),
        box.currentTextChanged,
        default,
    )


def side(unstated: str) -> Control:
    return choice({unstated: None, "Left": "left", "Right": "right"})


def check(default: bool = False) -> Control:
    box = qt.QCheckBox()
    return Control(box, lambda: box.isChecked(), box.setChecked, box.toggled, default)


def declared(declaration: Declaration) -> Control:
    """The control for a parameter."""
    if isinstance(declaration.default, bool):
        return check(declaration.default)
    if declaration.choices:
        return choice({name: name for name in declaration.choices}, declaration.default)
    if isinstance(declaration.default, str):
        return text(default=declaration.default)
    box = qt.QSpinBox() if isinstance(declaration.default, int) else qt.QDoubleSpinBox()
    set_limits(box, declaration)
    return Control(box, lambda: box.property("value"), box.setValue, box.valueChanged, declaration.default)


def set_limits(box: Widget, declaration: Declaration) -> None:
    low, high = declaration.limits or (-LARGEST_INT, LARGEST_INT)
    if isinstance(declaration.default, int):
        box.setRange(int(low), int(high))
    else:
        # A spin box rounds what it holds, so it needs every decimal of the default and of the limits.
        exact = (float(declaration.default), low, high)
        box.setDecimals(next(digits for digits in range(2, 17) if all(round(each, digits) == each for each in exact)))
        box.setRange(float(low), float(high))
        box.setSingleStep(max(10.0 ** math.floor(math.log10(abs(exact[0]) / 2 or 0.1)) / 2, 0.01))
    box.setSuffix(declaration.unit and f" {declaration.unit}")


def label(content: str = "") -> Widget:
    """It wraps, and never takes a user's text for markup."""
    widget = qt.QLabel(content)
    widget.setTextFormat(qt.Qt.PlainText)
    widget.setWordWrap(True)
    widget.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    return widget


def say(widget: Widget, content: str) -> None:
    """Set a label, which takes no room while it is empty."""
    widget.setText(content)
    widget.setVisible(bool(content))


def beside(*widgets: Widget) -> Widget:
    box = qt.QWidget()
    row = qt.QHBoxLayout(box)
    row.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        row.addWidget(widget)
    return box


@contextlib.contextmanager
def silenced(*widgets: Widget) -> Iterator[None]:
    for widget in widgets:
        widget.blockSignals(True)
    try:
        yield
    finally:
        for widget in widgets:
            widget.blockSignals(False)
