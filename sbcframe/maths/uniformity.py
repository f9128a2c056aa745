"""Whether ranks are uniform, whether they are centred, and what their shape says.

Each function takes `counts`, shaped (variables, max_rank + 1): how often each rank occurred.
"""

import functools
import math

import numpy as np

from sbcframe.maths.alternatives import bin_probabilities, coarse_edges
from sbcframe.maths.arrays import Array
from sbcframe.maths.band_coverage import band_coverage, lower_limits
from sbcframe.maths.gamma import log_gamma
from sbcframe.maths.scores import score_tests

# Each test's share of the level. They add up to 1.
WEIGHTS = {"gamma": 0.39, "too high": 0.09, "too low": 0.09, "too narrow": 0.3, "too wide": 0.13}
_SMALLEST_P = 1e-300
_JOINT_GRID = np.sinh(np.linspace(-4, 4, 81)) / 8
_CLEAR_GAIN = 9.0  # in deviance: three standard errors

# Gamma is rounded up to one of these, so that many variables share one exact computation. The
# steps are 6% wherever a p-value can be under about 0.1.
_LOG_GAMMA_GRID = np.concatenate([np.arange(-28, -4, 1 / 16), np.arange(-4, 0, 1 / 4)])


def uniformity_p(counts: Array) -> Array:
    """Return each row's p-value against uniform ranks, valid for any number of discrete ranks.

    It is the weighted Bonferroni combination of the gamma test with one-sided tests of the mean
    and of the variance of the ranks' normal scores.
    """
    n_ranks = counts.shape[1]
    totals = counts.sum(axis=1, dtype=np.int64)
    log_gammas = log_gamma(counts)
    p = np.empty(len(counts))
    for n_sims in np.unique(totals).tolist():
        rows = totals == n_sims
        group = counts[rows].astype(np.int64, copy=False)
        weighted = [
            test.p_values(group @ test.scores, n_sims) / WEIGHTS[fault]
            for fault, test in score_tests(n_ranks - 1).items()
        ]
        weighted.append(_gamma_p(log_gammas[rows], n_sims, n_ranks) / WEIGHTS["gamma"])
        p[rows] = np.min(weighted, axis=0)
    return np.clip(p, _SMALLEST_P, 1)


def _gamma_p(log_gammas: Array, n_sims: int, n_ranks: int) -> Array:
    """Bound the chance that uniform ranks have a gamma this small."""
    # A union bound, over the points of the CDF or over the ordered ranks.
    p: Array = min(n_ranks - 1, n_sims) * np.exp(np.maximum(log_gammas, -700))
    cells = np.searchsorted(_LOG_GAMMA_GRID, log_gammas + 1e-9)
    for cell in np.unique(cells[(cells > 0) & (cells < len(_LOG_GAMMA_GRID))]).tolist():
        rows = cells == cell
        p[rows] = np.minimum(p[rows], _chance_below(_LOG_GAMMA_GRID[cell], n_sims, n_ranks))
    return p


@functools.lru_cache(maxsize=2**14)
def _chance_below(log_value: float, n_sims: int, n_ranks: int) -> float:
    rounding = 1e-12 + 1e-15 * n_ranks
    return 1 - band_coverage(lower_limits(log_value, n_sims, n_ranks)) + rounding


def robust_p(counts: Array) -> Array:
    """Return each row's two-sided p-value against a mean of 1/2 for rank / max_rank.

    This is Gaffke's test for the mean of bounded values, whatever their distribution. Add one rank
    at the end that the ranks lean away from, and weight all by independent exponentials: the
    one-sided p-value is the chance that the weighted mean crosses 1/2. With many ranks it is the
    t-test, and with ranks only at the two ends it is the exact binomial test.
    """
    from scipy.special import ndtr

    n_ranks = counts.shape[1]
    x = np.linspace(-0.5, 0.5, n_ranks)
    leans_high = counts @ (2 * np.arange(n_ranks) - (n_ranks - 1)) > 0
    weights = np.where(leans_high[:, None], counts[:, ::-1], counts).astype(float)
    weights[:, -1] += 1
    leaning = (weights * x).sum(axis=1) < -0.01 * np.sqrt((weights * x * x).sum(axis=1))
    weights = weights[leaning]
    # The saddlepoint approximation, whose error is relative and so stays small far out.
    tilted = _saddlepoint(weights, x)[:, None] * x
    root = np.sqrt(2 * (weights * np.log1p(-tilted)).sum(axis=1))
    score = np.sqrt((weights * (tilted / (1 - tilted)) ** 2).sum(axis=1))
    p = np.ones(len(counts))
    p[leaning] = 2 * ndtr(-root - np.log(score / root) / root)
    return np.clip(p, _SMALLEST_P, 1)


def _saddlepoint(weights: Array, x: Array) -> Array:
    """Solve sum(weights * x / (1 - s x)) = 0 for each row's s, which lies between 0 and 2."""
    s = np.zeros(len(weights))
    active = np.arange(len(weights))
    while active.size:
        # Times (1 - s / 2) the sum is concave, so Newton's steps rise steadily to the root.
        ratio = x / (1 - s[active, None] * x)
        terms = weights[active] * ratio
        value, slope, room = terms.sum(axis=1), (terms * ratio).sum(axis=1), 2 - s[active]
        step = -value * room / (slope * room - value)
        s[active] += step
        active = active[step > 1e-7 * np.minimum(s[active], room) + 1e-14]
    return s


def diagnose(counts: Array) -> list[str]:
    """Name the posterior's fault for rows that are not uniform.

    A pure shift and a pure scale error are each fitted by maximum likelihood. The better one gives
    "too high", "too low", "too narrow" or "too wide". If together they explain under half of the
    deviance from uniform that noise does not, the answer is "other".
    """
    from scipy.special import xlogy

    edges = coarse_edges(counts.shape[1] - 1, 16)
    binned = np.add.reduceat(counts, edges[:-1], axis=1, dtype=float)
    uniform = np.diff(edges) / edges[-1]
    sizes = np.geomspace(1e-3, 8, 80)
    faults: dict[str, tuple[Array | float, Array | float]] = {
        "too high": (sizes, 1.0),
        "too low": (-sizes, 1.0),
        "too narrow": (0.0, np.exp(-sizes)),
        "too wide": (0.0, np.exp(sizes)),
    }
    log_ratios = [np.log(bin_probabilities(edges, *fault) / uniform) for fault in faults.values()]
    gains = np.array([2 * (binned @ log_ratio.T).max(axis=1) for log_ratio in log_ratios])
    explained = gains[:2].max(axis=0) + gains[2:].max(axis=0)
    deviance = 2 * xlogy(binned, binned / np.outer(binned.sum(axis=1), uniform)).sum(axis=1)
    # What noise adds to the rest: the mean of a chi-squared variable, and one standard deviation.
    freedom = max(len(uniform) - 3, 0)
    unexplained = deviance - explained - freedom - math.sqrt(2 * freedom)
    names = np.array(list(faults))[gains.argmax(axis=0)]
    return [str(name) for name in np.where(explained > unexplained, names, "other")]


def second_fault(counts: Array, fault: str) -> str:
    """Name a wrong width beside a shift, or the reverse, if one row clearly has both.

    A shift alone changes the spread of the ranks too, so the two are fitted together.
    """
    edges = coarse_edges(len(counts) - 1, 16)
    shifts, log_scales = np.meshgrid(_JOINT_GRID, _JOINT_GRID, indexing="ij")
    log_chances = np.log(bin_probabilities(edges, shifts, np.exp(log_scales)))
    fit = 2 * log_chances @ np.add.reduceat(counts, edges[:-1])
    best, middle = np.unravel_index(fit.argmax(), fit.shape), len(_JOINT_GRID) // 2
    if fault in ("too high", "too low"):
        alone, other = fit[:, middle], "too wide" if log_scales[best] > 0 else "too narrow"
    else:
        alone, other = fit[middle], "too high" if shifts[best] > 0 else "too low"
    return other if fit.max() > alone.max() + _CLEAR_GAIN else ""
