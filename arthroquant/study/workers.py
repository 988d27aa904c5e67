"""Running cases side by side, each in a process that can crash or be killed alone."""

import contextlib
import functools
import multiprocessing.util
import os
import queue
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import loky
import psutil

from arthroquant.errors import InputError
from arthroquant.parallel import MOST_THREADS
from arthroquant.study.inputs import case_content, digest, without_paths
from arthroquant.study.outcome import Outcome, Status
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.task import Task, perform, settings_of

Attempt = tuple[Outcome, Path | None]
"""With the draft, which is None if the stored result still holds."""
Submit = Callable[[Task], "Future[Attempt]"]

IDLE_S = 60
BLAS_LIMITS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
OUR_LIMITS = ("ARTHROQUANT_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
_checked_settings: set[str] = set()


class Processes:
    """Long-lived workers, one for each thread that calls. Each is a pool of its own, as a pool dies as a whole."""

    def __init__(self, threads: int) -> None:
        self._environment = dict.fromkeys(BLAS_LIMITS, "1") | dict.fromkeys(OUR_LIMITS, str(threads))
        self._idle: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()
        self._all: set[loky.ProcessPoolExecutor] = set()
        self._lock, self._closed = threading.Lock(), False

    def attempt(self, task: Task, drafts: Path, time_limit_s: float) -> Attempt:
        draft = drafts / secrets.token_hex(6)
        try:
            inputs = case_content(task.case)
        except OSError as error:
            return task.ended(Status.REFUSED, f"Cannot read the case's files: {error.strerror}."), draft
        stored = Outcome.read(task.folder)
        if (stored.inputs, stored.recipe) == (inputs, task.recipe) and stored.is_whole(task.folder):
            return replace(stored, stamp=task.stamp), None
        outcome = self._perform(task, draft, time_limit_s)
        if outcome.status == Status.CRASHED:  # It may have been killed from outside, for want of memory, say.
            outcome = self._perform(task, draft := drafts / secrets.token_hex(6), time_limit_s)
        return replace(outcome, inputs=inputs), draft

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._all:
                self._all.pop().shutdown(kill_workers=True)

    def _perform(self, task: Task, draft: Path, time_limit_s: float) -> Outcome:
        try:
            with self._lock:
                if self._closed:
                    return task.ended(Status.WAITING, "")
                worker = self._start() if self._idle.empty() else self._idle.get()
                future = worker.submit(_checked_perform, task, draft)
            outcome: Outcome = future.result(time_limit_s)
        except loky.BrokenProcessPool:
            outcome = task.ended(Status.CRASHED, "Its process ended abruptly. Was there enough memory?")
        except TimeoutError:
            outcome = task.ended(Status.TIMED_OUT, f"It took more than {time_limit_s:g} s.")
        else:
            self._idle.put(worker)
            return outcome
        with self._lock:
            self._all.discard(worker)
            worker.shutdown(kill_workers=True)
        return outcome

    def _start(self) -> loky.ProcessPoolExecutor:
        worker = loky.ProcessPoolExecutor(
            1, timeout=IDLE_S, initializer=_end_with, initargs=(os.getpid(),), env=self._environment
        )
        self._all.add(worker)
        return worker


def _end_with(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _checked_perform(task: Task, draft: Path) -> Outcome:
    if task.settings not in _checked_settings:
        if digest(settings_of(task.analysis)) != task.settings:
            raise InputError("A worker has another release of ArthroQuant, or the atlas or model has been changed.")
        _checked_settings.add(task.settings)
    return perform(task, draft)


def result_of(future: "Future[Attempt]", task: Task, drafts: Path) -> Attempt:
    """Raises only what would fail all other cases too."""
    try:
        return future.result()
    except CancelledError:
        raise OSError("The Dask scheduler is gone. The finished cases are kept: run this again.") from None
    except (InputError, OSError):
        raise
    except Exception as error:  # Dask gives up on a case once several workers have died with it.
        reason = without_paths(f"{type(error).__name__}: {error}", task.case, drafts)
        return task.ended(Status.CRASHED, reason), drafts / secrets.token_hex(6)


def worker_count(cores: int, cases: int, memory_gb: float) -> int:
    return max(1, min(cores, cases, int(psutil.virtual_memory().available / (memory_gb * 1e9))))


@contextlib.contextmanager
def local_workers(options: BatchOptions, drafts: Path, cases: int, memory_gb: float) -> Iterator[Submit]:
    cores = max(1, int(os.environ.get("ARTHROQUANT_THREADS", loky.cpu_count())))
    count = min(options.workers, cases) or worker_count(cores, cases, memory_gb)
    processes, threads = Processes(min(max(1, cores // count), MOST_THREADS)), ThreadPoolExecutor(count)
    try:
        yield lambda task: threads.submit(processes.attempt, task, drafts, options.time_limit_s)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.close()
        threads.shutdown()


@contextlib.contextmanager
def dask_workers(options: BatchOptions, drafts: Path) -> Iterator[Submit]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'arthroquant[dask]'") from None
    try:
        client = Client(options.scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler ({options.scheduler}): {error}") from error
    with client:
        executor = client.get_executor(pure=False)
        yield lambda task: executor.submit(_attempt_on_cluster, task, drafts, options.time_limit_s)


@functools.cache
def _cluster_processes() -> Processes:
    # Dask starts its workers as daemons, which may have no children. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    processes = Processes(threads=1)
    multiprocessing.util.Finalize(None, processes.close, exitpriority=30)  # Such a process skips `atexit`.
    return processes


def _attempt_on_cluster(task: Task, drafts: Path, time_limit_s: float) -> Attempt:
    """Dask cannot stop a task that hangs, so there too each case runs in a child process."""
    if not drafts.is_dir():
        raise InputError("A worker cannot see the study's folder. The cluster must share its file system.")
    return _cluster_processes().attempt(task, drafts, time_limit_s)
