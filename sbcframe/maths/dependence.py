"""Whether ranks are correlated with covariates. For a right posterior they are independent.

Ranks become exactly normal scores, so Pearson's test is exact whatever the covariate. Arrays have
one row per simulation.
"""

from collections.abc import Callable, Iterator

import numpy as np

from sbcframe.maths.arrays import Array

# A covariate counts by the quantiles that it passes, which comes close to its normal scores and is
# indifferent to its scale and its outliers.
_QUANTILES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
_STEP = np.float32(0.28)  # gives the steps a variance near 1
_TAIL_STEP = np.float32(4.6)

_FIRST_EPOCH = 5
_SLOPE_VARIANCE = 0.1  # of the anytime-valid test's prior
_SMALLEST_P = 1e-300
_BLOCK_VALUES = 2**22


def normal_ranks(rank: Array, max_rank: Array, uniforms: Array) -> Array:
    """Spread ranks evenly within their cells, and return their standard normal quantiles."""
    from scipy.special import ndtri

    scores: Array = ndtri(((rank + uniforms) / (max_rank + 1)).clip(1e-15, 1 - 1e-15))
    return scores


def distances(scores: Array) -> Array:
    """Return normal scores that rise with the distance of normal scores from 0."""
    from scipy.special import ndtr, ndtri

    distance: Array = -ndtri((2 * ndtr(-np.abs(scores))).clip(1e-15, 1 - 1e-15))
    return distance


def rising(values: Array, cuts: Array) -> Array:
    """Return weights that rise with the values, and are 0 for NaN."""
    steps = np.zeros(values.shape, np.int8)
    for cut in cuts:
        steps += values > cut
        steps -= values < cut
    return _STEP * steps


def top(values: Array, cuts: Array) -> Array:
    """Return weights for the largest 5% of the values."""
    weights: Array = _TAIL_STEP * (values > cuts[-1])
    return weights


def bottom(values: Array, cuts: Array) -> Array:
    """Return weights for the smallest 5% of the values."""
    weights: Array = _TAIL_STEP * (values < cuts[0])
    return weights


def outlying(values: Array, cuts: Array) -> Array:
    """Return weights that rise with the distance from the median."""
    weights: Array = 2 * np.abs(rising(values, cuts))
    return weights


def weigh(values: Array, shape: Callable[[Array, Array], Array], sequential: bool) -> Array:
    """Turn covariates into weights of some shape, such as `rising`.

    For a `sequential` test, a simulation's weight must not change as more are added. Quantiles
    then come from earlier simulations, and are renewed each time that their number doubles.
    """
    if not sequential:
        return shape(values, _cuts(values))
    weights = np.zeros(values.shape, np.float32)
    start = _FIRST_EPOCH
    while start < len(values):
        weights[start : 2 * start] = shape(values[start : 2 * start], _cuts(values[:start]))
        start *= 2
    return weights


def _cuts(values: Array) -> Array:
    ordered = np.sort(np.ascontiguousarray(values.T))
    counts = np.maximum(len(values) - np.isnan(ordered).sum(axis=1), 1)
    positions = np.rint(_QUANTILES[:, None] * (counts - 1)).astype(np.intp)
    cuts: Array = ordered[np.arange(len(ordered)), positions]
    return cuts


def strongest_correlations(scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return, for each column of `scores`, the column of `weights` that it follows most closely.

    The results are that column's position, the correlation, and the weights' sum of squares.
    """
    unit_scores, unit_weights = _unit(scores)[0], _unit(weights)[0]
    found = [
        (best := np.abs(block).argmax(axis=1), block[np.arange(len(block)), best])
        for block in _products(unit_scores.astype(np.float32), unit_weights)
    ]
    columns = np.concatenate([best for best, _ in found])
    # Once more in double precision, and in a way that no number of threads can change.
    return columns, *paired_correlations(scores, weights[:, columns])


def _products(scores: Array, weights: Array) -> Iterator[Array]:
    step = max(1, _BLOCK_VALUES // weights.shape[1])
    return (
        scores[:, start : start + step].T @ weights for start in range(0, scores.shape[1], step)
    )


def paired_correlations(scores: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's correlation with the same one of `weights`, and their sum of squares."""
    unit_weights, squares = _unit(weights.astype(float))
    return np.einsum("ij,ij->j", _unit(scores)[0], unit_weights), squares


def _unit(columns: Array) -> tuple[Array, Array]:
    """Centre columns and scale them to length 1, or 0 if constant. Also return their squares."""
    centred = columns - columns[:1]  # so that a constant becomes exactly 0
    centred -= centred.mean(axis=0)
    squares = np.einsum("ij,ij->j", centred, centred)
    centred /= np.sqrt(np.where(squares > 0, squares, 1))
    return centred, squares


def correlation_p(correlation: Array, squares: Array, n_sims: int, sequential: bool) -> Array:
    """Return two-sided p-values: Pearson's, or anytime-valid ones.

    The latter are one over the Bayes factor for a normal prior on the slope in units of the
    residual sd, with the invariant prior on the rest. That factor is a martingale under the null.
    """
    from scipy.special import betainc

    explained = np.minimum(correlation**2, 1)
    if n_sims < 3:
        return np.ones(len(explained))
    if sequential:
        gain = _SLOPE_VARIANCE * squares
        log_p = (np.log1p(gain) + (n_sims - 1) * np.log1p(-explained * gain / (1 + gain))) / 2
        p: Array = np.exp(np.maximum(log_p, -700))
    else:
        p = betainc((n_sims - 2) / 2, 0.5, 1 - explained)
    return np.clip(p, _SMALLEST_P, 1)


def detectable_correlation(n_sims: int, level: float) -> float:
    """Return the correlation with a normal covariate that is found with about 80% power."""
    from scipy.special import ndtri

    efficiency = 0.96  # of the steps in the weights
    fisher_z = (ndtri(0.8) - ndtri(level / 2)) / np.sqrt(max(n_sims - 3, 1e-9))
    return min(float(np.tanh(fisher_z)) / efficiency, 1.0)
