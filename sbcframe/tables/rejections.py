"""All the tests of a verdict, sharing one level, and what they reject."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from sbcframe.concepts.schema import array_name
from sbcframe.maths.arrays import Array
from sbcframe.tables import safeguards
from sbcframe.tables.autocorrelation import Mixing, allow_for
from sbcframe.tables.covariates import GivenCovariate
from sbcframe.tables.dependence import Dependence
from sbcframe.tables.movement import assured_movement
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.rank_tests import run_rank_tests
from sbcframe.tables.source import RunContext, choose_rows
from sbcframe.tables.weights import trend_shift

# The shares of the level. Where their tests cannot be made, each variable's own ranks get them.
DEPENDENCE_SHARE, ARRAYS_SHARE = 0.2, 0.08
MISSING_SHARE = 0.01  # of the simulations, which may go unchecked in a pass


class Rejections:
    """The tests of each variable's own ranks, of their dependence on covariates, and of arrays.

    Attributes
    ----------
    own : RankTests
    dependent, arrays : DataFrame
        The other tests, with ``p_adjusted``, and ``failed`` where nothing excuses a rejection.
    own_failed, failed : ndarray
        The variables that fail by their own ranks, and those that fail by these or by dependence.
    movement : ndarray
        How far each variable's chains from the truth have moved, from 0 to 1.
    doubted : ndarray
        Those that are rejected, but perhaps only because of dependent draws or underflow.
    """

    def __init__(
        self,
        ranks: RankTable,
        run: RunContext | None,
        alpha: float,
        sequential: bool,
        covariates: Mapping[str, GivenCovariate] | None = None,
        exclude: Collection[str] = (),
    ) -> None:
        self.ranks, self.rows, self.run, self.alpha = ranks, ranks.rows, run, alpha
        self.sequential, rows = sequential, ranks.rows
        self.knows_ties = rows.has(*safeguards.TIE_COLUMNS)
        self.tied = (ranks.n_sims > 0) & (self.knows_ties and safeguards.always_tied(rows))
        self.tested = (ranks.n_sims > 0) & ~self.tied
        self.mixing, self.underflows = Mixing(rows), safeguards.underflows(rows)
        self._arrays = np.array([array_name(name) for name in rows.names], object)
        self.is_quantity = np.array([self._is_quantity(name) for name in rows.names])
        of_kernel = ~self.is_quantity & bool(run and run.from_truth == "kernel")
        self.movement = assured_movement(rows, self.tied, of_kernel)
        # A truth of exactly 0 is outside the model, also for the quantities that read it.
        excused = self.underflows | (self.is_quantity & self.underflows.any())
        # Chains wander where no chain could start, which bends the ranks of those that did.
        self.often_not_started = bool(run and len(run.not_started) > MISSING_SHARE * run.n_sims)
        excused |= self.often_not_started

        self.dependence = Dependence(rows, self.mixing, run, sequential, covariates, exclude)
        self.dependent = self.dependence.tests(self.tested, DEPENDENCE_SHARE)
        self.arrays = self._test_arrays(excused | self.mixing.has_duplicates)
        self.own_share = 1 - DEPENDENCE_SHARE * (not self.dependent.empty)
        self.own_share -= ARRAYS_SHARE * (not self.arrays.empty)
        self.own = run_rank_tests(
            ranks,
            self.mixing.shift,
            self.tested,
            alpha,
            self.own_share,
            sequential,
            has_fair_mean=not rows.has("unseen_mass"),
        )

        codes = pd.Index(rows.names).get_indexer(self.dependent["variable"])
        is_rejected = self.dependent["p_adjusted"].to_numpy(float) <= alpha
        self.dependent["failed"] = self._survives_weights(codes) & is_rejected & ~excused[codes]
        depends, fails = (
            np.bincount(codes[mask], minlength=len(rows.names)) > 0
            for mask in (is_rejected, self.dependent["failed"].to_numpy(bool))
        )
        self.own_failed: Array = (self.own.p_confirmed <= alpha) & ~excused
        self.failed: Array = self.own_failed | fails
        is_excused = (self.arrays["p_adjusted"].to_numpy(float) <= alpha) & ~self.arrays[
            "failed"
        ].to_numpy(bool)
        shares_error = np.isin(self._arrays, self.arrays["variable"].to_numpy()[is_excused])
        self.doubted: Array = (
            (self.own.p_adjusted <= alpha) | depends | shares_error
        ) & ~self.failed
        self.excused: Array = self.doubted & excused

    def __bool__(self) -> bool:
        return bool(self.failed.any() or self.arrays["failed"].any())

    def _survives_weights(self, codes: Array) -> Array | bool:
        """Mark the dependences too strong for what weighted or resampled draws miss to explain."""
        if not (self.rows.has("unseen_mass") or self.mixing.has_duplicates.any()):
            return True
        p, adjusted = (self.dependent[name].to_numpy(float) for name in ("p_value", "p_adjusted"))
        allowed = 2 * allow_for(p / 2, trend_shift(self.rows)[codes])
        return np.asarray(allowed * (adjusted / p) <= self.alpha)

    def _is_quantity(self, name: str) -> bool:
        return bool(self.run and self.run.variables.isdisjoint((name, array_name(name))))

    def _test_arrays(self, excused: Array) -> pd.DataFrame:
        """Test the statistics of the arrays whose elements are all among the chosen variables."""
        columns = ["variable", "statistic", "diagnosis", "p_value", "p_adjusted", "failed"]
        chosen = self._array_statistics()
        if not chosen or self.run is None:
            return pd.DataFrame(columns=columns)
        ranks = RankTable(choose_rows(self.run.array_stats, (), chosen))
        shift, tested = Mixing(ranks.rows).shift, ranks.n_sims > 0
        # The spread's mean rank is not fair if the draws are dependent.
        tests = run_rank_tests(
            ranks, shift, tested, self.alpha, ARRAYS_SHARE, self.sequential, has_fair_mean=False
        )
        statistics, _, arrays = zip(*(name.partition(" of ") for name in ranks.names), strict=True)
        rejected = tests.p_confirmed <= self.alpha
        failed = rejected & ~np.isin(arrays, self._arrays[excused])
        diagnosis = np.where(rejected, tests.diagnosis, "")
        found = arrays, statistics, diagnosis, tests.p_value, tests.p_confirmed, failed
        return pd.DataFrame(dict(zip(columns, found, strict=True)))

    def _array_statistics(self) -> list[str]:
        if self.run is None or self.run.array_stats.empty:
            return []
        sizes, usable = Counter(self._arrays.tolist()), set(self._arrays[self.tested].tolist())
        return [
            name
            for name in self.run.array_stats["variable"].unique().tolist()
            if (array := name.partition(" of ")[2]) in usable
            and sizes[array] == self.run.array_sizes.get(array)
        ]
