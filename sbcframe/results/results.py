"""The object that `compute_sbc` returns."""

import dataclasses
import itertools
import operator
import os
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sbcframe import plots
from sbcframe.arguments import describe
from sbcframe.concepts.backend import Backend, require_backend
from sbcframe.concepts.datasets import Datasets, bind_datasets, select_positions
from sbcframe.concepts.derived import DerivedQuantities, parts_of
from sbcframe.concepts.draws import Draws
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.report import write_report
from sbcframe.results import files, refitting
from sbcframe.results.run import Run, provenance
from sbcframe.results.summary import Summary, absent_variables, log_messages, run_messages
from sbcframe.stages.record import Record
from sbcframe.tables import coverage, diagnostics, histories
from sbcframe.tables.check import assert_calibrated, check_calibration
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
        self, datasets: Datasets, stats: pd.DataFrame, records: list[Record], runs: list[Run]
    ) -> None:
        self.datasets, self.stats = datasets, stats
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
        return RunContext(
            n_sims=len(self),
            n_left_out=sum(sizes[identity] - n for identity, n in present.items()),
            n_bad_fits=int(self._judged[0].sum()),
            thin_ranks=max((run.settings.thin_ranks for run in self._distinct_runs), default=1),
            stop_early=any(run.settings.stop_early for run in self._distinct_runs),
            absent=absent_variables(self.datasets, self.stats, self.index_base),
            stopped=any(run.stopped for run in self._distinct_runs),
        )

    def check(self, alpha: float = 0.05, **options: Any) -> Verdict:
        """Return the verdict. See `check_calibration`, which also lists the options."""
        return check_calibration(self, alpha, **options)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the verdict, then the diagnostics with advice."""
        messages = (
            *run_messages(self.records, self._distinct_runs),
            *map(Message, self.datasets.notes),
            *log_messages(self.errors, self.warnings),
            *self._judged[1],
        )
        return Summary(self.check(alpha), messages)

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

        Nothing is captured or caught, so a debugger works.
        """
        return refitting.refit(self.datasets, *self._record(sim_id), backend)

    def recompute(
        self,
        dquants: DerivedQuantities | None = None,
        thin_ranks: int | None = None,
        ensure_num_ranks_divisor: int | None = None,
    ) -> Self:
        """Return results with new statistics, from the kept draws.

        Given quantities replace the old ones, apart from the generator's defaults.
        What is not given stays as it was.
        """
        parts_of(dquants)
        rule = {"thin_ranks": thin_ranks, "ensure_num_ranks_divisor": ensure_num_ranks_divisor}
        changes = {name: value for name, value in rule.items() if value is not None}
        stats, records, runs = refitting.recompute(
            self.datasets, self.records, self.runs, dquants, changes
        )
        if any(run.lost_defaults for run in self._distinct_runs):
            refitting.warn_of_dropped(self.stats, stats)
        return type(self)(self.datasets, stats, records, runs)

    def save(self, path: str | os.PathLike[str], draws: bool = True) -> None:
        """Write the results, with their draws unless told otherwise, to a file with no code."""
        files.write_results(
            *(Path(path).expanduser(), self.datasets, self.stats, self.records, self.runs),
            *(self.backend_diagnostics, draws),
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
        sim_ids = renumbered[self.stats["sim_id"].to_numpy()]
        rows = np.flatnonzero(sim_ids >= 0)
        rows = rows[np.argsort(sim_ids[rows], kind="stable")]
        stats = self.stats.take(rows).reset_index(drop=True)
        stats["sim_id"] = sim_ids[rows]
        records = [self.records[position] for position in positions.tolist()]
        runs = [self.runs[position] for position in positions.tolist()]
        return type(self)(self.datasets[positions], stats, records, runs)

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
    plot_overview = plots.plot_overview
    plot_trace = plots.plot_trace
    plot_binary_calibration = plots.plot_binary_calibration
    plot_binary_calibration_diff = plots.plot_binary_calibration_diff
    report = write_report

    @cached_property
    def _distinct_runs(self) -> list[Run]:
        return list(dict.fromkeys(self.runs))

    @cached_property
    def _judged(self) -> tuple[Array, list[Message]]:
        """Which fits have bad diagnostics, and the findings worth showing."""
        bad, found = diagnostics.judge(self.default_diagnostics, diagnostics.DEFAULT_TYPES)
        messages = [message for message in found if not message.ok]
        if not messages and not all(run.settings.iid_draws for run in self._distinct_runs):
            messages = [Message("R-hat and ESS are fine in every fit.")]
        types = {
            key: kind for run in self._distinct_runs for key, kind in run.diagnostic_types.items()
        }
        if any(record.diagnostics for record in self.records):
            for key in self.backend_diagnostics.filter(regex=r"(^|\.)n_divergent$"):
                types.setdefault(key, diagnostics.DIVERGENCES)
            bad_in_backend, found = diagnostics.judge(self.backend_diagnostics, types)
            bad, messages = bad | bad_in_backend, messages + found
        return bad, messages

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
    offsets = itertools.accumulate(map(len, parts), initial=0)
    tables = [
        part.stats.assign(sim_id=part.stats["sim_id"] + offset)
        for part, offset in zip(parts, offsets, strict=False)
    ]
    stats = pd.concat(tables, ignore_index=True)
    if "label" in stats:  # some parts may lack it
        del stats["label"]
    return Results(datasets, stats, records, [run for part in parts for run in part.runs])
