"""Making draws that differ from the truth by rounding alone equal to it.

Ties are broken at random. Each rule treats the truth and the draws alike, so a tie too many costs
some power but bends no ranks, while a tie too few fails a correct sampler.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sbcframe.maths.arrays import Array

# The relative error that a calculation may gather in each precision.
DOUBLE = 4e-12
SINGLE = 32 * float(np.finfo(np.float32).eps)

_FEWEST_DIGITS, _MOST_DIGITS = 5, 12  # shorter numbers are round, not rounded
_UNDERFLOW = float(np.finfo(np.float32).tiny)  # engines also clip to this
_LARGEST_ZERO = 1e-4
_SAMPLED_VALUES = 2048
_CANCELLED_BITS = 12


class TextFormat(NamedTuple):
    """The significant digits, and the decimal places, to which a text file has rounded numbers."""

    digits: int
    decimals: int

    @classmethod
    def of(cls, arrays: Collection[Array]) -> "TextFormat | None":
        """Return the format that all the arrays of doubles are in, if there is one."""
        arrays = [array for array in arrays if array.dtype.char == "d" and array.size]
        for array in arrays:
            last = array.item(-1)
            if math.isfinite(last) and float(f"{last:.{_MOST_DIGITS}g}") != last:
                return None
        values = np.concatenate([np.empty(0), *(a.flat[:_SAMPLED_VALUES] for a in arrays)])
        values = values[np.isfinite(values) & (values != np.rint(values)) & (abs(values) > 1e-290)]
        if not values.size:
            return None
        exponents = np.floor(np.log10(np.abs(values)))
        leading, needed = values / 10**exponents, np.full(values.size, _MOST_DIGITS + 1)
        for digits in range(_MOST_DIGITS, 0, -1):
            shifted = leading * 10.0 ** (digits - 1)
            needed[np.abs(shifted - np.rint(shifted)) < 1e-15 * 10**digits] = digits
        if not _FEWEST_DIGITS <= needed.max() <= _MOST_DIGITS:
            return None
        return cls(int(needed.max()), int((needed - 1 - exponents).max()))

    @property
    def tolerance(self) -> float:
        """The relative error in a sum of such numbers."""
        return 4 * 10.0 ** (1 - self.digits)

    def rounded(self, values: Array) -> Array:
        """Return numbers that are equal where the text of the values would be."""
        step = np.fmax(np.floor(np.log10(np.abs(values))) + 1 - self.digits, -self.decimals)
        rounded: Array = np.rint(values / 10**step) * 10**step
        return rounded


def are_single(arrays: Collection[Array]) -> list[bool]:
    """Tell which arrays are floats in single precision, or were before they were widened.

    Round numbers fit in any precision, so they count only beside some that need all its bits.
    """
    needed = list(map(_bits_needed, arrays))
    widened = 24 in needed
    return [0 < bits <= 24 and widened for bits in needed]


def _bits_needed(values: Array) -> int:
    """Return 16, 24 or 53 for floats, by the precision that they use, and otherwise 0."""
    if values.dtype.kind != "f" or not values.size:
        return 0
    if values.dtype.itemsize < 8:
        return 24
    if not (math.frexp(last := values.item(-1))[0] * 2**24).is_integer() and math.isfinite(last):
        return 53
    sample = values.flat[:_SAMPLED_VALUES]
    bits = np.frexp(sample[np.isfinite(sample) & (sample != np.rint(sample))])[0]
    return next((count for count in (16, 24) if _are_whole(bits * 2**count)), 53)


def tie_rounding(
    truth: Array, draws: Array, sizes: list[int], n_variables: int, tolerances: Array
) -> None:
    """Overwrite such draws. `truth` is (fits, elements), and `draws` (fits, elements, draws).

    The elements belong to arrays of these `sizes`. The first `n_variables` arrays are the model's,
    with `tolerances` shaped (fits, variables), and the others were computed from them. Three kinds
    of element change: constants, such as the diagonal of a correlation matrix; zeros that
    cancellation left inexact; and values that underflow.
    """
    owner, size = np.repeat(np.arange(len(sizes)), sizes), np.abs(truth)
    loosest = tolerances.max(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        is_near = np.abs(draws[..., 0] - truth) <= 2 * loosest * size
        fits, elements = np.nonzero(is_near | (size <= _LARGEST_ZERO))
        values = np.hstack([draws[fits, elements], truth[fits, elements, None]])
        inexact = ~_are_whole(values)  # whole numbers never differ by rounding
        if not inexact.any():
            return
        fits, elements, values = fits[inexact], elements[inexact], values[inexact]
        largest, spread = _finite(np.abs(values)).max(axis=1), np.ptp(values, axis=1)
        needed, fit = np.unique(fits, return_inverse=True)
        own_draws = draws if len(needed) == len(draws) else draws[needed]
        highest, lowest = _finite(own_draws.max(axis=2)), _finite(own_draws.min(axis=2))
        scales = np.zeros((len(needed), len(sizes)))
        np.maximum.at(scales.T, owner, np.maximum(highest, -lowest).T)

        # A quantity inherits the noise of coarse variables, which is small beside their spread.
        is_variable = owner[elements] < n_variables
        inherits = spread <= 1e-3 * (highest - lowest)[:, owner < n_variables].max(axis=1)[fit]
        own = tolerances[fits, np.minimum(owner[elements], n_variables - 1)].clip(None, SINGLE)
        tolerance = np.where(is_variable, own, np.where(inherits, loosest[fits, 0], DOUBLE))
        is_constant = spread <= tolerance * largest

        noise = np.minimum(tolerance * scales[fit, :n_variables].max(axis=1), _LARGEST_ZERO)
        is_constant |= (largest <= noise) & _look_cancelled(values)

        tiny = (tolerance * scales[fit, owner[elements]]).clip(_UNDERFLOW, _LARGEST_ZERO)
        is_zero = (np.abs(values) <= tiny[:, None]) & is_underflow(values).any(
            axis=1, keepdims=True
        )
        ties = is_constant[:, None] | (is_zero & is_zero[:, -1:])
        draws[fits, elements] = np.where(ties, values[:, -1:], values)[:, :-1]


def is_underflow(values: Array) -> Array:
    """Mark zeros, and the smallest floats, to which engines clip values that would be zero."""
    size = np.abs(values)
    marked: Array = (size <= np.finfo(float).tiny) | (size == _UNDERFLOW)
    return marked


def _look_cancelled(values: Array) -> Array:
    """Tell rows of rounding noise, with the truth last, from a variable that is merely small.

    Such a variable uses all its bits, and is never exactly minus another of its values.
    """
    truth, sizes = values[:, -1:], np.abs(values)
    n_sizes, n_values = (np.count_nonzero(np.diff(np.sort(v)), axis=1) for v in (sizes, values))
    marked: Array = (n_sizes < n_values) | _are_whole(np.frexp(truth)[0] * 2**_CANCELLED_BITS)
    # A truth in a finer precision lies far inside the draws' noise, or they are all 0.
    marked |= (sizes[:, -1] <= 1e-6 * sizes.max(axis=1)) & (values.min(axis=1) < 0)
    marked |= (sizes[:, :-1].max(axis=1) == 0) & (sizes[:, -1] < 1e-13)
    return marked


def _are_whole(values: Array) -> Array:
    marked: Array = (values == np.rint(values)).all(axis=-1)
    return marked


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)
