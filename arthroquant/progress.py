"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction done, from 0 to 1, and the step that now runs."""


def silent(fraction: float, step: str) -> None:
    """Report nothing."""
