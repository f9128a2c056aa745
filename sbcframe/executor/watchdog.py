"""A small process that ends a worker, and all it started, once the worker or its parent dies.

A thread could not do this, because a fit that hangs in C code may hold the GIL. The file is run
by its path and imports nothing of sbcframe, so that it starts quickly and stays small.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.2


def kill_group(pid: int) -> None:
    """Kill what is left of a worker's process group, orphans included."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _kill_family(pid: int, known: Collection[psutil.Process]) -> None:
    """Kill a worker, its descendants, any that were `known`, and the orphans in its group."""
    family = list(known)
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        family = [worker, *worker.children(recursive=True), *family]
    # In a Windows venv our parent is a launcher, which would take this process with it.
    ours = (os.getpid(), os.getppid() if os.getppid() != pid else None)
    for process in family:
        if process.pid not in ours:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process.kill()
    kill_group(pid)


def _watch(worker: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        processes = [psutil.Process(worker), psutil.Process(parent)]
        while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes):
            if sys.platform == "win32":  # which has no process groups to find orphans by
                children = processes[0].children(recursive=True)
            time.sleep(_POLL_SECONDS)
    _kill_family(worker, children)


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
