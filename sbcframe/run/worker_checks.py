"""Making sure that fits give in workers, side by side, what they give in the calling process."""

import os
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sbcframe.executor.lanes import Lost
from sbcframe.stages.record import Record, Task
from sbcframe.tables.diagnostics import gist

Answer: TypeAlias = tuple[Task, Record | Lost]


class WorkersDifferError(Exception):
    """Workers would change the results. The text says how, and what would avoid it."""


class ControlDiffersError(WorkersDifferError):
    """A fit gave other numbers in a worker, as it also would if it were not repeatable."""


class SharedFileError(WorkersDifferError):
    """Fits overwrite each other's file, so none from the workers can be trusted."""


class WorkerChecks:
    """Holds back the workers' answers until they can be trusted.

    `fit_here` runs a task in the calling process, and is None if workers were asked for. `control`
    is a task that has been run there already, with the record that it got.

    Attributes
    ----------
    held : list
        The answers that have not been released.
    """

    def __init__(
        self,
        side_by_side: bool,
        fit_here: Callable[[Task], Record] | None = None,
        control: tuple[Task, Record] | None = None,
    ) -> None:
        self._side_by_side, self._fit_here, self._control = side_by_side, fit_here, control
        self._writers: dict[str, int] = {}  # the process that first replaced each file
        self._writing_processes: set[int] = set()
        self._known_errors: set[str] = set()
        self.held: list[Answer] = []

    def admit(self, answers: list[Answer]) -> list[Answer]:
        """Take in a chunk, and return the answers that are now known to be good."""
        control = self._control
        self.held += [answer for answer in answers if not (control and answer[0] is control[0])]
        for task, record in answers:
            if isinstance(record, Record) and self._side_by_side:
                self._check_files(record)
            try:
                if control and task is control[0]:
                    _compare(task, record, control[1])
                    self._control = None
                elif isinstance(record, Record) and record.error:
                    self._check_error(task, record)
            except WorkersDifferError:
                # The first answer may be one that another worker's file has already spoilt.
                if self._side_by_side and (path := _scratch_file(record)):
                    raise _shared(path) from None
                raise
        # Whether a file is shared shows only once two workers have written one.
        return [] if self._control or len(self._writing_processes) == 1 else self.release()

    def release(self) -> list[Answer]:
        """Return all that is held."""
        released, self.held = self.held, []
        return released

    def _check_files(self, record: Record) -> None:
        """Refuse a shared file. If workers were asked for, it must be seen to be used too."""
        for accesses in filter(None, (record.fit_accesses, record.rank_accesses)):
            for path, is_used in accesses.replaced.items():
                if is_used or self._fit_here:
                    self._writing_processes.add(accesses.process)
                    if self._writers.setdefault(path, accesses.process) != accesses.process:
                        raise _shared(path)

    def _check_error(self, task: Task, record: Record) -> None:
        """Try each kind of failure once in the calling process."""
        kind = gist(record.error).partition(":")[0]
        if self._fit_here and kind not in self._known_errors:
            if not self._fit_here(task).error:
                raise _fails_only_there(task, record.error)
            self._known_errors.add(kind)


def _scratch_file(record: Record | Lost) -> str | None:
    """Return a file that a fit wrote, then used, and left behind."""
    accesses = record.fit_accesses if isinstance(record, Record) else None
    replaced = accesses.replaced if accesses else {}
    return next((path for path in replaced if replaced[path] and os.path.isfile(path)), None)


def _shared(path: str) -> SharedFileError:
    return SharedFileError(
        f"Each fit writes {path}, so fits that run side by side overwrite each other's. Give each "
        "fit a folder of its own, with tempfile.TemporaryDirectory()."
    )


def _compare(task: Task, there: Record | Lost, here: Record) -> None:
    if isinstance(there, Lost) or there.error:
        raise _fails_only_there(task, there.error if isinstance(there, Record) else "a crash")
    if not are_alike(there, here):
        raise ControlDiffersError(
            f"Simulation {task[0].sim_id} gave other numbers in a worker. The fit may depend on a "
            "library's global setting or its number of threads: set those inside fit. To use "
            "workers all the same, pass n_jobs=-1."
        )


def _fails_only_there(task: Task, error: str) -> WorkersDifferError:
    return WorkersDifferError(
        f"Simulation {task[0].sim_id} works in this process, but in a worker it ends in "
        f"{gist(error)[:200].rstrip('.')}. Workers have no script or notebook to look names up in: "
        "move what the fit pickles, inspects or sends to a pool into an installed package."
    )


def are_alike(first: Record, second: Record) -> bool:
    """Compare the ranks and summaries of two ranked records."""
    if not (first.rows and second.rows):
        return False
    ((own, _), row), ((other, _), other_row) = first.rows, second.rows
    return own.elements.names == other.elements.names and all(
        np.allclose(own.columns[name][row], other.columns[name][other_row], 1e-9, 0, equal_nan=True)
        for name in ("rank", "median", "sd")
    )
