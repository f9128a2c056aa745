"""Both stages in turn, over a chunk of simulations in one process."""

import copy
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sbcframe.concepts.backend import Backend, implements, require_backend
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.streams import ImplicitGenerators
from sbcframe.concepts.values import copied, read_only
from sbcframe.executor.executor import CHUNK_SECONDS
from sbcframe.hashing import survey
from sbcframe.stages.abort_report import AbortReport, abort_report
from sbcframe.stages.accesses import Recorder, recording
from sbcframe.stages.capture import Capture, capturing, portable_filters
from sbcframe.stages.copies import private_copy
from sbcframe.stages.fit import call_backend, fit
from sbcframe.stages.logs import LogRelay
from sbcframe.stages.quantities import Quantities
from sbcframe.stages.rank import rank
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.settings import Settings

_CHUNK_BYTES = 16 * 2**20


class Texts(NamedTuple):
    """The texts in the backend and in the quantities, any of which may name an input file."""

    backend: Collection[str]
    quantities: Collection[str]


class _Local(NamedTuple):
    """What a process builds for itself. Fitting may change its copies of the user's objects."""

    settings: Settings
    quantities: Quantities
    default_quantities: Quantities
    generators: ImplicitGenerators
    recorders: tuple[Recorder, Recorder] | None  # for the two stages


class Pipeline:
    """The stage that an executor runs. It works on its own copies of the user's objects.

    With `texts`, each record gets what its stages have read. In the calling process, `on_fit` gets
    each new fit, or failure, before it is ranked.
    """

    def __init__(
        self,
        settings: Settings,
        datasets: Datasets,
        texts: Texts | None = None,
        on_fit: Callable[[Task], object] | None = None,
    ) -> None:
        self._given, self._texts, self._on_fit = (settings, datasets.dquants), texts, on_fit
        self._attributes, self._started = datasets.schema.attributes, time.time()
        self._float_errors: dict[str, Any] = dict(np.geterr())
        self._filters = list(warnings.filters)
        self._relay: LogRelay | None = None  # only in workers

    def for_workers(self) -> "Pipeline":
        """Return an unused pipeline, which sends back only the draws that the caller lacks."""
        fresh = copy.copy(self)
        vars(fresh).pop("_local", None)
        fresh._on_fit, fresh._relay, fresh._filters = (
            None,
            LogRelay(),
            portable_filters(self._filters),
        )
        return fresh

    @property
    def backend(self) -> Backend:
        """The pipeline's own copy of the backend."""
        return require_backend(self._local.settings.backend)

    def run(self, tasks: Sequence[Task]) -> list[Record]:
        """Fill in the records of the first tasks, as many as a chunk's limits allow."""
        records: list[Record] = []
        settings, quantities, _, generators, _ = self._local
        may_abort = self._relay is None and any(r.status is Status.PENDING for _, r in tasks)
        report = abort_report(os.getpid()) if may_abort else None
        with self._capturing(report) as capture:
            fitted = self._fit_within_limits(tasks, capture, report, records)
            rank(fitted, settings, quantities, self._attributes, generators, capture)
        used, wants_draws = frozenset(generators.used), settings.keep_fits or self._texts
        for record in records:
            record.own_generators = used
            if self._relay and (record.reused or not wants_draws):
                record.draws = None
        return records

    def prepare(self, task: Task) -> bool:
        """Let the backend and the generator's quantities do their one-off work, such as compiling.

        The fit will meet and report any error again, and report what this has read.
        """
        simulation, record = task
        if record.status is not Status.PENDING:
            return False
        settings, _, defaults, generators, recorders = self._local
        with self._capturing(), suppress(Exception):
            if recorders:
                recorders[0].start()
            if settings.from_truth:  # a chain is quick, and what it compiles depends on the truth
                call_backend([task], settings, generators)
            self.backend.prepare(copied(simulation.data))
            truth = {name: read_only(a[None].copy()) for name, a in simulation.truth.items()}
            defaults.evaluate(truth, simulation.data, record.stream)
        return True

    def fit_only(self, task: Task) -> Record:
        """Fit one task without ranking it."""
        with self._capturing() as capture:
            return next(fit([task], self._local.settings, self._local.generators, capture))[1]

    def fit_in_foreground(self, task: Task) -> Any:
        """Return the engine's own object, with nothing captured or caught."""
        with self._local.generators.restored():
            return call_backend([task], self._local.settings, self._local.generators)[0]

    @cached_property
    def _local(self) -> _Local:
        settings, defaults = self._given[0], private_copy(self._given[1])
        backend, dquants = private_copy(settings.backend), private_copy(settings.dquants)
        recorders = None
        if texts := self._texts:
            recorders = (
                Recorder(texts[0], self._started, True),
                Recorder(texts[1], self._started, True),
            )
        elif self._relay:  # workers may overwrite each other's files
            found = survey(backend).texts
            recorders = Recorder(found, self._started, False), Recorder((), self._started, False)
        if self._relay:
            self._relay.install()
        return _Local(
            dataclasses.replace(settings, backend=backend, dquants=dquants),
            Quantities(dquants, defaults),
            Quantities(None, defaults),
            ImplicitGenerators((backend, dquants, defaults)),
            recorders,
        )

    @contextmanager
    def _capturing(self, report: AbortReport | None = None) -> Iterator[Capture]:
        with ExitStack() as stack:
            stack.enter_context(self._local.generators.restored())
            stack.enter_context(np.errstate(**self._float_errors))
            if report:
                stack.callback(report.running, None)
            capture = stack.enter_context(capturing(self._filters, report.file if report else None))
            if self._local.recorders:
                stack.enter_context(recording())
            yield capture

    def _fit_within_limits(
        self,
        tasks: Sequence[Task],
        capture: Capture,
        report: AbortReport | None,
        records: list[Record],
    ) -> Iterator[Task]:
        """Yield fitted tasks to be ranked, adding their records to `records`, up to a limit."""
        settings, quantities, _, generators, recorders = self._local
        all_at_once = settings.backend is not None and implements(settings.backend, "fit_batch")
        deadline, nbytes = time.perf_counter() + CHUNK_SECONDS, 0
        fitted = fit(tasks, settings, generators, capture)
        for task in tasks:
            simulation, record = task
            is_new = record.status is Status.PENDING
            if report:
                report.running(simulation.sim_id)
            if recorders and is_new:
                recorders[0].start(simulation.data)
            records.append(next(fitted)[1])
            if recorders and is_new:
                record.fit_accesses = recorders[0].stop()
            if self._on_fit and is_new:
                self._on_fit(task)
            if recorders and quantities:
                recorders[1].start(simulation.data)
            yield task
            if recorders and quantities:
                record.rank_accesses = recorders[1].stop()
            if self._relay:
                record.logged = self._relay.take()
            nbytes += record.nbytes
            if not all_at_once and (nbytes > _CHUNK_BYTES or time.perf_counter() > deadline):
                return
