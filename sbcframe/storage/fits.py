"""Where a run's draws are kept for later."""

import dataclasses
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from xxhash import xxh3_64

from sbcframe.concepts.draws import Draws
from sbcframe.concepts.streams import Key
from sbcframe.concepts.values import is_mapped
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.stages.record import Record, Task
from sbcframe.stages.settings import MEMORY_BUDGET
from sbcframe.storage.envelope import seal, unseal
from sbcframe.storage.fit_cache import FitCache, decode_fit, encode_fit


class FitStore:
    """Keeps draws in memory up to a budget, and the rest in the cache or a temporary file.

    Draws that the user has in a memory-mapped file stay there.
    """

    def __init__(self, budget: float = MEMORY_BUDGET, cache: FitCache | None = None) -> None:
        self.cache, self.problem = cache, ""
        self._free_bytes = budget
        self._file: IO[bytes] | None = None
        self._spans: dict[Key, tuple[int, int] | None] = {}  # None if the write failed
        self._mapped: dict[Key, Draws] = {}
        self._checksums: dict[Key, int] = {}  # of the mapped draws, when they were first loaded
        self._lock = threading.Lock()

    def __getstate__(self) -> tuple[Any, ...]:
        content = self._read(0, -1) if self._file else b""
        return self._free_bytes, self.cache, self._spans, content, self._mapped, self._checksums

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        FitStore.__init__(self, *state[:2])
        self._spans = state[2]
        self._mapped, self._checksums = state[4:] or ({}, {})
        if state[3]:
            self._append(state[3])

    def keep(self, record: Record, is_cached: bool = False) -> None:
        """Leave the draws in a record while there is room, and otherwise move them to disk."""
        self._free_bytes -= record.nbytes
        if self._free_bytes < 0:
            if not is_cached:
                self._write(record)
            record.draws = None

    def keep_views(self, record: Record) -> None:
        """Keep draws that share the user's memory, which the user may overwrite later."""
        draws = record.draws
        assert draws is not None
        if any(map(is_mapped, draws.arrays.values())):
            self._mapped[record.stream] = _with_each(
                draws, lambda a: a if is_mapped(a) else a.copy()
            )
            record.draws = None
            return
        self.keep(record)
        if record.draws is not None:
            record.draws = _with_each(draws, np.ndarray.copy)

    def has(self, record: Record) -> bool:
        """Tell whether a fit's draws were kept, though the disk may have lost them since."""
        on_disk = record.stream in self._spans or record.stream in self._mapped
        return record.draws is not None or self.cache is not None or on_disk

    def load(self, task: Task) -> Record | None:
        """Return a record that has the draws of a task, or None if they are gone."""
        if task[1].draws is not None:
            return task[1]
        if task[1].stream in self._mapped:
            return self._load_mapped(task)
        if span := self._spans.get(task[1].stream):
            return decode_fit(
                unseal("fit", self._read(*span)), Record(task[1].stream), task[0].truth
            )
        return self.cache.load(task) if self.cache else None

    def replace(self, task: Task) -> None:
        """Store a fit that was made again because the disk had lost it."""
        if not (self.cache and self.cache.store(task)):
            self._write(task[1])

    def _load_mapped(self, task: Task) -> Record:
        stream = task[1].stream
        draws, checksum = _with_each(self._mapped[stream], np.ndarray.copy), xxh3_64()
        for array in (*draws.arrays.values(), *draws.sample_stats.values()):
            checksum.update(array.data)
        if self._checksums.setdefault(stream, checksum.intdigest()) != checksum.intdigest():
            raise InputError(
                f"The draws of simulation {task[0].sim_id} are in a memory-mapped file, which has "
                "changed since they were ranked. Restore it, or call results_from_draws again."
            )
        return dataclasses.replace(task[1], draws=draws)

    def _write(self, record: Record) -> None:
        try:
            data = seal("fit", encode_fit(record))
            self._spans[record.stream] = self._append(data), len(data)
        except (OSError, ValueError) as error:  # a full disk, or a fit of over 4 GiB
            self._spans[record.stream] = None
            self.problem = (
                f"Some draws could not be kept in the temporary folder ({error}). The statistics "
                "are complete, and those simulations are refitted if their draws are needed."
            )

    def _append(self, data: bytes) -> int:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, 2)
            self._file.write(data)
            self._file.flush()
            return start

    def _read(self, start: int, size: int) -> bytes:
        assert self._file is not None
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def _with_each(draws: Draws, change: Callable[[Array], Array]) -> Draws:
    return Draws.from_checked(
        {name: change(array) for name, array in draws.arrays.items()},
        {name: change(array) for name, array in draws.sample_stats.items()},
    )
