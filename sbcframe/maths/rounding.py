"""Making draws that differ from the truth by rounding alone equal to it.

Ties are broken at random, so a tie too many costs a little power, while a tie too few fails a
correct sampler.
"""

import numpy as np

from sbcframe.maths.arrays import Array

# The relative error that a calculation may gather, in each precision that numbers arrive in.
_DOUBLE = 4e-12
_SINGLE = 32 * float(np.finfo(np.float32).eps)
_DECIMAL = {9: 4e-8, 8: 4e-7, 6: 4e-5}  # by the significant digits of a text file
_LOOSEST = max(_DECIMAL.values())

_UNDERFLOW = float(np.finfo(np.float32).tiny)  # engines also clip to this
_SAMPLED_DRAWS = 4
_CANCELLED_BITS = 12


def tie_rounding(truth: Array, draws: Array, n_variables: int) -> None:
    """Overwrite such draws. `truth` is (fits, elements), and `draws` (fits, elements, draws).

    The first `n_variables` elements are the model's variables, and the rest were computed from
    them. Three kinds of element are changed: constants, such as the diagonal of a correlation
    matrix; zeros that cancellation left inexact; and values that underflow.
    """
    with np.errstate(all="ignore"):
        size, variables = np.abs(truth), draws[:, :n_variables]
        # What counts as zero must not depend on the truth, or its ties would not be fair.
        scale = _largest(np.maximum(variables.max(axis=2), -variables.min(axis=2)))
        is_near = np.abs(draws[..., 0] - truth) <= _LOOSEST * size
        fits, elements = np.nonzero(is_near | (size <= _LOOSEST * scale[:, None] + _UNDERFLOW))
        true, values = truth[fits, elements, None], draws[fits, elements]
        inexact = ~_are_whole(values) | ~_are_whole(true)  # whole numbers never differ by rounding
        if not inexact.any():
            return
        fits, elements, true, values = (a[inexact] for a in (fits, elements, true, values))
        # Noise from coarse inputs shows in an element computed from them, but is small beside them.
        needed, position = np.unique(fits, return_inverse=True)
        inputs = np.dstack(
            [draws[needed, :n_variables, :_SAMPLED_DRAWS], truth[needed, :n_variables]]
        )
        spread = _largest(np.ptp(inputs, axis=2))[position, None]
        coarse = np.fmax(_precision(inputs[..., :-1], False), _precision(inputs[..., -1:], False))
        error = np.abs(values - true).max(axis=1, keepdims=True)
        tolerance = np.fmax(_precision(values, True), _precision(true, False))[:, None]
        inherited = np.fmax(tolerance, coarse.max(axis=1)[position, None])
        tolerance = np.where(error <= 1e-3 * spread, inherited, tolerance)
        is_constant = error <= tolerance * np.abs(true)

        largest = _largest(np.abs(values))[:, None]
        zero = np.fmax(tolerance * scale[fits, None], _UNDERFLOW)
        # A variable that is merely small uses all its bits, and is never exactly zero, nor
        # exactly minus another draw.
        has_zero = (is_underflow(values) | is_underflow(true)).any(axis=1, keepdims=True)
        cancelled = _are_whole(np.frexp(true)[0] * 2**_CANCELLED_BITS)[:, None]
        cancelled |= (_n_distinct(np.abs(values)) < _n_distinct(values))[:, None]
        cancelled = (cancelled | (np.abs(true) <= 1e-6 * largest)) & (largest <= zero)
        is_zero = (has_zero | cancelled) & (np.abs(true) <= zero) & (np.abs(values) <= zero)
        draws[fits, elements] = np.where(is_constant | is_zero, true, values)


def is_underflow(values: Array) -> Array:
    """Mark zeros, and the smallest floats, to which engines clip values that would be zero."""
    size = np.abs(values)
    marked: Array = (size <= np.finfo(float).tiny) | (size == _UNDERFLOW)
    return marked


def _precision(values: Array, whole_counts: bool) -> Array:
    """Return the tolerance for the coarsest format that holds the values along the last axis.

    Any format holds a whole number, so unless `whole_counts` those say nothing.
    """
    tolerance = np.full(values.shape[:-1], _DOUBLE)
    leading = values / 10 ** np.floor(np.log10(np.abs(values)))
    formats = [(_SINGLE, values.astype(np.float32) == values)]
    for digits, error in _DECIMAL.items():
        shifted = leading * 10.0 ** (digits - 1)
        formats.append((error, np.abs(shifted - np.rint(shifted)) < 1e-15 * 10**digits))
    for error, holds in formats:
        tolerance[(holds | (values == 0)).all(axis=-1) & (tolerance < error)] = error
    return tolerance if whole_counts else np.where(_are_whole(values), _DOUBLE, tolerance)


def _are_whole(values: Array) -> Array:
    marked: Array = (values == np.rint(values)).all(axis=-1)
    return marked


def _n_distinct(values: Array) -> Array:
    counts: Array = 1 + np.count_nonzero(np.diff(np.sort(values)), axis=1)
    return counts


def _largest(values: Array) -> Array:
    """Return each row's largest finite value, or 0."""
    largest: Array = values.max(axis=1, initial=0, where=np.isfinite(values))
    return largest
