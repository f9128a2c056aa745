"""The rank of a true value among posterior draws."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest

from sbcframe.maths.arrays import Array

EXACT_MAX_RANK = 999
LAST_BITS = 8 * float(np.finfo(float).eps)


def thinned(draws: Array, thin: int, divisor: int) -> Array:
    """Thin each chain of (rows, chains, draws), join them, and trim to suit `divisor`."""
    joined = draws[:, :, ::thin].reshape(len(draws), -1)
    kept = joined.shape[1] - (joined.shape[1] + 1) % divisor
    return joined[:, :kept] if kept > 0 else joined


def side_autocorrelation(draws: Array) -> Array:
    """Return each row's lag-1 autocorrelation of being above or below its median.

    It has mean 0 for independent draws, however few, and is 0 for a constant row.
    """
    n_draws = draws.shape[1]
    middle = np.partition(draws, n_draws // 2, axis=1)[:, [n_draws // 2]]
    sides = (draws > middle).astype(np.int8) - (draws < middle)
    mean = sides.sum(axis=1) / n_draws  # the sums are of integers, so no batching can round them
    ends = sides[:, 0].astype(float) + sides[:, -1]
    products = (sides[:, 1:] * sides[:, :-1]).sum(axis=1) - (n_draws + 1) * mean**2 + ends * mean
    squares = np.count_nonzero(sides, axis=1) - n_draws * mean**2
    unbiased: Array = np.where(squares > 0, products / np.maximum(squares, 0.5) + 1 / n_draws, 0)
    return unbiased


def rank_among(truth: Array, draws: Array, uniforms: Array) -> Array:
    """Count the draws below each row's truth, breaking ties by `uniforms`.

    Numbers that differ in their last bits tie. NaN sorts below everything and ties only with NaN.
    """
    margin = np.where(np.abs(truth) < 1e14, LAST_BITS * np.abs(truth), 0)  # not between integers
    below = np.count_nonzero(draws < (truth - margin)[:, None], axis=1)
    tied = np.count_nonzero(draws <= (truth + margin)[:, None], axis=1) - below
    missing = np.count_nonzero(np.isnan(draws), axis=1)
    truth_missing = np.isnan(truth)
    below += np.where(truth_missing, 0, missing)
    tied += np.where(truth_missing, missing, 0)
    ranks: Array = below + np.floor(uniforms * (tied + 1))
    return ranks


def distinct_ess(draws: Array) -> Array:
    """Return each row's effective number of distinct values, by Kish's formula."""
    ordered = np.sort(draws, axis=1)
    is_new = np.ones(draws.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(is_new)
    squares = np.bincount(starts // draws.shape[1], np.diff(starts, append=draws.size) ** 2)
    ess: Array = draws.shape[1] ** 2 / squares
    return ess


def rank_from_cdf(low: Array, high: Array, uniforms: Array) -> Array:
    """Draw uniformly between P(X < truth) and P(X <= truth), on a grid of exact ranks."""
    position = low + uniforms * (high - low)
    ranks: Array = np.minimum(np.floor(position * (EXACT_MAX_RANK + 1)), EXACT_MAX_RANK)
    return ranks


def jittered(ranks: Array, max_rank: int, variable: str) -> Array:
    """Spread a variable's ranks over (0, 1), the same way every time."""
    jitter = keyed_uniforms(text_keys([variable]), np.arange(1, len(ranks) + 1))
    spread: Array = (ranks + jitter) / (max_rank + 1)
    return spread


def text_keys(texts: Iterable[str]) -> Array:
    """Return a 64-bit key for each text, the same in every process."""
    return np.array([xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)


def keyed_uniforms(*keys: Array) -> Array:
    """Return uniform numbers in (0, 1) that depend only on integer keys, which broadcast.

    Unlike draws from a generator, each number is unaffected by which others are asked for.
    """
    state = np.zeros(1, np.uint64)
    for key in keys:  # the output function of SplitMix64
        state = (state ^ key.astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return ((state >> np.uint64(12)) + 0.5) / 2.0**52
