"""Deciding between pass, fail and inconclusive."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, listing, probability
from sbcframe.concepts.schema import array_name
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array
from sbcframe.maths.bands import gamma_threshold
from sbcframe.maths.gamma import log_gamma
from sbcframe.tables import convergence, safeguards
from sbcframe.tables.covariates import GivenCovariate
from sbcframe.tables.explanations import failures
from sbcframe.tables.movement import LEAST_MOVEMENT, MOST_STUCK, stuck_share
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.rejections import MISSING_SHARE, Rejections
from sbcframe.tables.sensitivity import Sensitivity
from sbcframe.tables.source import RunContext, Selection, Source, context_of, stats_of
from sbcframe.tables.verdict import FINDINGS_COLUMNS, TABLE_COLUMNS, Outcome, Verdict
from sbcframe.tables.weights import is_dropped

EARLY_STOP_ALPHA = 0.01

_WAIVERS = ("rhat", "divergences", "missing", "weights")
_MORE_EFFECTIVE_DRAWS = "Take more draws, or use a wider or closer proposal."
_SCOPES = {
    "model": "Chains from the true values checked the model against the simulator, in the mode "
    "that holds the truth. They do not check the sampler's convergence: full SBC does that.",
    "kernel": "Chains from the true values checked the kernel against the simulator, given that "
    "reverse is its reversal. They do not show that it explores the posterior, nor an error along "
    "a combination of variables that it hardly moves: full SBC does that.",
}


def check_calibration(
    x: Source,
    alpha: float = 0.05,
    *,
    sequential: bool = False,
    variables: Selection = None,
    covariates: Mapping[str, GivenCovariate] | None = None,
    exclude: str | Collection[str] = (),
    waive: str | Collection[str] = (),
) -> Verdict:
    """Decide whether the ranks are uniform, whatever the data, over all variables together.

    Parameters
    ----------
    x : Results or DataFrame
        A table needs ``variable``, ``rank`` and ``max_rank``. The safeguards use other columns
        of ``stats``, and the verdict names those that lacked their inputs.
    alpha : float, default 0.05
        A correct backend fails with at most this probability.
    sequential : bool, default False
        Use the anytime-valid tests, which keep `alpha` if you look, add simulations and look
        again. They need more simulations.
    variables : str, regex or list of them, optional
        Judge only these. By default all are judged but the hidden ones.
    covariates : dict, optional
        More numbers to test the ranks against, by name: a function of ``generated``, or one value
        for each ``sim_id``. They must not depend on the true values.
    exclude : str or list of str, optional
        Entries of the data that the fit is not meant to use, such as held-out observations.
    waive : {"rhat", "divergences", "missing", "weights"} or a list of them, optional
        Allow a pass though many fits did not mix, diverged heavily, gave no ranks, or had too few
        effective draws.

    Returns
    -------
    Verdict
    """
    alpha, run, waived = probability("alpha", alpha), context_of(x), _names("waive", waive)
    if not waived <= set(_WAIVERS):
        raise InputError(f"waive must be among {listing(map(repr, _WAIVERS))}, not {waive!r}.")
    if run and stats_of(x, ()).empty:
        headline = f"there are no ranks ({counted(run.n_sims, 'simulation')})."
        table, findings = (
            pd.DataFrame(columns=TABLE_COLUMNS),
            pd.DataFrame(columns=FINDINGS_COLUMNS),
        )
        return Verdict("inconclusive", table, findings, {}, alpha, 1, headline, (), ())
    level, ranks = _test_to_use(run, alpha, sequential), RankTable.of(x, variables)
    found = Rejections(ranks, run, *level, covariates, excluded := _names("exclude", exclude))
    return _Judgement(found, waived, excluded, is_selection=variables is not None).verdict()


def assert_calibrated(x: Source, alpha: float = 0.05, **options: Any) -> None:
    """Raise `AssertionError`, with the verdict, unless `check_calibration` gives a pass."""
    __tracebackhide__ = True
    verdict = check_calibration(x, alpha, **options)
    if not verdict:
        raise AssertionError(str(verdict))


class _Judgement:
    def __init__(
        self, found: Rejections, waived: set[str], excluded: set[str], is_selection: bool
    ) -> None:
        self.found, self.rows, self.run = found, found.rows, found.run
        self.absent = self.run.absent if self.run and not is_selection else ()
        expected = self.run.n_sims if self.run else self.rows.count()
        n_dropped = self.rows.count(is_dropped(self.rows))
        self.dropped_share = float((n_dropped / expected).max())
        self.missing_share = (expected - found.ranks.n_sims - n_dropped) / expected
        self.from_truth = self.run.from_truth if self.run else ""
        self.stuck_share = stuck_share(self.rows)
        self.is_still = found.movement < LEAST_MOVEMENT
        self.in_doubt = found.doubted | self.is_still
        self.fit_problems: list[str] = []
        self.waivers: list[str] = []
        if excluded:
            self.waivers.append(f"The ranks were not tested against {listing(sorted(excluded))}.")
        if self.run and self.run.absent and is_selection:
            self.waivers.append(
                f"Not checked, because the fits lack them: {listing(self.run.absent)}."
            )
        for waiver, culprits, fact, advice in self._fit_problems():
            if waiver in waived:
                self.waivers.append(f"Waived: {fact}")
            else:
                self.in_doubt |= culprits
                way_out = f'To accept that, use check(waive="{waiver}").'
                self.fit_problems.append(" ".join(filter(None, [fact, advice, way_out])))

    def verdict(self) -> Verdict:
        found, notes = self.found, self._notes()
        status: Outcome
        n_sims = self.run.n_sims if self.run else found.ranks.n_sims.max()
        size = counted(int(n_sims), "simulation")
        variables = counted(int(found.tested.sum()), "variable")
        doubts = [*self._excused_rejections(), *self.fit_problems, *self._absent()]
        if self.run and self.run.contradictions:
            status, headline = "fail", f"the model and the simulator disagree ({size})."
            reasons = [
                f"In sim_id {sim_id}, {text}."
                for sim_id, texts in itertools.islice(self.run.contradictions.items(), 3)
                for text in texts
            ]
            self.in_doubt[:] = True
            notes = ["That needs no statistics, so the run stopped there."]
        elif found:
            status, reasons = "fail", failures(found) + doubts
            verb = "is" if found.failed.sum() == 1 else "are"
            headline = f"{found.failed.sum():,} of {variables} {verb} miscalibrated ({size})."
            if not found.failed.any():
                arrays = listing(found.arrays["variable"][found.arrays["failed"]].unique(), 3)
                headline = f"the elements of {arrays} share an error ({size}, {variables})."
        elif reasons := doubts + (self._hardly_moved() or self._blind_spots()):
            status = "inconclusive"
            headline = f"these results ({size}, {variables}) do not settle the question."
        else:
            status, headline = "pass", f"no miscalibration found in {variables} ({size})."
            notes.insert(0, str(Sensitivity(found)))
        outcomes = np.select(
            [found.failed, self.in_doubt, ~found.tested],
            ["fail", "inconclusive", "untested"],
            "pass",
        )
        by_name = dict(zip(self.rows.names, outcomes.tolist(), strict=True))
        return Verdict(
            status=status,
            table=self._table(),
            findings=self._findings(),
            outcomes=by_name,
            alpha=found.alpha,
            own_share=found.own_share,
            headline=headline,
            reasons=tuple(reasons),
            notes=tuple(notes),
        )

    def _table(self) -> pd.DataFrame:
        ranks, own = self.found.ranks, self.found.own
        gamma, threshold = np.full((2, len(ranks.names)), np.nan)
        for members, counts in ranks.counts_by_grid():
            gamma[members] = log_gamma(counts)
            sizes, positions = np.unique(ranks.n_sims[members], return_inverse=True)
            limits = [gamma_threshold(int(n_sims), counts.shape[1] - 1) for n_sims in sizes]
            threshold[members] = np.log(limits)[positions]
        ok = ~(own.p_adjusted <= self.found.alpha)
        columns = ranks.names, ranks.n_sims, gamma, threshold, own.p_value, own.p_adjusted, ok
        table = dict(zip(TABLE_COLUMNS, (*columns, own.diagnosis), strict=True))
        if self.rows.has("label"):
            table["label"] = list(self.rows.labels.values())
        return pd.DataFrame(table)

    def _findings(self) -> pd.DataFrame:
        dependent, arrays = self.found.dependent, self.found.arrays
        none = np.full(len(arrays), "")
        parts = {
            "variable": (dependent["variable"], arrays["variable"]),
            "test": (dependent["shape"], "array " + arrays["statistic"]),
            "covariate": (dependent["covariate"], none),
            "correlation": (dependent["correlation"], np.full(len(arrays), np.nan)),
            "p_value": (dependent["p_value"], arrays["p_value"]),
            "p_adjusted": (dependent["p_adjusted"], arrays["p_adjusted"]),
        }
        table = {name: np.concatenate(pair) for name, pair in parts.items()}
        table |= {name: table[name].astype(float) for name in list(parts)[3:]}
        table["ok"] = ~(table["p_adjusted"] <= self.found.alpha)
        order = np.lexsort([table["p_value"], table["p_adjusted"]])
        return pd.DataFrame({name: table[name][order] for name in FINDINGS_COLUMNS})

    def _fit_problems(self) -> Iterator[tuple[str, Array | bool, str, str]]:
        """Yield each waiver's name, the variables that it concerns, the fact and the advice."""
        rows, run = self.rows, self.run
        n_unmixed, n_fits, culprits = convergence.unmixed(rows, run)
        if n_unmixed > convergence.TOLERATED_SHARE * n_fits:
            worst = convergence.WorstRhat.of(rows)
            detail = f"; {worst}" if culprits.any() else ""
            fact = (
                f"The chains did not mix in {n_unmixed:,} of {counted(n_fits, 'fit')} (R-hat over "
                f"{convergence.BAD_RHAT}{detail}), and then even uniform ranks prove little."
            )
            yield "rhat", culprits, fact, convergence.mixing_advice(rows, worst, run)
        if run and (fact := convergence.divergence_problem(run)):
            yield "divergences", False, fact, "Reparameterise, or take smaller steps."
        if self.dropped_share > MISSING_SHARE:
            yield "weights", True, self._dropped(), _MORE_EFFECTIVE_DRAWS
        if self.found.often_not_started:
            advice = "That is a bug, or else rounding: use double precision or a milder prior."
            yield "missing", True, self._not_started(), advice
        if (gappy := self.missing_share > MISSING_SHARE).any():
            fact = (
                f"Up to {self.missing_share.max():.1%} of the ranks of {self._names(gappy)} are "
                "missing (failed fits or NaN), and those may be the ones that show a fault."
            )
            advice = (
                "If fits fail only on extreme data, the others still hold for the other data: keep "
                "such datasets out with RejectionGenerator, or narrow the prior."
            )
            if self.missing_share.max() > 0.5:
                advice = "See results.errors, and the column has_na of results.stats."
            yield "missing", gappy, fact, advice

    def _not_started(self) -> str:
        assert self.run is not None
        causes = self.run.not_started
        return (
            f"In {len(causes):,} of {counted(self.run.n_sims, 'simulation')} no chain could start, "
            f"most often because {Counter(causes).most_common(1)[0][0]}."
        )

    def _dropped(self) -> str:
        return (
            f"In {self.dropped_share:.1%} of the fits, the weights leave too few effective draws "
            "for a rank. Those fits are unchecked, and wrong weights are often uneven."
        )

    def _excused_rejections(self) -> Iterator[str]:
        found, mixing = self.found, self.found.mixing
        if found.excused.any() and found.often_not_started:
            yield (
                f"The ranks of {self._names(found.excused)} look wrong, but the chains that could "
                "not start could do that."
            )
        elif found.excused.any():
            yield (
                f"The ranks of {self._names(found.excused)} look wrong, but the underflow of "
                f"{self._names(found.underflows)} to 0 could do that. Use a less extreme prior, or "
                "simulate and rank on the log scale."
            )
        if (repeated := found.doubted & ~found.excused & mixing.has_duplicates).any():
            yield (
                f"The ranks of {self._names(repeated)} are not uniform, but duplicates among the "
                f"draws could do that ({self._ess(repeated)}). Resample from more particles, or "
                "return fewer draws than there are distinct ones."
            )
        sticky = found.doubted & ~found.excused & ~mixing.has_duplicates
        if sticky.any() and self.rows.has("unseen_mass"):
            yield (
                f"The ranks of {self._names(sticky)} look wrong, but uneven weights could do that "
                f"({self._ess(sticky)}). {_MORE_EFFECTIVE_DRAWS}"
            )
        elif sticky.any():
            advice = "Run longer chains."
            if self.run is None:
                advice = "Thin more, or run longer chains."
            elif not self.run.thin_by_ess:
                advice = 'Thin by the ESS with results.recompute(thin_ranks="auto").'
            yield (
                f"The ranks of {self._names(sticky)} are not uniform, but autocorrelation alone "
                f"could do that ({self._ess(sticky)}). {advice}"
            )

    def _ess(self, variables: Array) -> str:
        own = variables[self.rows.codes]
        low = own & self.found.mixing.is_low
        ess = pd.Series(self.found.mixing.ess[low if low.any() else own]).median()
        max_rank = pd.Series(self.rows.known("max_rank")[low if low.any() else own]).median()
        share = f" in {counted(int(self.rows.count(low).max()), 'fit')}" if low.any() else ""
        return f"about {ess:.0f} effective draws for max_rank {max_rank:.0f}{share}"

    def _absent(self) -> Iterator[str]:
        if self.absent:
            yield (
                f"Not checked, because the fits lack them: {listing(self.absent)}. Variables match "
                'by name. If that is meant, make them "hidden", or choose with variables=.'
            )

    def _hardly_moved(self) -> list[str]:
        if self.stuck_share > MOST_STUCK and not (self.is_still.any() or self.fit_problems):
            return [
                f"{self.stuck_share:.0%} of the chains never left the true values, so those "
                "simulations are unchecked. A bug that puts the truth far in a tail can do that."
            ]
        if not self.is_still.any():
            return []
        meant = ' If the kernel is not meant to update them, make them "hidden".'
        return [
            f"The chains hardly moved {self._names(self.is_still)} from the true values, or the "
            "simulations are too few to show that they did. Ranks in such chains are uniform, "
            "right or wrong. Raise thin= in FromTruth or KernelCheck, or run more simulations."
            + meant
            * (self.from_truth == "kernel")
        ]

    def _blind_spots(self) -> list[str]:
        found = self.found
        if not found.tested.any():
            return ["No variable has ranks that could show a fault."]
        if self.run and self.run.stopped:
            return [
                "The evidence that stopped the run is not confirmed by this check. If that came "
                'from data that the fit is not meant to use, make them "hidden" and run again.'
            ]
        given = self.run.data.given_truths if self.run else set()
        if (stuck := found.tied & [array_name(name) in given for name in self.rows.names]).any():
            return [
                f"The data repeat the true values of {self._names(stuck)}, and the draws never "
                "leave them, as when a sampler starts there and is stuck. If they are known, "
                'make them "hidden".'
            ]
        if problem := Sensitivity(found).problem():
            return [problem]
        if (same := safeguards.same_exact_posterior(self.rows)).any():
            return [
                f"The posterior of {self._names(same)} is the same for every dataset, as with a "
                "Bayes factor that is always 1. Its ranks are then uniform, right or wrong."
            ]
        if found.knows_ties and not safeguards.responds_to_data(self.rows):
            return [
                "No posterior responds to the data, and a backend that just returns the prior has "
                "uniform ranks too. Add a derived quantity that reads both the variables and the "
                "data, such as the log-likelihood."
            ]
        return []

    def _notes(self) -> list[str]:
        found, run, notes = self.found, self.run, list(self.waivers)
        if self.from_truth:
            notes.append(_SCOPES[self.from_truth])
        if self.rows.has("unseen_mass"):
            ess = self._ess(np.ones(len(self.rows.names), bool))
            notes.append(f"The draws are weighted by log_weight ({ess}).")
            if 0 < self.dropped_share <= MISSING_SHARE:
                notes.append(self._dropped())
        if run and run.not_started and not found.often_not_started:
            notes.append(self._not_started())
        if MISSING_SHARE < self.stuck_share <= MOST_STUCK:
            notes.append(f"{self.stuck_share:.0%} of the chains never left the true values.")
        if run and run.held:
            notes.append(
                "Discrete parameters stayed at their true values, and are untested: "
                f"{listing(run.held)}. The others are checked only given those values, so an error "
                "in their prior may not show."
            )
        if run and run.stopped:
            notes.append(f"The run stopped early, by an anytime-valid test at {found.alpha:g}.")
        if run and run.n_bad_fits:
            notes.append(f"{counted(run.n_bad_fits, 'fit')} had bad diagnostics.")
        if run and run.unused_data:
            notes.append(f"The model never reads these data: {listing(run.unused_data)}.")
        if run and run.data.unread:
            notes.append(
                f"The ranks were not tested against {listing(sorted(run.data.unread), 5)}, which "
                "could not be read as numbers. Describe them with check(covariates=...)."
            )
        if run and run.n_left_out:
            notes.append(
                f"This subset leaves out {counted(run.n_left_out, 'simulation')}. Choosing by "
                "the data keeps the check valid; choosing by true values or ranks does not."
            )
        tied = found.tied & ~self.is_still
        if run and run.held:
            tied &= [array_name(name) not in run.held for name in self.rows.names]
        if tied.any():
            notes.append(
                f"{counted(int(tied.sum()), 'variable')} untested, because the draws always "
                f"tie with the truth, up to rounding: {self._names(tied)}."
            )
        if found.underflows.any() and not found.excused.any():
            notes.append(
                f"Some true values of {self._names(found.underflows)} underflow to 0. They tie "
                "with the draws that are too small to tell from 0."
            )
        if (repeated := found.mixing.has_duplicates & ~found.doubted).any():
            notes.append(
                f"The draws of {self._names(repeated)} are mostly duplicates "
                f"({self._ess(repeated)})."
            )
        return notes + ([] if run else self._bare_table_notes())

    def _bare_table_notes(self) -> list[str]:
        lacking = ["the data, arrays, divergences and left-out simulations (need Results)"]
        if not self.rows.has("ess_bulk", "rhat"):
            lacking.append("autocorrelation and mixing (needs ess_bulk and rhat)")
        if not self.found.knows_ties:
            lacking.append("ties and the estimates (need simulated_value, mean and sd)")
        notes = [f"Not checked on this bare table: {'; '.join(lacking)}."]
        n_sims = self.found.ranks.n_sims.max()
        if self.rows.has("sim_id") and n_sims > self.rows.stats["sim_id"].nunique():
            notes.append(
                "A variable has several rows for one sim_id. The test holds only if they come "
                "from different simulations."
            )
        return notes

    def _names(self, mask: Array) -> str:
        return listing(itertools.compress(self.rows.labels.values(), mask), 5)


def _names(argument: str, given: object) -> set[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument} must be a name or a list of names, not {given!r}.")
    return set(names)


def _test_to_use(run: RunContext | None, alpha: float, sequential: bool) -> tuple[float, bool]:
    """Return the level, and whether to use the anytime-valid tests, after any early looks."""
    if run and run.stopped:
        return min(alpha, EARLY_STOP_ALPHA), True
    if run and run.stop_early and not sequential:
        return (
            (round(alpha - EARLY_STOP_ALPHA, 12), False)
            if alpha > EARLY_STOP_ALPHA
            else (alpha, True)
        )
    return alpha, sequential
