"""Turning simulated data into arrays for JAX, and checking that the cast keeps their values."""

from collections import OrderedDict
from collections.abc import Mapping
from numbers import Number
from typing import Any

import jax
import numpy as np
import pandas as pd

import sbcframe as sbc

# A cast is refused if it moves a number by more than this share of the numbers' range.
_TOLERANCE = 0.005
# Fewer rows than this may lie close together by chance.
_ROWS_FOR_A_RANGE = 4


def as_tree(data: Any) -> Any:
    """Return data with tables as dicts of columns, and lists of numbers as arrays."""
    if isinstance(data, Mapping | pd.DataFrame):  # JAX would sort the keys of a plain dict
        return OrderedDict((name, as_tree(value)) for name, value in data.items())
    if isinstance(data, pd.Series) or (isinstance(data, list) and _is_regular(data)):
        return np.asarray(data)
    if np.ma.isMaskedArray(data) and np.ma.is_masked(data):
        raise sbc.InputError(
            "The data hold a masked array, whose mask JAX would ignore. Pass the values and the "
            "mask as two entries."
        )
    return data


def _is_regular(items: list[Any]) -> bool:
    return all(isinstance(item, Number) for item in items) or all(
        isinstance(item, list) and len(item) == len(items[0]) and _is_regular(item)
        for item in items
    )


def as_numbers(leaf: Any) -> Any:
    """Return a piece of data as a NumPy array, or None if it is not numeric."""
    if isinstance(leaf, bool):  # a switch: traced, it would quietly fail the test `is True`
        return None
    if isinstance(leaf, (np.ndarray, np.generic, Number, jax.Array)):
        array = np.asarray(leaf)
        return array if array.dtype.kind in "biufc" else None
    return None


def cast(array: Any) -> Any:
    """Return an array in the precision in which JAX computes."""
    dtype = jax.dtypes.canonicalize_dtype(float if array.dtype.kind == "f" else array.dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def check_cast(name: str, before: Any, after: Any) -> None:
    """Raise if a cast wrapped integers, overflowed, or blurred the differences between floats."""
    if after.itemsize >= before.itemsize or not before.size:
        return
    damaged = _blurred(before, after) if before.dtype.kind == "f" else before != after
    if before.dtype.kind != "c" and damaged.any():
        first = damaged.argmax()
        raise sbc.InputError(
            f"JAX would cast the data entry {name!r} from {before.dtype} to {after.dtype}, which "
            f"turns {before.flat[first].item()!r} into {after.flat[first].item()!r}. Centre or "
            'rescale it, or first call jax.config.update("jax_enable_x64", True).'
        )


def _blurred(before: Any, after: Any) -> Any:
    by_column = before.ndim and len(before) >= _ROWS_FOR_A_RANGE
    values = before.reshape(len(before) if by_column else before.size, -1)
    values = np.where(np.isfinite(values), values, np.nan)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    size = np.fmax(-low, high)
    # A column that is constant, but for the rounding of float64, only has to keep its size.
    scale = np.where(high - low > 1e-14 * size, high - low, size)
    return np.abs(after.reshape(values.shape) - values) > _TOLERANCE * scale
