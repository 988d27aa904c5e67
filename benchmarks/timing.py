"""Running methods side by side, and printing the comparison."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Feature:
    """One job through each interface that has it. `python` and `logic` get a path to write to; `peer` gives seconds."""

    name: str
    python: Callable | None = None
    words: Sequence = ()
    logic: Callable | None = None
    peer: Callable | None = None
    suffix: str = ""


def timed(work, *arguments):
    """What `work` returns, and the seconds it took."""
    start = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - start


def compare(title, cases, methods, measure, worst):
    """Run each method, a pair of a function and how many cases it gets, case by case in turn.

    The first method is ours. Its figures stand beside each peer's, on the cases that the peer finished.
    """
    figures = {name: {} for name in methods}
    for number, case in enumerate(cases):
        for name, (work, count) in methods.items():
            if number < count:
                with contextlib.suppress(TimeoutError):
                    result, seconds = timed(work, case)
                    figures[name][number] = measure(case, result), seconds
    ours = next(iter(figures.values()))
    print(f"\n{title}\n\n| Method | Cases | Mean | Worst | Seconds | Our mean there | Time over ours |\n|{'---|' * 7}")
    for name, rows in figures.items():
        if rows:
            (values, seconds), (our_values, our_seconds) = (
                np.transpose([of[at] for at in rows]) for of in (rows, ours)
            )
            cells = [f"{figure:.3f}" for figure in (values.mean(), worst(values), seconds.mean(), our_values.mean())]
            print(
                f"| {name} | {len(rows)} | {' | '.join(cells)} | {seconds.mean() / our_seconds.mean():.1f} |",
                flush=True,
            )


def print_table(title, header, rows):
    """As Markdown, with two decimals."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float | np.floating) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
