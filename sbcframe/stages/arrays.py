"""Ranking statistics of whole arrays, which show a small error that all their elements share.

Each statistic treats the truth and the draws alike, so its rank is uniform however the elements
depend on each other.
"""

import math
from collections.abc import Iterator

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.maths.convergence import convergence
from sbcframe.maths.ranks import rank_among, side_autocorrelation, thinned
from sbcframe.tables.autocorrelation import bend_of_spread

STATISTICS = ("mean", "spread")
COLUMNS = ("rank", "max_rank", "thinned_autocorr", "bend", "ess_bulk")

_RESOLUTION = 0.01  # in sds of a statistic, so that one which is constant but for rounding ties


def array_ranks(
    truth: Array,
    draws: Array,
    spacings: Array,
    mixing: tuple[Array, Array, Array] | None,
    uniforms: Array,
) -> Array:
    """Return `COLUMNS` for each fit and each of `STATISTICS`, for one array.

    `truth` is (fits, elements) and `draws` (fits, elements, chains, draws), of which each fit's
    are thinned by its spacing. `mixing` has the elements' ``thinned_autocorr`` and ESS, and
    the `collective_ess`, unless the draws are independent.
    """
    found = np.zeros((len(COLUMNS), len(truth), len(STATISTICS)))
    for spacing in np.unique(spacings).tolist():
        fits = np.flatnonzero(spacings == spacing)
        own = draws if len(fits) == len(draws) else draws[fits]
        kept = thinned(own.reshape(-1, *draws.shape[2:]), spacing, 1).reshape(*own.shape[:2], -1)
        for column, values in enumerate(_statistics(np.dstack([kept, truth[fits]]))):
            rank = rank_among(values[:, -1], values[:, :-1], uniforms[fits, column])
            found[0, fits, column], found[1, fits, column] = rank, kept.shape[2]
            if mixing:
                found[2, fits, column] = side_autocorrelation(values[:, :-1])
    if mixing:
        found[3, :, 1] = bend_of_spread(*mixing[:2], found[1, :, 1])
    found[4] = mixing[2][:, None] if mixing else np.nan
    return found


def collective_ess(draws: Array) -> Array:
    """Return the smaller bulk ESS of the two statistics, given (fits, elements, chains, draws).

    A slow drift that the elements share can hide in the ESS of each.
    """
    joined = draws.reshape(*draws.shape[:2], -1).copy()
    chains = np.stack(list(_statistics(joined)), axis=1).reshape(-1, *draws.shape[2:])
    smaller: Array = np.fmin.reduce(convergence(chains)[1].reshape(len(draws), -1), axis=1)
    return smaller


def _statistics(values: Array) -> Iterator[Array]:
    """Standardise (fits, elements, values) in place, and yield their sum and sum of squares."""
    with np.errstate(all="ignore"):
        values -= values[..., :1].copy()
        values -= values.mean(axis=2, keepdims=True)
        values /= np.sqrt(np.einsum("fev,fev->fe", values, values) / values.shape[2])[..., None]
    values[~np.isfinite(values).all(axis=2)] = 0
    step = _RESOLUTION * math.sqrt(values.shape[1])
    yield np.rint(values.sum(axis=1) / step)
    yield np.rint(np.einsum("fev,fev->fv", values, values) / step)
