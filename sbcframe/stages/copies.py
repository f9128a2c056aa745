"""Private copies of backends and derived quantities."""

import copy
import os
from typing import Any, TypeVar, cast

from sbcframe.concepts.backend import Backend
from sbcframe.concepts.derived import DerivedQuantities
from sbcframe.executor.pickling import GLOBAL_GENERATORS

T = TypeVar("T")


def private_copy(value: T) -> T:
    """Copy an object deeply, sharing only the parts that cannot be copied."""
    try:
        return copy.deepcopy(
            value, {id(shared): shared for shared in (*GLOBAL_GENERATORS, os.environ)}
        )
    except (TypeError, ValueError, RuntimeError):  # a lock, a pointer, a tensor in a graph
        return cast(T, _copy_around(value))


def _copy_around(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(private_copy, value))
    if type(value) is dict:
        return {key: private_copy(item) for key, item in value.items()}
    if isinstance(value, Backend | DerivedQuantities):
        shell = object.__new__(type(value))
        state: Any = object.__getstate__(value)  # the attributes, and any slots
        for part in state if isinstance(state, tuple) else [state]:
            for name, item in (part or {}).items():
                object.__setattr__(shell, name, private_copy(item))
        return shell
    return value
