"""A small process that ends a worker, and all it started, once the worker or its parent dies.

A thread could not do this, because a fit that hangs in C code may hold the GIL. The file is run
by its path and imports nothing of sbcframe, so that it starts quickly and stays small.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.2


def kill_family(pid: int) -> None:
    """Kill a worker, its descendants, and the orphans in its process group."""
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        for process in [*worker.children(recursive=True), worker]:
            if process.pid != os.getpid():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _watch(worker: int, parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        processes = [psutil.Process(worker), psutil.Process(parent)]
        while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes):
            time.sleep(_POLL_SECONDS)
    kill_family(worker)


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
