"""Testing each variable's ranks, and correcting for the number of variables."""

from dataclasses import dataclass

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.maths.sequential import Evidence
from sbcframe.maths.uniformity import diagnose, robust_p, uniformity_p
from sbcframe.tables.autocorrelation import allow_for
from sbcframe.tables.rank_table import RankTable

_ROBUST_SHARE = 0.2


@dataclass(frozen=True)
class RankTests:
    """The tests of each variable's ranks. Adjusted p-values are compared with the whole level."""

    p_value: Array
    p_adjusted: Array
    p_confirmed: Array  # adjusted too, and beyond what dependence between draws can explain
    diagnosis: list[str]  # where the ranks are rejected: the main fault


def run_rank_tests(
    ranks: RankTable,
    shift: Array,
    tested: Array,
    alpha: float,
    share: float,
    sequential: bool,
    has_fair_mean: bool = True,
) -> RankTests:
    """Test the variables with a `share` of the level. `shift` is that of their `Mixing`."""
    p_value = np.where(tested, _p_values(ranks, sequential), np.nan)
    p_adjusted = np.minimum(holm(p_value) / share, 1)
    rejected = p_adjusted <= alpha
    faults = np.full(len(ranks.names), "", object)
    for members, counts in ranks.counts_by_grid() if rejected.any() else ():
        if rejected[members].any():
            faults[members[rejected[members]]] = diagnose(counts[rejected[members]])
    allowed = allow_for(p_value, shift)
    if (doubted := rejected & (shift > 0)).any() and has_fair_mean:
        # Dependence leaves the mean rank alone, so a test of that may confirm a rejection too.
        robust = _p_values(RankTable(ranks.rows.take(doubted[ranks.rows.codes])), sequential, True)
        either = np.fmax(p_value, np.fmin(allowed / (1 - _ROBUST_SHARE), robust / _ROBUST_SHARE))
        allowed = np.where(doubted, either, allowed)
    return RankTests(p_value, p_adjusted, np.minimum(holm(allowed) / share, 1), faults.tolist())


def _p_values(ranks: RankTable, sequential: bool, robust: bool = False) -> Array:
    if sequential:
        evidence = Evidence(len(ranks.names))
        evidence.add(ranks.codes, ranks.given_ranks, ranks.given_max_ranks)
        return evidence.robust_p_values() if robust else evidence.p_values()
    p_values = np.ones(len(ranks.names))
    for members, counts in ranks.counts_by_grid():
        p_values[members] = robust_p(counts) if robust else uniformity_p(counts)
    return p_values


def holm(p_values: Array) -> Array:
    """Adjust p-values by Holm's method. NaNs stay NaN, and count toward the number of tests."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
