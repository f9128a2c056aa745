"""Dealing tasks into chunks, and deciding where they run."""

import math
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar

from sbcframe.executor import lanes
from sbcframe.executor.pickling import PackedStage, Stage

Task = TypeVar("Task")

# Chunks are long enough to hide their overhead, and short enough that a crash loses little.
CHUNK_SECONDS = 0.25
_CHUNK_BYTES = 2 * 2**20
_WORKER_START_SECONDS = 1.5  # generous, since users' own imports come on top of ours
_FILES_PER_WORKER = 24
_BACKLOG_PER_WORKER = 8
_LOCAL_BACKENDS = ("LokyBackend", "ThreadingBackend", "MultiprocessingBackend", "SequentialBackend")


class Executor(Generic[Task]):
    """Runs `n_tasks` tasks, taking them from `tasks` only as they are needed.

    `timeout` is per task, `cores` are those of each worker, and `nbytes` gives a task's size.

    Attributes
    ----------
    largest_chunk : float
        The caller may change this between chunks. It does not apply with a `chunk_size`.
    start_seconds : float
        What a worker takes before its first task. The caller may add to this.
    """

    def __init__(
        self,
        tasks: Iterable[Task],
        n_tasks: int,
        nbytes: Callable[[Task], int],
        n_jobs: int | None = 1,
        cores: int = 1,
        chunk_size: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._tasks, self._n_untaken, self._nbytes = iter(tasks), n_tasks, nbytes
        self._cores, self._timeout = cores, timeout
        self._chunk_size = 1 if timeout else chunk_size
        self._n_jobs, self._cluster = _apply_joblib_config(n_jobs)
        self._requeued: deque[Task] = deque()
        self._suspects: deque[Task] = deque()  # their worker died, so each now runs alone
        self._running: dict[int, tuple[list[Task], bool]] = {}
        self._lock = threading.Lock()  # joblib asks for chunks from threads of its own
        self._seconds_per_task, self._n_timed = 0.0, 0
        self.largest_chunk, self.start_seconds = math.inf, _WORKER_START_SECONDS

    @property
    def needs_workers(self) -> bool:
        """Whether the settings ask for workers."""
        is_parallel = self._n_jobs not in (None, 1) and self.n_workers > 1
        return bool(self._cluster or self._timeout or is_parallel)

    @property
    def may_spread(self) -> bool:
        """Whether the settings leave it open to use several workers."""
        return self._n_jobs is None and self.n_workers > 1

    def map_here(
        self, stage: Stage[Task], until_workers_pay_off: bool = False
    ) -> Generator[list[tuple[Task, Any]], None, None]:
        """Run tasks in this process, and yield each chunk as pairs of a task and its result."""
        while self.n_waiting and not (until_workers_pay_off and self._workers_pay_off()):
            (tasks, _), started = self._take_chunk(1), time.perf_counter()
            results = stage.run(tasks)
            yield self._finish(tasks, results, time.perf_counter() - started)

    def map_in_workers(self, stage: Stage[Task]) -> Generator[list[tuple[Task, Any]], None, None]:
        """Do the same in workers, where a result may be `lanes.Lost`.

        If this ends early, the tasks that were running are queued again.
        """
        from joblib import Parallel

        packed = PackedStage.of(stage.for_workers(), self._cores)
        _allow_open_files(_FILES_PER_WORKER * (self.n_workers + 8))
        parallel = Parallel(
            # joblib treats one job as a wish to stay in this process, even on a cluster.
            max(2, self.n_workers) if self._cluster else min(self.n_workers, self.n_waiting),
            backend=None if self._cluster else "threading",
            return_as="generator_unordered",
            batch_size=1,
            pre_dispatch=2 * self.n_workers,
        )
        try:
            with parallel:
                while self.n_waiting:
                    yield from self._collect(parallel(self._calls(packed)))
        finally:
            lanes.close_all(packed.token)
            while self._running:
                self.requeue(self._running.popitem()[1][0])

    def discard(self, task: Task | None) -> None:
        """Take a task that was queued again out of the queue, if it is there."""
        self._requeued, self._suspects = (
            deque(t for t in queue if t is not task) for queue in (self._requeued, self._suspects)
        )

    def requeue(self, tasks: list[Task]) -> None:
        """Put tasks at the front of the queue."""
        with self._lock:
            self._requeued.extendleft(reversed(tasks))

    @property
    def n_waiting(self) -> int:
        """How many tasks are yet to start."""
        return self._n_untaken + len(self._requeued) + len(self._suspects)

    @cached_property
    def n_workers(self) -> int:
        """How many workers there may be."""
        if self._cluster:
            return max(1, int(self._cluster.effective_n_jobs(self._n_jobs or -1)))
        if self._n_jobs is not None and self._n_jobs > 0:
            return self._n_jobs
        from joblib import cpu_count

        return max(1, int(cpu_count() + 1 + (self._n_jobs or -1)) // self._cores)

    def _calls(self, stage: PackedStage) -> Iterator[Any]:
        """Yield joblib's calls until tasks run out or finished chunks pile up in memory.

        joblib has no back-pressure, so ending this and starting anew takes its place.
        """
        from joblib import delayed

        while len(self._running) < _BACKLOG_PER_WORKER * self.n_workers:
            tasks, is_suspect = self._take_chunk(self.n_workers)
            if not tasks:
                return
            self._running[id(tasks)] = tasks, is_suspect
            yield delayed(lanes.run_chunk)(stage, id(tasks), stage.pack(tasks), self._timeout)

    def _collect(self, finished: Any) -> Iterator[list[tuple[Task, Any]]]:
        try:
            for chunk, answer in finished:
                tasks, is_suspect = self._running.pop(chunk)
                if not isinstance(answer, lanes.Lost):
                    yield self._finish(tasks, *answer)
                elif is_suspect or answer.timed_out:
                    yield [(tasks[0], answer)]
                else:
                    self._suspects.extend(tasks)
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were left unfinished
                finished.close()

    def _take_chunk(self, n_workers: int) -> tuple[list[Task], bool]:
        """Return the next tasks, and whether they are one that may have killed a worker."""
        tasks: list[Task] = []
        nbytes, size = 0, self._next_chunk_size(n_workers)
        with self._lock:
            if self._suspects:
                return [self._suspects.popleft()], True
            while len(tasks) < size and nbytes < _CHUNK_BYTES:
                if self._requeued:
                    tasks.append(self._requeued.popleft())
                elif self._n_untaken:
                    tasks.append(next(self._tasks))
                    self._n_untaken -= 1
                else:
                    break
                nbytes += self._nbytes(tasks[-1])
        return tasks, False

    def _next_chunk_size(self, n_workers: int) -> int:
        if self._chunk_size:
            return self._chunk_size
        timed = 0.5 * CHUNK_SECONDS / self._seconds_per_task if self._seconds_per_task else 1
        share = self.n_waiting if n_workers == 1 else math.ceil(self.n_waiting / 4 / n_workers)
        return max(1, int(min(self.largest_chunk, timed, share)))

    def _finish(self, tasks: list[Task], results: list[Any], seconds: float) -> list[Any]:
        """Requeue the tasks that a stage left, and learn its speed."""
        self.requeue(tasks[len(results) :])
        # The first chunk pays for imports and compiling, so the second replaces it.
        weight = 1 if self._n_timed < 2 else 0.5
        self._seconds_per_task += weight * (seconds / len(results) - self._seconds_per_task)
        self._n_timed += 1
        return list(zip(tasks, results, strict=False))

    def _workers_pay_off(self) -> bool:
        seconds, n_waiting = self._seconds_per_task, self.n_waiting
        if (
            self._n_jobs is not None
            or seconds * (n_waiting if self._n_timed >= 2 else 1) < self.start_seconds
        ):
            return False
        saved = (n_waiting - math.ceil(n_waiting / self.n_workers)) * seconds
        return saved > self.start_seconds


def _apply_joblib_config(n_jobs: int | None) -> tuple[int | None, Any]:
    """Return `n_jobs` under any active `joblib.parallel_config`, and its cluster if it has one."""
    if n_jobs == 1 or "joblib" not in sys.modules:
        return n_jobs, None
    from joblib.parallel import get_active_backend

    backend, configured = get_active_backend()
    cluster = None if type(backend).__name__ in _LOCAL_BACKENDS else backend
    return configured if n_jobs is None else n_jobs, cluster


def _allow_open_files(count: int) -> None:
    """Raise this process's limit, which is only 256 on macOS, as far as needed and allowed."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )
