"""What runs inside a worker process."""

import os
import pickle
import signal
import subprocess
import sys
import time
from typing import Any

from sbcframe.executor import watchdog
from sbcframe.executor.pickling import Stage, unpack_stage

_stage: Stage[Any]
_watchdog: "subprocess.Popen[bytes]"


def start(parent: int) -> int:
    """Make sure that this process and its children end with the parent, and return its id."""
    global _watchdog
    from joblib.externals.loky import process_executor

    # loky would restart a worker that grows by 300 MB, and so discard its compiled model.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    if sys.platform == "win32":  # where Ctrl-C reaches every process of the console
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()
    command = [sys.executable, "-P", watchdog.__file__, str(os.getpid()), str(parent)]
    _watchdog = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    return os.getpid()


def load(packed_stage: bytes) -> None:
    """Set up the stage that runs all later chunks."""
    global _stage
    _stage = unpack_stage(packed_stage)


def prepare(packed_tasks: bytes) -> bool:
    """Call `Stage.prepare` on the first task of a chunk."""
    return _stage.prepare(pickle.loads(packed_tasks)[0])


def run(packed_tasks: bytes) -> tuple[list[Any], float]:
    """Return the results of a chunk, and the seconds that they took."""
    tasks, started = pickle.loads(packed_tasks), time.perf_counter()
    return _stage.run(tasks), time.perf_counter() - started
