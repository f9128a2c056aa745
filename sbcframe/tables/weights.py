"""What a stats table says about weighted draws, which miss a little of each posterior."""

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.tables.source import Rows

_SCORE_ERROR = 2  # how far an unseen truth moves the normal score of its rank


def is_dropped(rows: Rows) -> Array:
    """Mark the rows that have too few effective draws for a rank."""
    marked: Array = rows.known("unseen_mass") == 1
    return marked


def unseen_mass(rows: Rows) -> Array:
    """Return the mass that each ranked fit may miss, and 0 for the other rows.

    A fit that met no heavy draw seems to miss the least, and in fact misses the most. So none
    counts for less than the upper quartile of all the fits.
    """
    own = rows.known("unseen_mass")
    is_known = ~np.isnan(own)
    usual = np.quantile(own[is_known], 0.75) if is_known.any() else 0
    return np.where(is_known & ~np.isnan(rows.known("rank")), np.maximum(own, usual), 0)


def trend_shift(rows: Rows) -> Array:
    """Return how far the unseen mass could shift each variable's z-value against a covariate.

    Draws that repeat a few particles were weighted once, and miss about one particle's share.
    """
    unseen = np.fmax(unseen_mass(rows), 1 / rows.known("ess_distinct"))
    return _SCORE_ERROR * np.sqrt(np.bincount(rows.codes, unseen**2, len(rows.names)))
