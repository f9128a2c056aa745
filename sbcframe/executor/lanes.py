"""Worker processes that fail one at a time.

Each joblib job, a local thread or a Dask task, drives a lane: a loky executor with one process. In
a shared pool, one crash or timeout would lose every running task and every compiled model.
"""

import multiprocessing
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from typing import Any

from sbcframe.executor import worker
from sbcframe.executor.pickling import PackedStage
from sbcframe.executor.watchdog import kill_group

# Nothing tells the machines of a cluster that a run is over, so an unused lane closes itself.
_IDLE_SECONDS = 60
_LEFTOVER_SECONDS = 2

_lock = threading.Lock()
_lanes: list["_Lane"] = []
_finished_runs: set[str] = set()


@dataclass(frozen=True)
class Lost:
    """Why a chunk did not come back: it passed its timeout, or its worker died."""

    timed_out: bool
    exit_code: str = ""


def run_chunk(
    stage: PackedStage, chunk: int, tasks: bytes, timeout: float | None
) -> tuple[int, Any]:
    """Run packed tasks in a lane of this machine, and return `chunk` with the worker's answer."""
    _close_leftovers(stage.token)
    lane = _acquire(stage)
    try:
        answer = lane.run(tasks, timeout)
    except BaseException as error:
        lane.close()
        if isinstance(error, TimeoutError):
            return chunk, Lost(timed_out=True)
        if isinstance(error, BrokenExecutor):
            code = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
            return chunk, Lost(False, code[1] if code else "")
        raise
    lane.release()
    return chunk, answer


def close_all(token: str) -> None:
    """End a run's lanes on this machine, busy or not."""
    with _lock:
        _finished_runs.add(token)
        ours = [lane for lane in _lanes if lane.stage.token == token]
    for lane in ours:
        lane.close()


def _close_leftovers(token: str) -> None:
    """End the lanes of earlier runs, but not those of a run that still uses this machine."""
    for lane in list(_lanes):
        idle, unused_for = lane.idle, time.monotonic() - lane.released_at
        if idle and lane.stage.token != token and unused_for > _LEFTOVER_SECONDS:
            lane.close(only_if_idle=idle)


def _acquire(stage: PackedStage) -> "_Lane":
    with _lock:
        if stage.token in _finished_runs:
            raise RuntimeError("The run is over.")
        for lane in _lanes:
            if lane.stage.token == stage.token and lane.idle is not None:
                lane.idle.cancel()
                lane.idle = None
                return lane
        _lanes.append(lane := _Lane(stage))
        return lane


class _Lane:
    def __init__(self, stage: PackedStage) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.stage = stage
        self.idle: threading.Timer | None = None
        self.released_at = 0.0
        self._loaded = self._prepared = False
        self._submitting = threading.Lock()
        self._executor = ProcessPoolExecutor(1, env=stage.environment)
        # Dask's workers are daemons, barred from having children lest those be orphaned. Ours
        # have a watchdog.
        this = multiprocessing.current_process()
        was_daemon, this.daemon = this.daemon, False
        try:
            self._started = self._submit(worker.start, os.getpid())
        finally:
            this.daemon = was_daemon

    def run(self, tasks: bytes, timeout: float | None) -> Any:
        if not self._loaded:
            self._started.result()
            self._submit(worker.load, self.stage.pickled).result()
            self._loaded = True
        if timeout and not self._prepared:
            self._prepared = self._submit(worker.prepare, tasks).result()
        limit = timeout and min(timeout, threading.TIMEOUT_MAX)
        return self._submit(worker.run, tasks).result(limit)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with self._submitting:
            future: Future[Any] = self._executor.submit(function, *arguments)
            self._latest = future
        return future

    def release(self) -> None:
        timer = threading.Timer(_IDLE_SECONDS, lambda: self.close(only_if_idle=timer))
        timer.daemon = True
        with _lock:
            if self in _lanes:
                self.idle, self.released_at = timer, time.monotonic()
                timer.start()

    def close(self, only_if_idle: threading.Timer | None = None) -> None:
        with _lock:
            if self not in _lanes or (only_if_idle and only_if_idle is not self.idle):
                return
            _lanes.remove(self)
        if self.idle:
            self.idle.cancel()
        with self._submitting:
            while not (self._latest.running() or self._latest.done()):
                time.sleep(0.001)  # loky raises if it is shut down with a task still queued
            # loky must be the one to kill: it waits forever for the rest of a half-sent result.
            self._executor.shutdown(kill_workers=True)
        if self._started.done() and not self._started.exception():
            kill_group(self._started.result())
