"""The Qt side of the two modules. Slicer binds Qt with PythonQt, and the tests with PySide6: this is valid in both."""
