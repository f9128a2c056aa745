"""Showing a fit's captured output if it takes the calling process down with it.

A small process waits for this one to end, and prints the capture file unless that was orderly. The
file is run by its path and imports nothing of sbcframe.
"""

import atexit
import functools
import mmap
import os
import signal
import sys
from typing import IO, NamedTuple

_SHOWN_BYTES = 20_000
_NO_SIMULATION = bytes(8)


class AbortReport(NamedTuple):
    """The capture file, and the simulation that is running, which the other process can read."""

    file: IO[bytes]
    simulation: mmap.mmap

    def running(self, sim_id: int | None) -> None:
        """Say which simulation is running, if any."""
        self.simulation[:] = _NO_SIMULATION if sim_id is None else (sim_id + 1).to_bytes(8)


@functools.cache
def abort_report(process: int) -> AbortReport:
    """Start the waiting process, once for each `process` that asks."""
    import subprocess
    import tempfile

    output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    descriptor, path = tempfile.mkstemp(prefix="sbcframe-")
    with open(descriptor, "w+b", buffering=0) as file:
        file.write(_NO_SIMULATION)
        report = AbortReport(output, mmap.mmap(descriptor, len(_NO_SIMULATION)))
    command = [sys.executable, "-I", "-S", __file__, path]
    waiter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, start_new_session=True)

    @atexit.register
    def close() -> None:
        if os.getpid() == process:  # and not in a fork of it
            report.running(None)
            report.simulation.close()
            try:
                waiter.communicate(b"\n")
            finally:
                output.close()

    return report


def _wait(path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdin.buffer.read(1)
    with open(path, "rb") as file:
        number = int.from_bytes(file.read())
    os.remove(path)
    if number:
        size = os.lseek(1, 0, os.SEEK_END)
        os.lseek(1, max(size - _SHOWN_BYTES, 0), os.SEEK_SET)
        printed = os.read(1, _SHOWN_BYTES).decode(errors="replace").rstrip()
        sys.stderr.write(
            f"sbcframe: the process ended during simulation {number - 1}, "
            + (f"which had printed:\n{printed}\n" if printed else "which had printed nothing.\n")
            + "With n_jobs=-1 or a timeout, a crash costs only its own simulation.\n"
        )


if __name__ == "__main__":
    _wait(sys.argv[1])
