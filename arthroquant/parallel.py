"""Threads. numpy releases the interpreter lock, so they use every core without copying an image."""

import contextlib
import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MOST_THREADS = 8  # Beyond this the threads wait for the interpreter lock, and each holds a scan in memory.
_this_thread = threading.local()


def thread_count() -> int:
    """The cores this process may use, or ARTHROQUANT_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("ARTHROQUANT_THREADS", min(cores, MOST_THREADS))))


@functools.cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, initializer=lambda: setattr(_this_thread, "is_worker", True))


def _is_worker() -> bool:
    return getattr(_this_thread, "is_worker", False)


def iterate_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function` of each item, in order. Only the outermost of nested calls is spread over the cores."""
    items = list(items)
    if len(items) < 2 or _is_worker() or (threads := thread_count()) == 1:
        return map(function, items)
    return _pool(os.getpid(), threads).map(function, items)


def map_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`iterate_threads`, run to the end."""
    return list(iterate_threads(function, items))


@functools.cache
def _blas() -> Any:
    # Slicer lacks threadpoolctl. Its child process is capped by the command line instead.
    if importlib.util.find_spec("threadpoolctl") is None:
        return None
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep matrix products on their own thread: BLAS's threads fight ours, and change the order of sums."""
    with contextlib.nullcontext() if _is_worker() or _blas() is None else _blas().limit(limits=1, user_api="blas"):
        yield
