"""What a stats table shows beside its ranks: ties, underflow, and the response to the data."""

import numpy as np
import pandas as pd

from sbcframe.concepts.schema import NEG_LOG_DENSITY
from sbcframe.maths.arrays import Array
from sbcframe.maths.rounding import is_underflow
from sbcframe.tables.source import CDF_COLUMNS, Rows

TIE_COLUMNS = ("simulated_value", "mean", "sd")

_RESPONSE_LEVEL = 0.001
_RESPONSE_ERRORS = 2.5
_TRUSTED_ESS = 20
_TINY = 1e-10
_CLEAR_Z = 3


def is_tied(truth: Array, mean: Array, sd: Array) -> Array:
    """Mark the rows whose draws all equal the truth."""
    marked: Array = ~(sd > 0) & ((truth == mean) | (np.isnan(truth) & np.isnan(mean)))
    return marked


def always_tied(rows: Rows) -> Array:
    """Mark the variables whose draws all equal the truth in every simulation."""
    marked: Array = rows.count(~is_tied(*map(rows.numbers, TIE_COLUMNS))) == 0
    return marked


def responds_to_data(rows: Rows) -> bool:
    """Tell whether any variable or quantity has a posterior that depends on the simulation.

    A quantity that varies over draws and reads the data does, even if the fit ignores the data.
    """
    truth, mean, sd = map(rows.numbers, TIE_COLUMNS)
    # What is fixed by the data alone, such as mean(y), ties with the truth and tests nothing.
    usable = np.isfinite(truth) & np.isfinite(mean) & (rows.count(sd > 0) > 0)[rows.codes]
    # An approximation's log density may have a constant that depends on the data.
    usable &= np.array([name != NEG_LOG_DENSITY for name in rows.names])[rows.codes]
    if not usable.any():
        return False
    # Nearly always the first few variables settle it, which spares large tables the full work.
    for chosen in (usable & (rows.codes < rows.codes[usable].min() + 8), usable):
        part = rows.take(chosen)
        if _means_spread(part) or _follows_truth(part):
            return True
    return False


def _means_spread(rows: Rows) -> bool:
    """Tell whether posterior means differ by more than their Monte Carlo error."""
    mean, sd = rows.numbers("mean"), rows.numbers("sd")
    ess = rows.numbers("ess_bulk" if rows.has("ess_bulk") else "max_rank")
    centre = rows.medians(mean)
    # Under a heavy tail, a fit that missed the rare large draws has far too small an sd.
    error = np.maximum(sd, rows.medians(sd)) / np.sqrt(ess)
    far = np.abs(mean - centre) > _RESPONSE_ERRORS * error
    n_far = rows.count(far & (sd > 0) & (ess >= _TRUSTED_ESS))
    return bool(((n_far >= 5) & (n_far > rows.count() / 3)).any())


def _follows_truth(rows: Rows) -> bool:
    """Tell whether the posterior's centre or width is correlated with the truth's."""
    from scipy.special import ndtri

    truth, mean, sd = map(rows.numbers, TIE_COLUMNS)
    centre = rows.medians(truth)
    pairs = pd.DataFrame({"a": truth, "b": mean, "c": np.abs(truth - centre), "d": sd})
    limit = -ndtri(_RESPONSE_LEVEL / (2 * len(np.unique(rows.codes))))
    return bool((_rank_correlation_z(rows, pairs) > limit).any())


def _rank_correlation_z(rows: Rows, pairs: pd.DataFrame) -> Array:
    """Return Spearman's z for each successive pair of columns, and each variable."""
    ranked = pairs.groupby(rows.codes).rank().to_numpy() - (rows.count()[rows.codes, None] + 1) / 2
    found = []
    for x, y in np.nan_to_num(ranked.T).reshape(pairs.shape[1] // 2, 2, -1):
        xy, xx, yy = (np.bincount(rows.codes, p, len(rows.names)) for p in (x * y, x * x, y * y))
        found.append(xy * np.sqrt((rows.count() - 1).clip(0) / np.maximum(xx * yy, 1e-300)))
    return np.array(found)


def same_exact_posterior(rows: Rows) -> Array:
    """Mark the discrete variables whose exact posterior is the same for every dataset."""
    if not rows.has("simulated_value", *CDF_COLUMNS):
        return np.zeros(len(rows.names), bool)
    truth, low, high = map(rows.numbers, ("simulated_value", *CDF_COLUMNS))
    table = pd.DataFrame({"code": rows.codes, "truth": truth, "mass": high - low}).dropna()
    masses = table.groupby(["code", "truth"])["mass"].agg(["min", "max", "size"])
    # One posterior gives each value one probability, and those add up to at most 1.
    total = masses.assign(n_values=1).groupby("code").sum()
    same = (total["max"] - total["min"] < 1e-9) & total["max"].between(1e-9, 1 + 1e-9)
    same &= (total["n_values"] > 1) & (total["n_values"] < total["size"] / 2)
    return np.isin(np.arange(len(rows.names)), same.index[same])


def underflows(rows: Rows) -> Array:
    """Mark the variables whose true values are sometimes tiny, and sometimes too small to hold."""
    truth = np.abs(rows.known("simulated_value"))
    is_zero = is_underflow(truth)
    if not is_zero.any():
        return np.zeros(len(rows.names), bool)
    largest = np.zeros(len(rows.names))
    np.fmax.at(largest, rows.codes, truth)
    is_tiny = ~is_zero & (truth < _TINY * largest[rows.codes])
    marked: Array = (rows.count(is_zero) > 0) & (rows.count(is_tiny) > 0)
    return marked


def falls_as_truth_rises(rows: Rows) -> Array:
    """Mark the variables whose estimates clearly fall as their true values rise."""
    pairs = pd.DataFrame({"truth": rows.known("simulated_value"), "mean": rows.known("mean")})
    marked: Array = _rank_correlation_z(rows, pairs)[0] < -_CLEAR_Z
    return marked
