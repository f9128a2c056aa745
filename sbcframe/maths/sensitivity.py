"""How large a fault the uniformity test finds four times in five."""

import functools
import math
from collections.abc import Callable

import numpy as np

from sbcframe.maths.alternatives import bin_probabilities
from sbcframe.maths.scores import score_tests
from sbcframe.maths.uniformity import WEIGHTS

_Z_80 = 0.8416  # the 80% quantile of a standard normal
_LARGEST_SIZE = 12.0


@functools.lru_cache
def detectable_shift(n_sims: int, max_rank: int, level: float) -> float:
    """Return the bias, in posterior sds, that is found with about 80% power; infinity if none."""
    return _detectable("too high", lambda size: (size, 1.0), n_sims, max_rank, level)


@functools.lru_cache
def detectable_scale(n_sims: int, max_rank: int, level: float) -> tuple[float, float]:
    """Return the ratios of posterior sd to the right one that are found with about 80% power.

    The first is below 1, or 0 if there is none. The second is above 1, or infinity.
    """
    narrow = _detectable("too narrow", lambda size: (0.0, math.exp(-size)), n_sims, max_rank, level)
    wide = _detectable("too wide", lambda size: (0.0, math.exp(size)), n_sims, max_rank, level)
    return math.exp(-narrow), math.exp(wide)


def _detectable(
    fault: str,
    shift_and_scale: Callable[[float], tuple[float, float]],
    n_sims: int,
    max_rank: int,
    level: float,
) -> float:
    """Return the size at which the score test for `fault` has 80% power; the others add little."""
    test = score_tests(max_rank)[fault]
    critical = test.critical_sum(n_sims, level * WEIGHTS[fault])
    # Neighbouring ranks with one score need not be told apart.
    edges = np.flatnonzero(np.diff(test.scores, prepend=-1, append=-1))
    scores = test.scores[edges[:-1]]

    def is_found(size: float) -> bool:
        probabilities = bin_probabilities(edges, *shift_and_scale(size))
        mean = probabilities @ scores
        sd = math.sqrt(n_sims * (probabilities @ (scores - mean) ** 2))
        return bool(n_sims * mean - _Z_80 * sd >= critical - 0.5)

    low, high = 1e-4, _LARGEST_SIZE
    if not is_found(high):
        return math.inf
    while high > 1.002 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_found(middle) else (middle, high)
    return high
