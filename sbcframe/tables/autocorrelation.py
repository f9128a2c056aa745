"""How far dependence between draws can bend the ranks of a correct sampler.

A fit's *bend* bounds the distance of its rank's distribution from uniform, as the root of the
chi-squared divergence. Over n fits it can shift any test's z-value by about ``sqrt(n)`` times that.
"""

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.maths.ranks import EXACT_MAX_RANK
from sbcframe.tables.source import Rows
from sbcframe.tables.weights import unseen_mass

_BULK_ESS_PER_RANK = 0.8
_TAIL_ESS_PER_RANK = 0.5
_ESS_PER_THINNED_DRAW = 2
_PHANTOM_ESS = 3  # what the estimate gives a chain that has not moved far at all

_SLOW_PART = 0.5  # a slow drift that thinning leaves, in units of one over the ESS
_TRUSTED_ESS = 20
_MANY_RANKS = 20
_HARMLESS_SHIFT = 0.1


def has_low_ess(max_rank: Array | int, bulk: Array, tail: Array | float) -> Array:
    """Mark the fits whose draws are too autocorrelated for their ranks."""
    return (bulk < _BULK_ESS_PER_RANK * max_rank) | (tail < _TAIL_ESS_PER_RANK * max_rank)


def spacing_for(ess: Array, n_chains: int, n_draws: int) -> Array:
    """Return the thinning that leaves nearly independent draws, or one from each chain.

    Spacings come from a short ladder, so that few grids of ranks arise. They are odd, since an
    even one makes an antithetic chain sticky.
    """
    n_useful = np.maximum((ess - _PHANTOM_ESS * n_chains) / _ESS_PER_THINNED_DRAW, 1e-3)
    rung = 2 ** (np.ceil(2 * np.log2(n_chains * n_draws / n_useful)) / 2)
    spacing: Array = np.minimum(np.rint(rung).astype(np.int64) | 1, n_draws)
    return spacing


def bend_of_spread(autocorrelation: Array, ess: Array, max_rank: Array) -> Array:
    """Return the bend in the spread of an array, given (fits, elements) of its mixing.

    Dependent draws lie a little closer to their mean than the truth does, in every element alike.
    """
    per_element = 6 * autocorrelation / max_rank[:, None] + _SLOW_PART / ess
    bend: Array = np.nansum(per_element, axis=1) / np.sqrt(2 * ess.shape[1])
    return bend


class Mixing:
    """What a stats table says about the dependence between each variable's ranked draws.

    Attributes
    ----------
    ess : ndarray
        For each row: its draws' effective number, or NaN if it is unknown.
    is_low : ndarray
        For each row: whether that is too low for its ``max_rank``.
    has_duplicates : ndarray
        For each variable: whether its draws repeat a few values, which the truth never equals.
    shift : ndarray
        For each variable: how far all this could shift a test's z-value; 0 if harmlessly.
    """

    def __init__(self, rows: Rows) -> None:
        max_rank, bulk, tail = map(rows.known, ("max_rank", "ess_bulk", "ess_tail"))
        if (bulk < _TRUSTED_ESS).any():
            # Where chains hardly move, the few that seem to have mixed did so by chance.
            usual = rows.medians(bulk)
            bulk = np.where(usual < _TRUSTED_ESS, np.minimum(bulk, usual), bulk)
        from_draws = ~np.isnan(rows.known("rank"))
        from_draws &= np.isnan(rows.known("cdf_low")) | (max_rank != EXACT_MAX_RANK)
        self.is_low, distinct = has_low_ess(max_rank, bulk, tail), rows.known("ess_distinct")
        n_sims = np.maximum(rows.count(from_draws), 1)
        self.has_duplicates = rows.count(~np.isnan(distinct) & ~self.is_low) > n_sims / 2
        distinct = np.where(self.has_duplicates[rows.codes], distinct, np.nan)
        self.is_low = (self.is_low | ~np.isnan(distinct)) & from_draws
        self.ess = np.fmin(bulk, distinct)

        def total(values: Array, mask: Array) -> Array:
            mask = mask & np.isfinite(values)
            return np.bincount(rows.codes[mask], values[mask], len(rows.names)).astype(float)

        worst, n_ranks = np.fmin(self.ess, tail).clip(2), max_rank + 1
        shift = np.sqrt(total(2 * n_ranks * (1 / worst - 1 / n_ranks).clip(0) ** 2, self.is_low))
        bend = np.zeros(len(rows.names))
        if rows.has("thinned_autocorr"):
            mixed = from_draws & ~self.is_low
            # Both are odd functions, so the noise in each fit's estimate cancels over the fits.
            side = np.pi / 2 * rows.known("thinned_autocorr")
            correlation = np.sin(side.clip(-1.35, 1.35))
            excess = np.where(max_rank < _MANY_RANKS, side, correlation / (1 - np.abs(correlation)))
            bend += np.abs(total(4 * excess / (max_rank + 5), mixed))
            # A drift that is too slow for the ESS to measure shows in R-hat.
            drift = np.fmax(1 / worst.clip(6), rows.known("rhat").clip(1, 1.1) ** 2 - 1)
            bend += total(_SLOW_PART * drift, mixed) + np.abs(total(rows.known("bend"), mixed))
        if rows.has("unseen_mass"):  # at worst, all that weighted draws miss lands in one rank
            bend += total(unseen_mass(rows) * np.sqrt(max_rank), from_draws)
        self.shift: Array = (shift + bend / np.sqrt(n_sims) - _HARMLESS_SHIFT).clip(0)


def allow_for(p_values: Array, shift: Array) -> Array:
    """Return the p-values that remain once each z-value is reduced by its shift."""
    from scipy.special import ndtr, ndtri

    return np.where(shift != 0, ndtr(ndtri(p_values) + shift), p_values)
