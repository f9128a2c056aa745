"""Reading the true values and the data of many simulations, in the forms that users have them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sbcframe.arguments import counted, describe, listing
from sbcframe.concepts.columns import gather_elements
from sbcframe.concepts.schema import split_column
from sbcframe.concepts.values import as_numbers, detached, is_bare_array, stan_hint
from sbcframe.errors import InputError
from sbcframe.maths.arrays import Array

BARE_VARIABLE = "theta"
BARE_DATA = "y"
# R's row names as pandas and readr call them, and the bookkeeping of R's posterior package.
_ROW_LABELS = ["", "Unnamed: 0", "...1", ".chain", ".iteration", ".draw"]


def read_truths(variables: object) -> dict[str, Array]:
    """Check and copy true values that have a leading simulation axis."""
    if is_bare_array(variables):
        variables = {BARE_VARIABLE: variables}
    if isinstance(variables, pd.DataFrame):
        return _read_table(variables)
    return read_variables(variables, "variables")


def index_base_of(variables: object) -> int:
    """Return 1 for a table whose columns number elements from 1, and otherwise 0."""
    labels = variables.columns if isinstance(variables, pd.DataFrame) else ()
    return min(min((i for label in labels for i in split_column(str(label))[1]), default=0), 1)


def _read_table(table: pd.DataFrame) -> dict[str, Array]:
    """Read a table with one row per simulation, and one column per element."""
    if table.columns.has_duplicates:
        repeated = listing(table.columns[table.columns.duplicated()])
        raise InputError(f"The table of true values has these columns more than once: {repeated}.")
    columns = read_variables(table.drop(columns=_ROW_LABELS, errors="ignore"), "variables")
    return gather_elements(columns, {}, {split_column(label)[0] for label in columns})


def read_variables(variables: object, what: str) -> dict[str, Array]:
    """Check and copy a dict of true values."""
    if isinstance(variables, pd.DataFrame):
        variables = dict(variables.items())
    if not isinstance(variables, Mapping) or not variables:
        raise InputError(
            f"{what} must be a dict of true values, not {describe(variables)}."
            f"{stan_hint(variables)}"
        )
    arrays = {}
    for name, value in variables.items():
        if not isinstance(name, str):
            raise InputError(f"The names in {what} must be text, not {describe(name)}.")
        arrays[name] = as_numbers(value, f"{name!r} in {what}")
    return arrays


def count_simulations(truths: Mapping[str, Array]) -> int:
    """Return the length of the first variable's leading axis."""
    return len(np.atleast_1d(next(iter(truths.values()))))


def data_by_simulation(generated: Any, n_sims: int) -> Iterable[Any]:
    """Return each simulation's data, from a list of them or from arrays over all simulations."""
    if is_bare_array(generated):
        generated = {BARE_DATA: generated}
    if isinstance(generated, Mapping):
        entries = {name: _data_entry(name, value, n_sims) for name, value in generated.items()}
        return ({name: entry[i] for name, entry in entries.items()} for i in range(n_sims))
    if isinstance(generated, pd.DataFrame | str) or not isinstance(generated, Iterable):
        raise InputError(
            "generated must be a list with one dict per simulation, or a dict of arrays with a "
            f"leading simulation axis, not {describe(generated)}.{stan_hint(generated)}"
        )
    return generated


def _data_entry(name: str, value: Any, n_sims: int) -> Any:
    """Return something that gives one simulation's entry when it is indexed by position."""
    if isinstance(value, list | tuple):
        entry, shape = value, (len(value),)
    else:
        entry = np.asanyarray(detached(value))
        shape = entry.shape
    if shape[:1] != (n_sims,):
        raise InputError(
            f"generated[{name!r}] has shape {shape}, but needs a leading axis with one entry for "
            f"each of the {counted(n_sims, 'simulation')}. Repeat data that they share, as in "
            f"[x] * {n_sims}, or give a list with one dict per simulation."
        )
    return entry
