"""Turning what users' code returns into arrays, and keeping simulated data safe from writes."""

import copy
import mmap
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcframe.arguments import describe
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

IMMUTABLE = (str, bytes, int, float, complex, np.generic, type(None))
_WORTH_SHARING_BYTES = 1024


def as_numbers(value: Any, what: str) -> Array:
    """Return a copy of `value` as an array of booleans, integers or floats."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.copy()
    return viewed_as_numbers(value, what).copy()


def viewed_as_numbers(value: Any, what: str) -> Array:
    """Do as `as_numbers` does, but share the memory of `value` where that is possible."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(detached(value))
        if array.dtype.kind == "O" and value is not None:
            array = np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be a regular array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {describe(value)}.")
    return array


def detached(value: Any) -> Any:
    """Free a torch tensor from its gradients and its device. Other values stay as they are."""
    value = value.detach() if hasattr(value, "detach") else value
    return value.cpu() if hasattr(value, "cpu") else value


def is_bare_array(value: object) -> bool:
    """Tell whether this is one array with no names, from NumPy, JAX, torch or the like."""
    has_objects = getattr(getattr(value, "dtype", None), "kind", "") in ("O", "V")
    return hasattr(value, "__array__") and hasattr(value, "dtype") and not has_objects


def is_mapped(array: Array) -> bool:
    """Tell whether an array is a view of a memory-mapped file."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)


def stan_hint(value: object) -> str:
    """Return the end of an error's message, if `value` is a path, paths or a CmdStanPy fit."""
    value = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(value, str | os.PathLike) or type(value).__module__.startswith("cmdstanpy."):
        return (
            " For Stan's files and CmdStanPy's fits, use results_from_stan or read_fit, which are "
            "in sbcframe_backends.stan."
        )
    return ""


def read_only(array: Array) -> Array:
    """Lock an array against writes and return it."""
    array.setflags(write=False)
    return array


def frozen(value: Any, previous: Any = None) -> Any:
    """Copy data, with its arrays read-only.

    Large arrays that equal their counterpart in `previous`, the frozen data of the simulation
    before, are shared with it, so a fixed design matrix is held once.
    """
    if isinstance(value, np.ndarray):
        shared = value.nbytes > _WORTH_SHARING_BYTES and _identical(value, previous)
        return previous if shared else read_only(copied(value))
    if isinstance(value, dict):
        before = previous if isinstance(previous, dict) else {}
        return {name: frozen(item, before.get(name)) for name, item in value.items()}
    return copied(value)


def copied(value: Any, arrays: bool = True) -> Any:
    """Copy data so that writes to it go nowhere; locked arrays are shared unless `arrays`."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return copy.deepcopy(value)
        return value.copy() if arrays or value.flags.writeable else value
    if isinstance(value, dict):
        return {name: copied(item, arrays) for name, item in value.items()}
    if isinstance(value, IMMUTABLE):
        return value
    if type(value) is list:
        return [item if isinstance(item, IMMUTABLE) else copied(item, arrays) for item in value]
    try:
        return copy.deepcopy(value)
    except TypeError:  # a handle to something outside the process, which has no copy
        return value


def data_entries(generated: Any) -> Mapping[str, Any]:
    """Return one simulation's data by name: a dict's entries or a DataFrame's columns."""
    if isinstance(generated, dict):
        return generated
    return {name: column.to_numpy(copy=True) for name, column in generated.items()}


def _identical(array: Array, other: Any) -> bool:
    return (
        type(array) is type(other) is np.ndarray
        and (array.shape, array.dtype) == (other.shape, other.dtype)
        and not array.dtype.hasobject
        and array.tobytes() == other.tobytes()
    )
