"""`compute_sbc`: fit every dataset, and rank the truths."""

import os
import warnings
from typing import Literal

from sbcframe.concepts.backend import (
    Backend,
    backend_name,
    check_members,
    require_backend,
    subject_of,
)
from sbcframe.concepts.datasets import Datasets, require_datasets
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.errors import InputError, SBCWarning
from sbcframe.results.results import Results
from sbcframe.results.run import Run
from sbcframe.run.cache import Cache
from sbcframe.run.loop import Loop
from sbcframe.run.run_cache import RunCache
from sbcframe.stages.copies import private_copy
from sbcframe.stages.settings import MEMORY_BUDGET, Settings, thinning
from sbcframe.storage.entries import Entries
from sbcframe.storage.fits import FitStore
from sbcframe.tables.diagnostics import Message

_partial: Results | None = None


def compute_sbc(
    datasets: Datasets,
    backend: Backend,
    *,
    dquants: DerivedQuantities | None = None,
    thin_ranks: int | Literal["auto"] | None = None,
    ensure_num_ranks_divisor: int = 2,
    keep_fits: bool = True,
    cache: str | os.PathLike[str] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    cores_per_fit: int | None = None,
    chunk_size: int | None = None,
    timeout: float | None = None,
    retries: int = 0,
    stop_early: bool = False,
    progress: bool | None = None,
    index_base: int = 0,
    memory_budget: float = MEMORY_BUDGET,
) -> Results:
    """Fit every dataset, and rank each true value among its posterior draws.

    The numbers do not depend on `n_jobs`, `chunk_size`, the cache or the order of the datasets.

    Parameters
    ----------
    datasets : Datasets
    backend : Backend
    dquants : DerivedQuantities, optional
        Ranked beside the variables and the generator's default quantities.
    thin_ranks : int or "auto", optional
        Keep every so-many-th draw of each chain for ranking. By default, and with "auto", that is
        the backend's choice, and more where a variable's ESS in a fit is too low for it.
    ensure_num_ranks_divisor : int, default 2
        Drop the last draws until ``max_rank + 1`` is a multiple of this.
    keep_fits : bool, default True
        Keep each fit's draws and sampler statistics, for `Results.draws` and `Results.recompute`.
    cache : str or path, optional
        A folder in which each fit is stored as it finishes, and from which it is reused.
    seed : int, default 0
        With each simulation's own key, the source of all randomness in the run.
    n_jobs : int, optional
        The number of worker processes: 1 for none, -1 for all cores. By default the run follows an
        active `joblib.parallel_config`, or else stays in this process if it is cheap and spreads
        over all cores if it is long.
    cores_per_fit : int, optional
        What `Backend.fit` gets as ``cores``. By default 1, which suits many fits best.
    chunk_size : int, optional
        The most fits sent to a worker, or to `Backend.fit_batch`, at once.
    timeout : float, optional
        The seconds after which a fit is killed and recorded as failed. It always uses workers.
    retries : int, default 0
        How often to repeat a fit that raised, each time on a fresh stream.
    stop_early : bool, default False
        Stop as soon as an anytime-valid test shows that the backend is wrong.
    progress : bool, optional
        Show a progress bar. By default long runs do, in a terminal or a notebook.
    index_base : {0, 1}, default 0
        The number of an array's first element in labels. R and Stan use 1.
    memory_budget : float, default 512 MiB
        The bytes of kept draws to hold in memory. The rest go to the cache or a temporary file.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If an argument cannot be used, or the first fits show that the draws or quantities cannot.
    FitError
        If the first 10 simulations all fail. Later failures are recorded in `Results.errors`.

    See Also
    --------
    partial_results : The finished fits of a run that was interrupted.
    """
    global _partial
    _partial = None
    if isinstance(datasets, Backend):
        raise InputError("The arguments are swapped: call compute_sbc(datasets, backend).")
    if not len(require_datasets(datasets)):
        raise InputError("There are no simulations in datasets.")
    check_members(require_backend(backend))
    settings = Settings(
        backend=private_copy(backend),
        dquants=private_copy(dquants),
        iid_draws=backend.iid_draws,
        **thinning(thin_ranks, backend.default_thin_ranks),
        ensure_num_ranks_divisor=ensure_num_ranks_divisor,
        index_base=index_base,
        from_truth=subject_of(backend),
        seed=seed,
        cores_per_fit=1 if cores_per_fit is None else cores_per_fit,
        retries=retries,
        stop_early=stop_early,
        keep_fits=keep_fits,
        n_jobs=n_jobs,
        chunk_size=chunk_size,
        timeout=timeout,
        progress=progress,
        memory_budget=memory_budget,
    )
    for part in (*parts_of(dquants), *parts_of(datasets.dquants)):
        part.check_run(datasets, settings.iid_draws)
    store, types = FitStore(settings.memory_budget), dict(backend.diagnostic_types)
    run = Run(settings, store, len(datasets), backend_name(backend), types)
    if cache is None:
        return _compute(datasets, run, None)
    with Entries(Cache(cache).folder) as entries:
        run_cache = RunCache(entries, run, backend, datasets)
        if (results := run_cache.load_results()) is not None:
            return results
        run_cache.prepare()
        return _compute(datasets, run, run_cache)


def partial_results() -> Results:
    """Return the finished simulations of the latest run, if Ctrl-C or an error ended it.

    They are numbered anew from 0. Quick fits finish first, so prefer a full run for the verdict.
    """
    if _partial is None:
        raise InputError("The latest run was not interrupted, so there are no partial results.")
    return _partial


def _compute(datasets: Datasets, run: Run, run_cache: RunCache | None) -> Results:
    global _partial
    loop = Loop(datasets, run, run_cache.texts if run_cache else None)
    try:
        loop.run()
    except BaseException as error:
        _partial = loop.results()
        if not _partial.stats.empty:
            error.add_note(f"sbcframe.partial_results() has the {len(_partial):,} finished fits.")
        raise
    results = loop.results()
    if run_cache:
        run_cache.store_results(results, loop.records)
    for problem in loop.problems():
        run.notes.append(Message(problem, ok=False))
        warnings.warn(problem, SBCWarning, stacklevel=3)
    return results
