"""Tests on the sum of a score over the ranks, with tails that are exact for discrete ranks."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from sbcframe.maths.arrays import Array

_STEPS_PER_SD = 16  # whole-number scores have an exact null; rounding this finely costs no power
_LOG_NEGLIGIBLE = 35.0


@dataclass(frozen=True)
class LatticeTest:
    """A one-sided test that rejects when the sum of whole-number `scores` over ranks is large."""

    scores: Array
    mass: Array  # the chance of the scores 0, 1, ... if ranks are uniform

    def p_values(self, sums: Array, n_sims: int) -> Array:
        """Bound the chance of such sums or larger; the bound is tight down to about 1e-10."""
        first, tail = self._tail(n_sims)
        p: Array = tail[np.clip(sums - first, 0, len(tail) - 1)]
        far = p < 1e-8
        if far.any():
            p[far] = np.minimum(p[far], self._chernoff(sums[far], n_sims))
        return p

    def critical_sum(self, n_sims: int, level: float) -> float:
        """Return the smallest sum with a p-value of at most `level`, or infinity."""
        first, tail = self._tail(n_sims)
        if tail[-1] <= level:
            return float(first + np.argmax(tail <= level))
        slopes, log_mgf = self._log_mgf()
        needed = ((n_sims * log_mgf - math.log(level)) / slopes).min() + n_sims * self.scores.max()
        return float(needed) if needed <= n_sims * self.scores.max() else math.inf

    def _tail(self, n_sims: int) -> tuple[int, Array]:
        """Return the first sum that is not negligible, and P(sum >= s) from there on."""
        top = len(self.mass) - 1
        # By Bernstein's inequality the sum lies within `reach` of its mean.
        linear = _LOG_NEGLIGIBLE * top / 3
        reach = linear + math.sqrt(linear**2 + 2 * _LOG_NEGLIGIBLE * n_sims * self.scores.var())
        mean = n_sims * self.scores.mean()
        first, last = max(int(mean - reach), 0), min(int(mean + reach) + 1, n_sims * top)
        size = 2 ** (last - first + 1).bit_length()
        spectrum = np.fft.rfft(self.mass, size)
        alive = np.abs(spectrum) > math.exp(-2 * _LOG_NEGLIGIBLE / n_sims)
        spectrum[alive] **= n_sims
        mass = np.roll(np.fft.irfft(spectrum * alive, size), -first)[: last - first + 1]
        rounding = 1e-13 + 2e-15 * n_sims
        return first, np.clip(np.cumsum(mass[::-1])[::-1], 0, 1 - rounding) + rounding

    def _log_mgf(self) -> tuple[Array, Array]:
        """Return slopes t, and log E exp(t (score - top score)) at each."""
        slopes = np.geomspace(1e-3, 1e2, 120) / _STEPS_PER_SD
        gaps = np.arange(1 - len(self.mass), 1)
        return slopes, np.log(np.exp(np.maximum(np.outer(slopes, gaps), -700)) @ self.mass)

    def _chernoff(self, sums: Array, n_sims: int) -> Array:
        slopes, log_mgf = self._log_mgf()
        exponents = n_sims * log_mgf + np.outer(n_sims * self.scores.max() - sums, slopes)
        bound: Array = np.exp(np.maximum(exponents.min(axis=1), -700))
        return bound


@functools.lru_cache(maxsize=64)
def score_tests(max_rank: int) -> dict[str, LatticeTest]:
    """Return the tests of the mean and the variance of normal scores, by the fault each finds."""
    from scipy.special import ndtri

    z = ndtri((np.arange(max_rank + 1) + 0.625) / (max_rank + 1.25))  # expected order statistics
    z = (z - z[::-1]) / 2  # symmetric to the last bit
    faults = {"too high": -z, "too low": z, "too narrow": z * z, "too wide": -z * z}
    return {fault: _on_lattice(scores) for fault, scores in faults.items()}


def _on_lattice(scores: Array) -> LatticeTest:
    spread = scores.std() or 1.0  # with two ranks, the squares are equal
    whole = np.rint((scores - scores.min()) * _STEPS_PER_SD / spread).astype(np.int64)
    return LatticeTest(whole, np.bincount(whole) / len(whole))
