"""Telling a wrong posterior from ranks that autocorrelation alone has bent."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from sbcframe.arguments import listing
from sbcframe.maths.arrays import Array
from sbcframe.maths.ranks import EXACT_MAX_RANK
from sbcframe.tables.source import Rows

_BULK_ESS_PER_RANK = 0.8
_TAIL_ESS_PER_RANK = 0.5
# Up to this value of autocorrelation * sqrt(simulations) / max_rank, simulated AR(1) chains kept
# the false alarm rate at its level.
_HARMLESS_BEND = 0.06
_ROBUST_SHARE = 0.2

_FEWEST_USEFUL_DRAWS = 10
_UNMIXED_RHAT = 1.5
_NEGLIGIBLE_AUTOCORRELATION = 0.01


def has_low_ess(max_rank: Array, bulk: Array, tail: Array | float) -> Array:
    """Mark the fits whose draws are too autocorrelated for their ranks."""
    return (bulk < _BULK_ESS_PER_RANK * max_rank) | (tail < _TAIL_ESS_PER_RANK * max_rank)


class Mixing:
    """A running account of how autocorrelated the draws behind each variable's ranks are."""

    def __init__(self, n_variables: int) -> None:
        self._n_low, self._n_mixed, self._bend = np.zeros((3, n_variables))

    def add(self, variables: Array, column: Callable[[str], Array]) -> Array:
        """Take in rows of the stats table by column, and mark those whose ESS is too low."""
        max_rank, bulk = column("max_rank"), column("ess_bulk")
        exact = ~np.isnan(column("cdf_low")) & (max_rank == EXACT_MAX_RANK)
        low: Array = has_low_ess(max_rank, bulk, column("ess_tail")) & ~exact
        mixed = exact | (~low & ~np.isnan(bulk))
        bend = np.where(mixed & ~exact, column("thinned_autocorr") / max_rank, 0)
        for total, values in (self._n_low, low), (self._n_mixed, mixed), (self._bend, bend):
            total += np.bincount(variables, np.where(np.isnan(values), 0, values), len(total))
        return low

    @property
    def sticky(self) -> Array:
        """Mark the variables with a low ESS in most fits, or a little dependence that adds up."""
        adds_up = np.abs(self._bend) > _HARMLESS_BEND * np.sqrt(self._n_mixed)
        marked: Array = (self._n_low > self._n_mixed) | adds_up
        return marked

    @property
    def affected(self) -> Array:
        """Mark the variables whose ranks autocorrelation could have bent."""
        marked: Array = self.sticky | (self._n_low > 0)
        return marked

    def second_opinion(self, robust: Array, well_mixed: Array) -> Array:
        """Return p-values that autocorrelation cannot explain, or 0 where it is no concern.

        For a sticky variable only the robust test counts. If a minority of fits have a low ESS,
        that test shares the level with the usual one on the `well_mixed` others.
        """
        shared = np.fmin(robust / _ROBUST_SHARE, well_mixed / (1 - _ROBUST_SHARE))
        return np.where(self.sticky, robust, np.where(self.affected, shared, 0))


def mixing_of(rows: Rows) -> tuple[Mixing, Array]:
    """Return the account of a table, and the mask of its rows whose ESS is too low."""
    mixing, unknown = Mixing(len(rows.names)), np.full(len(rows.codes), np.nan)
    low = mixing.add(rows.codes, lambda name: rows.numbers(name) if rows.has(name) else unknown)
    return mixing, low


def thinning_advice(rows: Rows, doubted: Array, thin_ranks: int | None) -> str:
    """Say how to settle rejections that autocorrelation could explain."""
    names = listing(itertools.compress(rows.labels.values(), doubted), 5)
    rows = rows.take(doubted[rows.codes])
    mixing, low = mixing_of(rows)
    rows = rows.take(low | mixing.sticky[rows.codes])
    columns = ["max_rank", "ess_bulk", "ess_tail", "rhat", "thinned_autocorr"]
    groups = rows.stats.reindex(columns=columns).astype(float).groupby(rows.codes)
    medians = groups.median()
    ess = medians.filter(like="ess_").min(axis=1)
    correlation = np.sin(np.pi / 2 * groups["thinned_autocorr"].mean().abs()).clip(1e-3, 0.99)
    # Twice what the ESS asks, since that leaves some dependence, and short chains overstate it.
    by_ess = 2 * (medians["max_rank"] + 1) / ess
    by_decay = math.log(_NEGLIGIBLE_AUTOCORRELATION) / np.log(correlation)
    factors = pd.concat([by_ess, by_decay], axis=1).max(axis=1).clip(lower=2)
    worst = factors.idxmax()
    problem = (
        f"The ranks of {names} are not uniform, but autocorrelation alone could do that (in "
        f"{rows.count()[worst]:,} of the fits, ESS about {ess[worst]:.0f} for max_rank "
        f"{medians['max_rank'][worst]:.0f})."
    )
    too_few = ess[worst] < _FEWEST_USEFUL_DRAWS or medians["max_rank"][worst] < 4 * factors[worst]
    if too_few or medians["rhat"][worst] > _UNMIXED_RHAT:
        return (
            f"{problem} The chains do not mix in this many draws, so thinning cannot help, "
            "whatever thin_ranks is: run them for longer, change the sampler, or reparameterise."
        )
    if thin_ranks is None:
        return f"{problem} Thin more: multiply thin_ranks by {math.ceil(factors[worst])}."
    advised = math.ceil(thin_ranks * factors[worst])
    return f"{problem} Thin more: results.recompute(thin_ranks={advised})."
