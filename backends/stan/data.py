"""A program's data: reading them from a JSON file, and writing them for Stan."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import stanio

import sbcframe as sbc

from .model import StanProgram, StrPath

_NON_FINITE = {"NaN", "Inf", "+Inf", "-Inf", "inf", "+inf", "-inf", "Infinity", "-Infinity"}


def read_data(data: Mapping[str, Any] | StrPath | None) -> dict[str, Any]:
    """Return the entries of the argument ``data``. A file's lists of numbers become arrays."""
    if data is None:
        return {}
    if not isinstance(data, str | os.PathLike):
        try:
            return dict(data)
        except (TypeError, ValueError):
            raise sbc.InputError(
                f"data must be a dict or the path of a JSON file, not {data!r}."
            ) from None
    try:
        entries = json.loads(Path(data).read_bytes(), object_pairs_hook=_json_object)
    except (OSError, ValueError) as error:
        raise sbc.InputError(f"Cannot read data={str(data)!r} as a JSON file: {error}") from None
    if not isinstance(entries, dict):
        raise sbc.InputError(f'{data} must hold one JSON object, such as {{"N": 2, "x": [1, 5]}}.')
    return with_arrays(entries)


def with_arrays(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the entries that are rectangular lists of numbers into arrays."""
    converted = dict(entries)
    for name, value in entries.items():
        with suppress(ValueError):  # a ragged list
            if isinstance(value, list) and _holds_numbers(value):
                converted[name] = np.array(value)
    return converted


def data_json(program: StanProgram, entries: Mapping[str, Any]) -> str:
    """Return the entries that the program declares, in Stan's JSON format."""
    if missing := [name for name in program.inputs if name not in entries]:
        raise sbc.InputError(
            f"{program.name} declares the data {', '.join(missing)}, but was given only: "
            f"{', '.join(map(str, entries)) or 'nothing'}. Pass constants with data=."
        )
    data = {name: _typed(name, entries[name], d["type"]) for name, d in program.inputs.items()}
    return str(stanio.dump_stan_json(data))


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [name for name, n in Counter(name for name, _ in pairs).items() if n > 1]:
        raise ValueError(f"it gives {', '.join(repeated)} more than once.")
    return {name: _with_non_finite(value) for name, value in pairs}


def _with_non_finite(value: Any) -> Any:
    """Read the strings that stand for numbers in Stan's JSON format."""
    if isinstance(value, list):
        return [_with_non_finite(item) for item in value]
    return float(value) if isinstance(value, str) and value in _NON_FINITE else value


def _holds_numbers(value: Any) -> bool:
    """NumPy would also unpack Python's tuples, which stand for Stan's, and drop masks."""
    if isinstance(value, list):
        return all(map(_holds_numbers, value))
    return isinstance(value, int | float | np.number)


def _typed(name: str, value: Any, kind: Any) -> Any:
    if kind not in ("int", "real"):  # a complex number or a tuple
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise sbc.InputError(
            f"Stan needs rows of one length for {name!r}, not {value!r}."
        ) from None
    if array.dtype.kind not in "biuf" or np.ma.is_masked(value):
        raise sbc.InputError(f"Stan needs unmasked numbers for {name!r}, not {value!r}.")
    if kind == "int" and array.dtype.kind == "f":
        if not (np.isfinite(array) & (array == np.trunc(array))).all():
            raise sbc.InputError(
                f"{name!r} is declared int, but is {value!r}. Round it, or declare it real."
            )
        return array.astype(int)
    return array
