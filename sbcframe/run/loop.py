"""The main loop of a run: hand out the simulations, and cache and keep what comes back."""

from contextlib import closing

from sbcframe.arguments import listing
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
from sbcframe.run.early_stop import EarlyStop
from sbcframe.run.progress import Progress
from sbcframe.stages.pipeline import Pipeline
from sbcframe.stages.record import Record, Status, Task
from sbcframe.stages.statistics import assemble
from sbcframe.tables.diagnostics import Message

_FAILURES_BEFORE_GIVING_UP = 10
_BATCH_BACKEND_CHUNK = 100
_UNFINISHED = (Status.PENDING, Status.FITTED)


class Loop:
    """Takes each simulation's record from pending to ranked or failed."""

    def __init__(self, datasets: Datasets, run: Run) -> None:
        self._datasets, self._run, self._settings = datasets, run, run.settings
        self._cache, self._backend = run.store.cache, require_backend(run.settings.backend)
        self._records = [Record(run.settings.stream(origin.key)) for origin in datasets.origins]
        self._cached: set[Key] = set()
        self._early_stop = EarlyStop(self._results_of) if run.settings.stop_early else None
        self._n_done = self._n_failed = 0

    def run(self) -> None:
        """Do all the simulations, or as many as early stopping needs."""
        settings, n_sims = self._settings, len(self._records)
        batch_size = _BATCH_BACKEND_CHUNK if implements(self._backend, "fit_batch") else None
        executor = Executor(
            *(map(self._task, range(n_sims)), n_sims, lambda task: task[1].nbytes),
            *(settings.n_jobs, settings.cores_per_fit, settings.chunk_size or batch_size),
            settings.timeout,
        )
        is_slow = self._backend.slow_fits and not self._all_cached()
        progress = Progress(n_sims, settings.progress, [note.text for note in self._run.notes])
        progress.show(0, 0, now=is_slow)
        here = Pipeline(settings, self._datasets, self._store if self._cache else None)
        try:
            with closing(progress), closing(executor.map(here, is_slow)) as chunks:
                for chunk in chunks:
                    executor.requeue([t for pair in chunk for t in self._receive(*pair)])
                    self._give_up_if_hopeless()
                    progress.show(self._n_done, self._n_failed)
                    if self._early_stop and self._early_stop.has_stopped(self._records):
                        break
                    # Growing with the successes so far bounds the fits that a stop wastes.
                    n_good = self._n_done - self._n_failed
                    executor.largest_chunk = n_good // 8 if self._early_stop else 4 * n_good
        except TransferError as error:
            raise InputError(cannot_send(error)) from error
        if executor.transfer_error:
            problem = f"Ran on one core. {cannot_send(executor.transfer_error)}"
            self._run.notes.append(Message(problem, ok=False))

    def results(self) -> Results:
        """Return the results of the finished simulations, up to any stopping point."""
        run, datasets = self._run, self._datasets
        if self._early_stop and self._early_stop.stopped_after is not None:
            run.stopped, run.n_sims = True, self._early_stop.stopped_after
        sim_ids = [i for i in range(run.n_sims) if self._records[i].status not in _UNFINISHED]
        records = [self._records[sim_id] for sim_id in sim_ids]
        datasets = datasets if len(records) == len(datasets) else datasets[sim_ids]
        return Results(datasets, *take_tables(records), records, [run] * len(records))

    def _results_of(self, n_sims: int) -> Results:
        records = self._records[:n_sims]
        tables = assemble([record.rows for record in records])
        return Results(self._datasets[:n_sims], *tables, records, [self._run] * n_sims)

    def problems(self) -> list[str]:
        """Return what went wrong outside the fits, without changing the results."""
        problems = list(self._cache.entries.problems) if self._cache else []
        if self._run.store.problem:
            problems.append(self._run.store.problem)
        if own := {name for record in self._records for name in record.own_generators}:
            problems.append(
                f"Your code draws from a generator of its own ({listing(sorted(own))}), which "
                "would repeat one stream in each worker. It was reseeded for every fit. Use the "
                "rng argument instead."
            )
        return problems

    def _all_cached(self) -> bool:
        tasks = ((self._datasets.simulation(i), record) for i, record in enumerate(self._records))
        return self._cache is not None and all(task in self._cache for task in tasks)

    def _task(self, sim_id: int) -> Task:
        simulation = self._datasets.simulation(sim_id)
        cached = self._cache.load((simulation, self._records[sim_id])) if self._cache else None
        if cached and cached.attempt <= self._settings.retries:  # or this run would have given up
            cached.reused, self._records[sim_id] = True, cached
        return simulation, self._records[sim_id]

    def _store(self, task: Task) -> bool:
        """Put a new fit in the cache once, and tell whether it is there."""
        stream = task[1].stream
        if self._cache and stream not in self._cached and self._cache.store(task):
            self._cached.add(stream)
        return stream in self._cached

    def _receive(self, task: Task, record: Record | Lost) -> list[Task]:
        """Take in what became of a task, and return its next attempt if it gets one."""
        simulation, sent = task
        if isinstance(record, Lost):
            sent.set_failed(self._cause(record))
            record = sent
        elif record.status is Status.FIT_FAILED and record.attempt < self._settings.retries:
            record = self._records[simulation.sim_id] = Record(
                sent.stream, attempt=sent.attempt + 1
            )
            return [(simulation, record)]
        if record.reused:
            record.draws = sent.draws
        if record.draws is not None:
            is_cached = record.reused or self._store((simulation, record))
            if self._settings.keep_fits:
                self._run.store.keep(record, is_cached)
            else:
                record.draws = None
        self._records[simulation.sim_id] = record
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
        first = self._records[:_FAILURES_BEFORE_GIVING_UP]
        for sim_id, record in enumerate(first):
            if not record.error:
                return
            if record.input_error:
                raise InputError(f"{record.input_error} (Found in simulation {sim_id}.)")
        what = "All" if len(first) == len(self._records) else "The first"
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
