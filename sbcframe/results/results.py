"""The object that `compute_sbc` returns."""

import dataclasses
import itertools
import operator
import os
from collections import Counter
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from sbcframe import plots
from sbcframe.arguments import describe
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.concepts.datasets import Datasets, bind_datasets, select_positions
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.draws import Draws
from sbcframe.concepts.schema import HIDDEN, array_name
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.report import write_report
from sbcframe.results import files, refitting
from sbcframe.results.run import Run, provenance
from sbcframe.results.summary import (
    Summary,
    absent_variables,
    convergence_messages,
    log_messages,
    run_messages,
)
from sbcframe.stages.record import Record
from sbcframe.stages.settings import thinning
from sbcframe.tables import coverage, diagnostics, histories
from sbcframe.tables.check import assert_calibrated, check_calibration
from sbcframe.tables.convergence import BAD_RHAT
from sbcframe.tables.covariates import DataCovariates
from sbcframe.tables.diagnostics import Message
from sbcframe.tables.source import RunContext
from sbcframe.tables.verdict import Verdict


class Results:
    """The statistics, diagnostics and draws of a run. Print it for the verdict.

    Index it like `Datasets`, and join results with `bind_results`. Every ``plot_*`` function,
    `assert_calibrated`, `empirical_coverage`, `log_gamma_history` and `ks_history` are methods too.

    Attributes
    ----------
    stats : DataFrame
        One row per simulation and variable. Failed simulations have none. If the datasets have
        coordinates, a last column ``label`` names elements by them.
    datasets : Datasets
        ``sim_id`` is always the position in these.
    """

    def __init__(
        self,
        datasets: Datasets,
        stats: pd.DataFrame,
        array_stats: pd.DataFrame,
        records: list[Record],
        runs: list[Run],
    ) -> None:
        self.datasets, self.stats, self.array_stats = datasets, stats, array_stats
        self.records, self.runs = records, runs  # one of each per simulation, for sbcframe's use
        if "label" not in stats and (labels := datasets.schema.labels(self.index_base)):
            codes, names = pd.factorize(stats["variable"])
            stats["label"] = pd.Index([labels.get(n, n) for n in names], dtype=str).take(codes)

    @cached_property
    def default_diagnostics(self) -> pd.DataFrame:
        """The worst R-hat and ESS of each simulation, and its counts of NaN and of retries."""
        retries = np.array([record.attempt for record in self.records], int)
        return diagnostics.default_diagnostics(self.stats, retries)

    @cached_property
    def backend_diagnostics(self) -> pd.DataFrame:
        """What `Backend.diagnostics` returned, with one row per simulation."""
        table = pd.DataFrame([record.diagnostics or {} for record in self.records])
        table.insert(0, "sim_id", np.arange(len(self)))
        return table

    @cached_property
    def errors(self) -> dict[int, str]:
        """The traceback or cause of each failed simulation, by ``sim_id``."""
        return self._texts("error")

    @cached_property
    def warnings(self) -> dict[int, str]:
        """The warnings of each simulation that had some, by ``sim_id``."""
        return self._texts("warnings")

    @cached_property
    def outputs(self) -> dict[int, str]:
        """The printed output of each simulation that had some, by ``sim_id``."""
        return self._texts("output")

    @property
    def n_reused(self) -> int:
        """How many fits came from the cache."""
        return sum(record.reused for record in self.records)

    @property
    def index_base(self) -> int:
        """The number of an array's first element in labels."""
        return self.runs[0].settings.index_base if self.runs else 0

    @property
    def provenance(self) -> dict[str, str]:
        """The seeds, settings and versions needed to repeat the run."""
        return provenance(self.datasets, self._distinct_runs)

    @cached_property
    def context(self) -> RunContext:
        """What the verdict uses beyond `stats`."""
        present = Counter(run.identity for run in self.runs)
        sizes = {run.identity: run.n_sims for run in self._distinct_runs}
        from_truth = max((run.settings.from_truth for run in self._distinct_runs), default="")
        chains = self.records if from_truth else []
        contradictions = (r.contradictions(self.datasets.schema.attributes) for r in chains)
        return RunContext(
            n_sims=len(self),
            n_left_out=sum(sizes[identity] - n for identity, n in present.items()),
            n_bad_fits=int(self._bad_fits.sum()),
            thin_by_ess=all(run.settings.thin_by_ess for run in self._distinct_runs),
            stop_early=any(run.settings.stop_early for run in self._distinct_runs),
            absent=absent_variables(self.datasets, self.stats, self.index_base),
            stopped=any(run.stopped for run in self._distinct_runs),
            unused_data=self._unused_data(),
            variables=frozenset(self.datasets.shapes),
            data=DataCovariates(self.datasets, self.index_base),
            array_stats=self.array_stats,
            array_sizes=Counter(map(array_name, self.stats["variable"].unique().tolist())),
            n_draws=self._n_draws,
            divergent_shares=self._largest("n_divergent") / np.maximum(self._n_draws, 1),
            inner_rhats=self._largest("max_rhat"),
            has_modes=partial(refitting.has_modes, self.datasets, self.records, self.runs),
            from_truth=from_truth,
            held=tuple(sorted(self._names_in("held"))) if from_truth else (),
            not_started=[why for r in chains if (why := (r.diagnostics or {}).get("not_started"))],
            contradictions={i: texts for i, texts in enumerate(contradictions) if texts},
        )

    def check(self, alpha: float = 0.05, **options: Any) -> Verdict:
        """Return the verdict. See `check_calibration`, which also lists the options."""
        return check_calibration(self, alpha, **options)

    def summary(self, alpha: float = 0.05, **options: Any) -> Summary:
        """Return the verdict, with the options of `check`, then the diagnostics with advice."""
        messages = (
            *run_messages(self.records, self._distinct_runs),
            *map(Message, self.datasets.notes),
            *log_messages(self.errors, self.warnings),
            *convergence_messages(self, self._n_draws, self._distinct_runs),
            *self._judged[1],
        )
        return Summary(self.check(alpha, **options), messages)

    def draws(self, sim_id: int) -> Draws:
        """Return the draws of all of one fit's variables, with its sampler statistics."""
        draws = refitting.kept_fit(self.datasets, *self._record(sim_id)).draws
        assert draws is not None
        return draws

    def to_arviz(self, sim_id: int) -> Any:
        """Return one fit's draws for ArviZ, with the dimensions and coordinates of the datasets."""
        return self.draws(sim_id).to_arviz(self.datasets.schema)

    def refit(self, sim_id: int, backend: Backend | None = None) -> Any:
        """Repeat one fit in the foreground, on the same stream, and return the engine's object.

        Nothing is captured or caught, so a debugger works. It warns if the fit is not the same.
        """
        sim_id, record, run = self._record(sim_id)
        rows = self.stats[self.stats["sim_id"] == sim_id]
        return refitting.refit(self.datasets, sim_id, record, run, rows, backend)

    def recompute(
        self,
        dquants: DerivedQuantities | None = None,
        thin_ranks: int | Literal["auto"] | None = None,
        ensure_num_ranks_divisor: int | None = None,
    ) -> Self:
        """Return results with new statistics, from the kept draws.

        Given quantities replace the old ones, apart from the generator's defaults.
        What is not given stays as it was. ``thin_ranks="auto"`` thins further by the ESS.
        """
        parts_of(dquants)
        changes = {} if thin_ranks is None else thinning(thin_ranks, None)
        changes["ensure_num_ranks_divisor"] = ensure_num_ranks_divisor
        changes = {name: value for name, value in changes.items() if value is not None}
        parts = refitting.recompute(self.datasets, self.records, self.runs, dquants, changes)
        if any(run.lost_defaults for run in self._distinct_runs):
            refitting.warn_of_dropped(self.stats, parts[0])
        return type(self)(self.datasets, *parts)

    def save(self, path: str | os.PathLike[str], draws: bool = True) -> None:
        """Write the results, with their draws unless told otherwise, to a file with no code."""
        files.write_results(
            *(Path(path).expanduser(), self.datasets, self.stats, self.array_stats),
            *(self.records, self.runs, self.backend_diagnostics, draws),
        )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backend: Backend | None = None,
        dquants: DerivedQuantities | None = None,
    ) -> Self:
        """Read saved results. `refit` needs `backend`, and `recompute` needs `dquants`.

        Give them here, or to those methods.
        """
        parts_of(dquants)
        backend = None if backend is None else require_backend(backend)
        results = cls(*files.read_results(Path(path).expanduser()))
        for run in results._distinct_runs:
            run.settings = dataclasses.replace(run.settings, backend=backend, dquants=dquants)
            run.lost_dquants &= dquants is None
        return results

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Self:
        positions = select_positions(index, len(self))
        renumbered = np.full(len(self), -1)
        renumbered[positions] = np.arange(len(positions))
        tables = [_renumbered(table, renumbered) for table in (self.stats, self.array_stats)]
        records = [self.records[position] for position in positions.tolist()]
        runs = [self.runs[position] for position in positions.tolist()]
        return type(self)(self.datasets[positions], tables[0], tables[1], records, runs)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    assert_calibrated = assert_calibrated
    empirical_coverage = coverage.empirical_coverage
    log_gamma_history = histories.log_gamma_history
    ks_history = histories.ks_history
    plot_rank_hist = plots.plot_rank_hist
    plot_ecdf = plots.plot_ecdf
    plot_ecdf_diff = plots.plot_ecdf_diff
    plot_log_gamma_history = plots.plot_log_gamma_history
    plot_ks_test_history = plots.plot_ks_test_history
    plot_coverage = plots.plot_coverage
    plot_coverage_diff = plots.plot_coverage_diff
    plot_sim_estimated = plots.plot_sim_estimated
    plot_contraction = plots.plot_contraction
    plot_dependence = plots.plot_dependence
    plot_overview = plots.plot_overview
    plot_trace = plots.plot_trace
    plot_binary_calibration = plots.plot_binary_calibration
    plot_binary_calibration_diff = plots.plot_binary_calibration_diff
    report = write_report

    @cached_property
    def _distinct_runs(self) -> list[Run]:
        return list(dict.fromkeys(self.runs))

    @cached_property
    def _n_draws(self) -> Array:
        return np.array([record.n_draws for record in self.records], int)

    @cached_property
    def _bad_fits(self) -> Array:
        bad: Array = self._judged[0] | (self.default_diagnostics["max_rhat"].to_numpy() > BAD_RHAT)
        return bad

    @cached_property
    def _judged(self) -> tuple[Array, list[Message]]:
        """Which fits fail a check other than that of R-hat, and the findings worth showing."""
        runs, types = self._distinct_runs, dict(diagnostics.DEFAULT_TYPES)
        if all(run.settings.thin_by_ess for run in runs):
            del types["min_ess_to_rank"]
        bad, found = diagnostics.judge(self.default_diagnostics, types)
        messages = [message for message in found if not message.ok]
        if any(record.diagnostics for record in self.records):
            types = {key: kind for run in runs for key, kind in run.diagnostic_types.items()}
            for key in self._backend_columns("n_divergent"):
                types[key] = diagnostics.divergence_check(types.get(key), self._n_draws)
            bad_in_backend, found = diagnostics.judge(self.backend_diagnostics, types)
            bad, messages = bad | bad_in_backend, messages + found
        return bad, messages

    def _backend_columns(self, key: str) -> list[str]:
        """Return the diagnostics with this key, also those of a mixture's models."""
        has_any = any(record.diagnostics for record in self.records)
        table = self.backend_diagnostics if has_any else ()
        return [name for name in table if name.rpartition(".")[2] == key]

    def _unused_data(self) -> tuple[str, ...]:
        """Return the entries that the backend, or each model of a mixture, never reads."""
        unused = [self._names_in(key) for key in self._backend_columns("unused_data")]
        attributes = self.datasets.var_attributes
        names = sorted(set.intersection(*unused)) if unused else ()
        return tuple(name for name in names if HIDDEN not in attributes.get(name, ()))

    def _names_in(self, key: str) -> set[str]:
        """Return the names that any fit lists in a diagnostic."""
        texts = self.backend_diagnostics.get(key, pd.Series()).dropna().unique()
        return {name.strip() for text in texts for name in str(text).split(",")} - {""}

    def _largest(self, key: str) -> Array:
        largest = np.zeros(len(self))
        for name in self._backend_columns(key):
            values = pd.to_numeric(self.backend_diagnostics[name], errors="coerce")
            largest = np.fmax(largest, values.to_numpy(float))
        return largest

    def _record(self, sim_id: int) -> tuple[int, Record, Run]:
        if not -len(self) <= operator.index(sim_id) < len(self):
            raise IndexError(f"sim_id must be from 0 to {len(self) - 1}, not {sim_id}.")
        return int(sim_id) % len(self), self.records[sim_id], self.runs[sim_id]

    def _texts(self, kind: str) -> dict[int, str]:
        get = operator.attrgetter(kind)
        pairs = ((get(record.fit_log), get(record.rank_log)) for record in self.records)
        return {i: "\n".join(filter(None, pair)) for i, pair in enumerate(pairs) if any(pair)}


def bind_results(*parts: Results) -> Results:
    """Join results in the order given, renumbering ``sim_id``.

    Parameters
    ----------
    *parts : Results
        No simulation may occur twice: make further batches with
        ``generate_datasets(..., start=)`` or with another seed.

    Returns
    -------
    Results
    """
    for part in parts:
        if not isinstance(part, Results):
            raise InputError(
                f"bind_results takes Results one by one (or *a_list), not {describe(part)}."
            )
    datasets = bind_datasets(*(part.datasets for part in parts))
    if len({part.index_base for part in parts if len(part)}) > 1:
        raise InputError("The parts differ in index_base, so their labels mean different elements.")
    records = [record for part in parts for record in part.records]
    if len({record.stream for record in records}) < len(records):
        raise InputError(
            "The parts hold equal hand-built datasets that were fitted on the same random stream, "
            "and repeated ranks would fail a correct model. If they are separate simulations, "
            "call bind_datasets before compute_sbc, or give each run its own seed=; "
            "generate_datasets continues a batch with start=."
        )
    offsets = list(itertools.accumulate(map(len, parts), initial=0))[:-1]
    stats = _joined([part.stats for part in parts], offsets)
    if "label" in stats:  # some parts may lack it
        del stats["label"]
    array_stats = _joined([part.array_stats for part in parts], offsets)
    runs = [run for part in parts for run in part.runs]
    return Results(datasets, stats, array_stats, records, runs)


def _joined(tables: list[pd.DataFrame], offsets: list[int]) -> pd.DataFrame:
    joined = pd.concat(tables, ignore_index=True)
    joined["sim_id"] = joined["sim_id"].to_numpy() + np.repeat(offsets, list(map(len, tables)))
    return joined


def _renumbered(table: pd.DataFrame, new_ids: Array) -> pd.DataFrame:
    """Keep and reorder the rows of the simulations whose new ``sim_id`` is not negative."""
    if table.empty:
        return table
    sim_ids = new_ids[table["sim_id"].to_numpy()]
    rows = np.flatnonzero(sim_ids >= 0)
    rows = rows[np.argsort(sim_ids[rows], kind="stable")]
    table = table.take(rows)
    table.index, table["sim_id"] = pd.RangeIndex(len(rows)), sim_ids[rows]
    return table
