"""The main loop of a run: hand out the simulations, and cache and keep what comes back."""

import dataclasses
import logging
from collections.abc import Callable, Generator
from contextlib import closing

from sbcframe.arguments import counted, listing
from sbcframe.concepts.backend import implements, require_backend
from sbcframe.concepts.datasets import Datasets
from sbcframe.concepts.streams import Key
from sbcframe.errors import FitError, InputError
from sbcframe.executor.executor import Executor
from sbcframe.executor.lanes import Lost
from sbcframe.executor.pickling import TransferError
from sbcframe.results.refitting import take_tables
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.run.early_stop import EarlyStop, SequentialTests
from sbcframe.run.progress import Progress
from sbcframe.run.worker_checks import (
    Answer,
    ControlDiffersError,
    SharedFileError,
    WorkerChecks,
    WorkersDifferError,
    are_alike,
)
from sbcframe.stages.capture import capturing
from sbcframe.stages.logs import replay
from sbcframe.stages.pipeline import Pipeline, Texts
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.statistics import assemble
from sbcframe.tables.diagnostics import Message

_FAILURES_BEFORE_GIVING_UP = 10
_BATCH_BACKEND_CHUNK = 100
_UNFINISHED = (Status.PENDING, Status.FITTED)


class Loop:
    """Takes each simulation's record from pending to ranked or failed."""

    def __init__(self, datasets: Datasets, run: Run, texts: Texts | None = None) -> None:
        self._datasets, self._run, self._settings = datasets, run, run.settings
        settings, n_sims = run.settings, len(datasets)
        self._cache, self._backend = run.store.cache, require_backend(settings.backend)
        self.records = [Record(settings.stream(origin.key)) for origin in datasets.origins]
        self._cached: set[Key] = set()
        rules: list[Callable[[Record, int], object]] = []
        if settings.from_truth:
            rules.append(lambda record, _: record.contradictions(datasets.schema.attributes))
        if settings.stop_early:
            rules.append(SequentialTests(self._results_of))
        self._early_stop = EarlyStop(rules)
        self._n_done = self._n_failed = 0
        self._from_worker: set[int] = set()
        self._pipeline = Pipeline(settings, datasets, texts, self._store if self._cache else None)
        self._progress = Progress(n_sims, settings.progress, [note.text for note in run.notes])
        batch_size = _BATCH_BACKEND_CHUNK if implements(self._backend, "fit_batch") else None
        self._executor = Executor(
            *(map(self._task, range(n_sims)), n_sims, lambda task: task[1].nbytes),
            *(settings.n_jobs, settings.cores_per_fit, settings.chunk_size or batch_size),
            settings.timeout,
        )

    def run(self) -> None:
        """Do all the simulations, or as many as early stopping needs."""
        executor = self._executor
        is_slow = self._backend.slow_fits and not self._all_cached()
        with closing(self._progress):
            self._progress.show(0, 0, now=is_slow)
            if not executor.needs_workers and not (is_slow and executor.may_spread):
                self._collect(executor.map_here(self._pipeline, until_workers_pay_off=True))
            if not executor.n_waiting or self._has_stopped():
                return
            try:
                self._spread()
            except (TransferError, WorkersDifferError) as error:
                cause = cannot_send(error) if isinstance(error, TransferError) else str(error)
                if executor.needs_workers:
                    raise InputError(cause) from error
                self._run.notes.append(Message(f"Ran on one core. {cause}", ok=False))
                self._collect(executor.map_here(self._pipeline))

    def results(self) -> Results:
        """Return the results of the finished simulations, up to any stopping point."""
        run, datasets = self._run, self._datasets
        if self._early_stop.stopped_after is not None:
            run.stopped, run.n_sims = True, self._early_stop.stopped_after
        if self._from_worker:
            workers = counted(self._executor.n_workers, "worker")
            n_here = sum(not (r.reused or r.status in _UNFINISHED) for r in self.records)
            n_here -= len(self._from_worker)
            run.place = f"in {workers}" + f" after {n_here:,} in this process" * (n_here > 0)
        elif not all(record.reused for record in self.records[: run.n_sims]):
            run.place = "in this process"
        sim_ids = [i for i in range(run.n_sims) if self.records[i].status not in _UNFINISHED]
        records = [self.records[sim_id] for sim_id in sim_ids]
        datasets = datasets if len(records) == len(datasets) else datasets[sim_ids]
        return Results(datasets, *take_tables(records), records, [run] * len(records))

    def problems(self) -> list[str]:
        """Return what went wrong outside the fits, without changing the results."""
        problems = list(self._cache.entries.problems) if self._cache else []
        if self._run.store.problem:
            problems.append(self._run.store.problem)
        if own := {name for record in self.records for name in record.own_generators}:
            problems.append(
                f"Your code draws from a generator of its own ({listing(sorted(own))}), which "
                "would repeat one stream in each worker. It was reseeded for every fit. Use the "
                "rng argument instead."
            )
        return problems

    def _collect(self, chunks: Generator[list[Answer], None, None]) -> None:
        with closing(chunks):
            for chunk in chunks:
                self._executor.requeue([task for pair in chunk for task in self._receive(*pair)])
                self._give_up_if_hopeless()
                self._progress.show(self._n_done, self._n_failed)
                if self._has_stopped():
                    return
                # Growing with the successes so far bounds the fits that a stop wastes.
                n_good = self._n_done - self._n_failed
                self._executor.largest_chunk = (
                    n_good // 8 if self._settings.stop_early else 4 * n_good
                )

    def _spread(self) -> None:
        """Go on in workers, starting with a simulation that has been run here, if there is one."""
        done = (i for i, record in enumerate(self.records) if record.rows and not record.reused)
        if (sim_id := next(done, None)) is not None:
            here = self.records[sim_id]
            task = self._datasets.simulation(sim_id), Record(here.stream, attempt=here.attempt)
            try:
                self._executor.requeue([task])
                return self._collect(self._from_workers((task, here)))
            except ControlDiffersError:
                if are_alike(self._try_here(task), here):  # or its fits never repeat
                    raise
        return self._collect(self._from_workers(None))

    def _from_workers(
        self, control: tuple[Task, Record] | None
    ) -> Generator[list[Answer], None, None]:
        """Yield the workers' answers that pass the checks. If one fails, queue the rest again."""
        executor = self._executor
        fit_here = None if executor.needs_workers else self._try_here
        checks = WorkerChecks(executor.n_workers > 1, fit_here, control)
        try:
            while executor.n_waiting:
                with closing(executor.map_in_workers(self._pipeline)) as chunks:
                    for chunk in chunks:
                        for _, record in chunk:
                            if self._cache and isinstance(record, Record):
                                self._cache.note(record.fit_accesses)
                        yield self._counted(checks.admit(chunk))
                yield self._counted(checks.release())  # which may bring retries
        except (TransferError, WorkersDifferError) as error:
            executor.discard(control[0] if control else None)
            executor.requeue([task for task, _ in checks.held])
            if isinstance(error, SharedFileError):
                self._forget_workers_fits()
            raise

    def _counted(self, answers: list[Answer]) -> list[Answer]:
        self._from_worker.update(task[0].sim_id for task, _ in answers if not task[1].reused)
        return answers

    def _try_here(self, task: Task) -> Record:
        """Run a copy of a task in this process, with nothing cached or logged."""
        copy, level = (task[0], dataclasses.replace(task[1])), logging.root.manager.disable
        logging.disable()
        try:
            return Pipeline(self._settings, self._datasets).run([copy])[0]
        finally:
            logging.disable(level)

    def _forget_workers_fits(self) -> None:
        """Take the workers' finished fits out of the results and the cache, to redo them."""
        for sim_id in sorted(self._from_worker, reverse=True):
            if (old := self.records[sim_id]).status not in _UNFINISHED:
                task = self._datasets.simulation(sim_id), Record(old.stream)
                if self._cache:
                    self._cache.delete(task)
                self._cached.discard(old.stream)
                self._n_done, self._n_failed = self._n_done - 1, self._n_failed - bool(old.error)
                self.records[sim_id] = task[1]
                self._executor.requeue([task])
        self._from_worker.clear()

    def _has_stopped(self) -> bool:
        return self._early_stop.has_stopped(self.records)

    def _results_of(self, n_sims: int) -> Results:
        records = self.records[:n_sims]
        tables = assemble([record.rows for record in records])
        return Results(self._datasets[:n_sims], *tables, records, [self._run] * n_sims)

    def _all_cached(self) -> bool:
        tasks = ((self._datasets.simulation(i), record) for i, record in enumerate(self.records))
        return self._cache is not None and all(task in self._cache for task in tasks)

    def _task(self, sim_id: int) -> Task:
        simulation = self._datasets.simulation(sim_id)
        cached = self._cache.load((simulation, self.records[sim_id])) if self._cache else None
        if cached and cached.attempt <= self._settings.retries:  # or this run would have given up
            cached.reused, self.records[sim_id] = True, cached
        return simulation, self.records[sim_id]

    def _store(self, task: Task) -> bool:
        """Put a new fit in the cache once, and tell whether it is there."""
        record = task[1]
        if self._cache and record.stream not in self._cached:
            self._cache.note(record.fit_accesses)
            if record.draws is not None and self._cache.store(task):
                self._cached.add(record.stream)
        return record.stream in self._cached

    def _receive(self, task: Task, record: Record | Lost) -> list[Task]:
        """Take in what became of a task, and return its next attempt if it gets one."""
        simulation, sent = task
        if isinstance(record, Record) and record.logged:
            with capturing() as capture:
                replay(record.logged)
                output = record.fit_log.output + capture.take().output
            record.fit_log, record.logged = record.fit_log._replace(output=output), ()
        if isinstance(record, Lost):
            sent.set_failed(self._cause(record))
            record = sent
        elif record.status is Status.FIT_FAILED and record.attempt < self._settings.retries:
            record = self.records[simulation.sim_id] = Record(sent.stream, attempt=sent.attempt + 1)
            return [(simulation, record)]
        if record.reused:
            record.draws = sent.draws
        if record.draws is not None:
            is_cached = record.reused or self._store((simulation, record))
            if self._settings.keep_fits:
                self._run.store.keep(record, is_cached)
            else:
                record.draws = None
        self.records[simulation.sim_id] = record
        self._n_done += 1
        self._n_failed += record.status is not Status.RANKED
        return []

    def _cause(self, lost: Lost) -> str:
        if lost.timed_out:
            return f"TimeoutError: the fit passed its timeout of {self._settings.timeout:g} s."
        how = f", with {lost.exit_code}" if lost.exit_code else ""
        return f"The worker died{how}: the fit crashed, or ran out of memory."

    def _give_up_if_hopeless(self) -> None:
        """Look at the first simulations in order, so that n_jobs cannot change the outcome."""
        first = self.records[:_FAILURES_BEFORE_GIVING_UP]
        for sim_id, record in enumerate(first):
            if not record.error:
                return
            if record.input_error:
                raise InputError(f"{record.input_error} (Found in simulation {sim_id}.)")
        what = "All" if len(first) == len(self.records) else "The first"
        raise FitError(
            f"{what} {len(first)} simulations failed, so the run was stopped. "
            f"Simulation 0 failed with:\n\n{first[0].error}"
        )


def cannot_send(error: TransferError) -> str:
    """Say that workers cannot be used, and what to do."""
    return (
        f"The backend, the derived quantities or the data cannot be sent to workers ({error}). "
        "Objects that cannot be pickled can be made inside fit. n_jobs=1 with no timeout needs no "
        "workers."
    )
