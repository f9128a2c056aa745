"""Testing each variable's ranks, and correcting for the number of variables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbcframe.maths.arrays import Array
from sbcframe.maths.bands import gamma_threshold
from sbcframe.maths.gamma import log_gamma
from sbcframe.maths.sequential import Evidence
from sbcframe.maths.uniformity import diagnose, robust_p, uniformity_p
from sbcframe.tables.autocorrelation import mixing_of
from sbcframe.tables.rank_table import RankTable
from sbcframe.tables.source import Rows

COLUMNS = (
    *("variable", "n_sims", "log_gamma", "threshold"),
    *("p_value", "p_adjusted", "ok", "diagnosis"),
)


@dataclass(frozen=True)
class RankTests:
    """The verdict's table, and which of its rejections autocorrelation cannot explain."""

    table: pd.DataFrame
    failed: Array


def run_rank_tests(ranks: RankTable, alpha: float, sequential: bool, untested: Array) -> RankTests:
    """Test all variables."""
    grids = list(ranks.counts_by_grid())
    gamma, threshold = np.full((2, len(ranks.names)), np.nan)
    for members, counts in grids:
        gamma[members] = log_gamma(counts)
        sizes, positions = np.unique(ranks.n_sims[members], return_inverse=True)
        limits = [gamma_threshold(int(n_sims), counts.shape[1] - 1) for n_sims in sizes]
        threshold[members] = np.log(limits)[positions]
    p_value = np.where(untested, np.nan, _p_values(ranks, sequential))
    p_adjusted = holm(p_value)
    rejected = p_adjusted <= alpha
    diagnosis = np.full(len(ranks.names), "", object)
    for members, counts in grids:
        if rejected[members].any():
            diagnosis[members[rejected[members]]] = diagnose(counts[rejected[members]])
    columns = ranks.names, ranks.n_sims, gamma, threshold, p_value, p_adjusted, ~rejected
    table = pd.DataFrame(dict(zip(COLUMNS, (*columns, diagnosis.tolist()), strict=True)))
    if ranks.rows.has("label"):
        table["label"] = list(ranks.rows.labels.values())
    if rejected.any():
        suspects = ranks.rows.take(rejected[ranks.rows.codes])
        p_value = np.maximum(p_value, _second_opinion(suspects, sequential))
    return RankTests(table, holm(p_value) <= alpha)


def _p_values(ranks: RankTable, sequential: bool, robust: bool = False) -> Array:
    if sequential:
        evidence = Evidence(len(ranks.names))
        evidence.add(ranks.codes, ranks.given_ranks, ranks.given_max_ranks)
        return evidence.robust_p_values() if robust else evidence.p_values()
    p_values = np.ones(len(ranks.names))
    for members, counts in ranks.counts_by_grid():
        p_values[members] = robust_p(counts) if robust else uniformity_p(counts)
    return p_values


def _second_opinion(rows: Rows, sequential: bool) -> Array:
    mixing, low = mixing_of(rows)
    affected, sticky = mixing.affected[rows.codes], mixing.sticky[rows.codes]
    return mixing.second_opinion(
        _p_values(RankTable(rows.take(affected)), sequential, robust=True),
        _p_values(RankTable(rows.take(affected & ~sticky & ~low)), sequential),
    )


def holm(p_values: Array) -> Array:
    """Adjust p-values by Holm's method. NaNs stay NaN, and count toward the number of tests."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
