"""Both stages in turn, over a chunk of simulations in one process."""

import copy
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sbcframe.concepts.backend import Backend, implements, require_backend
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.streams import ImplicitGenerators
from sbcframe.concepts.values import copied, read_only
from sbcframe.executor.executor import CHUNK_SECONDS
from sbcframe.stages.capture import Capture, capturing
from sbcframe.stages.copies import private_copy
from sbcframe.stages.fit import call_backend, fit
from sbcframe.stages.quantities import Quantities
from sbcframe.stages.rank import rank
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.settings import Settings

_CHUNK_BYTES = 16 * 2**20


class _Copies(NamedTuple):
    """What a process builds from the user's objects. Fitting may change these copies."""

    settings: Settings
    quantities: Quantities
    default_quantities: Quantities
    generators: ImplicitGenerators


class Pipeline:
    """The stage that an executor runs. It works on its own copies of the user's objects.

    In the calling process, `on_fit` gets each new fit before it is ranked.
    """

    def __init__(
        self, settings: Settings, datasets: Datasets, on_fit: Callable[[Task], object] | None = None
    ) -> None:
        self._given, self._on_fit = (settings, datasets.dquants), on_fit
        self._attributes = datasets.schema.attributes
        self._float_errors: dict[str, Any] = dict(np.geterr())
        self._in_worker, self._returns_draws = False, settings.keep_fits or on_fit is not None

    def for_workers(self) -> "Pipeline":
        """Return an unused pipeline, which sends back only the draws that the caller lacks."""
        fresh = copy.copy(self)
        vars(fresh).pop("_copies", None)
        fresh._on_fit, fresh._in_worker = None, True
        return fresh

    @property
    def backend(self) -> Backend:
        """The pipeline's own copy of the backend."""
        return require_backend(self._copies.settings.backend)

    def run(self, tasks: Sequence[Task]) -> list[Record]:
        """Fill in the records of the first tasks, as many as a chunk's limits allow."""
        records: list[Record] = []
        settings, quantities, _, generators = self._copies
        with self._capturing() as capture:
            fitted = self._fit_within_limits(tasks, capture, records)
            rank(fitted, settings, quantities, self._attributes, generators, capture)
        used = frozenset(generators.used)
        for record in records:
            record.own_generators = used
            if self._in_worker and (record.reused or not self._returns_draws):
                record.draws = None
        return records

    def prepare(self, task: Task) -> bool:
        """Let the backend and the generator's quantities do their one-off work, such as compiling.

        The fit will meet and report any error again.
        """
        simulation, record = task
        if record.status is not Status.PENDING:
            return False
        with self._capturing(), suppress(Exception):
            self.backend.prepare(copied(simulation.data))
            truth = {name: read_only(a[None].copy()) for name, a in simulation.truth.items()}
            self._copies.default_quantities.evaluate(truth, simulation.data, record.stream)
        return True

    def fit_only(self, task: Task) -> Record:
        """Fit one task without ranking it."""
        with self._capturing() as capture:
            return next(fit([task], self._copies.settings, self._copies.generators, capture))[1]

    def fit_in_foreground(self, task: Task) -> Any:
        """Return the engine's own object, with nothing captured or caught."""
        with self._copies.generators.restored():
            return call_backend([task], self._copies.settings, self._copies.generators)[0]

    @cached_property
    def _copies(self) -> _Copies:
        settings, defaults = self._given[0], private_copy(self._given[1])
        backend, dquants = private_copy(settings.backend), private_copy(settings.dquants)
        return _Copies(
            dataclasses.replace(settings, backend=backend, dquants=dquants),
            Quantities(dquants, defaults),
            Quantities(None, defaults),
            ImplicitGenerators((backend, dquants, defaults)),
        )

    @contextmanager
    def _capturing(self) -> Iterator[Capture]:
        with (
            self._copies.generators.restored(),
            np.errstate(**self._float_errors),
            capturing() as capture,
        ):
            yield capture

    def _fit_within_limits(
        self, tasks: Sequence[Task], capture: Capture, records: list[Record]
    ) -> Iterator[Task]:
        """Yield fitted tasks, adding their records to `records`, until a limit is passed."""
        backend = self._copies.settings.backend
        all_at_once = backend is not None and implements(backend, "fit_batch")
        deadline, nbytes = time.perf_counter() + CHUNK_SECONDS, 0
        for task in fit(tasks, self._copies.settings, self._copies.generators, capture):
            records.append(record := task[1])
            if self._on_fit and record.status is Status.FITTED and not record.reused:
                self._on_fit(task)
            yield task
            nbytes += record.nbytes
            if not all_at_once and (nbytes > _CHUNK_BYTES or time.perf_counter() > deadline):
                return
