"""Weighted draws: their effective number, their summaries, and resampling them.

Resampling no more draws than one over the largest weight repeats none, and amounts to rejection
sampling. Its draws are exact, but for the part of the posterior beyond the heaviest draw.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from sbcframe.maths.arrays import Array
from sbcframe.maths.ranks import keyed_uniforms
from sbcframe.maths.summaries import QUANTILES

_HEAVIEST_TAIL = 0.9
_FEWEST_IN_TAIL = 3
_LEAST_ESS, _MOST_UNSEEN = 10, 0.5


class Weights(NamedTuple):
    """The weights of several fits, with one row or number for each."""

    values: Array  # each row sums to 1
    ess: Array  # Kish's
    unseen: Array  # the estimated posterior mass beyond the heaviest draw, or 1 if the ESS is tiny

    @classmethod
    def of(cls, log_weights: Array) -> Self:
        """Normalise log weights shaped (fits, draws)."""
        logs = log_weights - log_weights.max(axis=1, keepdims=True)
        values = np.exp(logs)
        values /= values.sum(axis=1, keepdims=True)
        ess, rows = 1 / np.square(values).sum(axis=1), np.arange(len(values))
        # Hill's estimate of the Pareto shape k, whose tail has k / (1 - k) times the top weight.
        largest = -np.sort(-logs)
        n_tail = np.minimum(ess / 2, 3 * math.sqrt(logs.shape[1])).astype(int)
        n_tail = np.minimum(n_tail.clip(_FEWEST_IN_TAIL), logs.shape[1] - 1)
        shape = largest.cumsum(axis=1)[rows, n_tail - 1] / n_tail - largest[rows, n_tail]
        shape = np.fmin(shape, _HEAVIEST_TAIL)
        unseen = np.minimum(values.max(axis=1) * shape / (1 - shape), _MOST_UNSEEN)
        return cls(values, ess, np.where(ess < _LEAST_ESS, 1, unseen))

    @property
    def tail_ess(self) -> Array:
        """The number of independent draws that would reach as far into the tails."""
        limit: Array = np.minimum(
            self.ess, 1 / np.maximum(self.unseen, self.values.max(axis=1) / 2)
        )
        return limit

    def resample(self, keys: Array, shuffle: bool) -> Array:
        """Return as many positions as there are draws, by systematic resampling.

        So is every so-many-th of them. Unless they are a chain, the draws need a `shuffle`: nested
        sampling sorts them, and they would cover the posterior too evenly.
        """
        n_draws = self.values.shape[1]
        positions = np.empty(self.values.shape, np.intp)
        for row, uniforms in enumerate(keyed_uniforms(keys[:, None], np.arange(n_draws + 1))):
            order = uniforms[1:].argsort() if shuffle else np.arange(n_draws)
            ends = self.values[row, order].cumsum()
            points = (np.arange(n_draws) + uniforms[0]) / n_draws * ends[-1]
            positions[row] = order[np.searchsorted(ends, points)]
        return positions

    def summarise(self, draws: Array) -> dict[str, Array]:
        """Return the mean, sd and quantiles of finite draws shaped (fits, elements, draws)."""
        weights = self.values[:, None]
        mean = (weights * draws).sum(axis=2)
        variance = (weights * np.square(draws - mean[..., None])).sum(axis=2)
        found = {"mean": mean, "sd": np.sqrt(variance / (1 - 1 / self.ess[:, None]))}
        order = draws.argsort(axis=2)
        ends = np.take_along_axis(np.broadcast_to(weights, draws.shape), order, 2).cumsum(axis=2)
        for name, probability in QUANTILES.items():
            place = np.take_along_axis(order, (ends < probability).sum(axis=2, keepdims=True), 2)
            found[name] = np.take_along_axis(draws, place, 2)[..., 0]
        return found
