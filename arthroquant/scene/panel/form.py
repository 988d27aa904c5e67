"""Panels as pages of controls and actions. Settings live in the module's parameter node."""

import contextlib
import html
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import qt
import slicer

from arthroquant.errors import InputError
from arthroquant.parameters import Parameters
from arthroquant.scene import packages
from arthroquant.scene.job import Job, JobFailed
from arthroquant.scene.logic import Logic
from arthroquant.scene.nodes import Record
from arthroquant.scene.panel import controls, desktop
from arthroquant.scene.panel.controls import Control
from arthroquant.scene.panel.desktop import Widget, on

Needs = Callable[[], dict[str, object]]
"""What an action needs: for each thing, the sentence to show while it is false."""

POLL_MS = 50


class Panel[ModuleLogic: Logic]:
    """The tabs of a module. One job runs at a time."""

    def __init__(self, logic: ModuleLogic) -> None:
        self.logic = logic
        self.widget = qt.QTabWidget()
        self.controls: dict[str, Control] = {}
        self.actions: list[Action] = []
        self.on_refresh: list[Callable[[], None]] = []
        self.job: Job[Any] | None = None
        self._running: Action | None = None
        self.is_refreshing = False
        self._timer = qt.QTimer()
        self._timer.setInterval(POLL_MS)
        on(self._timer.timeout, self._poll)
        scene = slicer.mrmlScene
        self._observers = [
            scene.AddObserver(scene.StartCloseEvent, lambda *_: self.cancel()),
            # After the node selectors have caught up with a scene that was loaded or closed.
            scene.AddObserver(scene.EndBatchProcessEvent, lambda *_: self.refresh(), -100.0),
        ]

    def page(self, title: str) -> "Form":
        page, content = qt.QWidget(), qt.QWidget()
        column = qt.QVBoxLayout(page)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(content)
        column.addStretch(1)
        self.widget.addTab(page, title)
        return Form(self, title.split()[0].lower(), content)

    def track(self, key: str, control: Control) -> None:
        """Keep a control's value in the scene."""

        def store() -> None:
            if not self.is_refreshing and not slicer.mrmlScene.IsBatchProcessing():
                settings = Record.of_module(self.logic.module)
                (settings.set_reference if control.holds_node else settings.set_value)(key, control.get())
                self.update()

        self.controls[key] = control
        control.widget.setObjectName(key)
        self._restore(key)
        on(control.changed, store)

    def refresh(self) -> None:
        """Show the scene's settings and results."""
        self.is_refreshing = True
        try:
            for key in list(self.controls):
                self._restore(key)
        finally:
            self.is_refreshing = False
        for callback in self.on_refresh:
            callback()
        self.update()

    def update(self) -> None:
        for action in self.actions:
            action.update()

    def watch(self, job: Job[Any], action: "Action") -> None:
        self.job, self._running = job, action
        self._timer.start()
        self.update()

    def cancel(self) -> None:
        if self.job and self._running:
            self.job.cancel()
            controls.say(self._running.message, "Cancelled.")
            self._release()

    def cleanup(self) -> None:
        self.cancel()
        for tag in self._observers:
            slicer.mrmlScene.RemoveObserver(tag)

    def _restore(self, key: str) -> None:
        control, settings = self.controls[key], Record.of_module(self.logic.module)
        control.set(settings.reference(key) if control.holds_node else settings.value(key, control.default))

    def _poll(self) -> None:
        job, action = self.job, self._running
        if job and action and job.running():
            action.show_progress(job.fraction, job.step)
        elif job and action:
            self._release()
            with action.reporting():
                action.finish(job.result())

    def _release(self) -> None:
        self._timer.stop()
        if self._running:
            self._running.progress.setVisible(False)
        self.job = self._running = None
        self.update()


class Place:
    """A row of buttons, and the lines below it."""

    def __init__(self, form: "Form", needs: Needs) -> None:
        self.panel, self.needs = form.panel, needs
        row = qt.QWidget()
        self.buttons = qt.QHBoxLayout(row)
        self.buttons.setContentsMargins(0, 0, 0, 0)
        self.reason, self.message = controls.label(), controls.label()
        self.bar, self.cancel = qt.QProgressBar(), qt.QPushButton("Cancel")
        self.progress = controls.beside(self.bar, self.cancel)
        self.reason.setStyleSheet("color: gray")
        form.wide(row, self.reason, self.progress, self.message)
        self.progress.setVisible(False)
        self.message.setVisible(False)
        on(self.cancel.clicked, self.panel.cancel)


class Action:
    """A button that says why it is disabled, with its progress and its outcome below.

    `run` returns a job, whose outcome goes to `done`. Either may instead return a sentence to show.
    """

    def __init__(
        self, place: "Place", title: str, tip: str, run: Callable[[], Any], done: Callable[[Any], str | None]
    ) -> None:
        self._place, self._panel, self._run, self._done = place, place.panel, run, done
        self.reason, self.message, self.progress, self.cancel = (
            place.reason,
            place.message,
            place.progress,
            place.cancel,
        )
        self.failed = False
        self.button = qt.QPushButton(title)
        self.button.setToolTip(f"<p>{html.escape(tip)}</p>")
        place.buttons.addWidget(self.button)
        self._panel.actions.append(self)
        on(self.button.clicked, self.start)

    def beside(
        self, title: str, tip: str, run: Callable[[], Any], done: Callable[[Any], str | None] = lambda outcome: None
    ) -> "Action":
        """Another button in the same row, with the same needs."""
        return Action(self._place, title, tip, run, done)

    def update(self) -> None:
        reason = next((sentence for sentence, value in self._place.needs().items() if not value), "")
        self.button.setEnabled(not reason and not self._panel.job)
        is_waiting = self._panel.job is not None and self.progress.isHidden()
        controls.say(self.reason, reason or ("Wait for the running analysis, or cancel it." if is_waiting else ""))

    def show_progress(self, fraction: float, step: str) -> None:
        self._place.bar.setValue(round(100 * fraction))
        self.progress.setVisible(True)
        controls.say(self.message, step)

    def finish(self, outcome: Any) -> None:
        controls.say(self.message, self._done(outcome) or "")

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Show a failure below the button. One that is not the input's fault goes to Slicer's log as well."""
        self.failed = False
        self.message.setStyleSheet("")
        try:
            yield
        except Exception as error:
            self.failed = True
            self.message.setStyleSheet("color: #e0402a")
            controls.say(self.message, str(error) or repr(error))
            if isinstance(error, JobFailed | OSError):
                logging.exception("ArthroQuant")
            elif not isinstance(error, InputError):
                raise
        finally:
            self._panel.update()

    def start(self) -> None:
        with self.reporting():
            try:
                outcome = self._run()
            except packages.MissingPackages as missing:
                try:
                    packages.install(missing.requirements, ask=True)
                except RuntimeError as error:
                    raise InputError(f"This needs {', '.join(missing.requirements)}. {error}.") from error
                outcome = self._run()
            if isinstance(outcome, Job):
                self.show_progress(outcome.fraction, outcome.step)
                self._panel.watch(outcome, self)
            else:
                controls.say(self.message, outcome or "")


class Form:
    """Labelled rows of a page."""

    def __init__(self, panel: Panel[Any], prefix: str, widget: Widget) -> None:
        self.panel, self.prefix, self.widget = panel, prefix, widget
        self.rows = qt.QFormLayout(widget)
        self.rows.setFieldGrowthPolicy(qt.QFormLayout.AllNonFixedFieldsGrow)
        self.labels: dict[str, Widget] = {}

    def add(self, key: str, title: str, control: Control, tip: str) -> Control:
        self.row(key, title, control.widget, tip)
        self.panel.track(f"{self.prefix}.{key}", control)
        return control

    def row(self, key: str, title: str, widget: Widget, tip: str) -> None:
        self.labels[key] = controls.label(title)
        self.labels[key].setWordWrap(False)
        for each in (self.labels[key], widget):
            each.setToolTip(f"<p>{html.escape(tip)}</p>")
        self.rows.addRow(self.labels[key], widget)

    def report_folder(self) -> Control:
        tip = "Optional. A new or empty folder, in which to keep the report and the tables."
        return self.add("out", "Report folder", controls.path(folder=True), tip)

    def note(self, content: str) -> None:
        self.rows.addRow(controls.label(content))

    def wide(self, *widgets: Widget) -> None:
        """One row, without a label. A form would leave a gap for each hidden widget."""
        box = qt.QWidget()
        column = qt.QVBoxLayout(box)
        column.setContentsMargins(0, 0, 0, 0)
        for widget in widgets:
            column.addWidget(widget)
        self.rows.addRow(box)

    def section(self, title: str, *, collapsed: bool = False, prefix: str = "") -> "Form":
        section = Form(self.panel, prefix or self.prefix, desktop.section(title, collapsed=collapsed))
        self.rows.addRow(section.widget)
        return section

    def group(self) -> "Form":
        """Rows that can be hidden together."""
        group = Form(self.panel, self.prefix, qt.QWidget())
        group.rows.setContentsMargins(0, 0, 0, 0)
        self.rows.addRow(group.widget)
        return group

    def action(
        self,
        title: str,
        tip: str,
        run: Callable[[], Any],
        needs: Needs = dict,
        done: Callable[[Any], str | None] = lambda outcome: None,
    ) -> Action:
        return Action(Place(self, needs), title, tip, run, done)

    def parameters[Declared: Parameters](
        self, record: type[Declared], *, basic: Sequence[str] = ()
    ) -> Callable[[], Declared]:
        """A control per declared parameter, under Advanced unless it is `basic`. Returns how to read them."""
        declarations, found = record.declarations(), dict[str, Control]()

        def add(form: Form, name: str) -> None:
            declaration = declarations[name]
            title = re.sub(r"_(mm[23]?|percent|degrees|s)$", "", name) if declaration.unit else name
            tip = f"{declaration.help} Default: {declaration.default} {declaration.unit}".removesuffix(" Default:  ")
            found[name] = form.add(name, title.replace("_", " ").capitalize(), controls.declared(declaration), tip)

        def restore() -> None:
            for control in found.values():
                control.set(control.default)

        for name in basic:
            add(self, name)
        advanced = self.section("Advanced", collapsed=True)
        for name in declarations:
            if name not in basic:
                add(advanced, name)
        advanced.action("Restore defaults", "Set every parameter to its default.", restore)
        return lambda: record.from_dict({name: control.get() for name, control in found.items()})
