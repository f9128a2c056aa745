"""Recognising the simulations that a quantity was trained on, by their content."""

from collections.abc import Sequence

import numpy as np
import xxhash

from sbcframe.maths.arrays import Array

_ENOUGH_VALUES = 3  # continuous ones, for a chance match to be negligible in float32 too
_DISTINCT_SHARE = 0.99
_KEPT_FRACTIONS = 8
_ENOUGH_CHANGES = 20  # between successive draws, for a chance match to be negligible


class TrainingSet:
    """Knows a simulation by as little of it as a new one would not repeat by chance.

    That is its true values; with under three continuous ones, its data too; and if all of those
    take few values, its draws too.

    Attributes
    ----------
    needs_draws : bool
        Whether a simulation is recognised only with the draws that it had in training.
    """

    def __init__(self, truths: Array, data: Sequence[Sequence[Array]]) -> None:
        n_continuous = sum(_are_distinct(c.tolist()) and (c != c.round()).any() for c in truths.T)
        self._needs_data = n_continuous < _ENOUGH_VALUES
        # If half of the data tell these simulations apart, all of them will tell new ones apart.
        self.needs_draws = not n_continuous and not _are_distinct(
            [_key(_joined([a.ravel()[::2] for a in entries])) for entries in data]
        )
        self._known: dict[int, list[bytes]] = {}

    def add(self, points: Array, entries: Sequence[Array]) -> None:
        """Remember a simulation, given its draws with the truth last, and its data."""
        if not self.needs_draws or (points[1:] != points[:-1]).any(axis=1).sum() >= _ENOUGH_CHANGES:
            numbers = self._numbers(points, entries)
            self._known.setdefault(_key(numbers), []).append(_fractions(numbers).tobytes())

    def has(self, points: Array, entries: Sequence[Array]) -> bool:
        """Tell whether a simulation is one of those added, in either precision."""
        numbers = self._numbers(points, entries)
        return any(
            _could_be_copies(np.frombuffer(known), _fractions(numbers))
            for known in self._known.get(_key(numbers), ())
        )

    def _numbers(self, points: Array, entries: Sequence[Array]) -> Array:
        own = points if self.needs_draws else points[-1]
        return _joined([own, *entries] if self._needs_data else [own])


def _are_distinct(values: Sequence[object]) -> bool:
    return len(set(values)) >= _DISTINCT_SHARE * len(values)


def _joined(arrays: Sequence[Array]) -> Array:
    numbers = np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])
    return np.where(np.isnan(numbers), np.inf, numbers)  # NaN has many bit patterns


def _key(numbers: Array) -> int:
    return xxhash.xxh3_64_intdigest((numbers.astype(np.float32) + 0).tobytes())  # -0 + 0 is 0


def _fractions(numbers: Array) -> Array:
    """Return the first numbers that are not whole, chosen alike in either precision."""
    single = numbers.astype(np.float32)
    return np.asarray(numbers[single != single.round()][:_KEPT_FRACTIONS])


def _could_be_copies(first: Array, second: Array) -> bool:
    """Tell a copy from numbers in double precision that agree in single precision by chance."""
    is_rounded = (first == first.astype(np.float32)) | (second == second.astype(np.float32))
    return bool((is_rounded | np.isclose(first, second, rtol=1e-12, atol=0)).all())
