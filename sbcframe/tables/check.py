"""Deciding between pass, fail and inconclusive."""

import itertools

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, listing, probability
from sbcframe.maths.arrays import Array
from sbcframe.maths.sensitivity import detectable_scale, detectable_shift
from sbcframe.tables import safeguards
from sbcframe.tables.autocorrelation import thinning_advice
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.rank_tests import COLUMNS, run_rank_tests
from sbcframe.tables.source import RunContext, Selection, Source, context_of, stats_of
from sbcframe.tables.verdict import Status, Verdict

EARLY_STOP_ALPHA = 0.01

_MISSING_SHARE = 0.01
_GROSS_SHIFT = 1.0  # in posterior standard deviations
_SEQUENTIAL_COST = 30  # the anytime-valid test is about as sensitive as the other at level / 30
_LISTED_FAILURES = 8

_MEANINGS = {
    "too narrow": "the posterior is too narrow",
    "too wide": "the posterior is too wide",
    "too high": "the posterior is too high",
    "too low": "the posterior is too low",
    "other": "the ranks are not uniform, in a way that no shift or width explains",
}


def check_calibration(
    x: Source, alpha: float = 0.05, *, sequential: bool = False, variables: Selection = None
) -> Verdict:
    """Decide whether the ranks are uniform, over all variables together.

    Parameters
    ----------
    x : Results or DataFrame
        A table needs ``variable``, ``rank`` and ``max_rank``. The safeguards use other columns
        of ``stats``, and the verdict names those that lacked their inputs.
    alpha : float, default 0.05
        A correct backend fails with at most this probability.
    sequential : bool, default False
        Use the anytime-valid test, which keeps `alpha` if you look, add simulations and look
        again. It needs more simulations.
    variables : str, regex or list of them, optional
        Judge only these. By default all are judged but the hidden ones.

    Returns
    -------
    Verdict
    """
    alpha, run = probability("alpha", alpha), context_of(x)
    if run and stats_of(x, ()).empty:
        headline = f"there are no ranks ({counted(run.n_sims, 'simulation')})."
        return Verdict("inconclusive", pd.DataFrame(columns=COLUMNS), {}, alpha, headline, (), ())
    return _Judgement(RankTable.of(x, variables), run, alpha, sequential).verdict()


def assert_calibrated(
    x: Source, alpha: float = 0.05, *, sequential: bool = False, variables: Selection = None
) -> None:
    """Raise `AssertionError`, with the verdict, unless `check_calibration` gives a pass."""
    __tracebackhide__ = True
    verdict = check_calibration(x, alpha, sequential=sequential, variables=variables)
    if not verdict:
        raise AssertionError(str(verdict))


class _Judgement:
    def __init__(
        self, ranks: RankTable, run: RunContext | None, alpha: float, sequential: bool
    ) -> None:
        self.ranks, self.rows, self.run = ranks, ranks.rows, run
        self.alpha, self.sequential = _test_to_use(run, alpha, sequential)
        nobody = np.zeros(len(ranks.names), bool)
        self.knows_ties = self.rows.has(*safeguards.TIE_COLUMNS)
        ranked = ranks.n_sims > 0
        self.tied = safeguards.always_tied(self.rows) & ranked if self.knows_ties else nobody
        self.tested = ranked & ~self.tied
        tests = run_rank_tests(ranks, self.alpha, self.sequential, ~self.tested)
        self.table, self.failed = tests.table, tests.failed
        self.doubted = ~self.table["ok"].to_numpy() & ~self.failed
        expected = run.n_sims if run else self.rows.count()
        self.missing_share = (expected - ranks.n_sims) / expected
        self.gappy = self.missing_share > _MISSING_SHARE

    def verdict(self) -> Verdict:
        status: Status
        n_sims = self.run.n_sims if self.run else self.ranks.n_sims.max()
        size = counted(int(n_sims), "simulation")
        variables = counted(int(self.tested.sum()), "variable")
        notes = self._notes()
        if self.failed.any():
            status, reasons = "fail", self._failures() + self._rank_doubts()
            verb = "is" if self.failed.sum() == 1 else "are"
            headline = f"{self.failed.sum():,} of {variables} {verb} miscalibrated ({size})."
        elif reasons := self._rank_doubts() + self._blind_spots():
            status = "inconclusive"
            headline = f"these results ({size}, {variables}) do not settle the question."
        else:
            status, headline = "pass", f"no miscalibration found in {variables} ({size})."
            notes.insert(0, self._sensitivity())
        outcomes = np.select(
            [self.failed, self.doubted | self.gappy, ~self.tested],
            ["fail", "inconclusive", "untested"],
            "pass",
        )
        by_name = dict(zip(self.ranks.names, outcomes.tolist(), strict=True))
        return Verdict(
            status, self.table, by_name, self.alpha, headline, tuple(reasons), tuple(notes)
        )

    def _failures(self) -> list[str]:
        worst = self.table[self.failed].sort_values(["p_value", "log_gamma"], kind="stable")
        labels = self.rows.labels
        lines = [
            f"{labels[row.variable]}: {_MEANINGS[row.diagnosis]} "
            f"(adjusted p {p_text(row.p_adjusted)})."
            for row in worst.head(_LISTED_FAILURES).itertuples()
        ]
        if len(worst) > _LISTED_FAILURES:
            lines.append(f"And {len(worst) - _LISTED_FAILURES:,} more: see the verdict's table.")
        return lines

    def _rank_doubts(self) -> list[str]:
        doubts = []
        if self.doubted.any():
            thin_ranks = self.run.thin_ranks if self.run else None
            doubts.append(thinning_advice(self.rows, self.doubted, thin_ranks))
        if self.gappy.any():
            doubts.append(
                f"Up to {self.missing_share.max():.1%} of the ranks of {self._names(self.gappy)} "
                "are missing (failed fits or NaN), and those may be the ones that show a fault."
            )
        return doubts

    def _blind_spots(self) -> list[str]:
        if not self.tested.any():
            return ["No variable has ranks that could show a fault."]
        if self.run and self.run.stopped:
            return ["The run was stopped early, on evidence that this check does not confirm."]
        n_sims, max_rank, level = self._weakest_test()
        if detectable_shift(n_sims, max_rank, level) > _GROSS_SHIFT:
            return [
                f"Too few simulations: with {n_sims:,} (max_rank {max_rank:,}), even a bias of a "
                "whole posterior sd could go unseen. Run more."
            ]
        if self.knows_ties and not safeguards.responds_to_data(self.rows):
            return [
                "No posterior responds to the data, and a backend that just returns the prior has "
                "uniform ranks too. Add a derived quantity that reads both the variables and the "
                "data, such as the log-likelihood."
            ]
        return []

    def _weakest_test(self) -> tuple[int, int, float]:
        level = self.alpha / len(self.ranks.names) / (_SEQUENTIAL_COST if self.sequential else 1)
        n_sims, max_ranks = self.ranks.n_sims[self.tested], self.ranks.max_ranks[self.tested]
        return int(n_sims.min()), int(max_ranks.min()), level

    def _sensitivity(self) -> str:
        test = self._weakest_test()
        low, high = detectable_scale(*test)
        widths = f"{low:.2f} to {high:.2f}" if np.isfinite(high) else f"over {low:.2f}"
        return (
            f"The run could have missed a bias under {detectable_shift(*test):.2g} posterior sd, "
            f"or a posterior sd {widths} times the right one."
        )

    def _notes(self) -> list[str]:
        notes = []
        if self.run and self.run.stopped:
            notes.append(f"The run stopped early, by an anytime-valid test at {self.alpha:g}.")
        if self.run and self.run.n_bad_fits:
            notes.append(f"{counted(self.run.n_bad_fits, 'fit')} had bad diagnostics.")
        if self.run and self.run.n_left_out:
            notes.append(
                f"This subset leaves out {counted(self.run.n_left_out, 'simulation')}. Choosing by "
                "the data keeps the check valid; choosing by true values or ranks does not."
            )
        if self.run and self.run.absent:
            notes.append(
                f"Not checked, because the fits lack them: {listing(self.run.absent)}. "
                "Variables match by name."
            )
        if self.tied.any():
            notes.append(
                f"{counted(int(self.tied.sum()), 'variable')} untested, because the draws always "
                f"tie with the truth: {self._names(self.tied)}."
            )
        return notes + ([] if self.run else self._bare_table_notes())

    def _bare_table_notes(self) -> list[str]:
        lacking = ["failed fits, diagnostics and left-out simulations (need Results)"]
        if not self.rows.has("ess_bulk"):
            lacking.append("autocorrelation (needs ess_bulk)")
        if not self.knows_ties:
            lacking.append("ties and response to the data (need simulated_value, mean and sd)")
        notes = [f"Safeguards not applied to this bare table: {'; '.join(lacking)}."]
        if (
            self.rows.has("sim_id")
            and self.ranks.n_sims.max() > self.rows.stats["sim_id"].nunique()
        ):
            notes.append(
                "A variable has several rows for one sim_id. The test holds only if they come "
                "from different simulations."
            )
        return notes

    def _names(self, mask: Array) -> str:
        return listing(itertools.compress(self.rows.labels.values(), mask), 5)


def _test_to_use(run: RunContext | None, alpha: float, sequential: bool) -> tuple[float, bool]:
    """Return the level, and whether to use the anytime-valid test, after any early looks."""
    if run and run.stopped:
        return min(alpha, EARLY_STOP_ALPHA), True
    if run and run.stop_early and not sequential:
        return (
            (round(alpha - EARLY_STOP_ALPHA, 12), False)
            if alpha > EARLY_STOP_ALPHA
            else (alpha, True)
        )
    return alpha, sequential


def p_text(p_value: float) -> str:
    """Write a p-value with its relation, such as "= 0.003"."""
    return "< 1e-12" if p_value < 1e-12 else f"= {p_value:.2g}"
